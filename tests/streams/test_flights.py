"""A month of real, disordered flights must give the figures that SQLite gives."""

import gzip
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from nakadipy.streams import Session, StreamsBuilder, Tumbling
from nakadipy.testing import TopologyTestDriver
from tests.helpers.command import ROOT

pytestmark = pytest.mark.slow

DATA = ROOT / "tests" / "data"
EXPECTED = json.loads((DATA / "flights-expected.json").read_text())
GRACE = timedelta(days=2)
EMITS = ("updates", "final")


def add(flight, totals):
    return {
        "flights": totals["flights"] + 1,
        "distance": totals["distance"] + flight["distance"],
        "dep_delay_sum": totals["dep_delay_sum"] + (flight["dep_delay"] or 0),
    }


def build():
    builder = StreamsBuilder()
    flights = builder.stream("flights", timestamp=lambda flight: flight["metadata"]["occurred_at"])
    carriers = flights.group_by(lambda flight: flight["carrier"])
    totals = carriers.aggregate(lambda: {"flights": 0, "distance": 0, "dep_delay_sum": 0}, add)
    totals.to_stream().to("carriers")
    origins = flights.group_by(lambda flight: flight["origin"])
    planes = flights.filter(lambda flight: flight["tailnum"]).group_by(lambda f: f["tailnum"])
    for name, grouped, window in (
        ("days", origins, Tumbling(timedelta(days=1), grace=GRACE)),
        ("hours", origins, Tumbling(timedelta(hours=1), grace=GRACE)),
        ("sessions", planes, Session(timedelta(hours=12), grace=GRACE)),
    ):
        for emit in EMITS:
            grouped.windowed_by(window, emit=emit).count().to_stream().to(f"{name}-{emit}")
    return builder.build()


@pytest.fixture(scope="module")
def written():
    """Each output topic's records. They all come from one run, which is what takes the time."""
    topics = [f"{name}-{emit}" for name in ("days", "hours", "sessions") for emit in EMITS]
    with (
        TopologyTestDriver(build(), partitions=4, auto_commit=False) as driver,
        gzip.open(ROOT / "examples" / "data" / "flights-january.jsonl.gz") as lines,
    ):
        for number, line in enumerate(lines, 1):
            driver.send("flights", None, json.loads(line))
            if number % 1000 == 0:
                driver.commit()
        driver.close_windows()
        assert driver.dropped == {}
        return {topic: driver.read(topic) for topic in ("carriers", *topics)}


def latest(records):
    rows = {record.key: record.value for record in records}
    return {key: value for key, value in rows.items() if value is not None}


def by_origin_and_day(counts):
    days = Counter()
    for window, count in counts.items():
        days[f"{window.key} {datetime.fromtimestamp(window.start_ms / 1000, UTC):%Y-%m-%d}"] += (
            count
        )
    return days


def test_totals_per_carrier(written):
    assert latest(written["carriers"]) == EXPECTED["per_carrier"]


@pytest.mark.parametrize("emit", EMITS)
def test_flights_per_origin_and_day(written, emit):
    days = latest(written[f"days-{emit}"])
    assert len(days) == len(EXPECTED["per_origin_and_utc_day"])
    assert by_origin_and_day(days) == EXPECTED["per_origin_and_utc_day"]


@pytest.mark.parametrize("emit", EMITS)
def test_hours_in_which_an_origin_has_flights(written, emit):
    hours = latest(written[f"hours-{emit}"])
    assert len(hours) == EXPECTED["origin_hour_windows"]
    assert by_origin_and_day(hours) == EXPECTED["per_origin_and_utc_day"]


@pytest.mark.parametrize("emit", EMITS)
def test_sessions_of_each_plane(written, emit):
    sessions = latest(written[f"sessions-{emit}"])
    assert (len(sessions), len({window.key for window in sessions}), sum(sessions.values())) == (
        EXPECTED["tailnum_sessions_gap_12h"],
        EXPECTED["distinct_tailnums"],
        EXPECTED["events"] - EXPECTED["without_tailnum"],
    )


@pytest.mark.parametrize("name", ["days", "hours", "sessions"])
def test_each_window_has_one_final_result_which_is_its_last_update(written, name):
    finals = sorted((record.key, record.value) for record in written[f"{name}-final"])
    assert finals == sorted(latest(written[f"{name}-updates"]).items())
