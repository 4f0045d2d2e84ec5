"""Runs the files on the pages about handlers."""

import sys
from datetime import UTC, datetime

import nakadipy
import nakadipy.bridge
import nakadipy.streams
from nakadipy.testing import HandlerDriver, NakadiFixture
from tests.helpers.flights import FLIGHTS
from tests.helpers.manual import file_of
from tests.helpers.scripted import line, stream


def test_the_event_handler_sees_each_flight_once(command, flights):
    command.write("app.py", file_of("event-handlers", "app.py"))
    process = command.run("run", "app:Miles", "--local", FLIGHTS, use_concurrent_worker="false")
    seen = sorted((words[-1], int(words[0])) for words in map(str.split, process.out.splitlines()))
    assert seen == sorted((flight["metadata"]["eid"], flight["distance"]) for flight in flights)


def test_the_router_gives_each_event_type_its_model(capsys):
    namespace = {}
    exec(file_of("event-handlers", "routes.py"), namespace)
    moment = datetime(2030, 1, 1, tzinfo=UTC)
    with HandlerDriver(namespace["router"]) as driver:
        order = nakadipy.business_event({"customer_id": 7}, occurred_at=moment)
        driver.send([order], event_type="order.created")
        change = nakadipy.data_change_event("update", "customer", {"id": 7, "city": "Bonn"})
        driver.send([change], event_type="customer.changed")
    assert capsys.readouterr().out == "customer 7 ordered in 2030\ncustomer 7 lives in Bonn\n"


def test_the_shipping_handler_waits_out_an_outage_and_rejects_a_poison_event(capsys):
    namespace = {}
    exec(file_of("bad-events", "shipping.py"), namespace)
    send, failures, letters = namespace["send_to_warehouse"], [ConnectionError()] * 2, []

    def send_after_an_outage(order):
        if failures:
            raise failures.pop()
        send(order)

    namespace["send_to_warehouse"] = send_after_an_outage
    with NakadiFixture() as nakadi:
        nakadi.publish("orders", [{"address": "Bonn"}, {}], partition="0")
        nakadi.drain(
            namespace["ship"],
            on_error="dead_letter",
            dead_letter_sink=letters.extend,
            handler_backoff_secs=0.01,
        )
    assert capsys.readouterr().out == "shipping to Bonn\n"
    assert [letter.error_kind for letter in letters] == ["Reject"]


def test_the_testing_pages_tests_pass_on_its_handler(command):
    command.write("app.py", file_of("testing", "app.py"))
    command.write("test_with_broker.py", file_of("testing", "test_with_broker.py"))
    command.write("test_with_driver.py", file_of("testing", "test_with_driver.py"))
    command.write("test_async.py", file_of("testing", "test_async.py"))
    assert "4 passed" in command.run("-m", "pytest", "-q", program=sys.executable).out


def test_the_buffering_handler_stores_everything_once(command):
    command.write("app.py", file_of("handlers", "buffering.py"))
    process = command.run("run", "app:Buffering", "--local", FLIGHTS)
    stored = [int(line.split()[1]) for line in process.out.splitlines()]
    assert (process.code, sum(stored)) == (0, 5000)


def test_the_buffering_handler_survives_a_failing_store_and_a_routine_end(server, start, logs):
    namespace = {}
    exec(file_of("handlers", "buffering.py"), namespace)
    stored, failures = [], [OSError("the store is down")]

    class Flaky(namespace["Buffering"]):
        on_tick = None

        def store(self, events):
            if failures:
                raise failures.pop()
            stored.extend(event["n"] for event in events)

    closing = line(10, [], note="Stream timeout reached")
    server.streams.answer(stream(*map(line, range(11)), closing))
    start(Flaky())
    assert logs.wait_for("stream ended")["uncommitted_events"] == 0
    assert stored == list(range(11))
    assert server.committed == [("stream-1", "7"), ("stream-1", "10")]
