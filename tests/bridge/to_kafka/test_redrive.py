"""Nakadi's redrive delivers events under an event type that the subscription does not list."""

import json
import uuid

import pytest

from nakadipy.bridge import EventRefusedError
from tests.helpers.scripted import cursor, reply, stream
from tests.helpers.waiting import failure_of, wait_until

REDRIVE = "nakadi.dead.letter.redrive"


def event(event_type, n, **fields):
    return {"metadata": {"event_type": event_type, "partition": "3"}, "n": n, **fields}


def batch(offset, *events, event_type=REDRIVE):
    fields = {"cursor": cursor(offset) | {"event_type": event_type}, "events": events}
    return json.dumps(fields).encode() + b"\n"


@pytest.fixture
def start_bridge(site, server):
    """Starts a bridge of `orders`, which has the key `id`, and `payments`, which has `payer`."""
    site.subscription_id = str(uuid.uuid4())
    keys = {"orders": "id", "payments": "payer"}
    subscription = {"id": site.subscription_id, "owning_application": "a", "event_types": [*keys]}

    def describe(exchange):
        name = exchange.asked.target.partition("?")[0].rpartition("/")[2]
        offsets = {"oldest_available_offset": "0", "newest_available_offset": "0"}
        answers = {
            site.subscription_id: subscription,
            "subscriptions": {"items": [subscription]},
            "partitions": [{"partition": "0", **offsets}],
        }
        reply(200, answers.get(name, {"items": []}))(exchange)

    server.others.answer(then=describe)
    topics = {name: f"{site.name}-{name}" for name in keys}
    return lambda **more: site.start(nakadi_host=server.url, topics=topics, key=keys, **more)


def copied(site, event_type):
    return [(key, value["n"]) for key, value in site.kafka.read(f"{site.name}-{event_type}")]


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_each_event_becomes_the_record_of_its_own_event_type(site, server, start_bridge, guarantee):
    first = batch(1, event("orders", 1, id="a"), event_type="orders")
    mixed = batch(7, event("payments", 2, payer="b"), event("orders", 3, id="c"))
    server.streams.answer(stream(first, server.commits.reach(1), mixed))
    start_bridge(processing_guarantee=guarantee)
    server.wait_for_commit(7)
    assert copied(site, "orders") == [("a", 1), ("c", 3)]
    assert copied(site, "payments") == [("b", 2)]
    (message,) = site.kafka.messages(f"{site.name}-payments")
    assert dict(message.headers()) == {"nakadi-event-type": b"payments", "nakadi-partition": b"3"}


def test_an_event_of_no_known_type_ends_the_bridge_with_a_reason(server, start_bridge):
    server.streams.answer(stream(batch(7, event("refunds", 1))))
    error = failure_of(start_bridge(), EventRefusedError)
    assert "event_type is refunds, and the subscription has only orders, payments" in str(error)
    assert server.committed == []


def test_events_that_cannot_become_records_follow_on_error(site, server, start_bridge):
    untyped, keyless = {"n": 1}, event("orders", 3)
    server.streams.answer(stream(batch(7, untyped, event("orders", 2, id="a"), keyless)))
    letters = []
    start_bridge(on_error="dead_letter", dead_letter_sink=letters.extend)
    wait_until(lambda: server.committed)
    assert [json.loads(letter.raw) for letter in letters] == [untyped, keyless]
    assert copied(site, "orders") == [("a", 2)]
