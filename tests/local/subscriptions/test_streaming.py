import socket

from tests.helpers.waiting import wait_until

STARTED = "Stream started"


def refusal(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["detail"]


def test_a_time_span_overrides_the_counts(api, nakadi):
    subscription = api.prepare(15)
    nakadi.reset_cursors(subscription, "begin")  # only to start the stats
    wait_until(lambda: api.stats(subscription, show_time_lag="true")[0]["consumer_lag_seconds"])
    nakadi.publish("e", [{}])
    assert api.open(subscription, batch_timespan=1).summary() == (14, 15, STARTED)


def test_the_commit_timeout_holds_for_a_client_that_does_not_read(api, nakadi):
    subscription = api.prepare(0)
    nakadi.publish("e", [{"pad": "x" * 900_000}] * 60)
    api.session.headers["Accept-Encoding"] = "identity"
    api.open(subscription, commit_timeout=1, max_uncommitted_events=100)
    assert wait_until(lambda: api.owners(subscription) == [""])


def test_a_disconnected_stream_keeps_its_slot_until_it_has_committed(api):
    subscription = api.prepare(1)
    stream = api.open(subscription, batch_flush_timeout=1)
    stream.batch()
    stream.response.close()
    assert api.try_open(subscription).status_code == 409
    assert stream.commit(0).status_code == 204
    wait_until(lambda: api.try_open(subscription).status_code == 200)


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


def test_deleting_a_subscription_ends_its_streams(api):
    subscription = api.prepare(0)
    stream = api.open(subscription)
    assert api.call("DELETE", f"/subscriptions/{subscription}").status_code == 204
    assert stream.summary() is None
    assert stream.commit(0).status_code == 422  # which also takes it out of the cache
    assert refusal(api.try_open(subscription)) == (
        404,
        f'Subscription with id "{subscription}" does not exist',
    )


def test_a_chunk_is_ended_only_when_the_next_begins(api, nakadi):
    subscription = api.prepare(1)
    with socket.create_connection(("127.0.0.1", int(nakadi.url.rpartition(":")[2])), 20) as raw:
        raw.sendall(f"GET /subscriptions/{subscription}/events HTTP/1.1\r\n\r\n".encode())
        received = b""
        while b"Stream started" not in received:
            received += raw.recv(4096)
        nakadi.publish("e", [{}])
        assert (received[-3:], raw.recv(2)) == (b"}}\n", b"\r\n")
