"""Different keys overlap, one key's events stay in order, and commits have no gaps."""

import contextvars
import threading
import time

import pytest

from nakadipy import Retry, State
from tests.helpers.keyed import AsyncKeyed, Keyed, Noting, raising
from tests.helpers.waiting import wait_until

CONCURRENT = {"use_concurrent_worker": True}


def test_keys_overlap_within_one_partition(orders, start, keyed):
    backlog, handler = orders(range(400)), keyed(seconds=0.02)
    handler.keys = 40
    client = start(handler, **backlog.where, **CONCURRENT, max_workers=8)
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(range(400))
    assert (handler.most_at_once, client.metrics().disconnects) == (8, {})


def test_async_calls_need_no_threads(orders, start):
    backlog, handler = orders(range(500)), AsyncKeyed(seconds=60)
    handler.keys, handler.seconds = 500, 1
    start(handler, **backlog.where, **CONCURRENT, max_workers=500, batch_limit=100)
    wait_until(lambda: len(handler.calls) == 500)
    assert threading.active_count() < 30
    backlog.wait_until_committed()
    assert (handler.most_at_once > 100, len(handler.threads)) == (True, 1)


def test_without_a_key_only_partitions_overlap(orders, start):
    numbers = range(20), range(20, 40)
    backlog, handler = orders(*numbers), Noting(seconds=0.02)
    start(handler, **backlog.where, **CONCURRENT)
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(*numbers)
    assert handler.most_at_once == 2


def test_the_sequential_worker_keeps_the_order_of_the_partition(orders, start, keyed):
    backlog, handler = orders(range(100)), keyed()
    start(handler, **backlog.where, use_concurrent_worker=False, batch_limit=50)
    backlog.wait_until_committed()
    assert (handler.done, handler.most_at_once) == (list(range(100)), 1)


def test_nothing_is_committed_past_a_call_that_is_still_running(orders, start):
    may_end = threading.Event()
    backlog, handler = orders(range(50)), Keyed(lambda n, info: n == 5 and may_end.wait(20))
    start(handler, **backlog.where, **CONCURRENT, commit_strategy="each_batch")
    handler.wait_for(45)
    wait_until(lambda: backlog.lag == 45)
    assert sorted(set(range(50)) - set(handler.done)) == [5, 15, 25, 35, 45]
    may_end.set()
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(range(50))


def test_a_key_that_is_retried_holds_up_only_its_own_events(orders, start, keyed):
    is_down = True
    backlog, handler = orders(range(50)), keyed(raising(Retry(), lambda n: n == 3 and is_down))
    client = start(handler, **backlog.where, max_workers=1)
    handler.wait_for(45)
    wait_until(lambda: backlog.lag == 47)
    assert [n for n in handler.calls if n % 10 == 3 and n != 3] == []
    assert client.health().state is State.RETRYING
    is_down = False
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(range(50))
    assert client.health().state is State.CONSUMING


def test_reading_waits_while_the_buffer_is_full(orders, start):
    is_down = True
    backlog, handler = orders(range(1000)), Noting(raising(Retry(), lambda n: is_down))
    settings = {"worker_buffer_bytes": 10_000, "max_uncommitted_events": 1000}
    client = start(handler, **backlog.where, **settings, commit_strategy="background")
    wait_until(lambda: len(handler.calls) > 5)
    assert client.metrics().events < 10
    is_down = False
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(range(1000))


@pytest.mark.parametrize("batch_limit", [1, 20])
def test_a_stop_leaves_nothing_to_repeat(orders, start, keyed, batch_limit):
    backlog, handler = orders(range(2000)), keyed(seconds=0.003)
    handler.key = lambda event: event["n"] % 7 if event["n"] % 2 else "hot"
    client = start(handler, **backlog.where, batch_limit=batch_limit, max_uncommitted_events=200)
    handler.wait_for(30)
    client.stop()
    assert client.join(20)
    assert backlog.lag > 0
    handler.assert_each_once_and_in_order(range(2000 - backlog.lag))


def test_a_stop_does_not_wait_for_a_retry(orders, start, keyed):
    backlog, handler = orders(range(30)), keyed(raising(Retry(after=600), lambda n: n == 7))
    client = start(handler, **backlog.where)
    handler.wait_for(27)
    client.stop()
    assert client.join(20)
    assert (backlog.lag, handler.calls.count(7)) == (23, 1)


def test_a_pause_starts_no_call_and_repeats_none(orders, start, keyed):
    backlog, clients = orders(range(100)), []
    handler = keyed(lambda n, info: n == 30 and wait_until(lambda: clients)[0].pause(), 0.002)
    clients.append(client := start(handler, **backlog.where, batch_limit=20, max_workers=1))
    wait_until(lambda: backlog.lag == 80 and 30 in handler.done)
    assert handler.calls == list(range(31))
    client.resume()
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(range(100))


@pytest.mark.slow
def test_without_a_key_a_backlog_gets_extra_streams(orders, start):
    numbers = [range(first, first + 3000) for first in range(0, 12_000, 3000)]
    backlog, handler = orders(*numbers), Noting(seconds=0.01)
    client = start(handler, **backlog.where, **CONCURRENT, lag_interval_secs=15)
    wait_until(lambda: client.metrics().streams > 2 and handler.most_at_once > 2)
    assert handler.overlaps == []


class OwnKeys(Keyed):
    def key(self, event):
        return event["n"], 1 // event["n"]


@pytest.mark.parametrize("bad", [-1, 0], ids=["raises", "has no key"])
def test_scattered_bad_events_are_not_taken_for_an_outage(orders, start, bad):
    numbers = [n if n % 10 else n * bad for n in range(1, 500)]
    backlog, handler = orders(numbers), OwnKeys(raising(ValueError, lambda n: n < 0))
    settings = {"batch_limit": 499, "on_error": "skip", "handler_backoff_secs": 0.3}
    client = start(handler, **backlog.where, **settings)
    backlog.wait_until_committed()
    assert (len(handler.done), client.metrics().skipped_events) == (450, 49)


def test_an_outage_still_costs_no_more_than_ten_events(orders, start):
    is_down, backlog = True, orders(range(1, 201))
    handler = OwnKeys(raising(OSError, lambda n: is_down and n > 50))
    settings = {"batch_limit": 50, "on_error": "skip", "handler_max_backoff_secs": 0.1}
    client = start(handler, **backlog.where, **settings, max_workers=1)
    wait_until(lambda: len(handler.calls) > 1500, progress=lambda: len(handler.calls))
    assert client.metrics().skipped_events == 10
    is_down = False
    backlog.wait_until_committed()


def test_retries_that_fail_slowly_leave_time_for_other_keys(orders, start):
    def act(n, info):
        if n < 5:
            time.sleep(0.05)
            raise Retry(after=0)

    backlog, handler = orders(range(1, 5)), OwnKeys(act)
    start(handler, **backlog.where, max_workers=2)
    wait_until(lambda: len(handler.calls) > 8)
    backlog.publish(range(5, 25))
    handler.wait_for(20)


def test_what_a_call_sets_in_its_context_does_not_reach_another(orders, start, keyed):
    tenant, found = contextvars.ContextVar("tenant", default=None), set()
    backlog = orders(range(50))
    start(keyed(lambda n, info: (found.add(tenant.get()), tenant.set(n))), **backlog.where)
    backlog.wait_until_committed()
    assert found == {None}
