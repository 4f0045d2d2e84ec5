import json
import sqlite3
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest
import structlog

from nakadipy import AbortedError, AfterBatchAction, Handler, HandlerError, StreamGoneError
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import cursor, cut, line, problem, stream
from tests.helpers.waiting import failure_of, wait_until

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT


@pytest.fixture
def worker():
    return {"use_concurrent_worker": True}


def lines(offsets, partition):
    return b"".join(line(offset, partition=str(partition)) for offset in offsets)


def handler_threads():
    return [t for t in threading.enumerate() if t.name.startswith("nakadipy-handler")]


class Blocking(Recorder):
    """Its calls for partition 0 last until they are released."""

    def __init__(self, **replies):
        super().__init__()
        self.release = threading.Event()
        self.by_offset = replies
        self.then = self.reply

    def reply(self, info):
        if info.cursor.partition == "0":
            assert self.release.wait(20)
        if isinstance(reply := self.by_offset.get(f"at{info.cursor.offset}", CONTINUE), Exception):
            raise reply
        return reply

    on_stream_end = None


@pytest.mark.parametrize(
    ("threads", "partitions", "per_thread"),
    [
        (8, [("orders", n) for n in range(8)], 1),
        (3, [("orders", n) for n in range(12)], 4),
        (5, [(f"type-{n}", 0) for n in range(5)], 1),
        (16, [(name, n) for n in range(8) for name in ("orders", "payments")], 1),
    ],
    ids=["a partition each", "several each", "one-partition types", "two wide types"],
)
def test_partitions_spread_evenly_and_keep_their_thread(
    server, start, threads, partitions, per_thread
):
    def batch(event_type, partition):
        place = cursor(1, str(partition)) | {"event_type": event_type}
        return json.dumps({"cursor": place, "events": [{"n": 1}]}).encode() + b"\n"

    everything = b"".join(batch(*partition) for partition in partitions)
    server.streams.answer(stream(everything, cut), stream(everything))
    homes = []

    def handle(events, info):
        homes.append((info.cursor.event_type, info.cursor.partition, threading.get_ident()))
        return CONTINUE

    start(handle, max_workers=threads)
    wait_until(lambda: len(homes) == 2 * len(partitions))
    assert list(Counter(thread for *_, thread in set(homes)).values()) == [per_thread] * threads


def test_partitions_really_overlap_and_threads_start_when_needed(server, start):
    server.streams.answer(stream(*(line(n, partition=name) for n, name in enumerate("012"))))
    together = threading.Barrier(3, timeout=20)
    client = start(lambda events, info: together.wait() >= 0 and CONTINUE)
    wait_until(lambda: client.metrics().committed_events == 3)
    assert len(handler_threads()) == 3


def test_every_partition_is_handled_in_order_one_batch_at_a_time(orders, start):
    source = orders(*(range(p * 1000, p * 1000 + 300) for p in range(8)))
    seen, running = defaultdict(list), set()

    def handle(events, info):
        partition = info.cursor.partition
        assert partition not in running
        running.add(partition)
        time.sleep(0)
        seen[partition] += [event["n"] for event in events]
        running.remove(partition)
        return CONTINUE

    client = start(handle, max_workers=3, batch_limit=2, handler_max_attempts=1, **source.where)
    source.wait_until_committed()
    assert seen == {str(p): list(range(p * 1000, p * 1000 + 300)) for p in range(8)}
    assert client.metrics().commits["committed"] < 1200


def test_a_busy_thread_borrows_the_others_room(server, start):
    server.streams.answer(stream(lines(range(1, 16), 0) + lines(range(100, 200), 1)))
    handler = Blocking()
    client = start(handler, max_workers=8, worker_buffer_size=2)
    server.wait_for_commit(199)
    assert client.metrics().queued_batches == 14
    handler.release.set()
    server.wait_for_commit(15)


@pytest.mark.parametrize(
    ("settings", "queued"),
    [({"max_workers": 4, "worker_buffer_size": 2}, 8), ({"worker_buffer_bytes": 500}, 3)],
    ids=["batches", "bytes"],
)
def test_full_queues_pause_the_reader_and_the_log_names_the_partition(
    server, start, logs, settings, queued
):
    server.streams.answer(stream(lines(range(10, 40), 0) + line(99, partition="1")))
    handler = Blocking()
    client = start(handler, commit_timeout_secs=10, **settings)
    warning = logs.wait_for("a slow partition fills the queues")
    assert (warning["partition"], client.metrics().batches) == ("0", queued + 1)
    handler.release.set()
    wait_until(lambda: client.metrics().committed_events == 31)


def test_a_partition_that_uses_up_the_uncommitted_limit_is_named(orders, start, logs):
    source = orders(range(50), [])
    handler = Blocking()
    start(handler, max_uncommitted_events=20, commit_timeout_secs=10, **source.where)
    warning = logs.wait_for("a slow partition uses up the uncommitted limit")
    assert (warning["partition"], warning["waiting_events"]) == ("0", 20)
    handler.release.set()
    source.wait_until_committed()


@pytest.mark.parametrize(
    ("reply", "error", "committed"),
    [
        (AfterBatchAction.STOP, None, ["1", "50"]),
        (AfterBatchAction.ABORT, AbortedError, ["1"]),
        (ValueError(), HandlerError, ["1"]),
        (None, HandlerError, ["1"]),
    ],
)
def test_one_thread_ends_all_but_running_calls_finish_and_count(
    server, start, reply, error, committed
):
    handler = Blocking(at50=reply)
    later = lines([50, 51], 1)
    server.streams.answer(stream(lines([1, 2, 3], 0), lambda _: handler.wait_for(1), later))
    client = start(handler, handler_max_attempts=1)
    wait_until(lambda: client._context.stop.requested)
    assert client.join(0.05) is False
    handler.release.set()
    assert failure_of(client, error) if error else client.join(20)
    assert handler.seen == [1, 50]
    assert sorted(offset for _, offset in server.reached) == committed


def test_reconnect_drops_every_queue_but_a_running_call_still_commits(server, start):
    handler = Blocking(at50=AfterBatchAction.RECONNECT)
    first = stream(lines([1, 2], 0), lambda _: handler.wait_for(1), lines([50, 51], 1))
    server.streams.answer(first, stream(line(60, partition="1")))
    start(handler)
    server.wait_for_commit(60, "stream-2")
    handler.release.set()
    server.wait_for_commit(1)
    assert handler.seen == [1, 50, 60]
    assert server.committed == [("stream-2", "60"), ("stream-1", "1")]


def test_queued_batches_are_finished_after_a_closing_line(orders, start, logs):
    source = orders(range(20), range(20, 40))
    handler = Recorder(then=lambda info: time.sleep(0.1) or CONTINUE)
    client = start(handler, stream_timeout_secs=1, stop_at_stream_end=True, **source.where)
    assert client.join(20)
    assert (sorted(handler.seen), source.lag) == (list(range(40)), 0)
    assert (logs.reasons, logs.problems) == (["stream_timeout"], [])


def test_a_cut_stream_is_worked_off_so_that_its_slot_frees_early(nakadi, orders, start):
    source = orders(range(10))
    handler = Blocking()
    client = start(handler, **source.where)
    wait_until(lambda: client.metrics().batches == 10)
    nakadi.faults.cut_streams()
    wait_until(lambda: client.metrics().disconnects)
    handler.release.set()
    source.publish([10])
    source.wait_until_committed()  # in half the commit timeout, for which the slot would be held
    assert handler.seen == list(range(11))


def test_a_factory_gives_each_thread_a_handler_with_its_own_hooks(server, start):
    handlers = []

    class Threadbound(Handler):
        def __init__(self):
            self.database = sqlite3.connect(":memory:")  # refuses any other thread
            self.calls = []
            handlers.append(self)

        def note(self, name):
            self.calls.extend(self.database.execute("select ?", [name]).fetchone())

        def handle(self, events, info):
            self.note("handle")
            self.info = info
            return HOLD

        def on_start(self):
            self.note("start")

        def on_tick(self):
            self.note("tick")

        def on_stream_end(self):
            self.note("stream_end")
            self.info.checkpoint()

        def on_stop(self):
            self.note("stop")
            self.database.close()

    server.streams.answer(stream(line(1, partition="4"), line(2, partition="7"), cut))
    client = start(handler_factory=Threadbound)
    wait_until(lambda: [h.calls[-1:] for h in handlers] == [["tick"]] * 2)
    client.stop()
    client.join(20)
    calls = [[call for call in handler.calls if call != "tick"] for handler in handlers]
    assert calls == [["start", "handle", "stream_end", "stop"]] * 2
    assert sorted(server.committed) == [("stream-1", "1"), ("stream-1", "2")]


def test_a_factory_that_fails_ends_the_client_before_it_connects(server, start):
    error = failure_of(start(handler_factory=lambda: 1 / 0), HandlerError)
    assert "creating the handler failed: ZeroDivisionError" in str(error)
    assert server.streams.requests == []


def test_a_shared_handlers_hooks_run_once_and_never_during_handle(server, start):
    running, hooks = [], []

    class Shared(Handler):
        def handle(self, events, info):
            running.append(None)
            time.sleep(0.01)
            running.pop()
            return CONTINUE

        def note(self, name):
            before = len(running)
            time.sleep(0.03)
            hooks.append((name, before + len(running)))

        def on_start(self):
            self.note("start")

        def on_tick(self):
            self.note("tick")

        def on_stream_end(self):
            self.note("stream_end")

        def on_stop(self):
            self.note("stop")

    def traffic(count):
        return b"".join(line(n, partition=str(n % 4)) for n in range(count))

    server.streams.answer(stream(traffic(40), cut), stream(traffic(20_000)))
    client = start(Shared())
    wait_until(lambda: hooks.count(("tick", 0)) >= 2)
    client.stop()
    client.join(20)
    assert [hook for hook in hooks if hook != ("tick", 0)] == [
        ("start", 0),
        ("stream_end", 0),
        ("stop", 0),
    ]


def test_a_shared_handlers_tick_does_not_make_others_wait_for_a_slow_call(server, start):
    handler = type("Ticking", (Blocking,), {"on_tick": lambda self: None})()

    def trickle(exchange):
        for offset in range(100, 125):
            exchange.send_chunk(line(offset, partition="1"))
            time.sleep(0.1)

    server.streams.answer(stream(line(1), trickle))
    start(handler)
    server.wait_for_commit(124)
    handler.release.set()


def test_a_retrying_partition_does_not_hold_up_the_others(server, start):
    server.streams.answer(stream(lines([1, 2], 2) + lines(range(10, 20), 1)))
    handler = Blocking(at1=ValueError())
    start(handler, on_error="retry")
    server.wait_for_commit(19)
    assert 2 not in handler.seen
    assert server.reached == [("stream-1", "19")]


@pytest.mark.parametrize("on_error", ["retry", "skip"])
def test_a_refused_checkpoint_does_not_make_another_partitions_misfit_fatal(
    server, start, on_error
):
    decoding, refused = threading.Event(), threading.Event()

    @dataclass
    class Order:
        n: int

        def __post_init__(self):
            if self.n == 2:
                decoding.set()
                assert refused.wait(20)
                raise ValueError("no such order")

    def handle(events, info):
        if events == [Order(1)]:
            assert decoding.wait(20)
            with pytest.raises(StreamGoneError):
                info.checkpoint()
            refused.set()
            return HOLD
        return CONTINUE

    later = stream(line(3, partition="1"))
    server.streams.answer(stream(line(1) + line(2, partition="1")), later)
    server.commits.answer(problem(422))
    start(handle, event_class=Order, on_error=on_error)
    server.wait_for_commit(3, "stream-2")


def test_a_commit_lost_on_an_earlier_stream_spoils_a_clean_stop(server, start):
    server.streams.answer(stream(line(1), cut))
    server.commits.answer(then=problem(422))
    handler = Blocking()
    client = start(handler)
    server.streams.wait_for(2)
    client.stop()
    handler.release.set()
    assert "offset 1 may come again" in str(failure_of(client, Exception))


def test_two_failures_end_the_client_although_the_log_is_broken(server, start):
    def broken_pipe(logger, level, fields):
        if threading.current_thread() in handler_threads():
            raise BrokenPipeError
        return fields

    structlog.get_config()["processors"].insert(0, broken_pipe)  # until the `logs` fixture ends
    together = threading.Barrier(2, timeout=20)
    server.streams.answer(stream(line(1) + line(2, partition="1")))
    handler = Recorder(then=lambda info: together.wait() / 0)
    failure_of(start(handler, handler_max_attempts=1), HandlerError)
    assert (handler.calls[-1], server.committed) == ("stop", [])


def test_a_thread_that_cannot_be_started_ends_the_client(server, start, monkeypatch):
    start_thread = threading.Thread.start

    def start_unless_it_is_the_second(thread):
        if thread.name == "nakadipy-handler-1":
            raise RuntimeError("can't start new thread")
        start_thread(thread)

    monkeypatch.setattr(threading.Thread, "start", start_unless_it_is_the_second)
    server.streams.answer(stream(line(1), line(2, partition="1")))
    assert "new thread" in str(failure_of(start(Recorder()), RuntimeError))


def test_no_handler_thread_can_wait_for_its_own_client(server, start):
    server.streams.answer(stream(line(1)))
    clients = []
    clients.append(start(lambda *_: wait_until(lambda: clients)[0].join(), handler_max_attempts=1))
    assert "cannot wait for its own client" in str(failure_of(clients[0], HandlerError))
