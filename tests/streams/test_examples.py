"""Runs each stream example with the command that its docstring gives."""

import gzip
import json
import re
import shlex
import statistics
from collections import defaultdict
from datetime import datetime

import pytest

from tests.helpers.command import ROOT

EXAMPLES = ROOT / "examples"
SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
START = 1_715_457_600_000  # 2024-05-11T20:00:00Z, where the samples begin


@pytest.fixture
def run(command):
    (command.folder / "examples").symlink_to(EXAMPLES)

    def run(name, *more):
        text = (EXAMPLES / "streams" / f"{name}.py").read_text().replace("\\\\\n", "")
        process = command.run(*shlex.split(re.search(r"nakadipy (streams .*)", text)[1]), *more)
        assert process.code == 0, process.err
        return [tuple(json.loads(line).values()) for line in process.out.splitlines()]

    return run


def window(key, start_ms, size_ms):
    return {"key": key, "start_ms": start_ms, "end_ms": start_ms + size_ms}


def test_word_count(run):
    first = [("to", 1), ("be", 1), ("or", 1), ("not", 1), ("to", 2), ("be", 2)]
    assert run("word_count") == [
        *(("word-counts", word, count, START) for word, count in first),
        *(("word-counts", word, 1, START + SECOND) for word in ("that", "is", "the", "question")),
    ]


def test_a_vote_counts_if_it_arrives_within_the_grace(run):
    expected = [
        ("live-scores", "Waterloo", 0, 1, 5),
        ("live-scores", "Volare", 0, 1, 20),
        ("live-scores", "Volare", 1, 1, 62),
        ("live-scores", "Waterloo", 0, 2, 58),
        ("live-scores", "Volare", 1, 2, 75),
        ("results", "Volare", 0, 1, 20),
        ("results", "Waterloo", 0, 2, 58),
        ("results", "Volare", 1, 2, 75),
    ]
    assert run("live_voting") == [
        (topic, window(song, START + number * MINUTE, MINUTE), votes, START + seconds * SECOND)
        for topic, song, number, votes, seconds in expected
    ]


def test_only_a_bookings_latest_pin_admits_and_none_is_written(run):
    assert run("pin_check_in", "--partitions", 3) == [
        ("decisions", "B-1", {"desk": "north", "admitted": True, "room": 12}, START),
        ("decisions", "B-2", {"desk": "south", "admitted": False}, START + MINUTE),
        ("decisions", "B-2", {"desk": "south", "admitted": True, "room": 31}, START + 2 * MINUTE),
        ("decisions", "B-9", {"desk": "north", "admitted": False}, START + 3 * MINUTE),
    ]


def test_each_event_gets_through_once(run):
    lines = (EXAMPLES / "streams" / "data" / "deliveries.jsonl").read_text().splitlines()
    assert run("deduplicate", "--partitions", 3) == [
        ("unique-events", event["metadata"]["eid"], event, START + number * MINUTE)
        for number, event in enumerate(map(json.loads, dict.fromkeys(lines)))
    ]


def test_what_finds_no_partner_in_time_expires(run):
    assert run("expiring_join") == [
        ("paid-orders", "A", {"item": "tea", "cents": 450}, START + MINUTE),
        ("paid-orders", "C", {"item": "figs", "cents": 700}, START + 5 * MINUTE),
        ("unmatched", "B", {"item": "jam"}, START + 17 * MINUTE),
        ("unmatched", "X", {"cents": 100}, START + 21 * MINUTE),
        ("paid-orders", "D", {"item": "rye", "cents": 320}, START + 31 * MINUTE),
    ]


def test_polars_finds_the_medians_of_a_plain_loop(run):
    days = defaultdict(list)
    with gzip.open(EXAMPLES / "data" / "flights.jsonl.gz") as lines:
        for flight in map(json.loads, lines):
            at = int(datetime.fromisoformat(flight["metadata"]["occurred_at"]).timestamp()) * SECOND
            if flight["dep_delay"] is not None:
                midnight = at - (at - 5 * HOUR) % (24 * HOUR)  # in New York, in winter
                days[midnight, flight["origin"]].append(flight)

    def summary(flights):
        delays = defaultdict(list)
        for flight in flights:
            delays[flight["carrier"]].append(flight["dep_delay"])
        return {
            "flights": len(flights),
            "median_delay": statistics.median(flight["dep_delay"] for flight in flights),
            "slowest_carrier": min(delays, key=lambda it: (-statistics.median(delays[it]), it)),
        }

    assert [result[1:3] for result in run("delay_report")] == [
        (window(origin, start_ms, 24 * HOUR), summary(flights))
        for (start_ms, origin), flights in sorted(days.items())
    ]


def test_flight_delays_are_those_of_a_plain_loop(run):
    airlines = map(json.loads, (EXAMPLES / "data" / "airlines.jsonl").read_text().splitlines())
    names = {airline["carrier"]: airline["name"] for airline in airlines}
    hours = defaultdict(list)
    with gzip.open(EXAMPLES / "data" / "flights.jsonl.gz") as lines:
        for flight in map(json.loads, lines):
            at = int(datetime.fromisoformat(flight["metadata"]["occurred_at"]).timestamp()) * SECOND
            if flight["dep_delay"] is not None:
                hours[at - at % HOUR, flight["carrier"]].append((at, flight["dep_delay"]))
    assert run("flight_delays") == [
        (
            "hourly-delays",
            window(carrier, start_ms, HOUR),
            {
                "airline": names[carrier],
                "flights": len(flights),
                "mean_delay": round(sum(delay for _, delay in flights) / len(flights), 1),
            },
            max(at for at, _ in flights),
        )
        for (start_ms, carrier), flights in sorted(hours.items())
    ]
