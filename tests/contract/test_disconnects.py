"""What becomes of a session whose client has gone. The server learns of that only by writing."""

import time

import pytest

from tests.contract.api import problem
from tests.contract.stream import at
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.slow

LONG = {"commit_timeout": 40}
"""Longer than any wait here, so a session that goes was dropped and did not time out."""


def is_alive(stream):
    return any(each["stream_id"] == stream.id for each in stream.subscription.stats())


def assert_outlives(stream, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert is_alive(stream)
        time.sleep(0.2)


def assert_dropped(stream):
    wait_until(lambda: not is_alive(stream))
    assert problem(stream.commit(3)) == (422, f"Session with stream id {stream.id} not found")


def at_the_limit(subscription, **parameters):
    stream = subscription.open(max_uncommitted_events=4, **LONG | parameters)
    stream.batches(4)
    return stream


@pytest.mark.parametrize(("hang_up", "batches"), [("reset", 2), ("close", 3)])
def test_85_two_failed_writes_drop_the_session_but_the_commit_is_taken(api, hang_up, batches):
    subscription = api.prepare(100)
    stream = at_the_limit(subscription)
    getattr(stream, hang_up)()
    assert stream.commit(batches - 1).status_code == 204
    assert_dropped(stream)
    assert subscription.reopen().batch().offset == at(batches)


@pytest.mark.parametrize(("hang_up", "batches"), [("reset", 1), ("close", 2)])
def test_86_after_one_failed_write_the_session_waits_for_its_events_too(api, hang_up, batches):
    stream = at_the_limit(api.prepare(100))
    getattr(stream, hang_up)()
    assert stream.commit(batches - 1).status_code == 204
    assert_outlives(stream, 1)
    assert stream.commit(3).status_code == 204  # all that the client has seen
    assert_outlives(stream, 1)
    assert stream.commit(3 + batches).status_code == 204
    wait_until(lambda: not is_alive(stream))


def test_87_one_batch_left_in_the_read_ahead_buffer_is_one_failed_write(api):
    stream = api.prepare(600).open(batch_limit=100, max_uncommitted_events=400, **LONG)
    stream.batches(400)
    stream.reset()
    assert stream.commit(399).status_code == 204
    assert_outlives(stream, 2)


def test_88_a_disconnect_goes_unnoticed_until_a_write(api):
    subscription = api.prepare(0)
    stream = subscription.open()
    subscription.wait_for_shares({stream: 1})
    stream.reset()
    assert_outlives(stream, 1.5)
    assert subscription.try_open().status_code == 409
    subscription.event_type.add(2)
    assert_dropped(stream)


def test_89_the_keep_alives_of_several_partitions_drop_the_session(api):
    stream = api.prepare(1, 0, 0, 0).open(batch_flush_timeout=1, **LONG)
    stream.batch()
    stream.reset()
    assert_dropped(stream)


def test_90_at_its_keep_alive_limit_a_full_stream_waits_for_commits_in_silence(api):
    limits = {"batch_flush_timeout": 1, "stream_keep_alive_limit": 1}
    stream = at_the_limit(api.prepare(100), **limits)
    assert stream.line().summary == (at(3), 0, None)
    assert stream.during() == []
    assert stream.commit(1).status_code == 204
    assert stream.during(1.5) == []
    assert stream.commit(3).status_code == 204
    assert stream.rest() == []


@pytest.mark.parametrize(
    "limits", [{"batch_flush_timeout": 2, "stream_keep_alive_limit": 1}, {"stream_timeout": 2}]
)
def test_91_a_failed_write_together_with_a_limit_drops_the_session(api, limits):
    stream = at_the_limit(api.prepare(100), **limits)
    stream.reset()
    assert_dropped(stream)


def test_92_a_failed_keep_alive_alone_leaves_the_session_waiting(api):
    stream = at_the_limit(api.prepare(100), batch_flush_timeout=1)
    stream.reset()
    assert_outlives(stream, 3)
    assert stream.commit(3).status_code == 204
    wait_until(lambda: not is_alive(stream))
