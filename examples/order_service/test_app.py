import os
import random
import runpy
import subprocess
import sys
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pytest

from nakadipy import DeadLetter, HandlerError, business_event, data_change_event

pytestmark = pytest.mark.slow

EVENT_TYPES = ("order.created", "payment.received", "customer.changed")


def order(number, customer_id, total):
    fields = {"number": number, "customer_id": customer_id, "total": total, "articles": ["socks"]}
    return business_event(fields)


def payment(customer_id, amount):
    return business_event({"customer_id": customer_id, "amount": amount})


def renaming(customer_id, name):
    return data_change_event("update", "customer", {"id": customer_id, "name": name})


@pytest.fixture
def router(nakadi, warehouse, query):
    """The service, loaded anew, since it reads the database's URL when it is imported."""
    app = runpy.run_module("examples.order_service.app")
    with app["shipments"]:
        yield app["router"]


def test_an_order_is_reserved_charged_and_shipped(nakadi, router, warehouse, query):
    nakadi.publish("order.created", [cause := order(1, 7, Decimal("19.99"))])
    nakadi.publish("payment.received", [payment(7, Decimal("5.01"))])
    nakadi.publish("customer.changed", [renaming(7, "Ada")])
    nakadi.drain(router)
    assert warehouse.reservations == {1: ["socks"]}
    assert query("SELECT * FROM customers") == [(7, "Ada", Decimal("-14.98"))]
    (shipment,) = nakadi.events("shipment.requested")
    assert shipment["metadata"]["parent_eids"] == [cause["metadata"]["eid"]]


def test_an_order_that_comes_twice_is_charged_once(nakadi, router, query):
    nakadi.publish("order.created", [order(1, 7, 20)] * 2)
    nakadi.drain(router)
    assert query("SELECT balance FROM customers") == [(-20,)]
    assert len({each["metadata"]["eid"] for each in nakadi.events("shipment.requested")}) == 1


def test_an_impossible_order_is_rejected(nakadi, router, warehouse):
    nakadi.publish("order.created", [order(1, 7, -5)])
    with pytest.raises(HandlerError, match="the total is not positive"):
        nakadi.drain(router)
    assert warehouse.reservations == {}


@pytest.mark.parametrize("status", [400, 422])
def test_an_order_that_is_refused_is_not_charged(nakadi, router, warehouse, query, status):
    warehouse.status = status
    nakadi.publish("order.created", [order(1, 7, 20)])
    assert nakadi.drain(router, on_error="skip").skipped_events == 1
    assert query("SELECT * FROM customers") == []


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def service(**settings):
    """Runs the service as a process, which gets SIGKILL at the end of the block."""
    variables = {f"NAKADION_{name.upper()}": str(value) for name, value in settings.items()}
    inherited = {name: text for name, text in os.environ.items() if "NAKADION_" not in name}
    process = subprocess.Popen(
        [sys.executable, "-m", "nakadipy", "run", "examples.order_service.app:router"],
        env=inherited | variables | {"PYTHONPATH": str(Path(__file__).parents[2])},
        cwd=settings["dead_letter_path"].parent,
    )
    try:
        yield
        assert process.poll() is None
    finally:
        process.kill()
        process.wait()


def publish_a_backlog(nakadi, poison):
    """Returns each customer's name and balance after all of it."""
    chance, customers = random.Random(1), {number: [None, 0] for number in range(40)}
    for name in EVENT_TYPES:
        nakadi.create_event_type(name, partitions=2)
    for number in range(900):
        who, amount = chance.randrange(40), Decimal(chance.randrange(1, 10_000)) / 100
        events = order(number, who, -1 if number == poison else amount), payment(who, amount / 2)
        for name, event in zip(EVENT_TYPES, [*events, renaming(who, f"{number}")], strict=True):
            nakadi.publish(name, [event], partition=str(who % 2))
        customers[who][0] = f"{number}"
        customers[who][1] += amount / 2 - (0 if number == poison else amount)
    return [(who, *rest) for who, rest in customers.items()]


def test_all_is_exact_through_kills_outages_and_a_poison_event(
    nakadi, warehouse, postgres, query, tmp_path
):
    customers, letters = publish_a_backlog(nakadi, poison=123), tmp_path / "letters.jsonl"
    nakadi.create_event_type("shipment.requested")
    subscription_id = nakadi.subscribe(*EVENT_TYPES)
    settings = {
        "nakadi_host": nakadi.url,
        "subscription_id": subscription_id,
        "use_concurrent_worker": True,
        "on_error": "dead_letter",
        "dead_letter_path": letters,
        "commit_timeout_secs": 3,  # so that a killed process's partitions are soon free
        "max_backoff_secs": 1,
    }
    for reserved in (100, 250):
        with service(**settings):
            wait_until(lambda: len(warehouse.reservations) >= reserved)  # noqa: B023
    with service(**settings):
        wait_until(lambda: len(warehouse.reservations) >= 400)
        warehouse.status = 503
        wait_until(lambda: warehouse.refusals > 200)
        warehouse.status = 200
        wait_until(lambda: len(warehouse.reservations) >= 550)
        postgres.stop()
        postgres.start()
        wait_until(lambda: len(warehouse.reservations) >= 700)
    with service(**settings):
        wait_until(lambda: nakadi.lag(subscription_id) == 0)

    good = set(range(900)) - {123}
    assert query("SELECT * FROM customers ORDER BY id") == customers
    assert warehouse.reservations.keys() == good
    shipped = {(it["metadata"]["eid"], it["order"]) for it in nakadi.events("shipment.requested")}
    assert sorted(number for _, number in shipped) == sorted(good)
    (raw,) = {DeadLetter.from_json(line).raw for line in letters.read_text().splitlines()}
    assert b'"number":123,' in raw
