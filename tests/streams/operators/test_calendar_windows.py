"""Tumbling windows with an offset, a time zone or months, against a walk along zoneinfo's clock."""

import functools
import itertools
import random
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import pytest

from nakadipy.streams import (
    StateError,
    StreamsBuilder,
    TopologyError,
    Tumbling,
    Windowed,
    WindowedKeys,
    transducers,
)
from nakadipy.streams.runtime import slices
from tests.helpers.streams import ms, pairs

NONE, MINUTE, HOUR, DAY = timedelta(0), timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
TICK, TICK_MS, HOUR_MS = 15 * MINUTE, 900_000, 3_600_000
BERLIN = "Europe/Berlin"
CHANGES = [
    (BERLIN, "2024-03-31"),
    (BERLIN, "2024-10-27"),
    (BERLIN, "3024-10-31"),
    ("America/Santiago", "2024-09-08"),  # midnight is skipped
    ("America/Santiago", "2024-04-07"),  # midnight goes back to 23:00
    ("America/Havana", "2020-11-01"),  # a month's first midnight comes twice
    ("America/Asuncion", "2023-10-01"),  # a quarter's first midnight is skipped
    ("Australia/Lord_Howe", "2024-04-06"),  # by half an hour
    ("Australia/Lord_Howe", "2024-10-05"),
    ("Antarctica/Troll", "2024-03-31"),  # by two hours
    ("Antarctica/Troll", "2024-10-27"),
    ("Pacific/Apia", "2011-12-30"),  # a whole day is skipped
    ("Pacific/Chatham", "2024-04-06"),  # at a quarter to the hour
    ("Asia/Kathmandu", "1985-12-31"),  # a year's first quarter of an hour is skipped
    ("Europe/Dublin", "2024-10-27"),  # its winter time is the exception
]


def at(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1000


def label(local, size, offset):
    """Something that grows with each window, for a time as the clocks show it."""
    local -= offset
    if isinstance(size, timedelta):
        return (local - datetime(1970, 1, 1)) // size
    return {
        "day": local.date(),
        "week": local.isocalendar()[:2],
        "month": (local.year, local.month),
        "quarter": (local.year, (local.month + 2) // 3),
        "year": local.year,
    }[size]


@functools.cache
def readings(zone, day):
    """What the clocks show at each quarter of an hour, for nine days on either side."""
    middle_ms = at(f"{day}T00:00Z")
    times = range(middle_ms - 216 * HOUR_MS, middle_ms + 216 * HOUR_MS, TICK_MS)
    return [
        (it, datetime.fromtimestamp(it // 1000, ZoneInfo(zone)).replace(tzinfo=None))
        for it in times
    ]


def walked_boundaries(zone, day, size, offset):
    clock = readings(zone, day)
    reached = label(clock[0][1], size, offset)
    for (_, before), (time_ms, local) in itertools.pairwise(clock):
        if isinstance(size, timedelta) and before + TICK - local >= size:
            reached = label(local - TICK, size, offset)
        if label(local, size, offset) > reached:
            reached = label(local, size, offset)
            yield time_ms


def counting(window, how="final", **options):
    builder = StreamsBuilder(**options)
    grouped = builder.stream("in").group_by_key()
    windowed = grouped.windowed_by(window, emit="final" if how == "final" else None)
    if how == "collect":
        results = windowed.collect(name="n").to_stream().map_values(len)
    elif how == "transduce":
        results = windowed.transduce(transducers.partition_all(999), name="n").map_values(len)
    else:
        counts = windowed.count(name="n")
        results = (counts.suppress() if how == "suppress" else counts).to_stream()
    # The key as the step made it, beside the one that comes back from its bytes.
    results.map_values(lambda key, count: [key.start_ms, key.end_ms, count]).to("out")
    return builder.build()


def results(driver):
    found = pairs(driver)
    assert all([key.start_ms, key.end_ms] == value[:2] for key, value in found)
    return [(key, value[2]) for key, value in found]


def windows_at(drive, window, times):
    driver = drive(counting(window, "updates"))
    for time_ms in times:
        driver.send("in", "k", 1, timestamp_ms=time_ms)
    return [(key.start_ms, key.end_ms) for key, _ in results(driver)]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_the_boundaries_are_where_the_zones_clock_reaches_them(zone, day):
    chance = random.Random(f"{zone} {day}")
    sizes = [TICK * n for n in (1, 2, 3, 4, 6, 8, 32, 96, 192)] + ["day", "week", "month", "year"]
    for size in [*sizes, "quarter"]:
        ticks = size // TICK if isinstance(size, timedelta) else 96
        for offset in {NONE, *(TICK * chance.randrange(1 - ticks, ticks) for _ in range(2))}:
            window = Tumbling(size, grace=NONE, offset=offset, zone=zone)
            boundaries = list(walked_boundaries(zone, day, size, offset))
            for time_ms in boundaries:
                (before_ms,), (start_ms,) = window.starts(time_ms - 1), window.starts(time_ms)
                assert (window.end_of(before_ms), start_ms) == (time_ms, time_ms), (size, offset)
                assert window.last_closed(time_ms - 1) < window.last_closed(time_ms) == before_ms
            for start_ms, end_ms in itertools.pairwise(boundaries):
                within_ms = chance.randrange(start_ms, end_ms)
                assert list(window.starts(within_ms)) == [start_ms], (size, offset)


@pytest.mark.parametrize("how", ["final", "suppress", "collect", "transduce"])
@pytest.mark.parametrize(("zone", "day"), CHANGES[:2] + CHANGES[3::4])
def test_each_step_gives_each_window_once_when_it_closes(drive, monkeypatch, how, zone, day):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 2)
    chance = random.Random(f"{how} {zone} {day}")
    size, offset = chance.choice([("day", NONE), ("day", 6 * HOUR), (8 * HOUR, 2 * HOUR)])
    boundaries, grace_ms = list(walked_boundaries(zone, day, size, offset)), 3 * HOUR_MS
    driver = drive(counting(Tumbling(size, grace=ms(grace_ms), offset=offset, zone=zone), how))
    edges = [it + step for it in boundaries[1:-2] for step in (-1, 0, grace_ms - 1, grace_ms)]
    times = [*edges, *(chance.randrange(boundaries[0], boundaries[-2]) for _ in range(100))]
    expected, late, clock_ms, found = Counter(), 0, 0, []
    for time_ms in sorted(times, key=lambda it: it + chance.randrange(3 * grace_ms)):
        key, clock_ms = chance.choice("abc"), max(clock_ms, time_ms)
        start_ms, end_ms = next(it for it in itertools.pairwise(boundaries) if time_ms < it[1])
        if end_ms + grace_ms <= clock_ms:
            late += 1
        else:
            expected[Windowed(key, start_ms, end_ms)] += 1
        driver.send("in", key, 1, timestamp_ms=time_ms)
        found += results(driver)
        if how != "suppress":  # a record that is late moves only the aggregate's clock
            assert dict(found) == {
                it: n for it, n in expected.items() if it.end_ms + grace_ms <= clock_ms
            }
        if chance.random() < 0.03:
            driver.restart()
    driver.close_windows()
    assert sorted(found + results(driver)) == sorted(expected.items())
    assert driver.dropped.get("late", 0) == late


@pytest.mark.parametrize(
    ("size", "options", "time", "start", "end"),
    [
        ("day", {"zone": BERLIN}, "2024-03-31T12:00Z", "2024-03-30T23:00Z", "2024-03-31T22:00Z"),
        (DAY, {"offset": 6 * HOUR}, "2024-05-02T05:59Z", "2024-05-01T06:00Z", "2024-05-02T06:00Z"),
        ("week", {}, "2024-05-12T23:59Z", "2024-05-06T00:00Z", "2024-05-13T00:00Z"),
        ("week", {"offset": -DAY}, "2024-05-12T00:00Z", "2024-05-12T00:00Z", "2024-05-19T00:00Z"),
        ("month", {}, "2024-02-29T12:00Z", "2024-02-01T00:00Z", "2024-03-01T00:00Z"),
        ("quarter", {}, "2100-03-31T23:59Z", "2100-01-01T00:00Z", "2100-04-01T00:00Z"),
        ("year", {"zone": BERLIN}, "2024-12-31T23:00Z", "2024-12-31T23:00Z", "2025-12-31T23:00Z"),
        ("week", {"zone": BERLIN}, "1970-01-01T00:00Z", "1970-01-01T00:00Z", "1970-01-04T23:00Z"),
        (
            "month",
            {"zone": timezone(-3 * HOUR), "offset": 14 * DAY},
            *("2023-03-15T02:59Z", "2023-02-15T03:00Z", "2023-03-15T03:00Z"),
        ),
        (  # the clocks went back from 00:01 to 23:01, and the new day had begun
            "day",
            {"zone": "America/St_Johns"},
            *("2006-10-28T23:30-03:30", "2006-10-29T00:00-02:30", "2006-10-30T00:00-03:30"),
        ),
    ],
)
def test_a_time_is_in_the_window_that_a_calendar_shows(drive, size, options, time, start, end):
    window = Tumbling(size, grace=NONE, **options)
    assert windows_at(drive, window, [at(time)]) == [(at(start), at(end))]


def test_a_day_of_25_hours_has_25_hourly_windows(drive):
    times = range(at("2024-10-27T00:00+02:00"), at("2024-10-28T00:00+01:00"), HOUR_MS)
    found = windows_at(drive, Tumbling(HOUR, grace=NONE, zone=BERLIN), times)
    assert (len(found), found) == (25, [(it, it + HOUR_MS) for it in times])


@pytest.mark.parametrize("size", ["day", "month", ms(7)])
def test_a_timestamp_beyond_any_date_has_a_window(drive, size):
    times = [at("2024-10-27T00:00Z") * 1000, 2**62 - 1]
    found = windows_at(drive, Tumbling(size, grace=NONE, zone=BERLIN), times)
    assert [start <= it < end for it, (start, end) in zip(times, found, strict=True)] == [True] * 2


def test_a_long_day_stays_in_its_store_until_it_closes_and_is_late_from_its_own_end(drive):
    start_ms, end_ms, failures = at("2024-10-27T00:00+02:00"), at("2024-10-28T00:00+01:00"), []
    window = Tumbling("day", grace=30 * MINUTE, zone=BERLIN)
    driver = drive(counting(window, "updates", on_late_record=failures.append))
    for time_ms in (start_ms, end_ms, end_ms - 1):
        driver.send("in", "k", 1, timestamp_ms=time_ms)
    assert list(driver.window_store("n").fetch("k")) == [
        (Windowed("k", start_ms, end_ms), 2),
        (Windowed("k", end_ms, end_ms + 24 * HOUR_MS), 1),
    ]
    for time_ms in (end_ms + HOUR_MS, start_ms):
        driver.send("in", "k", 1, timestamp_ms=time_ms)
    assert [it.error.enough_grace_ms for it in failures] == [HOUR_MS + 1]


def test_only_the_same_windows_can_be_joined(builder):
    def counts(zone):
        days = Tumbling("day", grace=NONE, zone=zone)
        return grouped.windowed_by(days).count()

    grouped = builder.stream("in").group_by_key()
    counts(BERLIN).join(counts(ZoneInfo(BERLIN)), max)
    with pytest.raises(TopologyError, match="the same windows"):
        counts(BERLIN).join(counts(None), max)


@pytest.mark.parametrize(
    "changed",
    [
        Tumbling("day", grace=NONE),
        Tumbling("day", grace=NONE, zone="Europe/London"),
        Tumbling("day", grace=NONE, zone=BERLIN, offset=HOUR),
        Tumbling("month", grace=NONE, zone=BERLIN),
    ],
)
def test_another_calendar_is_refused_at_the_start_but_another_grace_is_not(drive, changed):
    driver = drive(counting(Tumbling("day", grace=NONE, zone=BERLIN)))
    driver.send("in", "k", 1, timestamp_ms=1)
    driver.restart(counting(Tumbling(DAY, grace=HOUR, zone=ZoneInfo(BERLIN))))
    with pytest.raises(StateError, match="another offset or zone"):
        driver.restart(counting(changed))


@pytest.mark.parametrize("zone", [None, "UTC", UTC, ZoneInfo("UTC")])
def test_days_in_utc_are_the_plain_windows_and_take_over_their_state(drive, zone):
    plain, named = Tumbling(DAY, grace=NONE), Tumbling("day", grace=NONE, zone=zone)
    assert WindowedKeys(plain) == WindowedKeys(named)
    driver = drive(counting(plain))
    driver.send("in", "k", 1, timestamp_ms=1)
    driver.restart(counting(named))
    driver.close_windows()
    assert results(driver) == [(Windowed("k", 0, 24 * HOUR_MS), 1)]


@pytest.mark.parametrize(
    ("size", "options", "reason"),
    [
        ("months", {}, "Did you mean 'month'"),
        ("5m", {}, "any other size as a timedelta"),
        ("day", {"zone": "Europe/Bonn"}, "no time zone 'Europe/Bonn'"),
        ("day", {"zone": "Europe"}, "no time zone"),
        ("day", {"zone": ""}, "no time zone"),
        ("day", {"zone": "localtime"}, "give a name"),
        ("day", {"zone": tzinfo()}, "give a name"),
        ("day", {"offset": 6}, "make it a timedelta"),
        ("day", {"offset": -DAY}, "shorter than 1 day"),
        ("year", {"offset": 90 * DAY}, "shorter than 28 days"),
        (HOUR, {"offset": timedelta(microseconds=1)}, "whole milliseconds"),
    ],
)
def test_a_bad_calendar_is_refused(size, options, reason):
    with pytest.raises(TopologyError, match=reason):
        Tumbling(size, grace=NONE, **options)
