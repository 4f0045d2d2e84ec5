"""Runs examples/flight_database against a real PostgreSQL."""

import gzip
import json
import signal
from collections import Counter
from datetime import datetime

import psycopg
import pytest

from examples.conftest import postgres  # noqa: F401
from tests.helpers.command import ROOT
from tests.helpers.waiting import wait_until

DATA = ROOT / "examples" / "data" / "flights.jsonl.gz"
FLIGHTS = [json.loads(line) for line in gzip.decompress(DATA.read_bytes()).splitlines()]
APP = "examples.flight_database.app:topology"
KILLED_IN_A_BATCH = """
    import itertools, os, signal
    import psycopg
    from examples.flight_database.app import topology

    leave, batches = psycopg.Connection.__exit__, itertools.count(1)

    def leave_and_die(db, *error):
        is_last = next(batches) == 2
        if not is_last or os.environ["MOMENT"] == "after":
            leave(db, *error)
        if is_last:
            os.kill(os.getpid(), signal.SIGKILL)

    psycopg.Connection.__exit__ = leave_and_die
"""


@pytest.fixture
def server(request):
    return request.getfixturevalue("postgres")


@pytest.fixture
def rows(server, monkeypatch):
    """Gives the application an empty table, and returns a function that reads it."""
    monkeypatch.setenv("DATABASE_URL", url := server.new_database())
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with psycopg.connect(url) as db:
        db.execute((ROOT / "examples" / "flight_database" / "schema.sql").read_text())

    def read():
        with psycopg.connect(url) as db:
            return set(db.execute("SELECT * FROM departures"))

    return read


def expected():
    counts, miles = Counter(), Counter()
    for flight in FLIGHTS:
        hour = datetime.fromisoformat(flight["metadata"]["occurred_at"]).replace(minute=0)
        counts[flight["origin"], hour] += 1
        miles[flight["origin"], hour] += flight["distance"]
    return {(*key, count, miles[key]) for key, count in counts.items()}


def test_a_local_run_fills_the_table(command, rows):
    process = command.run("streams", "run", APP, "--local", f"flights={DATA}")
    assert (process.code, rows()) == (0, expected())


def test_the_table_is_exact_after_kills_and_an_outage(kafka, command, server, rows, monkeypatch):
    monkeypatch.setenv("FLIGHTS_TOPIC", topic := kafka.topic("flights", 3))
    kafka.send(topic, [(flight["carrier"], flight) for flight in FLIGHTS])
    where = {
        "kafka_bootstrap_servers": kafka.address,
        "application_id": kafka.name,
        "static_membership": "true",  # so that no start waits for the killed member's session
    }
    command.write("killed.py", KILLED_IN_A_BATCH)
    for moment in ("after", "before"):
        killed = command.run("streams", "run", "killed:topology", env={"MOMENT": moment}, **where)
        assert killed.code == -signal.SIGKILL, killed.err
        assert set() != rows() != expected()

    server.stop()
    try:
        process = command.start("streams", "run", APP, **where)
        wait_until(lambda: "will be retried" in process.err, timeout=60, every=0.1)
    finally:
        server.start()
    wait_until(lambda: rows() == expected(), timeout=60, every=0.2)
    process.popen.terminate()
    assert (process.code, rows()) == (0, expected())
