import asyncio
import threading

import pytest
import requests

from nakadipy import AfterBatchAction, Handler, HandlerError, NakadiClient, Settings, SettingsError
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, line, problem, reply, stream
from tests.helpers.waiting import failure_of, wait_until

CONTINUE = AfterBatchAction.CONTINUE


@pytest.fixture
def worker(both_workers, port):
    return both_workers | port.settings | {"max_backoff_secs": 0.05}


@pytest.mark.parametrize(
    ("answer", "state", "detail"),
    [
        (problem(409, "No free slots"), "waiting_for_slot", "No free slots"),
        (problem(404, "does not exist"), "waiting_for_subscription", "does not exist"),
        (problem(503, "overloaded"), "connecting", "overloaded"),
        (stream(), "waiting_for_partitions", "sent nothing"),
    ],
)
def test_nakadis_troubles_leave_it_live_and_ready_and_say_why(
    server, start, port, answer, state, detail
):
    server.streams.answer(then=answer)
    start(Recorder(), wait_for_subscription=True, batch_flush_timeout_secs=1)
    wait_until(lambda: detail in (port.wait_for_state(state) or ""))
    assert (port.statuses, port.samples("consuming")) == ((200, 200), {"0": 0})
    assert [name for name, on in port.samples("state", by="state").items() if on] == [state]


def test_a_failing_batch_or_commit_shows_for_as_long_as_it_lasts(server, start, port, logs):
    server.streams.answer(stream(line(1)))
    server.commits.answer(then=problem(503, "storage is down"))
    handler = Recorder(then=ValueError("database is down"))
    start(handler, on_error="retry")
    assert "database is down" in port.wait_for_state("retrying")
    handler.then = CONTINUE
    assert "storage is down" in port.wait_for_state("commit_failing")
    assert port.statuses == (200, 200)
    server.commits.answer(then=reply(204))
    assert port.wait_for_state("consuming") is None
    wait_until(lambda: logs.saying("commits succeed again"))
    assert port.samples("consuming") == {"0": 1}
    assert port.get("/health/live").json()["clients"][0]["stream_id"] == "stream-1"


def test_held_batches_at_the_uncommitted_limit_show(server, start, port):
    server.streams.answer(stream(line(1), line(2)))
    start(Recorder(then=AfterBatchAction.CONTINUE_NO_CHECKPOINT), max_uncommitted_events=2)
    assert "reach the uncommitted limit" in port.wait_for_state("holding_back")


def test_a_call_past_the_limit_fails_liveness_until_it_returns(server, start, port):
    server.streams.answer(stream(line(7, partition="3")))
    release = threading.Event()
    start(Recorder(lambda info: release.wait(20) and CONTINUE), max_handler_secs=0.2)
    assert "partition 3, offset 7" in port.wait_for_state("slow_call")
    assert port.statuses == (503, 200)
    release.set()
    port.wait_for_state("consuming")
    assert port.statuses == (200, 200)


def test_it_is_not_ready_while_starting_or_stopping_and_then_frees_the_port(start, port):
    may_start, may_stop = threading.Event(), threading.Event()
    handler = Recorder()
    handler.on_start, handler.on_stop = lambda: may_start.wait(20), lambda: may_stop.wait(20)
    client = start(handler)
    assert (port.wait_for_state("starting"), port.statuses) == (None, (200, 503))
    may_start.set()
    port.wait_for_state("consuming")
    client.stop()
    assert (port.wait_for_state("stopping"), port.statuses) == (None, (200, 503))
    may_stop.set()
    client.join(20)
    assert client.health().state == "stopped"
    with pytest.raises(requests.ConnectionError):
        port.get("/health/live")


@pytest.mark.parametrize("replaced", [False, True])
def test_a_failure_shows_until_the_client_is_stopped_or_replaced(server, start, port, replaced):
    server.streams.answer(stream(line(1)))
    failed = start(Recorder(then=ValueError("poison")), handler_max_attempts=1)
    failure_of(failed, HandlerError)
    assert "poison" in port.wait_for_state("failed")
    assert port.statuses == (503, 503)
    unrelated = start(Recorder(), subscription_id=None, owning_application="a", event_types="e")
    assert port.statuses == (503, 503)
    unrelated.stop()
    unrelated.join(20)
    if replaced:
        start(Recorder())
        port.wait_for_state("consuming")
        assert port.statuses == (200, 200)
    failed.stop()


def test_an_event_loop_that_has_died_fails_liveness_and_still_stops(start, port, monkeypatch):
    class Exiting(Handler):
        async def on_start(self):
            asyncio.get_running_loop().call_later(0.2, exit)

        async def handle(self, events, info):
            return CONTINUE

    stopped = threading.Event()  # the loop's thread outlives the loop until then
    monkeypatch.setattr(threading, "excepthook", lambda _: stopped.wait(20))
    client = start(Exiting())
    assert "event loop" in port.wait_for_state("failed")
    assert port.statuses == (503, 503)
    client.stop()
    assert client.join(20)
    stopped.set()


def test_a_client_that_is_stopped_before_its_start_has_stopped(server):
    settings = Settings(nakadi_host=server.url, subscription_id=SUBSCRIPTION)
    client = NakadiClient(Recorder(), settings=settings)
    client.stop()
    assert client.health().state == "stopped"


def test_a_port_that_is_taken_is_explained(server):
    taken = {"metrics_host": "127.0.0.1", "metrics_port": server.server_address[1]}
    settings = Settings(nakadi_host=server.url, subscription_id=SUBSCRIPTION, **taken)
    client = NakadiClient(Recorder(), settings=settings)
    with pytest.raises(SettingsError, match="Change NAKADION_METRICS_PORT"):
        client.start()
    assert not client.is_running
