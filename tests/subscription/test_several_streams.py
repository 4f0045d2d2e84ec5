"""One client with several streams, on a backlog that comes one partition at a time."""

import asyncio
import threading
import time
from collections import defaultdict

import pytest

from nakadipy import AfterBatchAction, Handler
from tests.helpers.backlogs import Waiting, assert_each_once_and_in_order, concurrently
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.slow


def backlog(orders, events, partitions=8):
    return orders(*[range(events)] * partitions)


@pytest.mark.parametrize("batch_limit", [1, 10, 100])
def test_every_backlogged_partition_is_handled_at_once(orders, start, logs, batch_limit):
    made, handler = backlog(orders, max(600, 60 * batch_limit)), Waiting(0.1)
    client = start(handler, **concurrently(made, batch_limit=batch_limit))
    wait_until(lambda: handler.most_at_once == 8)
    assert (client.metrics().streams, client.health().state) == (8, "consuming")
    handler.seconds = 0.005
    made.wait_until_committed(60)
    assert_each_once_and_in_order(handler)
    assert all(len(threads) == 1 for threads in handler.threads.values())
    wait_until(lambda: client.metrics().committed_events == len(handler.finished))
    wait_until(lambda: client.metrics().streams == 1)
    assert logs.problems == []


def test_a_backlog_that_arises_later_gets_streams_too(orders, start):
    made, handler = orders([0], partitions=4), Waiting(0.05)
    client = start(handler, **concurrently(made))
    made.wait_until_committed()
    assert client.metrics().streams == 1
    for partition in range(4):
        made.publish(range(0 if partition else 1, 2000), partition)
    wait_until(lambda: client.metrics().streams == 4)
    handler.most_at_once = 0
    wait_until(lambda: handler.most_at_once == 4)
    assert_each_once_and_in_order(handler)


@pytest.mark.parametrize(
    ("settings", "seconds", "streams"),
    [({"max_streams": 3}, 0.02, 3), ({"max_workers": 2}, 0.02, 2), ({"max_streams": 1}, 0.02, 1)],
)
def test_the_settings_limit_the_streams(orders, start, settings, seconds, streams):
    made, handler, seen = backlog(orders, 3000), Waiting(seconds), set()
    client = start(handler, **concurrently(made, **settings))

    def has_worked():
        seen.add(client.metrics().streams)
        return len(handler.finished) > 200 * streams

    wait_until(has_worked)
    assert max(seen) == streams


def test_a_quick_handler_keeps_one_stream_and_the_high_limit(orders, start, logs):
    made, gate, batches = backlog(orders, 2000), threading.Event(), []

    def handle(events, info):
        batches.append(events)
        if len(batches) == 500:
            gate.wait(20)
        return AfterBatchAction.CONTINUE

    client = start(handle, **concurrently(made, batch_limit=10))
    wait_until(lambda: client.metrics().uncommitted_events == 1600)
    assert [line for line in logs.saying("stream opened") if "partition" in line] == []
    gate.set()
    made.wait_until_committed()


def test_what_is_outstanding_fits_the_handlers_pace(orders, start):
    made, handler = backlog(orders, 5000, partitions=1), Waiting(0.5)
    client, outstanding = start(handler, **concurrently(made, batch_limit=100)), set()
    wait_until(
        lambda: outstanding.add(client.metrics().uncommitted_events) or handler.finished[500:]
    )
    assert 200 <= max(outstanding) <= 1600


def test_a_refused_extra_stream_is_no_trouble(orders, start, nakadi, logs):
    made, handler = orders([0], partitions=2), Waiting(0.05)
    client = start(handler, **concurrently(made))
    made.wait_until_committed()
    nakadi.faults.fail_connects(409)
    made.publish(range(1, 2000), 0)
    made.publish(range(2000), 1)
    states = set()
    wait_until(lambda: states.add(client.health().state) or client.metrics().streams == 2)
    assert states == {"consuming"}
    assert [line for line in logs.problems if "slow partition" not in line["event"]] == []


def test_a_second_process_gets_its_share_of_a_full_subscription(orders, start):
    made, first, second = backlog(orders, 3000), Waiting(0.1), Waiting(0.1)
    one = start(first, **concurrently(made))
    wait_until(lambda: one.metrics().streams == 8)
    other = start(second, **concurrently(made))
    wait_until(lambda: other.health().state == "waiting_for_slot")
    wait_until(lambda: second.finished, 45)
    wait_until(lambda: len(first.running) == len(second.running) == 4, 60)
    for client in (one, other):
        client.stop()
    assert one.join(20)
    assert other.join(20)
    assert_each_once_and_in_order(first, second)


class Buffering(Handler):
    """It stores what it has held on a tick, and drops that at a stream's end."""

    def __init__(self, stored, may_flush):
        self.stored, self.may_flush = stored, may_flush
        self.buffer, self.infos = [], {}
        self.answers = []
        self.lock = threading.Lock()

    def handle(self, events, info):
        time.sleep(0.02)
        with self.lock:
            if self.answers:
                return self.answers.pop()
            self.buffer += [(info.cursor.partition, event["n"]) for event in events]
            self.infos[info.cursor.partition] = info
        return AfterBatchAction.CONTINUE_NO_CHECKPOINT

    def on_tick(self):
        if self.may_flush.is_set():
            self.stored.update(self.buffer)
            self.buffer, infos, self.infos = [], self.infos, {}
            for info in infos.values():
                info.checkpoint()

    def on_stream_end(self):
        self.buffer, self.infos = [], {}
        self.may_flush.set()


def test_a_buffer_dropped_at_one_streams_end_loses_no_other_streams_events(orders, start):
    made, stored, may_flush = backlog(orders, 700, partitions=3), set(), threading.Event()
    may_flush.set()
    handler = Buffering(stored, may_flush)
    settings = {"max_streams": 3, "commit_timeout_secs": 6, "batch_limit": 2}
    client = start(handler, **concurrently(made, **settings))
    wait_until(lambda: client.metrics().streams == 3)
    may_flush.clear()
    wait_until(lambda: len({info.stream_id for info in handler.infos.copy().values()}) == 3)
    handler.answers.append(AfterBatchAction.RECONNECT)
    made.wait_until_committed(60)
    assert stored == {(str(p), n) for p in range(3) for n in range(700)}


def test_a_handler_that_holds_batches_back_keeps_one_stream_unless_more_are_allowed(orders, start):
    made, stored, may_flush, seen = backlog(orders, 200, 3), set(), threading.Event(), set()
    may_flush.set()
    client = start(Buffering(stored, may_flush), **concurrently(made))
    wait_until(lambda: seen.add(client.metrics().streams) or len(stored) >= 200)
    assert max(seen) == 1


def test_a_handler_without_hooks_gets_the_limit_that_it_holds_batches_for(orders, start, logs):
    made, seen = backlog(orders, 1000, partitions=1), []

    def handle(events, info):
        seen.extend(event["n"] for event in events)
        is_due = events[-1]["n"] % 100 == 99
        return AfterBatchAction.CONTINUE if is_due else AfterBatchAction.CONTINUE_NO_CHECKPOINT

    start(handle, **concurrently(made))
    made.wait_until_committed()
    assert (seen, logs.reasons) == ([0, *range(1000)], ["uncommitted_limit_too_low"])


def test_reconnect_brings_back_what_was_held_on_every_stream(orders, start):
    made, stored, buffer = backlog(orders, 1000, partitions=3), set(), []
    is_down, lock = threading.Event(), threading.Lock()

    def handle(events, info):
        """It buffers during an outage, and gives its whole buffer up in the end."""
        time.sleep(0.02 if len(stored) < 600 else 0)
        with lock:
            buffer.extend((info.cursor.partition, event["n"]) for event in events)
            if not is_down.is_set():
                stored.update(buffer)
                buffer.clear()
                return AfterBatchAction.CONTINUE
            if len({partition for partition, _ in buffer[:-1]}) < 3:
                return AfterBatchAction.CONTINUE_NO_CHECKPOINT
            buffer.clear()
            return AfterBatchAction.RECONNECT

    client = start(handle, **concurrently(made, commit_timeout_secs=6))
    wait_until(lambda: client.metrics().streams == 3)
    is_down.set()
    wait_until(lambda: client.metrics().disconnects.get("reconnect_requested", 0) == 3)
    is_down.clear()
    made.wait_until_committed(60)
    assert stored == {(str(p), n) for p in range(3) for n in range(1000)}


def test_an_async_handler_gets_streams_for_several_event_types(nakadi, start):
    names, seen, running, peaks = ("orders", "payments"), defaultdict(list), set(), set()
    for name in names:
        nakadi.create_event_type(name, partitions=2)
        for partition in "01":
            nakadi.publish(name, [{"n": n} for n in range(200)], partition=partition)
    subscription = nakadi.subscribe(*names)

    async def handle(events, info):
        key = (info.cursor.event_type, info.cursor.partition)
        running.add(key)
        peaks.add(len(running))
        await asyncio.sleep(0.02)
        running.remove(key)
        seen[key] += [event["n"] for event in events]
        return AfterBatchAction.CONTINUE

    where = {"nakadi_host": nakadi.url, "subscription_id": subscription, "lag_interval_secs": 15}
    start(handle, **where, use_concurrent_worker=True)
    wait_until(lambda: nakadi.lag(subscription) == 0, 60)
    assert (max(peaks), list(seen.values())) == (4, [list(range(200))] * 4)
