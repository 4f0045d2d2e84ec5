"""Timeouts, and the ways in which a stream ends."""

import time

import pytest

from tests.contract.api import problem
from tests.contract.stream import at

pytestmark = pytest.mark.slow

FLUSHED_AT_TIMEOUT = {
    "batch_limit": 1000,
    "max_uncommitted_events": 1000,
    "batch_flush_timeout": 600,
    "stream_timeout": 2,
}


def about(seconds):
    return pytest.approx(seconds + 0.25, abs=1.1)


def test_15_the_commit_timeout_ends_the_session_and_the_event_comes_again(api):
    subscription = api.prepare(1)
    stream = subscription.open(commit_timeout=2)
    batch = stream.batch()
    [closing] = stream.rest()
    assert closing.summary == (at(0), 0, "Commit timeout reached")
    assert closing.arrived - batch.arrived == about(2)
    gone = (422, f"Session with stream id {stream.id} not found")
    assert problem(stream.commit(batch.cursor)) == gone
    assert subscription.reopen().batch().offset == at(0)


def test_16_an_idle_stream_needs_no_commit(api):
    stream = api.prepare(0).open(commit_timeout=1, batch_flush_timeout=1)
    assert {line.note for line in stream.during(4)} == {"Stream started", None}
    assert stream.line().summary == (at(-1), 0, None)


def test_17_progress_on_any_partition_restarts_the_one_commit_clock(api):
    subscription = api.prepare(1, 0)
    stream = subscription.open(commit_timeout=3)
    stuck = stream.batch()
    while time.monotonic() < stuck.arrived + 6:
        assert stream.during(1) == []
        subscription.event_type.add(0, 1)
        cursor = stream.batch().cursor
        assert stream.commit(cursor).status_code == 204
    advanced = time.monotonic()
    for _ in range(2):
        assert stream.during(0.9) == []
        assert stream.commit(cursor).status_code == 200
    [closing] = stream.rest()
    assert (closing.note, closing.arrived - advanced) == ("Commit timeout reached", about(3))


def test_18_the_stream_timeout_flushes_what_was_waiting(api):
    stream = api.prepare(4).open(**FLUSHED_AT_TIMEOUT)
    batch, closing = stream.lines(2)
    assert batch.summary[:2] == (at(3), 4)
    assert batch.arrived - stream.opened == about(2)
    assert closing.summary == (at(3), 0, "Stream timeout reached")


def test_19_a_closing_stream_keeps_its_slot_until_it_has_committed(api):
    subscription = api.prepare(4)
    stream = subscription.open(**FLUSHED_AT_TIMEOUT)
    assert stream.lines(2)[1].note == "Stream timeout reached"
    assert stream.during() == []
    assert subscription.try_open().status_code == 409
    assert stream.commit(3).status_code == 204
    assert stream.rest() == []


def test_20_with_nothing_to_commit_the_stream_timeout_ends_the_body(api):
    stream = api.prepare(1).open(stream_timeout=3)
    assert stream.commit(stream.batch().cursor).status_code == 204
    assert [line.note for line in stream.rest()] == ["Stream timeout reached"]
    assert stream.ended - stream.opened == about(3)


@pytest.mark.parametrize("seconds", [0, 5000])
def test_21_a_stream_timeout_out_of_range_means_the_default(api, seconds):
    stream = api.prepare(1).open(stream_timeout=seconds)
    assert stream.line().summary == (at(0), 1, "Stream started")
    assert stream.during(1.5) == []


def test_22_the_keep_alive_limit_ends_a_stream_without_a_word(api):
    stream = api.prepare(0).open(batch_flush_timeout=1, stream_keep_alive_limit=2)
    expected = [(at(-1), 0, "Stream started"), (at(-1), 0, None)]
    assert [line.summary for line in stream.rest()] == expected


def test_23_a_commit_is_taken_after_the_client_has_hung_up(api):
    stream = api.prepare(1).open(stream_timeout=1)
    batch = stream.batch()
    stream.close()
    time.sleep(1)  # past the stream timeout
    assert stream.commit(batch.cursor).status_code == 204


def test_24_hanging_up_frees_the_slot(api):
    subscription = api.prepare(0)
    stream = subscription.open(batch_flush_timeout=1)
    stream.line()
    stream.close()
    line = subscription.reopen(batch_flush_timeout=1).line()
    assert line.note == "Stream started"
    assert line.arrived - stream.ended < 10
