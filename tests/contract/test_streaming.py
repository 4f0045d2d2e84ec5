"""What a stream sends, and when."""

import re
import time
import uuid

from tests.contract.stream import at
from tests.helpers.waiting import wait_until

STARTED = "Stream started"


def tag(subscription_id):
    return {"X_Consumer_Tag": f"consumer_subscription_id={subscription_id}"}


def test_01_the_headers_come_before_any_line(api):
    subscription = api.prepare(0)
    asked = time.monotonic()
    stream = subscription.open(headers={"X-Flow-Id": "my-flow"})
    headers = stream.response.headers
    assert stream.opened - asked < 10  # the first keep-alive is 30 seconds away
    assert headers["Content-Type"] == "application/x-json-stream"
    assert headers["X-Flow-Id"] == "my-flow"
    assert str(uuid.UUID(stream.id)) == stream.id
    assert stream.during() == []


def test_02_a_batch_holds_one_event_by_default(api):
    lines = api.prepare(4).open().lines(4)
    assert [(line.offset, line.events) for line in lines] == [(at(n), [{"n": n}]) for n in range(4)]
    assert [line.fields.get("info") for line in lines] == [{"debug": STARTED}, None, None, None]


def test_03_an_event_keeps_its_spelling_but_not_its_white_space(api):
    event_type = api.event_type()
    assert event_type.publish(b'[{ "a" : "x y",\n "b": 1.50 }]').status_code == 200
    line = event_type.subscribe().open().line()
    token = uuid.UUID(line.cursor["cursor_token"])
    assert line.raw.decode() == (
        f'{{"cursor":{{"partition":"0","offset":"{at(0)}","event_type":"{event_type.name}",'
        f'"cursor_token":"{token}"}},"events":[{{"a":"x y","b":1.50}}],'
        '"info":{"debug":"Stream started"}}\n'
    )


def test_04_a_quiet_stream_sends_a_keep_alive_at_each_flush_timeout(api):
    lines = api.prepare(0).open(batch_flush_timeout=1).lines(3)
    assert [(line.offset, line.note) for line in lines] == [(at(-1), STARTED)] + [
        (at(-1), None)
    ] * 2
    assert not any("events" in line.fields for line in lines)
    assert len({line.cursor["cursor_token"] for line in lines}) == 3
    assert 1 < lines[2].arrived - lines[0].arrived < 3.5


def test_05_a_keep_alive_shows_what_was_sent_not_what_was_committed(api):
    stream = api.prepare(3).open(max_uncommitted_events=2, batch_flush_timeout=1)
    assert [line.offset for line in stream.batches(2)] == [at(0), at(1)]
    assert [line.summary for line in stream.lines(2)] == [(at(1), 0, None)] * 2


def test_06_full_batches_go_at_once_and_the_rest_at_the_flush_timeout(api):
    stream = api.prepare(12).open(batch_limit=5, batch_flush_timeout=1, max_uncommitted_events=20)
    lines = stream.batches(12)
    assert [line.summary[:2] for line in lines] == [(at(4), 5), (at(9), 5), (at(11), 2)]
    assert 0.5 < lines[2].arrived - lines[1].arrived < 2.5


def test_07_commits_make_room_below_the_uncommitted_limit(api):
    stream = api.prepare(15).open(max_uncommitted_events=5)
    assert (stream.batches(5)[-1].offset, stream.during()) == (at(4), [])
    assert stream.commit(4).status_code == 204
    assert (stream.batches(5)[-1].offset, stream.during()) == (at(9), [])
    assert stream.commit(6).status_code == 204
    assert (stream.batches(2)[-1].offset, stream.during()) == (at(11), [])


def test_08_a_batch_shrinks_to_the_uncommitted_limit_and_does_not_wait(api):
    stream = api.prepare(50).open(batch_limit=100)
    line = stream.line()
    assert line.summary == (at(9), 10, STARTED)
    assert line.arrived - stream.opened < 10
    assert stream.during() == []


def test_09_the_uncommitted_limit_is_shared_by_the_partitions(api):
    stream = api.prepare(10, 10).open(max_uncommitted_events=6)
    stream.batches(6)
    assert stream.during() == []


def test_10_the_stream_limit_ends_a_stream_only_once_it_is_committed(api):
    subscription = api.prepare(4)
    stream = subscription.open(stream_limit=2)
    assert [line.offset for line in stream.lines(2)] == [at(0), at(1)]
    assert stream.during() == []
    assert stream.commit(1).status_code == 204
    closing = (at(1), 0, "Stream limit in events reached: 2")
    assert [line.summary for line in stream.rest()] == [closing]
    assert [line.offset for line in subscription.reopen().batches(2)] == [at(2), at(3)]


def test_11_a_post_takes_its_parameters_from_the_body_alone(api):
    response = api.prepare(4).request_stream(
        "POST", json={"batch_limit": 2}, params={"batch_limit": 4}
    )
    assert [len(line.events) for line in response.stream.batches(4)] == [2, 2]


def test_12_a_gzipped_line_can_be_read_while_the_stream_is_open(api):
    subscription = api.prepare(0)
    stream = subscription.open(headers={"Accept-Encoding": "gzip"})
    subscription.event_type.add(1)
    assert stream.response.headers["Content-Encoding"] == "gzip"
    assert stream.line().events == [{"n": 0}]
    assert stream.during() == []


def test_13_an_event_tagged_for_another_subscription_leaves_a_gap(api):
    event_type = api.filled(1)
    other, named = event_type.subscribe(), event_type.subscribe()
    event_type.add(1, **tag(named.id))
    event_type.add(1)
    stream = other.open()
    assert [line.offset for line in stream.batches(2)] == [at(0), at(2)]
    assert stream.during() == []
    assert [line.offset for line in named.open().batches(3)] == [at(0), at(1), at(2)]


def test_14_the_server_commits_past_events_that_it_hid(api):
    subscription = api.prepare(1)
    subscription.event_type.add(1, **tag(uuid.uuid4()))
    stream = subscription.open()
    assert stream.commit(stream.batch().cursor).status_code == 204
    wait_until(lambda: subscription.offsets() == [at(1)], timeout=8)
    assert stream.during(0) == []


def test_a_request_without_a_flow_id_is_given_one(api):
    flow_id = api.call("GET", f"/subscriptions/{uuid.uuid4()}").headers["X-Flow-Id"]
    assert re.fullmatch(r"[0-9A-Za-z]{24}", flow_id)


def test_a_stream_does_not_announce_the_end_of_its_connection(api):
    assert "Connection" not in api.prepare(0).open().response.headers
