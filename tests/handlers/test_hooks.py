import sqlite3
import threading
import time

import pytest

from nakadipy import AfterBatchAction, Handler, HandlerError, StreamGoneError
from tests.helpers.handlers import Recorder, Ticking
from tests.helpers.scripted import cut, flood, line, pause, problem, stream, until
from tests.helpers.waiting import failure_of, wait_until

HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT


@pytest.fixture
def worker(both_workers):
    return both_workers


def committing_in(hook, *replies):
    """A handler that holds every batch back, and checkpoints the newest in that hook."""

    def commit(self):
        if self.infos:
            self.infos[-1].checkpoint()

    return type("Committing", (Recorder,), {hook: commit})(*replies, then=HOLD)


def test_everything_runs_on_one_thread_in_order(server, start):
    calls = []

    class Threadbound(Handler):
        def __init__(self):
            self.database = sqlite3.connect(":memory:")  # refuses any other thread

        def note(self, name):
            calls.extend(self.database.execute("select ?", [name]).fetchone())

        def handle(self, events, info):
            self.note("handle")
            return AfterBatchAction.CONTINUE

        def on_start(self):
            self.note("start")

        def on_tick(self):
            self.note("tick")

        def on_stream_end(self):
            self.note("stream_end")

        def on_stop(self):
            self.note("stop")
            self.database.close()

    server.streams.answer(stream(line(1), cut))
    client = start(Threadbound)
    server.streams.wait_for(2)
    wait_until(lambda: calls[-1] == "tick")
    client.stop()
    client.join(20)
    assert [call for call in calls if call != "tick"] == ["start", "handle", "stream_end", "stop"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [stream(), stream(flood), problem(503, Retry_After=200)],
    ids=["quiet", "busy", "down"],
)
def test_ticks_come_whatever_the_stream_does(server, start, script):
    server.streams.answer(script)
    handler = Ticking()
    start(handler)
    wait_until(lambda: handler.calls.count("tick") >= 2)
    assert handler.calls.count("stream_end") == 0


def test_ticks_come_between_batches_that_arrived_together(server, start):
    def slowly(info):
        time.sleep(0.1)
        return AfterBatchAction.CONTINUE

    server.streams.answer(stream(b"".join(map(line, range(100)))))
    handler = Ticking(then=slowly)
    start(handler)
    handler.wait_for(1)
    ticks = handler.calls.count("tick")
    wait_until(lambda: handler.calls.count("tick") > ticks)
    assert len(handler.batches) < 100


@pytest.mark.slow
def test_a_slow_tick_does_not_cost_the_batches_that_follow_a_closing_line(server, start):
    class SlowTicks(Ticking):
        def on_tick(self):
            time.sleep(0.5)
            super().on_tick()

    handler = SlowTicks()
    just_before_a_tick = (until(lambda: "tick" in handler.calls), pause(0.95))
    closing = line(0, [], note="Stream timeout reached")
    server.streams.answer(
        stream(*just_before_a_tick, closing, pause(0.07), line(1), pause(0.02), line(2))
    )
    start(handler)
    handler.wait_for(2)
    assert handler.seen == [1, 2]


def test_no_tick_comes_while_a_failed_batch_is_unsettled(server, start):
    server.streams.answer(stream(line(1)))
    handler = Ticking(then=ValueError())
    failure_of(start(handler), HandlerError)
    assert handler.calls[-5:] == ["handle"] * 3 + ["stream_end", "stop"]


def test_a_tick_can_commit_on_a_quiet_stream(server, start):
    server.streams.answer(stream(line(1) + line(2)))
    client = start(committing_in("on_tick"))
    wait_until(lambda: client.metrics().committed_events == 2)
    assert server.committed[-1] == ("stream-1", "2")


def test_a_tick_whose_commit_is_rejected_leads_to_a_new_stream(server, start, logs):
    server.streams.answer(then=stream(line(1)))
    server.commits.answer(problem(422))
    start(committing_in("on_tick"))
    server.commits.wait_for(2)
    assert server.committed == [("stream-1", "1"), ("stream-2", "1")]
    assert logs.reasons == ["commit_rejected"]


def test_on_stop_can_commit(server, start):
    server.streams.answer(stream(line(1)))
    handler = committing_in("on_stop")
    client = start(handler)
    handler.wait_for(1)
    client.stop()
    assert client.join(20)
    assert server.committed == [("stream-1", "1")]


@pytest.mark.parametrize("on_error", ["stop", "retry", "skip"])
def test_on_stop_can_commit_what_came_before_a_batch_that_is_being_retried(
    server, start, logs, on_error
):
    def stop_and_fail(info):
        wait_until(lambda: clients)[0].stop()
        raise ValueError

    class Flushing(Recorder):
        def on_stop(self):
            super().on_stop()
            for info in self.infos:
                info.checkpoint()

    server.streams.answer(stream(line(1) + line(2)))
    handler, clients = Flushing(HOLD, stop_and_fail), []
    clients.append(start(handler, on_error=on_error))
    assert clients[0].join(20)
    assert handler.calls == ["start", "handle", "handle", "stop"]
    assert (server.committed, logs.reasons) == ([("stream-1", "1")], ["stopping"])


def test_a_commit_that_fails_in_on_stop_fails_the_client(server, start):
    server.streams.answer(stream(line(1)))
    server.commits.answer(problem(422))
    handler = committing_in("on_stop")
    client = start(handler)
    handler.wait_for(1)
    client.stop()
    failure_of(client, StreamGoneError)


def test_on_stream_end_can_commit_unless_nakadi_has_dropped_the_stream(server, start):
    closing = line(1, [], note="Stream timeout reached")
    server.streams.answer(stream(line(1), closing), stream(line(2), cut))
    server.streams.answer(stream(line(3), line(3, [], note="Commit timeout reached")))
    start(committing_in("on_stream_end"))
    server.streams.wait_for(4)
    assert server.committed == [("stream-1", "1"), ("stream-2", "2")]


@pytest.mark.parametrize("hook", ["on_stream_end", "on_stop", "on_tick"])
@pytest.mark.parametrize("failure", [ValueError(), AfterBatchAction.ABORT, None])
def test_no_hook_can_commit_a_batch_that_failed(server, start, hook, failure):
    server.streams.answer(stream(line(1)))
    failure_of(start(committing_in(hook, failure), handler_max_attempts=1), HandlerError)
    assert server.committed == []


@pytest.mark.parametrize("hook", ["on_start", "on_tick", "on_stream_end", "on_stop"])
def test_a_hook_that_raises_ends_the_client(server, start, hook):
    server.streams.answer(stream(line(1), cut))
    handler = type("Failing", (Recorder,), {hook: lambda self: 1 / 0})()
    client = start(handler)
    if hook == "on_stop":
        client.stop()
    assert f"{hook} failed: ZeroDivisionError" in str(failure_of(client, HandlerError))


def test_a_hook_that_hangs_is_reported(server, start, logs):
    release = threading.Event()
    handler = type("Hanging", (Recorder,), {"on_start": lambda self: release.wait(20)})()
    start(handler, commit_timeout_secs=1)
    assert logs.wait_for("on_start has not returned")["log_level"] == "warning"
    release.set()
