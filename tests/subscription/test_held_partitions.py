"""A run that follows another, whose stream Nakadi may still keep."""

import re

import pytest

from nakadipy import EventTypeInfo, HandlerError, PartitionInfo, StreamInfo
from nakadipy.subscription.steering.assignment import Assignment
from nakadipy.subscription.steering.held_partitions import HeldPartitions
from tests.helpers.handlers import Recorder
from tests.helpers.waiting import failure_of, wait_until


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backlogs", "state"),
    [
        ([range(150)], "waiting_for_slot"),
        ([range(150), [], [], []], "consuming"),
    ],
)
def test_after_a_failure_on_a_backlog_the_next_run_says_why_it_waits(
    orders, start, logs, backlogs, state
):
    made = orders(*backlogs)
    failing = start(Recorder(then=ValueError("bad")), **made.where, handler_max_attempts=1)
    failure_of(failing, HandlerError)
    client = start(Recorder(), **made.where, lag_interval_secs=15, until_caught_up=True)
    logged = logs.wait_for("partitions are held by another stream")["detail"]
    health = client.health()
    assert (health.state, made.lag) == (state, 150)
    for detail in (logged, health.detail):
        assert re.match(r"another stream has orders:0 and commits nothing\..* [45]\d s", detail)


@pytest.mark.slow
def test_a_quiet_stream_is_consuming_while_another_waits_for_a_full_batch(orders, start, logs):
    made = orders([0], [1])
    settings = made.where | {"batch_limit": 10, "batch_flush_timeout_secs": 30}
    first = start(Recorder(), **settings)
    wait_until(lambda: first.health().stream_id)
    second = start(Recorder(), **settings | {"lag_interval_secs": 15})
    logs.wait_for("partitions are held by another stream")
    health = second.health()
    assert (health.state, health.consuming) == ("consuming", True)


@pytest.mark.slow
def test_a_run_until_caught_up_can_be_followed_by_another_at_once(orders, start):
    made, handler = orders([0]), Recorder()
    settings = made.where | {"batch_limit": 10, "until_caught_up": True}
    assert start(handler, **settings).join(15)
    made.publish([1])  # a stream that Nakadi still kept would get this, and hold it for 60 s
    second = start(handler, **settings)
    wait_until(lambda: made.lag == 0, 15)
    assert (second.join(15), handler.seen) == (True, [0, 1])


def look(held, now, *, owner="old", lag=5, offset="1", ours=()):
    partition = PartitionInfo("0", "assigned", owner, unconsumed_events=lag)
    assignment = Assignment(StreamInfo([EventTypeInfo("orders", [partition])]))
    held.observe(assignment, {("orders", "0"): offset}, ours, now)
    return held.explanation


@pytest.mark.parametrize(
    ("now", "change"),
    [
        (5, {"offset": "2"}),
        (5, {"lag": 0}),
        (5, {"owner": "new"}),
        (5, {"ours": {"old"}}),
        (66, {}),
    ],
    ids=["commits", "has no lag", "has ended", "is ours", "outlives the timeout"],
)
def test_a_stream_is_watched_only_while_it_could_be_an_ended_consumers(now, change):
    held = HeldPartitions(commit_timeout=60)
    held.suspect({"old"}, now=0)
    assert look(held, 1) is None
    assert "within about 57 s" in look(held, 3)
    assert held.leaves_us_none
    assert look(held, now, **change) is None
    held.suspect({"old"}, now)
    assert held.look_at == float("inf")
