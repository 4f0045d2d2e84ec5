"""The examples that are services, each run as a process of its own."""

import gzip
import json
import re
import signal
import sqlite3
import sys
from collections import Counter
from contextlib import closing

import pytest
import requests

from tests.helpers.command import ROOT
from tests.helpers.waiting import wait_until

DATA = ROOT / "examples" / "data" / "flights.jsonl.gz"
FLIGHTS = [json.loads(line) for line in gzip.decompress(DATA.read_bytes()).splitlines()]
SQLITE_TOTALS = "examples.sqlite_totals:SqliteTotals"
KILLED_IN_A_TRANSACTION = """
    import itertools, os, signal
    from examples.sqlite_totals import SqliteTotals

    class Killed(SqliteTotals):
        def on_start(self):
            super().on_start()
            seen = itertools.count(1)

            def before(statement):
                if os.environ["STATEMENT"] in statement and next(seen) == int(os.environ["NTH"]):
                    os.kill(os.getpid(), signal.SIGKILL)

            self.db.set_trace_callback(before)
"""


@pytest.fixture
def where(nakadi, monkeypatch):
    """The settings for a subscription to all flights."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    nakadi.create_event_type("flights")
    nakadi.publish("flights", FLIGHTS)
    return {
        "nakadi_host": nakadi.url,
        "subscription_id": nakadi.subscribe("flights"),
        "batch_limit": 100,
        "batch_flush_timeout_secs": 1,
        "max_backoff_secs": 0.2,
    }


def rows(query):
    with closing(sqlite3.connect("flights.db")) as db:
        return db.execute(query).fetchall()


def stored():
    """How many flights the database holds. Its totals must be those of exactly these flights."""
    eids = {eid for (eid,) in rows("SELECT eid FROM flights")}
    totals = {}
    for flight in (flight for flight in FLIGHTS if flight["metadata"]["eid"] in eids):
        count, miles, delay = totals.get(flight["carrier"], (0, 0, 0))
        delay += flight["dep_delay"] or 0
        totals[flight["carrier"]] = count + 1, miles + flight["distance"], delay
    assert {carrier: tuple(rest) for carrier, *rest in rows("SELECT * FROM totals")} == totals
    return len(eids)


def test_the_sqlite_totals_are_exact_after_sigkills(nakadi, command, where):
    where |= {"commit_timeout_secs": 2}  # for which a dead process keeps its partition
    command.write("killed.py", KILLED_IN_A_TRANSACTION)

    def committed():
        return len(FLIGHTS) - nakadi.lag(where["subscription_id"])

    for statement, nth in [("INTO totals", 250), ("COMMIT", 3)]:
        env = {"STATEMENT": statement, "NTH": str(nth)}
        assert command.run("run", "killed:Killed", env=env, **where).code == -signal.SIGKILL
        assert 0 < committed() <= stored() < len(FLIGHTS)

        # Now between the two commits, so that a stored batch is sure to come again.
        nakadi.faults.fail_commits(times=None)
        process = command.start("run", SQLITE_TOTALS, **where)
        wait_until(lambda: rows("SELECT count(*) FROM flights")[0][0] > committed())
        process.popen.kill()
        assert process.code == -signal.SIGKILL
        assert stored() > committed()
        nakadi.faults.clear()

    process = command.start("run", SQLITE_TOTALS, **where)
    wait_until(lambda: committed() == len(FLIGHTS), 60)
    process.popen.terminate()
    assert (process.code, stored()) == (0, len(FLIGHTS))


def test_the_sqlite_totals_stay_the_same_when_everything_comes_again(command, where):
    first, second = (command.run("run", SQLITE_TOTALS, "--local", DATA) for _ in range(2))
    assert (first.code, second.code, stored()) == (0, 0, len(FLIGHTS))
    assert first.out == second.out != ""


def serve(command, where):
    arguments = ["-m", "uvicorn", "examples.asgi_service:app", "--host", "127.0.0.1", "--port", 0]
    process = command.start(*arguments, program=sys.executable, **where)
    url = wait_until(lambda: re.search(r"running on (\S+)", process.err))[1]
    return process, lambda path: requests.get(url + path, timeout=10)


def test_the_service_serves_what_it_consumes_and_stops_cleanly(nakadi, command, where):
    process, get = serve(command, where)
    wait_until(lambda: nakadi.lag(where["subscription_id"]) == 0)
    assert get("/flights").json() == Counter(flight["carrier"] for flight in FLIGHTS)
    assert [get(f"/health/{probe}").status_code for probe in ("live", "ready")] == [200, 200]
    assert get("/health/ready").json()["consuming"]
    assert re.search(r"^nakadipy_events_total\S* 5000\.0$", get("/metrics").text, re.MULTILINE)
    process.popen.terminate()
    assert process.code in (0, -signal.SIGTERM)  # uvicorn raises the signal again at its end
    assert "client stopped" in process.err
    assert "Application shutdown complete" in process.err


def test_the_service_turns_unhealthy_when_its_client_fails(nakadi, command, where):
    nakadi.publish("flights", [{"carrier": None}])
    _, get = serve(command, where)
    wait_until(lambda: get("/health/live").status_code == 503, every=0.05)
    assert get("/health/ready").status_code == 503
    assert get("/health/live").json()["state"] == "failed"


def test_the_pipeline_says_how_to_give_it_a_kafka(command):
    process = command.run(
        "-m", "examples.pipeline", program=sys.executable, env={"PYTHONPATH": str(ROOT)}
    )
    assert process.code == 2
    assert "set NAKADION_KAFKA_BOOTSTRAP_SERVERS, or run `make pipeline`" in process.err
