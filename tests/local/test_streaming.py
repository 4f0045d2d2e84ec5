import re

import pytest

from tests.support.waiting import wait_until

STARTED = "Stream started"


def refusal(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["detail"]


def test_a_line_has_nakadis_exact_form(api):
    subscription = api.prepare(0)
    api.call("POST", "/event-types/e/events", data=b'[{ "a" : "x y",\n "b": 1.50 }]')
    stream = api.open(subscription)
    assert stream.response.headers["Content-Type"] == "application/x-json-stream"
    assert stream.response.headers["Content-Encoding"] == "gzip"
    assert re.sub(rb"[0-9a-f-]{36}", b"T", next(stream.raw_lines)) == (
        b'{"cursor":{"partition":"0","offset":"001-0001-000000000000000000","event_type":"e",'
        b'"cursor_token":"T"},"events":[{"a":"x y","b":1.50}],"info":{"debug":"Stream started"}}'
    )


def test_full_batches_go_at_once_and_the_rest_at_the_flush_timeout(api):
    stream = api.open(
        api.prepare(12), batch_limit=5, batch_flush_timeout=1, max_uncommitted_events=20
    )
    lines = [stream.summary() for _ in range(4)]
    assert lines == [(4, 5, STARTED), (9, 5, None), (11, 2, None), (11, 0, None)]


def test_the_window_caps_batches_and_commits_reopen_it(api):
    stream = api.open(api.prepare(50), batch_limit=100, batch_flush_timeout=1)
    assert [stream.summary(), stream.summary()] == [(9, 10, STARTED), (9, 0, None)]
    assert stream.commit(2).status_code == 204
    assert len(stream.batch()["events"]) == 3


def test_the_window_spans_partitions(api):
    stream = api.open(api.prepare(10, 10), max_uncommitted_events=6, batch_flush_timeout=1)
    assert [stream.summary()[1] for _ in range(8)] == [1] * 6 + [0] * 2


def test_a_time_span_overrides_the_counts(api, nakadi):
    subscription = api.prepare(15)
    api.open(subscription, max_uncommitted_events=0).response.close()  # only to start the stats
    wait_until(lambda: api.stats(subscription, show_time_lag="true")[0]["consumer_lag_seconds"])
    nakadi.publish("e", [{}])
    assert api.open(subscription, batch_timespan=1).summary() == (14, 15, STARTED)


def test_the_stream_limit_counts_committed_events(api):
    subscription = api.prepare(4)
    stream = api.open(subscription, stream_limit=2, batch_flush_timeout=1)
    assert [stream.summary() for _ in range(3)] == [(0, 1, STARTED), (1, 1, None), (1, 0, None)]
    stream.commit(1)
    assert list(iter(stream.summary, None))[-1] == (1, 0, "Stream limit in events reached: 2")
    assert api.open(subscription).summary() == (2, 1, STARTED)


def test_the_commit_timeout_ends_the_session(api):
    subscription = api.prepare(1)
    stream = api.open(subscription, commit_timeout=1)
    assert list(iter(stream.summary, None)) == [(0, 1, STARTED), (0, 0, "Commit timeout reached")]
    assert refusal(stream.commit(0)) == (422, f"Session with stream id {stream.id} not found")
    assert api.open(subscription).summary() == (0, 1, STARTED)


def test_the_commit_timeout_holds_for_a_client_that_does_not_read(api, nakadi):
    subscription = api.prepare(0)
    nakadi.publish("e", [{"pad": "x" * 900_000}] * 60)
    api.session.headers["Accept-Encoding"] = "identity"
    api.open(subscription, commit_timeout=1, max_uncommitted_events=100)
    assert wait_until(lambda: api.owners(subscription) == [""])


def test_an_idle_stream_needs_no_commit_and_ends_silently_at_its_keep_alive_limit(api):
    stream = api.open(
        api.prepare(0), commit_timeout=1, batch_flush_timeout=1, stream_keep_alive_limit=2
    )
    assert list(iter(stream.summary, None)) == [(-1, 0, STARTED), (-1, 0, None)]


def test_the_stream_timeout_flushes_and_then_waits_for_the_commit(api):
    subscription = api.prepare(4)
    stream = api.open(subscription, batch_limit=10, stream_timeout=1)
    assert [stream.summary(), stream.summary()] == [
        (3, 4, STARTED),
        (3, 0, "Stream timeout reached"),
    ]
    assert refusal(api.try_open(subscription)) == (
        409,
        f"No free slots for streaming available for subscription {subscription}. Total slots: 1",
    )
    assert stream.commit(3).status_code == 204
    assert stream.summary() is None


def test_a_disconnected_stream_keeps_its_slot_until_it_has_committed(api):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    stream.batch()
    stream.response.close()
    assert api.try_open(subscription).status_code == 409
    assert stream.commit(0).status_code == 204
    wait_until(lambda: api.try_open(subscription).status_code == 200)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"batch_limit": 0}, (422, "batch_limit can't be lower than 1")),
        ({"commit_timeout": 61}, (422, "commit_timeout can not be more than 60")),
        ({"commit_timeout": -1}, (422, "commit_timeout can not be less than 0")),
        ({"batch_limit": 0.5}, (400, "batch_limit must be a whole number")),
        ({"partitions": ["0", "0"]}, (422, "Duplicated partition specified")),
    ],
)
def test_bad_parameters_are_refused(api, parameters, expected):
    assert refusal(api.try_open(api.prepare(0), **parameters)) == expected


def test_a_commit_reports_each_cursor_against_the_running_maximum(api):
    subscription = api.prepare(10)
    reply = api.open(subscription).commit(5, 6, 2, 6, "BEGIN")
    assert reply.status_code == 200
    results = [item["result"] for item in reply.json()["items"]]
    assert results == ["committed", "committed", "outdated", "outdated", "outdated"]
    assert api.offsets(subscription) == ["001-0001-000000000000000006"]


def test_one_bad_cursor_refuses_the_whole_commit(api):
    subscription = api.prepare(1)
    stream = api.open(subscription)
    good = stream.batch()["cursor"]
    for change, detail in [
        ({"offset": "abc"}, "invalid offset abc for partition 0"),
        ({"partition": "9"}, "non existing partition 9"),
        ({"event_type": "x"}, 'EventType "x" does not exist.'),
        ({"cursor_token": None}, 'Field "items[1].cursor_token" must not be null\n'),
    ]:
        assert refusal(stream.commit_cursors(good, good | change)) == (422, detail)
    assert refusal(stream.commit_cursors()) == (422, "Cursors are empty")
    assert api.offsets(subscription) == ["001-0001--1"]


def test_a_commit_beyond_the_log_breaks_the_subscription(api):
    subscription = api.prepare(0)
    stream = api.open(subscription)
    assert stream.commit(25).status_code == 204
    assert stream.summary() is None
    assert refusal(api.try_open(subscription))[0] == 412


def test_stats_follow_commits(api):
    subscription = api.prepare(15)
    assert api.stats(subscription) == [{"partition": "0", "state": "unassigned", "stream_id": ""}]
    stream = api.open(subscription)
    stream.commit(9)
    assert api.stats(subscription) == [
        {
            "partition": "0",
            "state": "assigned",
            "stream_id": stream.id,
            "assignment_type": "auto",
            "unconsumed_events": 5,
        }
    ]


def test_deleting_a_subscription_ends_its_streams(api):
    subscription = api.prepare(0)
    stream = api.open(subscription)
    assert api.call("DELETE", f"/subscriptions/{subscription}").status_code == 204
    assert stream.summary() is None
    assert refusal(api.try_open(subscription)) == (
        404,
        f'Subscription with id "{subscription}" does not exist',
    )
