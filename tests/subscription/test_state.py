import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nakadipy import Cursor, StreamGoneError, StreamParameters
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.ledger import Ledger
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.state import Ending, NextStep, StreamMachine, StreamState

CURSOR = Cursor("orders", "0", "opaque", "token")
KEY = ("orders", "0")
STEPS = {
    "limit announced": lambda stream: stream.announce(Ending(EndReason.STREAM_LIMIT)),
    "timeout announced": lambda stream: stream.announce(Ending(EndReason.COMMIT_TIMEOUT)),
    "lines end": lambda stream: stream.end(stream.explain_end(None)),
    "connection breaks": lambda stream: stream.end(
        stream.explain_end(Ending(EndReason.CONNECTION_LOST))
    ),
    "halt": StreamMachine.halt,
    "commit lost": lambda stream: stream.lose_commit(
        StreamGoneError("no"), EndReason.COMMIT_REJECTED, now=0
    ),
    "retain": StreamMachine.retain,
    "release": StreamMachine.release,
}


def new_stream():
    return StreamMachine(
        StreamPlan(StreamParameters(max_uncommitted_events=100)),
        Ledger(commit_timeout=60, uncommitted_limit=100),
        now=0,
    )


def states_through(stream, steps):
    for step in steps:
        STEPS[step](stream)
        yield stream.state


@pytest.mark.parametrize(
    ("steps", "states", "reason"),
    [
        ("limit announced, lines end, release", "CLOSING DRAINING FINISHED", "stream_limit"),
        ("limit announced, connection breaks", "CLOSING DRAINING", "stream_limit"),
        ("timeout announced, lines end", "GONE GONE", "commit_timeout"),
        ("halt, lines end, release", "HALTED ABANDONED GONE", "closed_by_server"),
        ("connection breaks, commit lost", "DRAINING GONE", "connection_lost"),
        (
            "retain, lines end, release, release",
            "OPEN DRAINING DRAINING FINISHED",
            "closed_by_server",
        ),
    ],
)
def test_a_streams_life(steps, states, reason):
    stream = new_stream()
    assert [state.name for state in states_through(stream, steps.split(", "))] == states.split()
    assert stream.ending.reason == reason


@given(st.lists(st.sampled_from(list(STEPS))))
def test_no_step_brings_batches_or_commits_back(steps):
    states = [StreamState.OPEN, *states_through(new_stream(), steps)]
    for permission in ("starts_batches", "takes_commits"):
        allowed = [getattr(state, permission) for state in states]
        assert allowed == sorted(allowed, reverse=True)


def test_a_commit_waits_unless_the_stream_is_ending_or_its_time_is_nearly_up():
    stream = new_stream()
    stream.ledger.request_commit(stream.ledger.receive(CURSOR, 1, now=0), now=0)
    assert [stream.commit_is_urgent(now) for now in (44, 46)] == [False, True]
    assert stream.commit_due_at > 0
    STEPS["limit announced"](stream)
    assert (stream.commit_is_urgent(0), stream.commit_due_at) == (True, 0)
    STEPS["commit lost"](stream)
    assert stream.commit_due_at == math.inf


@pytest.mark.parametrize(
    ("steps", "commits", "stop_at_end", "step"),
    [
        ("limit announced, lines end", True, True, NextStep.FINISH),
        ("limit announced, halt, lines end", True, True, NextStep.RECONNECT),
        ("limit announced, lines end", True, False, NextStep.RECONNECT),
        ("connection breaks", True, True, NextStep.RECONNECT_AFTER_JITTER),
        ("connection breaks", False, False, NextStep.BACK_OFF),
    ],
)
def test_what_follows_the_end(steps, commits, stop_at_end, step):
    stream = new_stream()
    stream.count_line(KEY, 1, None, now=0)
    receipt = stream.ledger.receive(CURSOR, 1, now=0)
    stream.ledger.commit([receipt] if commits else [], now=0, advanced=True)
    list(states_through(stream, steps.split(", ")))
    assert stream.next_step(now=1, stop_at_stream_end=stop_at_end) is step


def test_a_stream_that_is_given_back_commits_a_moment_after_its_last_keep_alive():
    parameters = StreamParameters(
        max_uncommitted_events=1, batch_flush_timeout=4, stream_keep_alive_limit=2
    )
    ledger = Ledger(commit_timeout=60, uncommitted_limit=1)
    stream = StreamMachine(StreamPlan(parameters, is_releasable=True), ledger, now=0)
    stream.count_line(KEY, 1, None, now=0)
    receipt = ledger.receive(CURSOR, 1, now=0)
    stream.give_back(now=0)
    ledger.request_commit(receipt, now=1)
    due_after_keep_alives = []
    for now in (4, 8):
        stream.count_line(KEY, 0, None, now)
        due_after_keep_alives.append(stream.commit_due_at)
    assert due_after_keep_alives == [17, 8.5]
    assert stream.explain_end(None).reason == "keep_alive_limit"


@pytest.mark.parametrize(("arrived_at", "until"), [(9, 10.3), (12, 12.3), (None, 12.5)])
def test_a_refill_gets_time_to_be_written_also_if_it_begins_late(arrived_at, until):
    plan = StreamPlan(StreamParameters(max_uncommitted_events=100), is_releasable=True, backlog=500)
    stream = StreamMachine(plan, Ledger(commit_timeout=60, uncommitted_limit=100), now=0)
    stream.note_commit(began_at=10, now=10)
    assert stream.awaits_refill(until - 0.01, arrived_at=arrived_at)
    assert not stream.awaits_refill(until + 0.01, arrived_at=arrived_at)
