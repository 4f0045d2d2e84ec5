"""What the commit timeout brings back to the same process is not handled again."""

import threading
import time

import pytest

from nakadipy import Retry, State
from tests.helpers.keyed import Keyed, Noting, raising
from tests.helpers.scripted import cursor, end, line, problem, reply, stream, until
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.slow

QUICK = {"commit_timeout_secs": 1, "max_backoff_secs": 0.2, "batch_flush_timeout_secs": 1}


def test_finished_events_are_not_handled_again(orders, start, logs, keyed):
    is_down, attempts = True, []

    def act(n, info):
        if n == 3:
            attempts.append(info.attempt)
            raising(Retry(), lambda n: is_down)(n, info)

    backlog, handler = orders(range(150), range(150, 200)), keyed(act)
    start(handler, **backlog.where, **QUICK)
    wait_until(lambda: len(logs.reasons) >= 2)
    is_down = False
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(range(150), range(150, 200))
    assert attempts == list(range(1, len(attempts) + 1))


def test_a_wait_outlasts_the_stream(orders, start, logs):
    times = []

    def act(n, info):
        times.append(time.monotonic())
        if info.attempt == 1:
            raise Retry(after=3)

    backlog = orders([1])
    start(Keyed(act), **backlog.where, **QUICK)
    backlog.wait_until_committed()
    assert (len(times), times[1] - times[0] >= 3, bool(logs.reasons)) == (2, True, True)


def test_a_batch_that_takes_several_timeouts_is_finished(orders, start):
    backlog, handler = orders(range(30)), Noting(seconds=0.1)
    start(handler, **backlog.where, **QUICK, batch_limit=30)
    backlog.wait_until_committed()
    assert handler.calls == list(range(30))


def test_a_call_that_outlasts_the_stream_is_not_made_beside_itself(orders, start, logs):
    may_end = threading.Event()
    backlog, handler = orders(range(30)), Keyed(lambda n, info: n == 3 and may_end.wait(20))
    client = start(handler, **backlog.where, **QUICK, use_concurrent_worker=True)
    wait_until(lambda: client.metrics().events >= 30 + 27)
    may_end.set()
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(range(30))


def test_a_reset_is_replayed(orders, start, nakadi):
    is_down = True
    backlog, handler = orders(range(10)), Keyed(raising(Retry(), lambda n: n == 3 and is_down))
    start(handler, **backlog.where, **QUICK)
    wait_until(lambda: len(handler.done) == 9 and backlog.lag == 7)
    nakadi.reset_cursors(backlog.id, "begin")
    handler.wait_for(18)
    is_down = False
    backlog.wait_until_committed()
    assert sorted(handler.done) == sorted([*range(10), *range(3), *range(4, 10)])


def test_finished_events_are_handled_again_after_another_consumer_has_had_them(orders, start):
    """The other one repeats only the first few, which must not be the key's last writes."""
    is_down, written, may_end = True, [], threading.Event()

    def act(n, info):
        raising(Retry(), lambda n: n == 0 and is_down)(n, info)
        written.append(n)

    def repeat_a_few(n, info):
        act(n, info)
        if n == 41:
            may_end.wait(20)

    numbers = [0, *range(1, 200, 10)]
    backlog, settings = orders(numbers), QUICK | {"lag_interval_secs": 15, "commit_timeout_secs": 2}
    first = start(Keyed(act), **backlog.where, **settings)
    wait_until(lambda: len(written) == 20)
    first.pause()
    other = start(Keyed(repeat_a_few), **backlog.where, **settings)
    wait_until(lambda: len(written) == 25)
    first.resume()
    wait_until(lambda: first.health().state is State.WAITING_FOR_SLOT)
    other.pause()
    other.stop()
    may_end.set()
    assert other.join(20)
    is_down = False
    backlog.wait_until_committed()
    assert [n for n in written if n][-1] == 191


def stored(server, before_any_commit):
    def answer(exchange):
        commits = server.commits.requests
        offset = commits[-1].cursors[0][1] if commits else before_any_commit
        is_for_cursors = exchange.asked.target.endswith("/cursors")
        (reply(200, {"items": [cursor(offset)]}) if is_for_cursors else problem(403))(exchange)

    return answer


@pytest.mark.parametrize(
    ("stored_later", "again", "repeated"),
    [
        (0, [[1, 2], [2, 3]], []),
        (0, [[1], [2], [2, 3]], []),
        (0, [[1, 2], [4, 3]], [4, 3]),
        (9, [[1, 2], [2, 3]], [2, 2, 3]),
    ],
    ids=["same", "cut differently", "other bytes", "other events with the same bytes"],
)
def test_an_event_is_known_by_position_and_bytes(server, start, stored_later, again, repeated):
    def lines(batches):
        return [line(i, [{"n": n} for n in batch]) for i, batch in enumerate(batches, 1)]

    def second_stream(exchange):
        nonlocal is_down
        is_down = False
        server.others.answer(then=stored(server, stored_later))

    is_down = True
    handler = Keyed(raising(Retry(after=0.2), lambda n: n == 1 and is_down))
    server.others.answer(then=stored(server, 0))
    was_dropped = until(lambda: client.metrics().disconnects)
    server.streams.answer(
        stream(*lines([[1, 2], [2, 3]]), was_dropped, end), stream(second_stream, *lines(again))
    )
    client = start(handler, **QUICK)
    wait_until(lambda: client.metrics().committed_events == 4)
    assert sorted(handler.done) == sorted([2, 2, 3, 1, *repeated])
