"""Runs the examples, and every block of Python in the manual."""

import gzip
import json
import re
import sys
from collections import defaultdict
from datetime import UTC, datetime

import pytest

import nakadipy
import nakadipy.bridge
import nakadipy.streams
from nakadipy.monitoring.metrics import EndReason
from nakadipy.settings import BridgeSettings, StreamsAppSettings
from nakadipy.settings.sources import OTHER_SPELLINGS
from nakadipy.testing import HandlerDriver
from tests.helpers.command import ROOT
from tests.helpers.manual import PAGES, blocks
from tests.helpers.scripted import line, stream

FLIGHTS = ROOT / "examples" / "data" / "flights.jsonl.gz"
BLOCKS = blocks("python")
PROGRAM_OUTPUT = {
    "avro-0": "[Payment(id=7, amount=Decimal('0.49'))]\n",
    "bridge-0": "{'customer': 'ada', 'orders': 2}\n",
    "connector-0": "0 [{'id': 7}]\nbehind by 0\n",
    "connector-1": "",
    "embedded-broker-0": "[{'id': 1}]\n",
    "event-time-0": "",
    "event-time-1": "'ada': {'id': 2, 'at': 2000}\n",
    "external-systems-0": "[('ada', 2), ('bob', 1)]\n",
    "external-systems-1": "[{'customer': 'ada', 'score': 3}]\n",
    "external-systems-2": "500\n",
    "handlers-1": "[{'id': 7}]\n",
    "kafka-1": "",
    "moving-0": "7 from partition 0\n",
    "publishing-0": "1\n1 stored\n",
    "running-0": "[{'id': 7}]\n",
    "schema-registry-0": "[Order(customer='ada', cents=1200)]\n",
    "schema-registry-1": "(('written-for', b'out'),)\n",
    "settings-0": "",
    "processors-0": "[Record(key='ada', value=12, timestamp_ms=60000, headers=())]\n",
    "processors-1": "'payment-1': ('ada', 1000)\n",
    "streams-0": "[('to', 2), ('be', 2)]\n1\n",
    "streams-1": "Windowed(key='ada', start_ms=0, end_ms=60000): 2\n",
    "transducers-0": "[[1, 3], [6, 10]]\n",
    "versioned-tables-0": "'PLN': 400\n'PLN': 500\n",
    "windows-0": "Windowed(key='checkout', start_ms=0, end_ms=60000): 40\n",
    "windows-1": "2024-10-26 24.0 1\n2024-10-27 25.0 2\n",
}


@pytest.fixture(scope="module")
def flights():
    return [json.loads(line) for line in gzip.decompress(FLIGHTS.read_bytes()).splitlines()]


def test_every_block_is_run():
    assert BLOCKS.keys() == PROGRAM_OUTPUT.keys() | {
        "README-0",
        "kafka-0",  # in tests/streams/cluster
        "handlers-0",
        "event-handlers-0",
        "event-handlers-1",
        "testing-0",
        "testing-1",
        "testing-2",
    }


@pytest.mark.parametrize("name", PROGRAM_OUTPUT)
def test_a_program_in_the_manual_prints_what_it_should(command, nakadi, name):
    nakadi.create_event_type("orders")
    nakadi.publish("orders", [{"id": 7}])
    command.write("program.py", BLOCKS[name])
    where = {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe("orders")}
    process = command.run("program.py", program=sys.executable, **where)
    complaints = re.sub(r".* INFO nakadipy: .*\n", "", process.err)
    assert (process.code, complaints, process.out) == (0, "", PROGRAM_OUTPUT[name])


def test_the_readmes_handler_adds_up_the_miles(command, flights):
    command.write("app.py", BLOCKS["README-0"])
    process = command.run("run", "app:Miles", "--local", FLIGHTS)
    miles = [int(line.split()[0]) for line in process.out.splitlines()]
    assert (process.code, sum(miles)) == (0, sum(flight["distance"] for flight in flights))


def test_the_event_handler_sees_each_flight_once(command, flights):
    command.write("app.py", BLOCKS["event-handlers-0"])
    process = command.run("run", "app:Miles", "--local", FLIGHTS, use_concurrent_worker="false")
    seen = sorted((words[-1], int(words[0])) for words in map(str.split, process.out.splitlines()))
    assert seen == sorted((flight["metadata"]["eid"], flight["distance"]) for flight in flights)


def test_the_router_gives_each_event_type_its_model(capsys):
    namespace = {}
    exec(BLOCKS["event-handlers-1"], namespace)
    moment = datetime(2030, 1, 1, tzinfo=UTC)
    with HandlerDriver(namespace["router"]) as driver:
        order = nakadipy.business_event({"customer_id": 7}, occurred_at=moment)
        driver.send([order], event_type="order.created")
        change = nakadipy.data_change_event("update", "customer", {"id": 7, "city": "Bonn"})
        driver.send([change], event_type="customer.changed")
    assert capsys.readouterr().out == "customer 7 ordered in 2030\ncustomer 7 lives in Bonn\n"


def test_the_manuals_tests_pass_on_the_readmes_handler(command):
    command.write("app.py", BLOCKS["README-0"])
    command.write("test_app.py", "".join(BLOCKS[f"testing-{n}"] for n in range(3)))
    assert "4 passed" in command.run("-m", "pytest", "-q", program=sys.executable).out


def test_the_buffering_handler_stores_everything_once(command):
    command.write("app.py", BLOCKS["handlers-0"])
    process = command.run("run", "app:Buffering", "--local", FLIGHTS)
    stored = [int(line.split()[1]) for line in process.out.splitlines()]
    assert (process.code, sum(stored)) == (0, 5000)


def test_the_buffering_handler_survives_a_failing_store_and_a_routine_end(server, start, logs):
    namespace = {}
    exec(BLOCKS["handlers-0"], namespace)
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


def test_the_demo_prints_each_carriers_totals(command, flights):
    expected = defaultdict(lambda: [0, 0, 0])
    for flight in flights:
        for index, amount in enumerate((1, flight["distance"], flight["dep_delay"] or 0)):
            expected[flight["carrier"]][index] += amount
    target = f"{ROOT / 'examples' / 'flight_delays.py'}:FlightDelays"
    process = command.run("run", target, "--local", FLIGHTS, env={"COLUMNS": "80"})
    rows = re.findall(r"^ (\w\w) \D+ (\d+) +(\d+) +(-?\d+) ", process.out.replace(",", ""), re.M)
    assert {carrier: list(map(int, totals)) for carrier, *totals in rows} == expected


def test_the_minimal_example_prints_each_event(command):
    process = command.run("run", f"{ROOT / 'examples' / 'minimal.py'}:Printer", "--local", FLIGHTS)
    assert (process.code, len(process.out.splitlines())) == (0, 5000)


def test_the_manual_names_every_error_and_every_reason_for_a_disconnect():
    manual = "".join(page.read_text() for page in PAGES)
    names = [
        name
        for name in nakadipy.__all__ + nakadipy.streams.__all__ + nakadipy.bridge.__all__
        if name.endswith("Error")
    ] + list(EndReason)
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "dev/soak/README.md"]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, link))
    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in readme.read_text()] == []


def test_every_variable_in_the_manual_is_a_setting():
    known = {*BridgeSettings.model_fields, *StreamsAppSettings.model_fields, *OTHER_SPELLINGS}
    named = set(
        re.findall(
            r"NAKADION_(?!KAFKA_|SCHEMA_REGISTRY_)(\w*[A-Z])\b",
            "".join(p.read_text() for p in PAGES),
        )
    )
    assert {name.lower() for name in named} - known == set()
