"""One event at a time, under either worker."""

import asyncio
import sys
import threading
from dataclasses import dataclass

import pytest
import structlog

from nakadipy import (
    AfterBatchAction,
    EventDecodeError,
    EventHandler,
    EventInfo,
    HandlerError,
    NakadiClient,
    Retry,
    Settings,
    SettingsError,
    business_event,
)
from nakadipy.testing import HandlerDriver
from tests.helpers.keyed import AsyncKeyed, Keyed, Noting, raising
from tests.helpers.scripted import line, stream
from tests.helpers.waiting import failure_of, wait_until

BACKLOG = range(100), range(100, 200), range(200, 300)


@dataclass
class Order:
    n: int


@pytest.mark.parametrize("kind", [Noting, Keyed, AsyncKeyed])
@pytest.mark.parametrize("settings", [{}, {"batch_limit": 25}], ids=["default", "batches"])
def test_a_backlog_is_handled_once_and_in_order(orders, start, logs, kind, settings):
    backlog, handler = orders(*BACKLOG), kind()
    client = start(handler, **backlog.where, **settings)
    backlog.wait_until_committed()
    handler.assert_each_once_and_in_order(*BACKLOG)
    assert (client.metrics().handler_time.count, logs.problems) == (300, [])


@pytest.mark.parametrize("kind", [Noting, Keyed, AsyncKeyed])
def test_a_poison_event_is_retried_alone(orders, start, kind):
    backlog, letters = orders(range(100)), []
    handler = kind(raising(ValueError("poison"), lambda n: n == 40))
    settings = {"batch_limit": 100, "on_error": "dead_letter", "dead_letter_sink": letters.extend}
    client = start(handler, **backlog.where, **settings)
    backlog.wait_until_committed()
    assert sorted(handler.calls) == sorted([*range(100), 40, 40])
    assert [(it.raw, it.index, it.error_kind) for it in letters] == [
        (b'{"n":40}', 40, "ValueError")
    ]
    metrics = client.metrics()
    assert metrics.handler_errors == {"orders": {"error": 3}}
    assert metrics.handler_retries == {"orders": {"error": 2}}


def test_by_default_it_ends_the_client_and_nothing_is_committed_past_it(orders, start):
    backlog = orders(range(10))
    handler = Noting(raising(ValueError("poison"), lambda n: n == 4))
    error = failure_of(start(handler, **backlog.where), HandlerError)
    assert "event 1 of the batch at event type orders, partition 0" in str(error)
    assert "ON_ERROR=dead_letter" in str(error)
    assert (type(error.__cause__), handler.done, backlog.lag) == (ValueError, [0, 1, 2, 3], 6)


def test_each_attempt_has_its_info_and_a_fresh_event(server, start):
    event = business_event({"n": 1}, flow_id="flow-1")
    server.streams.answer(stream(line(1, [event], partition="3"), line(2, [{"n": 2}])))
    seen = []

    def handle(event: dict, info: EventInfo):
        flow_id = info.metadata and info.metadata.flow_id
        seen.append((event.pop("n"), info.event_type, info.partition, flow_id, info.attempt))
        assert info.attempt == 2 or not flow_id

    start(handle)
    wait_until(lambda: len(seen) == 3)
    assert sorted(seen) == [
        (1, "orders", "3", "flow-1", 1),
        (1, "orders", "3", "flow-1", 2),
        (2, "orders", "0", None, 1),
    ]


@pytest.mark.parametrize("kind", [Noting, AsyncKeyed])
def test_its_log_lines_say_where_the_event_came_from(server, start, kind):
    server.streams.answer(stream(line(7)))
    bound = []
    start(kind(lambda n, info: bound.append(structlog.contextvars.get_contextvars())))
    fields = wait_until(lambda: bound)[0]
    assert (fields["event_type"], fields["partition"], fields["offset"]) == ("orders", "0", "7")


class Declared(EventHandler[Order]):
    def handle(self, event, info):
        raise LookupError(event)


class Annotated(EventHandler):
    async def handle(self, event: "Order", info):
        raise LookupError(event)


class Bare(EventHandler):
    def handle(self, event, info):
        raise LookupError(event)


@pytest.mark.parametrize(
    ("handler", "event_class"), [(Declared, Order), (Annotated, Order), (Bare, dict)]
)
def test_the_event_has_the_class_that_the_handler_names(handler, event_class):
    with HandlerDriver(handler) as driver, pytest.raises(LookupError) as caught:
        driver.send([{"n": 1}])
    assert (type(caught.value.args[0]), driver.committed) == (event_class, 0)


class Typed(EventHandler[Order]):
    def __init__(self):
        self.done = []

    def key(self, order):
        return 1 // (order.n - 13) and order.n

    def handle(self, order, info):
        self.done.append(order.n)


@pytest.mark.parametrize("unfit", ["x", 13], ids=["class", "key"])
def test_an_unfit_event_is_set_aside_without_a_call(orders, start, unfit):
    backlog, handler = orders([1, unfit, 2, 3]), Typed()
    client = start(handler, **backlog.where, batch_limit=4, on_error="skip")
    backlog.wait_until_committed()
    assert sorted(handler.done) == [1, 2, 3]
    assert client.metrics().handler_errors == {"orders": {"decode": 1}}


def test_no_event_overtakes_one_whose_key_is_unknown(orders, start):
    backlog, handler = orders([1, "x", 2, 3, 4, 5]), Typed()
    client = start(handler, **backlog.where, batch_limit=2, on_error="retry")
    wait_until(lambda: client.metrics().handler_retries.get("orders", {}).get("decode", 0) > 3)
    assert (client.metrics().events, handler.done, backlog.lag) == (6, [1], 6)


def test_an_unfit_event_ends_the_client_by_default(orders, start):
    backlog = orders([1, "x"])
    assert failure_of(start(Typed, **backlog.where), EventDecodeError).raw == b'{"n":"x"}'
    assert backlog.lag >= 1


def test_an_unreadable_line_is_committed_only_after_the_events_before_it(server, start):
    broken = line(2)[:-5] + b"\n"
    server.streams.answer(stream(line(1), broken, line(3)))
    is_down = True
    handler = Keyed(raising(OSError(), lambda n: n == 1 and is_down))
    client = start(handler, on_error="skip", handler_max_attempts=10_000)
    handler.wait_for(1)
    assert (client.metrics().skipped_events, server.commits.requests) == (1, [])
    is_down = False
    wait_until(lambda: client.metrics().committed_events == 3)


@pytest.mark.parametrize(
    ("result", "says"),
    [
        (AfterBatchAction.RECONNECT, "annotate its info with BatchInfo"),
        (ValueError("meant to be raised"), "returned a ValueError"),
        (Retry, "returned a Retry"),
        ((n for n in range(1)), "returned a generator"),
    ],
)
def test_a_result_that_cannot_mean_success_ends_the_client(orders, start, result, says):
    def handle(event, info: EventInfo):
        return result

    backlog = orders([1])
    assert says in str(failure_of(start(handle, **backlog.where, on_error="skip"), SettingsError))
    assert backlog.lag == 1


def test_a_coroutine_that_a_plain_function_returns_is_awaited(orders, start):
    backlog, done = orders([1]), []

    async def save(event):
        await asyncio.sleep(0)
        done.append(event)

    def handle(event, info: EventInfo):
        return save(event)

    start(handle, **backlog.where)
    backlog.wait_until_committed()
    assert done == [{"n": 1}]


def test_a_future_that_an_async_handler_returns_is_awaited():
    async def fail():
        raise LookupError

    async def handle(event, info: EventInfo):
        return asyncio.gather(fail())

    with HandlerDriver(handle) as driver, pytest.raises(LookupError):
        driver.send([{}])


def test_an_exit_is_not_set_aside(orders, start, keyed):
    backlog = orders([1])
    client = start(keyed(lambda n, info: sys.exit(3)), **backlog.where, on_error="skip")
    assert type(failure_of(client, HandlerError).__cause__) is SystemExit
    assert backlog.lag == 1


def test_a_class_has_its_hooks_on_the_thread_of_its_calls(orders, start):
    lives = []

    class Counting(EventHandler):
        def key(self, event):
            return event["n"]

        def on_start(self):
            self.life = [("start", threading.get_ident())]
            lives.append(self.life)

        def handle(self, event, info):
            self.life.append(("handle", threading.get_ident()))

        def on_stop(self):
            self.life.append(("stop", threading.get_ident()))

    backlog = orders(range(200))
    client = start(Counting, **backlog.where, max_workers=4, batch_limit=50)
    backlog.wait_until_committed()
    client.stop()
    assert client.join(20)
    assert len(lives) == (4 if client.settings.use_concurrent_worker else 1)
    for life in lives:
        assert (life[-1][0], len({thread for _, thread in life})) == ("stop", 1)
    assert sum(map(len, lives)) == 200 + 2 * len(lives)


def test_an_async_handler_runs_on_the_loop_of_its_service(orders, worker):
    backlog, loops = orders(*BACKLOG), set()
    handler = AsyncKeyed(lambda n, info: loops.add(asyncio.get_running_loop()))

    async def service():
        settings = Settings(**backlog.where, **worker, batch_limit=50)
        await NakadiClient(handler, settings=settings, until_caught_up=True).run_async()
        return asyncio.get_running_loop()

    assert {asyncio.run(service())} == loops
    handler.assert_each_once_and_in_order(*BACKLOG)
    assert backlog.lag == 0


def test_a_loop_that_closes_under_the_handler_ends_the_client(orders, worker):
    backlog, handler = orders(range(50)), AsyncKeyed(seconds=60)
    client = NakadiClient(handler, settings=Settings(**backlog.where, **worker, on_error="skip"))

    async def service():
        await client.__aenter__()
        await asyncio.to_thread(wait_until, lambda: handler.calls)

    asyncio.run(service())
    with pytest.raises(BaseException, match=r"Cancelled|shutting down"):
        client.join(20)
    assert backlog.lag == 50


class Ticking(Bare):
    def on_tick(self):
        pass


class AsyncKey(Bare):
    async def key(self, event):
        return 1


class Abstract(EventHandler):
    pass


@pytest.mark.parametrize(
    ("handler", "says"),
    [
        (Ticking(), "Ticking.on_tick would never be called"),
        (AsyncKey(), "must be a plain function of (event)"),
        (Abstract, "define handle(self, event, info)"),
    ],
)
def test_a_handler_that_could_not_work_is_refused(start, handler, says):
    with pytest.raises(SettingsError) as caught:
        start(handler)
    assert says in str(caught.value)
