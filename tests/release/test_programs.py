"""Runs the first release's examples, and the programs of its manual, unchanged."""

import ast
import gzip
import json
import re
import runpy
import sys
from collections import defaultdict
from contextlib import suppress

import pytest
import requests

from dev.kafka_broker import reserve_port
from tests.helpers.command import ROOT
from tests.helpers.waiting import wait_until
from tests.release.recordings import RECORDED, recording

MANUAL = recording("manual.json")
FLIGHTS = "examples/data/flights.jsonl.gz"
LINKS = {
    "nakadipy": "nakadipy",
    "dev": "dev",
    "examples/data": "examples/data",
    "examples/streams/data": "examples/streams/data",
    "tests/data/flights.jsonl.gz": "examples/data/flights-january.jsonl.gz",
}
# The first release's own conftest.py uses private names. Its examples' tests need only this much.
CONFTEST = """
import pytest

from nakadipy.local import LocalNakadi
from tests.support.command import Command

@pytest.fixture
def nakadi():
    with LocalNakadi() as local:
        yield local

@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Command(tmp_path) as runner:
        yield runner
"""


@pytest.fixture
def checkout(command, monkeypatch):
    """Makes the command's folder a checkout of the first release, but with today's package."""
    folder, frozen = command.folder, RECORDED / "checkout"
    for path in frozen.rglob("*.txt"):
        copy = folder / path.relative_to(frozen).with_suffix("")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes())
    (folder / "tests" / "data").mkdir()
    for name, target in LINKS.items():
        (folder / name).symlink_to(ROOT / target)
    command.write("conftest.py", CONFTEST)
    command.write("kafka_broker.py", "from dev.kafka_broker import Broker")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return command


@pytest.fixture(scope="module")
def flights():
    return [
        json.loads(line) for line in gzip.decompress((ROOT / FLIGHTS).read_bytes()).splitlines()
    ]


def passed(command, *arguments):
    """Runs pytest, which must succeed, and returns the number of tests."""
    process = command.start(
        "-m", "pytest", "-q", "--basetemp=runs", *arguments, program=sys.executable
    )
    assert process.popen.wait(170) == 0, process.out
    return int(re.search(r"(\d+) passed", process.out)[1])


def test_the_stream_examples_pass_their_own_tests(checkout):
    assert passed(checkout, "tests/streams/test_examples.py") == 6


def test_the_services_pass_their_own_tests(checkout):
    # The one expectation that has changed: an unconfigured log now goes to standard error.
    tests = checkout.folder / "tests" / "test_examples.py"
    tests.write_text(
        tests.read_text().replace('stopped" in process.out', 'stopped" in process.err')
    )
    # The test with kills waits out several commit timeouts, and today's example has it too.
    assert passed(checkout, tests, "-k", "not sigkills") == 3


def test_the_minimal_example_prints_each_event(checkout, flights):
    process = checkout.run("run", "examples.minimal:Printer", "--local", FLIGHTS)
    printed = [ast.literal_eval(line) | {"metadata": None} for line in process.out.splitlines()]
    assert (process.code, printed) == (0, [flight | {"metadata": None} for flight in flights])


def test_the_demo_prints_each_carriers_totals(checkout, flights):
    expected = defaultdict(lambda: [0, 0, 0])
    for flight in flights:
        for index, amount in enumerate((1, flight["distance"], flight["dep_delay"] or 0)):
            expected[flight["carrier"]][index] += amount
    target = "examples.flight_delays:FlightDelays"
    process = checkout.run("run", target, "--local", FLIGHTS, env={"COLUMNS": "80"})
    rows = re.findall(r"^ (\w\w) \D+ (\d+) +(\d+) +(-?\d+) ", process.out.replace(",", ""), re.M)
    assert {carrier: list(map(int, totals)) for carrier, *totals in rows} == expected


@pytest.mark.timeout(240)
def test_the_pipeline_prints_each_carriers_totals(checkout, broker_address):
    expected = json.loads((ROOT / "tests/data/flights-expected.json").read_text())["per_carrier"]
    process = checkout.start(
        "-m", "examples.pipeline", "--kafka", broker_address, program=sys.executable
    )
    assert process.popen.wait(200) == 0, process.err
    table = process.out.partition("Minutes late\n")[2].replace(",", "")
    rows = {row[0]: list(map(int, row[-3:])) for row in map(str.split, table.splitlines())}
    assert rows == {carrier: list(totals.values()) for carrier, totals in expected.items()}


def test_the_count_service_serves_its_counts(checkout, kafka):
    topic, port = kafka.topic("visits"), reserve_port()
    kafka.send(topic, [("home", {})] * 3)
    process = checkout.start(
        "examples/streams/count_service.py",
        program=sys.executable,
        env={"VISITS_TOPIC": topic},
        kafka_bootstrap_servers=kafka.address,
        application_id=kafka.name,
        advertised_host="127.0.0.1",
        advertised_port=port,
    )

    def answer():
        with suppress(requests.RequestException):
            return requests.get(f"http://127.0.0.1:{port}/counts/home", timeout=20).json()

    wait_until(lambda: answer() == {"page": "home", "count": 3}, 60, 0.1)
    process.popen.terminate()
    assert process.code == 0


@pytest.mark.parametrize("name", MANUAL["output"])
def test_a_program_in_the_manual_prints_what_it_did(nakadi, tmp_path, monkeypatch, capsys, name):
    nakadi.create_event_type("orders")
    nakadi.publish("orders", [{"id": 7}])
    monkeypatch.setenv("NAKADION_NAKADI_HOST", nakadi.url)
    monkeypatch.setenv("NAKADION_SUBSCRIPTION_ID", nakadi.subscribe("orders"))
    (tmp_path / "program.py").write_text(MANUAL["blocks"][name])
    runpy.run_path("program.py", run_name="__main__")
    assert capsys.readouterr().out == MANUAL["output"][name]


def test_the_manuals_tests_pass_on_the_readmes_handler(command):
    blocks = MANUAL["blocks"]
    command.write("app.py", blocks["README-0"])
    command.write("test_app.py", blocks["testing-0"] + blocks["testing-1"])
    assert passed(command, "test_app.py") == 3
