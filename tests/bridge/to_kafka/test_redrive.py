"""Nakadi's redrive delivers events under an event type that the subscription does not list."""

import json

import pytest

from nakadipy.bridge import EventRefusedError
from tests.helpers.waiting import failure_of

KEYS = {"orders": "id", "payments": "payer"}


def event(event_type, n, **fields):
    return {"metadata": {"event_type": event_type, "partition": "3"}, "n": n, **fields}


@pytest.fixture
def start_bridge(site):
    for name in KEYS:
        site.nakadi.create_event_type(name)
    site.subscription_id = site.nakadi.subscribe(*KEYS)
    topics = {name: f"{site.name}-{name}" for name in KEYS}
    return lambda **more: site.start(topics=topics, key=KEYS, batch_limit=10, **more)


def redrive(site, *events):
    site.nakadi.redrive(site.subscription_id, events)


def copied(site, event_type, count):
    records = site.kafka.await_records(f"{site.name}-{event_type}", count)
    return [(key, value["n"]) for key, value in records]


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_each_event_becomes_the_record_of_its_own_event_type(site, start_bridge, guarantee):
    site.nakadi.publish("orders", [{"n": 1, "id": "a"}])
    bridge = start_bridge(processing_guarantee=guarantee)
    assert copied(site, "orders", 1) == [("a", 1)]
    redrive(site, event("payments", 2, payer="b"), event("orders", 3, id="c"))
    assert copied(site, "payments", 1) == [("b", 2)]
    (message,) = site.kafka.messages(f"{site.name}-payments")
    assert dict(message.headers()) == {"nakadi-event-type": b"payments", "nakadi-partition": b"3"}
    bridge.stop()
    assert bridge.join(30)
    redrive(site, event("orders", 4, id="d"))
    start_bridge(processing_guarantee=guarantee)
    assert copied(site, "orders", 3) == [("a", 1), ("c", 3), ("d", 4)]


def test_an_event_of_no_known_type_ends_the_bridge_with_a_reason(site, start_bridge):
    redrive(site, event("refunds", 1))
    error = failure_of(bridge := start_bridge(), EventRefusedError)
    assert "event_type is refunds, and the subscription has only orders, payments" in str(error)
    assert bridge.metrics().committed_events == 0


def test_events_that_cannot_become_records_follow_on_error(site, start_bridge):
    untyped, keyless = {"n": 1}, event("orders", 3)
    redrive(site, untyped, event("orders", 2, id="a"), keyless)
    letters = []
    start_bridge(on_error="dead_letter", dead_letter_sink=letters.extend)
    assert copied(site, "orders", 1) == [("a", 2)]
    assert [json.loads(letter.raw) for letter in letters] == [untyped, keyless]
