"""The fixture and the drivers give events the metadata that Nakadi would."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from nakadipy import (
    AfterBatchAction,
    DataChange,
    EventHandler,
    EventInfo,
    EventTypeDefinition,
    Handler,
    Metadata,
    Publisher,
    Router,
    business_event,
)
from nakadipy.bridge import NakadiSource
from nakadipy.streams import StreamsBuilder
from nakadipy.testing import HandlerDriver, NakadiFixture, TopologyTestDriver, call_handler
from tests.helpers.handlers import Recorder


@dataclass
class Order:
    n: int
    metadata: Metadata


@pytest.fixture
def nakadi():
    with NakadiFixture() as broker:
        yield broker


@pytest.fixture(params=["fixture", "driver"])
def feed(request, nakadi):
    def through(handler, events):
        if request.param == "driver":
            call_handler(handler, events, event_type="orders", partition="1")
            return
        nakadi.create_event_type("orders", partitions=2)
        nakadi.publish("orders", events, partition="1")
        nakadi.drain(handler)

    return through


def test_an_event_with_an_eid_gets_the_fields_that_a_business_type_adds(feed, nakadi):
    event = business_event({"n": 1}, flow_id="mine")
    feed(handler := Recorder(), [event])
    Publisher("business").publish([event])
    ((got,),), (real,) = handler.batches, nakadi.events("business")
    differing = {
        "event_type": "orders",
        "partition": "1",
        "received_at": got["metadata"]["received_at"],
    }
    assert got == real | {"metadata": real["metadata"] | differing}


@pytest.mark.parametrize("event", [{"n": 1}, {"metadata": {"by": "me"}}, {"metadata": 5}])
def test_a_batch_handler_of_dicts_gets_other_events_unchanged(feed, event):
    feed(handler := Recorder(), [event])
    assert handler.batches == [[event]]


@pytest.mark.parametrize("kind", ["function", "class", "router", "model"])
def test_a_handler_that_asks_for_metadata_gets_it_with_plain_events(feed, kind):
    seen = []

    def function(event, info: EventInfo):
        seen.append(info.metadata)

    class Single(EventHandler):
        def handle(self, event, info):
            seen.append(info.metadata)

    class Batches(Handler[Order]):
        def handle(self, events, info):
            seen.extend(event.metadata for event in events)
            return AfterBatchAction.CONTINUE

    handlers = {"function": function, "class": Single, "router": Router(Single), "model": Batches}
    feed(handlers[kind], [{"n": 1}, {"n": 1}])
    assert [(each.event_type, each.partition) for each in seen] == [("orders", "1")] * 2
    assert seen[0].eid != seen[1].eid
    assert abs(datetime.now(UTC) - seen[0].received_at).total_seconds() < 60


def shop(seen):
    router = Router()

    @router.on("order.paid")
    def paid(order: Order, info: EventInfo) -> None:
        seen.append(info.metadata.eid)
        Publisher("shipments").publish([{"n": order.n}], caused_by=info)

    @router.on("customer.changed")
    async def changed(change: DataChange, info: EventInfo) -> None:
        seen.append(change.data)

    return router


CHANGE = {"data_op": "U", "data_type": "customer", "data": {"id": 7}}


@pytest.mark.parametrize("concurrent", [False, True])
def test_a_factorys_router_reads_several_event_types_and_an_event_keeps_its_eid(nakadi, concurrent):
    seen = []
    nakadi.publish("order.paid", [{"n": 1}])
    nakadi.publish("customer.changed", [CHANGE])
    nakadi.drain(handler_factory=lambda: shop(seen), use_concurrent_worker=concurrent)
    nakadi.drain(shop(seen), "order.paid")
    first, again = (event["metadata"]["parent_eids"][0] for event in nakadi.events("shipments"))
    assert (seen.count(first), again, seen.count({"id": 7})) == (2, first, 1)


def test_a_driver_feeds_a_router_several_event_types(nakadi):
    with HandlerDriver(shop(seen := [])) as driver:
        driver.send([CHANGE], event_type="customer.changed")
        driver.send([{"n": 1}], event_type="order.paid")
    (shipment,) = nakadi.events("shipments")
    assert (driver.committed, seen) == (2, [{"id": 7}, *shipment["metadata"]["parent_eids"]])


def test_an_event_type_that_the_test_defines_as_undefined_adds_nothing(nakadi):
    definition = EventTypeDefinition(name="raw", owning_application="shop", category="undefined")
    nakadi.connector().event_types.create(definition)
    nakadi.publish("raw", events := [{"n": 1}, {"metadata": {"eid": "a"}}])
    seen = []
    nakadi.drain(Router(lambda event, info: seen.append(event)))
    assert seen == events


def test_a_topologys_events_get_it_at_the_drivers_time():
    builder = StreamsBuilder()
    builder.stream(NakadiSource("orders")).to("out")
    with TopologyTestDriver(builder.build(), wall_clock_ms=1500) as driver:
        driver.publish("orders", [{"n": 1}, business_event({"n": 2})])
        plain, business = (record.value for record in driver.read("out"))
    assert plain == {"n": 1}
    assert business["metadata"]["received_at"] == "1970-01-01T00:00:01.500Z"
    assert business["metadata"]["event_type"] == "orders"
