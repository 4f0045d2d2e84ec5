"""`pause()` and `resume()`."""

import time

import pytest
from prometheus_client import CollectorRegistry

from nakadipy import AfterBatchAction
from tests.helpers.backlogs import Waiting, assert_each_once_and_in_order, concurrently
from tests.helpers.handlers import Recorder, Ticking
from tests.helpers.waiting import wait_until


@pytest.fixture
def worker(both_workers):
    return both_workers


def settle(client, handler):
    """Returns how many events were handled by the time that the pause has taken hold."""
    client.pause()
    wait_until(lambda: not handler.running)
    wait_until(lambda: client.metrics().committed_events == len(handler.finished))
    return len(handler.finished)


def test_a_short_pause_keeps_the_stream_and_the_ticks(orders, start, logs):
    made, registry = orders(range(5)), CollectorRegistry()

    def pause(info):
        wait_until(lambda: started)[0].pause()
        return AfterBatchAction.CONTINUE

    handler, started = Ticking(pause), []
    started.append(client := start(handler, **made.where, registry=registry))
    wait_until(lambda: handler.calls[-2:] == ["handle", "tick"] and made.lag == 4)
    health, metrics = client.health(), client.metrics()
    assert (health.state, health.live, health.ready, health.consuming) == ("paused", 1, 1, 0)
    assert (metrics.paused, handler.seen) == (True, [0])
    labels = {"client": "0", "subscription": made.id, "state": "paused"}
    assert registry.get_sample_value("nakadipy_state", labels) == 1
    client.resume()
    made.wait_until_committed()
    assert (handler.seen, logs.reasons, client.metrics().paused) == ([0, 1, 2, 3, 4], [], False)


@pytest.mark.slow
def test_a_pause_can_outlast_the_commit_timeout(orders, start, logs, worker):
    made, handler = orders(*[range(300)] * 3), Waiting(0.03)
    client = start(handler, **concurrently(made, commit_timeout_secs=3) | worker)
    wait_until(lambda: client.metrics().streams == (3 if worker["use_concurrent_worker"] else 1))
    handler.wait_for(5)
    handled = settle(client, handler)
    wait_until(lambda: client.metrics().streams == 0)
    time.sleep(3)  # the length of the pause is the point
    assert (len(handler.finished), client.health().state) == (handled, "paused")
    assert client.metrics().streams == 0
    handler.seconds = 0
    client.resume()
    made.wait_until_committed()
    assert_each_once_and_in_order(handler)
    assert [line for line in logs.problems if "slow partition" not in line["event"]] == []


@pytest.mark.slow
def test_a_pause_holds_retries_back(orders, start):
    made, handler = orders([0]), Ticking(then=ValueError("the database is down"))
    client = start(handler, **made.where, on_error="retry", commit_timeout_secs=3)
    handler.wait_for(2)
    client.pause()
    calls = len(handler.batches)
    wait_until(lambda: client.metrics().streams == 0)
    assert len(handler.batches) == calls
    handler.then = AfterBatchAction.CONTINUE
    client.resume()
    made.wait_until_committed()


def test_a_paused_client_stops(orders, start):
    made, handler = orders(), Recorder()
    client = start(handler, **made.where)
    wait_until(lambda: client.health().consuming)
    client.pause()
    made.publish([0, 1])
    wait_until(lambda: client.metrics().events)
    client.stop()
    assert client.join(20)
    assert (handler.calls, made.lag) == (["start", "stop"], 2)


def test_no_call_starts_after_a_tick_has_paused_the_client(orders, start):
    class PausingOnTick(Waiting):
        calls_while_paused = ticks_while_paused = 0

        def __call__(self, events, info):
            self.calls_while_paused += self.ticks_while_paused > 0
            return super().__call__(events, info)

        def on_tick(self):
            time.sleep(0.1)  # so that the other threads have their next batches in hand
            wait_until(lambda: started)[0].pause()
            self.ticks_while_paused += 1

    made, handler, started = orders(*[range(30)] * 4), PausingOnTick(0.1), []
    started.append(start(handler, **made.where))
    wait_until(lambda: handler.ticks_while_paused >= 2)
    assert handler.calls_while_paused == 0
