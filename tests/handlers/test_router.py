import asyncio
import functools
import threading
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Annotated, Protocol, TypedDict

import pytest

from nakadipy import (
    AfterBatchAction,
    BatchInfo,
    DataChange,
    EventHandler,
    EventInfo,
    Handler,
    Router,
    SettingsError,
    data_change_event,
)
from nakadipy.testing import HandlerDriver
from tests.helpers.handlers import Recorder, Ticking
from tests.helpers.keyed import Keyed
from tests.helpers.scripted import line, stream
from tests.helpers.waiting import failure_of, wait_until

CONTINUE = AfterBatchAction.CONTINUE


@dataclass
class Order:
    n: int


@pytest.fixture
def subscribe(nakadi):
    """Makes event types with 40 events on each of two partitions, and their subscription."""

    def make(*names):
        for name in names:
            nakadi.create_event_type(name, partitions=2)
            for partition in range(2):
                numbers = range(40 * partition, 40 * partition + 40)
                nakadi.publish(name, [{"n": n} for n in numbers], partition=str(partition))
        return {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe(*names)}

    return make


def ignore(event, info):
    pass


def of_every_kind(seen, hooks):
    class Hooked:
        def on_start(self):
            assert hooks["Router", "start"] > hooks["Router", "stop"]
            hooks[type(self).__name__, "start"] += 1

        def on_stop(self):
            assert hooks["Router", "start"] > hooks["Router", "stop"]
            hooks[type(self).__name__, "stop"] += 1

    class Events(Hooked, EventHandler[Order]):
        def key(self, order):
            return order.n % 5

        def handle(self, order, info):
            seen.append((info.event_type, order.n))

    class Batches(Hooked, Handler[Order]):
        def handle(self, events, info):
            seen.extend((info.cursor.event_type, order.n) for order in events)
            return CONTINUE

    class Shared(Batches):
        pass

    async def open_pool():
        await asyncio.sleep(0)
        hooks["Router", "start"] += 1

    router = Router(
        default=lambda event, info: seen.append((info.event_type, event["n"])),
        on_start=open_pool,
        on_stop=lambda: hooks.update([("Router", "stop")]),
    )
    router.add("a", Events)
    router.add("b", Batches)
    router.add("c", shared := Shared())
    router.add("d", shared)

    @router.on("e", key=lambda order: order.n)
    async def event(order: Order, info):
        seen.append((info.event_type, order.n))

    @router.on("f")
    def batch(orders: list[Order], info):
        return Batches().handle(orders, info)

    return router


@pytest.mark.parametrize("by_factory", [False, True])
def test_each_event_type_reaches_its_handler(nakadi, subscribe, start, both_workers, by_factory):
    seen, hooks, where = [], Counter(), subscribe(*"abcdefg")
    make = functools.partial(of_every_kind, seen, hooks)
    given = {"handler_factory": make} if by_factory else {"handler": make()}
    client = start(**given, **where, **both_workers, batch_limit=10)
    wait_until(lambda: nakadi.lag(where["subscription_id"]) == 0)
    client.stop()
    assert client.join(20)
    assert sorted(seen) == [(name, n) for name in "abcdefg" for n in range(80)]
    for name in ("Events", "Batches", "Shared", "Router"):
        assert hooks[name, "start"] == hooks[name, "stop"] >= 1
    assert by_factory or hooks["Shared", "start"] == hooks["Router", "start"] == 1


def test_a_batch_route_buffers_beside_an_event_route(nakadi, subscribe, start, both_workers):
    class Buffering(Ticking):
        def on_tick(self):
            for info in self.infos:
                info.checkpoint()

    where, router = subscribe("a", "b"), Router()
    router.add("a", buffering := Buffering(then=AfterBatchAction.CONTINUE_NO_CHECKPOINT))
    router.add("b", keyed := Keyed())
    start(router, **where, **both_workers, batch_limit=20)
    wait_until(lambda: nakadi.lag(where["subscription_id"]) == 0)
    assert sorted(buffering.seen) == list(range(80))
    keyed.assert_each_once_and_in_order(range(40), range(40, 80))


@pytest.mark.parametrize("by_id", [True, False])
def test_an_event_type_without_a_route_is_an_error_at_the_start(subscribe, start, logs, by_id):
    where, router = subscribe("order.created", "order.paid"), Router()
    router.add("order.created", ignore)
    router.add("order.payed", ignore)
    if not by_id:
        names = "order.created,order.paid"
        where |= {"subscription_id": None, "event_types": names, "owning_application": "shop"}
    error = failure_of(start(router, **where), SettingsError)
    assert "no route for the event type order.paid; correct the route order.payed" in str(error)
    assert logs.saying("stream opened") == []


def test_only_the_partitions_that_are_read_need_routes(subscribe, start):
    router = Router()
    router.add("a", handler := Keyed())
    start(router, **subscribe("a", "b"), partitions="a:0")
    handler.wait_for(40)


def test_an_unforeseen_event_type_is_never_set_aside(server, start, both_workers):
    server.streams.answer(stream(line(1)))
    router = Router()
    router.add("other", ignore)
    error = failure_of(start(router, **both_workers, on_error="skip"), SettingsError)
    assert ("the event type orders" in str(error), server.commits.requests) == (True, [])


def test_a_route_that_is_never_used_is_warned_of(subscribe, start, logs):
    router = Router(ignore)
    router.add("order.payed", ignore)
    start(router, **subscribe("order.paid"))
    assert logs.wait_for("does not read")["event_types"] == "order.payed"


def test_the_driver_routes_and_decodes():
    router, seen = Router(), []

    @router.on("changes")
    def changed(change: "DataChange[Order]", info: "EventInfo"):
        seen.append((change.data_op, change.data, change.metadata == info.metadata))

    router.add("raw", functools.partial(lambda to, event, info: to.append(event), seen))
    router.add("given", lambda event, info: seen.append(event), event_class=Order)
    with HandlerDriver(router) as driver:
        driver.send([data_change_event("create", "order", {"n": 1})], event_type="changes")
        driver.send([{"n": 2}], event_type="given")
        driver.send([{"n": 3}], event_type="raw")
    assert seen[:2] == [("C", Order(1), True), Order(2)]
    assert (seen[2]["n"], driver.committed) == (3, 3)


def test_around_wraps_each_attempt_on_its_thread(nakadi, subscribe, start, both_workers):
    inside, outcomes, where = threading.local(), Counter(), subscribe("a", "b")

    @contextmanager
    def transaction(info):
        inside.info = info
        yield
        outcomes[type(info)] += 1
        if outcomes[type(info)] == 1:
            raise ConnectionError("the commit has failed")

    def handle(events, info):
        assert inside.info is info
        return CONTINUE if isinstance(info, BatchInfo) else None

    router = Router(around=transaction, retry_on=ConnectionError)
    router.add("a", handle)
    router.add("b", Recorder(then=lambda info: handle([], info)))
    settings = {"batch_limit": 40, "handler_max_attempts": 1, "handler_backoff_secs": 0.01}
    start(router, **where, **both_workers, **settings, max_workers=1)
    wait_until(lambda: nakadi.lag(where["subscription_id"]) == 0)
    assert outcomes == {EventInfo: 81, BatchInfo: 3}


def test_around_can_be_async():
    async def slow(event, info):
        await asyncio.sleep(60)

    router = Router(slow, around=lambda info: asyncio.timeout(0.01))
    with HandlerDriver(router) as driver, pytest.raises(TimeoutError):
        driver.send([{}])


def test_a_coroutine_of_a_plain_function_runs_inside_around():
    steps = []

    @contextmanager
    def around(info):
        yield
        steps.append("after")

    async def save():
        steps.append("saved")

    with HandlerDriver(Router(lambda event, info: save(), around=around)) as driver:
        driver.send([{}])
    assert steps == ["saved", "after"]


def test_an_async_around_for_a_plain_handler_is_no_fault_of_the_event(subscribe, start):
    @asynccontextmanager
    async def around(info):
        yield

    client = start(Router(ignore, around=around), **subscribe("a"), on_error="skip")
    assert "only for a handler that is async" in str(failure_of(client, SettingsError))
    assert client.metrics().skipped_events == 0


def routed(handler, **options):
    router = Router()
    router.add("a", handler, **options)
    return router


def unknown(order: "Nowhere", info):  # noqa: F821
    pass


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (Router, "has no routes"),
        (lambda: routed(ignore).add("a", ignore), "a has a route already"),
        (lambda: Router().on(ignore), 'as in router.on("order.created")'),
        (lambda: routed(Router(ignore)), "cannot be a route"),
        (lambda: routed(Recorder(), key=len), "takes batches, so it cannot have a key"),
        (lambda: routed(ignore, key="id"), "must be a plain function of (event)"),
        (lambda: routed(lambda event: None), "(event, info)"),
        (lambda: routed(unknown), "Define or import that class"),
        (lambda: Router(ignore, retry_on="OSError"), "takes an exception class"),
        (lambda: Router(ignore, retry_on=OSError, reject_on=[OSError]), "keep one of them"),
        (lambda: Router(ignore, around=lambda info: (yield)), "@contextmanager"),
        (lambda: Router(ignore, around=lambda: None), "(info)"),
    ],
)
def test_a_router_that_could_not_work_is_refused(start, make, says):
    with pytest.raises(SettingsError) as caught:
        start(make())
    assert says in str(caught.value)


class HasNumber(Protocol):
    n: int


class Fields(TypedDict):
    n: int


@pytest.mark.parametrize(
    ("annotation", "warns"),
    [
        (list[Order], True),
        ("list[Order]", True),
        (list[bytes], True),
        (list[Fields], False),
        (list[dict[str, int]], False),
        (list, False),
        (list[dict | None], False),
        (list[Annotated[dict, "raw"]], False),
        (list[HasNumber], False),
        ("list[{}[0]]", False),
        ("list[Nowhere]", False),
    ],
)
def test_outside_a_router_a_batch_function_still_gets_dicts(logs, annotation, warns):
    seen = []

    def handle(events: annotation, info):
        seen.extend(events)
        return CONTINUE

    with HandlerDriver(handle) as driver:
        driver.send([{"n": 1}])
    assert (type(seen[0]), len(logs.saying("but gets dicts"))) == (dict, warns)
