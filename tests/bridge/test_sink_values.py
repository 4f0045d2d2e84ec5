"""What a `NakadiSink` makes of a value."""

from dataclasses import dataclass
from decimal import Decimal

import pytest

from nakadipy import EventTypeDefinition, Publisher
from nakadipy.bridge import EventRefusedError, NakadiSink, NakadiSource
from nakadipy.streams import ProcessingError, StreamsBuilder
from nakadipy.testing import TopologyTestDriver
from tests.helpers.waiting import failure_of, wait_until

PRICE = Decimal("12345678901234567.890")


@dataclass
class Order:
    price: Decimal


def written(value, serde=None, **policies):
    builder = StreamsBuilder(**policies)
    builder.stream("in").map_values(lambda _: value).to(NakadiSink("paid"), value_serde=serde)
    with TopologyTestDriver(builder.build()) as driver:
        driver.send("in", "k", 1)
        return [message.value for message in driver.read_raw("paid")]


@pytest.mark.parametrize(
    ("value", "serde", "expected"),
    [
        ({"price": PRICE}, None, b'{"price":12345678901234567.890}'),
        (Order(PRICE), None, b'{"price":12345678901234567.890}'),
        (Order(PRICE), Order, b'{"price":12345678901234567.890}'),
        ({1: [Decimal("1.50")]}, dict[int, list[Decimal]], b'{"1":[1.50]}'),
        (' {"a": 1}', "string", b' {"a": 1}'),
        (None, None, None),
    ],
)
def test_an_object_passes_with_its_decimals_as_numbers(value, serde, expected):
    assert written(value, serde) == [expected]


@pytest.mark.parametrize(
    ("value", "serde"),
    [
        *((value, None) for value in (3, "text", [{}], True, b"{}")),
        (3, "long"),
        ("{cut", "string"),
        (b'{"a":"\xff"}', "bytes"),
    ],
)
def test_anything_else_is_an_error_of_the_step(value, serde):
    with pytest.raises(ProcessingError, match=r"sink-1 failed.*'paid' takes only JSON objects"):
        written(value, serde)
    assert written(value, serde, on_processing_error="skip") == []


def paying(site, value):
    site.nakadi.connector().event_types.create(
        EventTypeDefinition(name="paid", owning_application="shop")
    )
    builder = StreamsBuilder()
    builder.stream(NakadiSource(site.name)).map_values(lambda _: value).to(NakadiSink("paid"))
    return builder


def test_nakadi_gets_what_a_publisher_would_send(site, launch):
    launch(paying(site, value := {"price": Decimal("9.50")}))
    Publisher("paid", site.nakadi.connector()).publish([value])
    site.number(1)
    wait_until(lambda: len(site.nakadi.events("paid")) == 2, 60)
    assert [event["price"] for event in site.nakadi.events("paid")] == [9.5, 9.5]


def test_a_bad_value_that_is_in_the_topic_already_is_named_with_the_way_past_it(
    site, launch, monkeypatch
):
    site.kafka.send(site.kafka.topic("to-nakadi-paid"), [("k", 3), ("k", {"n": 1})])
    error = failure_of(launch(builder := paying(site, {})), EventRefusedError)
    assert "NAKADION_ON_ERROR=dead_letter or skip" in str(error)
    monkeypatch.setenv("NAKADION_ON_ERROR", "skip")
    launch(builder)
    assert [event["n"] for event in wait_until(lambda: site.nakadi.events("paid"), 60)] == [1]
