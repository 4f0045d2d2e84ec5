"""The stores of versioned tables and `collect` across restores, and calendar windows."""

from collections import defaultdict
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from hypothesis import strategies as st

from dev.fuzz.inputs import check, one_of
from nakadipy.streams import Session, StreamsBuilder, Tumbling
from nakadipy.streams.calendars import calendar_of
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import LAST_TIME
from nakadipy.testing import TopologyTestDriver

_MS = timedelta(milliseconds=1)
_SIZE_MS = 10
_LONG_ENOUGH = 1000 * _MS
_AS_BYTES = {"key_serde": "bytes", "value_serde": "bytes"}


def _send(driver: TopologyTestDriver, topic: str, writes: list[Any]) -> None:
    for key, value, time_ms, restarts in writes:
        driver.send(topic, key, value, timestamp_ms=time_ms)
        if restarts:
            driver.restart()


def a_lookup_finds_the_version_of_its_time(writes: list[Any], lookups: list[Any]) -> None:
    builder = StreamsBuilder()
    rows = builder.table("rows", name="rows", history=_LONG_ENOUGH, **_AS_BYTES)
    found = builder.stream("in", **_AS_BYTES).left_join(rows, lambda _, row: row, name="found")
    found.to("out", **_AS_BYTES)
    versions = {(key, time_ms): value for key, value, time_ms, _ in writes}
    with TopologyTestDriver(builder.build()) as driver:
        _send(driver, "rows", writes)
        for key, time_ms in lookups:
            driver.send("in", key, b"", timestamp_ms=time_ms)
            latest = max((at for at in versions if at[0] == key and at[1] <= time_ms), default=None)
            assert [record.value for record in driver.read("out")] == [versions.get(latest)]


def collect_gives_each_value_once_and_in_order(writes: list[Any], in_sessions: bool) -> None:
    writes = [write for write in writes if write[1] is not None]  # each would log a warning
    builder, lists = StreamsBuilder(), []
    window = (Session if in_sessions else Tumbling)(_SIZE_MS * _MS, grace=_LONG_ENOUGH)
    collected = (
        builder.stream("in", **_AS_BYTES).group_by_key().windowed_by(window).collect(name="c")
    )
    collected.to_stream().foreach(lists.append)
    with TopologyTestDriver(builder.build()) as driver:
        _send(driver, "in", writes)
        driver.close_windows()
    expected, starts, last = defaultdict(list), {}, {}
    for key, value, time_ms, _ in sorted(writes, key=lambda write: write[2]):
        if not in_sessions:
            starts[key] = time_ms // _SIZE_MS
        elif key not in last or time_ms - last[key] > _SIZE_MS:
            starts[key] = time_ms
        last[key] = time_ms
        expected[key, starts[key]].append(value)
    assert sorted(lists) == sorted(expected.values())


def calendar_windows_leave_no_gap(size: Any, offset_ms: int, zone: str, time_ms: int) -> None:
    calendar = calendar_of(size, offset_ms * _MS, zone)
    start_ms, end_ms = calendar.start_of(time_ms), calendar.end_of(time_ms)
    assert start_ms <= time_ms < end_ms <= start_ms + calendar.size_ms + calendar.stretch_ms
    assert (calendar.end_of(start_ms), calendar.start_of(end_ms - 1)) == (end_ms, start_ms)
    assert calendar.start_of(end_ms) == end_ms


def a_month_begins_when_the_zones_clocks_show_it(zone: str, time_ms: int) -> None:
    def month_at(at_ms: int) -> datetime:
        local = datetime.fromtimestamp(at_ms // 1000, ZoneInfo(zone))
        return datetime.combine(local.date().replace(day=1), time())

    calendar = calendar_of("month", timedelta(0), zone)
    end_ms = calendar.end_of(time_ms)
    assert month_at(time_ms) <= month_at(end_ms - 1) < month_at(end_ms)
    assert month_at(end_ms) - month_at(time_ms) <= timedelta(days=62)


def an_odd_zone_is_refused_or_keeps_its_name(name: str) -> None:
    try:
        zone = calendar_of("day", timedelta(0), name).zone
    except TopologyError:
        return
    assert (zone.key if zone else "UTC") == name


_KEYS = one_of(b"", b"\0", b"\0\0", b"\xff", b"k" + bytes(16))
_TIMES = st.integers(0, 40)
_RARELY = one_of(False, False, False, True)
_WRITES = st.lists(
    st.tuples(_KEYS, one_of(None, b"", b"\0", b"\1", b"\1v"), _TIMES, _RARELY), max_size=10
)
_ZONES = one_of(
    *("UTC", "Europe/Berlin", "America/Sao_Paulo", "America/St_Johns", "Australia/Lord_Howe"),
    *("Pacific/Apia", "Pacific/Kiritimati", "Africa/Monrovia", "Antarctica/Troll"),
)
_SIZES = one_of("day", "week", "month", "quarter", "year") | one_of(15, 45, 60, 420).map(
    lambda minutes: timedelta(minutes=minutes)
)
_DAY_MS = 86_400_000
# Days on which one of those zones changed its clocks.
_CHANGES = one_of(736, 9130, 15337, 17580, 17839, 19812, 19819, 20023, 20030)
_INSTANTS = st.integers(0, 4 * 10**12) | st.builds(
    lambda day, minutes: day * _DAY_MS + minutes * 60_000, _CHANGES, st.integers(-1440, 2880)
)
_ZONE_NAMES = st.lists(one_of("Europe", "Berlin", "UTC", "/", "..", "\0", "é", " "), max_size=3)

CHECKS = [
    check(
        a_lookup_finds_the_version_of_its_time,
        _WRITES,
        st.lists(st.tuples(_KEYS, _TIMES), min_size=1, max_size=8),
    ),
    check(collect_gives_each_value_once_and_in_order, _WRITES, st.booleans()),
    check(
        calendar_windows_leave_no_gap,
        _SIZES,
        one_of(0, 1, -1, 600_000),
        _ZONES,
        _INSTANTS | st.integers(0, LAST_TIME),
    ),
    check(a_month_begins_when_the_zones_clocks_show_it, _ZONES, _INSTANTS),
    check(an_odd_zone_is_refused_or_keeps_its_name, _ZONE_NAMES.map("".join)),
]
