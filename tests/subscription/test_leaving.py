"""Stops and hand-overs on a backlog, where Nakadi always has events outstanding."""

import signal
import threading
import time

import pytest

from nakadipy import AfterBatchAction
from tests.helpers.backlogs import Waiting, assert_each_once_and_in_order, concurrently
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import line, stream
from tests.helpers.waiting import wait_until

# Unless a test sets it, the commit timeout is Nakadi's 60 s, so no wait here can be ended by that.
WITHOUT_A_TRIAL = {"lag_interval_secs": 0}


def main_stream_id(logs):
    """The id of the newest main stream. The line of an extra stream names its partition."""
    ids = [line["stream_id"] for line in logs.saying("stream opened") if "partition" not in line]
    return ids[-1] if ids else None


@pytest.mark.slow
@pytest.mark.parametrize("worker_settings", [{"use_concurrent_worker": True}, {}])
def test_a_stop_under_live_traffic_commits_the_running_batch(orders, start, worker_settings):
    made, handler = orders(partitions=4), Waiting(1.5)
    client = start(handler, **made.where, **worker_settings)
    made.publish([0], 0)
    wait_until(lambda: handler.running)
    client.stop()
    for partition in (1, 2, 3):  # each write to a closed connection would fail
        made.publish(range(2), partition)
    assert client.join(20)
    assert (handler.finished, made.lag) == ([(0, 0)], 6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "batch_limit", "partitions", "settings"),
    [
        (0, 10, 8, {}),
        (0.05, 1, 8, {}),
        (1, 100, 4, {}),
        (1, 10, 1, {}),
        (0.3, 10, 1, WITHOUT_A_TRIAL),
        (0.3, 10, 4, {"max_streams": 1}),
    ],
)
def test_after_a_stop_on_a_backlog_the_next_process_goes_on(
    orders, start, logs, monkeypatch, seconds, batch_limit, partitions, settings
):
    if not seconds:
        # Nakadi keeps a stream that is left just one batch before the end of what it has polled.
        # This handler stops at a random place, so the end is moved out of its reach.
        monkeypatch.setattr("nakadipy.local.event_types.fetching._EVENTS_PER_POLL", 5000)
    made = orders(*[range(20_000 if seconds == 0 else 3000)] * partitions)
    settings = concurrently(made, batch_limit=batch_limit, **settings)
    first, second = Waiting(seconds), Waiting(0)
    client = start(first, **settings)
    if seconds:
        first.wait_for(4 * batch_limit)
    else:
        # On a busy machine the trial finds even this handler slow, and extra streams go first. A
        # main stream that has only just opened cannot be left quickly, as the next test shows.
        wait_until(
            lambda: first.finished_on[main_stream_id(logs)] >= 2000, progress=first.finished.__len__
        )
    if seconds and "max_streams" not in settings:
        wait_until(lambda: len(first.threads) == partitions)
    client.stop()
    assert client.join(20)
    assert client.metrics().committed_events == len(first.finished)
    assert made.lag > 0
    start(second, **settings | {"max_uncommitted_events": 1000, "batch_limit": 100})
    wait_until(lambda: len(second.threads) == partitions, 15, progress=second.finished.__len__)
    assert_each_once_and_in_order(first, second)


@pytest.mark.slow
def test_a_stop_before_two_batches_are_finished_costs_a_commit_timeout_but_no_event(
    orders, start, logs
):
    made, first, second = orders(range(3000)), Waiting(0), Waiting(0)
    settings = concurrently(made, batch_limit=10, max_streams=1)
    began = threading.Event()

    def finish_at_the_stop(events, info):
        began.set()
        info.wait_for_stop(20)
        return first(events, info)

    client = start(finish_at_the_stop, **settings, commit_timeout_secs=10)
    wait_until(began.is_set)
    client.stop()
    assert client.join(20)
    assert client.metrics().committed_events == len(first.finished) == 10
    start(second, **settings)
    assert "orders:0" in logs.wait_for("partitions are held by another stream")["detail"]
    second.wait_for(2990)
    assert_each_once_and_in_order(first, second)


@pytest.mark.slow
def test_the_next_process_goes_on_although_the_main_streams_batch_finished_last(orders, start):
    made, first, second = orders(*[range(3000)] * 4), Waiting(0.2), Waiting(0)
    settings, main_ids, at_their_last = concurrently(made, batch_limit=10), [], set()

    def handle(events, info):
        if main_ids:
            at_their_last.add(info.stream_id)
            info.wait_for_stop(20)
            if info.stream_id in main_ids:
                time.sleep(0.5)  # a slower batch than the extra streams'
        return first(events, info)

    client = start(handle, **settings)
    wait_until(lambda: len(first.threads) == 4 and client.metrics().streams == 4)
    main_ids.append(client.health().stream_id)
    wait_until(lambda: len(at_their_last) == 4)
    client.stop()
    assert client.join(20)
    assert client.metrics().committed_events == len(first.finished)
    start(second, **settings | {"max_uncommitted_events": 1000, "batch_limit": 100})
    wait_until(lambda: len(second.threads) == 4, 15, progress=second.finished.__len__)
    assert_each_once_and_in_order(first, second)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, WITHOUT_A_TRIAL, {"use_concurrent_worker": False}],
    ids=["releasable", "wide", "sequential"],
)
def test_a_partition_is_handed_over_although_its_batches_would_take_minutes(
    orders, start, nakadi, logs, settings
):
    made, first, second = orders([], range(3000)), Waiting(1), Waiting(1)
    start(first, **concurrently(made, **settings))
    first.wait_for(2)
    # Only this partition has events, and the second consumer asks for it by name.
    start(second, **made.where, partitions="orders:1")
    second.wait_for(1, timeout=30)
    assert_each_once_and_in_order(first, second)
    assert [line for line in logs.problems if "slow partition" not in line["event"]] == []


@pytest.mark.slow
def test_a_missed_hand_over_is_named(orders, start, logs):
    made = orders([], range(3000))

    def commit_all_but_the_last(events, info):
        infos.append(info)
        threading.Event().wait(0.1)
        if len(infos) > 1:
            infos[-2].checkpoint()
        return AfterBatchAction.CONTINUE_NO_CHECKPOINT

    infos = []
    start(commit_all_but_the_last, **made.where, commit_timeout_secs=3)
    wait_until(lambda: infos)
    start(Recorder(), **made.where, partitions="orders:1")
    ended = logs.wait_for("stream ended")
    assert (ended["reason"], ended["log_level"]) == ("hand_over_missed", "warning")
    assert "wanted to hand orders:1 to another consumer" in ended["detail"]


def test_first_batches_that_nakadi_sends_twice_are_handled_once(start, server):
    server.streams.answer(stream(line(0), line(1), line(0), line(1), line(2)))
    handler = Recorder()
    client = start(handler)
    server.wait_for_commit(2)
    assert (handler.seen, client.metrics().events) == ([0, 1, 2], 3)


def test_a_waiting_handler_sees_the_stop(orders, start, worker):
    made, answers = orders([0, 1]), []

    def handle(events, info):
        answers.append(info.wait_for_stop())
        answers.append(info.wait_for_stop(600))
        return AfterBatchAction.RECONNECT

    client = start(handle, **made.where)
    wait_until(lambda: answers)
    client.stop()
    assert client.join(20)
    assert (answers, made.lag) == ([False, True], 2)


def test_sigterm_under_live_traffic_exits_with_0(command, orders, tmp_path):
    (tmp_path / "app.py").write_text(
        "import pathlib, time\n"
        "from nakadipy import AfterBatchAction\n"
        "def handle(events, info):\n"
        "    pathlib.Path('began').touch()\n"
        "    info.wait_for_stop(60)\n"
        "    pathlib.Path('stopping').touch()\n"
        "    time.sleep(2)\n"
        "    return AfterBatchAction.CONTINUE\n"
    )
    made = orders([0], partitions=4)
    process = command.start("run", "app:handle", **made.where, use_concurrent_worker="true")
    wait_until((tmp_path / "began").exists)
    process.popen.send_signal(signal.SIGTERM)
    wait_until((tmp_path / "stopping").exists)
    for partition in (1, 2, 3):
        made.publish(range(2), partition)
    assert (process.code, made.lag) == (0, 6)
