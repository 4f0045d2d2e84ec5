"""Store layouts against a dict, and the serdes of windowed keys and exact values."""

import struct
from collections import Counter, deque
from contextlib import suppress
from datetime import UTC, timedelta, timezone
from typing import Any

from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged, one_of
from nakadipy.streams import Exact, Session, Sliding, Tumbling, Windowed, WindowedKeys
from nakadipy.streams.errors import StateError
from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.state.backend import MemoryBackend
from nakadipy.streams.state.layouts import (
    ChangelogEntries,
    KeyValueLayout,
    TaskTime,
    WindowLayout,
    stamped,
)
from nakadipy.streams.state.write_buffer import WriteBuffer

_KEYS = st.lists(one_of(b"\0", b"\xff", b"\1", b"D", b"\0" * 8), max_size=3).map(b"".join)
_TIMES = one_of(0, 1, 255, 256, 0xFF << 48, LAST_TIME - 1, LAST_TIME)
_SPANS = one_of(1, 256, LAST_TIME)
_VALUES = one_of(None, b"", b"v")
_NO_TIME = timedelta(0)


def _write_buffer() -> WriteBuffer:
    return WriteBuffer("fuzzed", MemoryBackend())


def windows_are_a_sorted_dict(writes: list[Any], retention_ms: int, low: int, high: int) -> None:
    write_buffer = _write_buffer()
    written = WindowLayout(write_buffer, retention_ms)
    restored = WindowLayout(_write_buffer(), retention_ms)
    model = {}
    for key, time_ms, rank, value, commits in writes:
        written.put(key, time_ms, rank, value)
        model[key, time_ms, rank] = value
        if commits:
            restored.restore(list(written.take_changes().items()))
            write_buffer.save()
            written = WindowLayout(write_buffer, retention_ms)
    restored.restore(list(written.take_changes().items()))
    gone = max((time_ms for _, time_ms, _ in model), default=0) - retention_ms
    alive = sorted(
        (*at, value) for at, value in model.items() if value is not None and at[1] > gone
    )
    wanted = [entry for entry in alive if low <= entry[1] <= high]
    for windows in (written, restored):
        assert list(windows.by_time(low, high)) == sorted(wanted, key=lambda entry: entry[1])
        for (key, time_ms, rank), value in model.items():
            assert windows.get(key, time_ms, rank) == (value if time_ms > gone else None)
            newest_first = [entry for entry in reversed(wanted) if entry[0] == key]
            assert list(windows.of_key(key, low, high, reverse=True)) == newest_first


def rows_are_a_sorted_dict(
    writes: list[Any], ttl_ms: int | None, start: bytes, stop: bytes
) -> None:
    time = TaskTime()
    write_buffer = _write_buffer()
    written = KeyValueLayout(write_buffer, time, ttl_ms)
    restored = KeyValueLayout(_write_buffer(), time, ttl_ms)
    model = {}
    for key, time_ms, _, value, commits in writes:
        time.stream_ms = max(time.stream_ms, time_ms)
        written.put(key, stamped(value, time_ms))
        model[key] = stamped(value, time_ms), time_ms
        if commits:
            restored.restore(list(written.take_changes().items()))
            write_buffer.save()
    restored.restore(list(written.take_changes().items()))
    alive = sorted(
        (key, stored)
        for key, (stored, time_ms) in model.items()
        if stored and not (ttl_ms and time_ms + ttl_ms <= time.stream_ms)
    )
    for rows in (written, restored):
        assert list(rows.scan(b"", None, True)) == alive[::-1]
        assert list(rows.scan(start, stop, False)) == [e for e in alive if start <= e[0] < stop]


def a_damaged_changelog_is_a_state_error(entries: ChangelogEntries, notes: bytes) -> None:
    with suppress(StateError):
        rows = KeyValueLayout(_write_buffer(), TaskTime(0, 300), 256)
        rows.restore(entries)
        rows.take_changes()
        list(rows.scan(b"", None, False))
    with suppress(StateError):
        windows = WindowLayout(_write_buffer(), LAST_TIME)
        windows.restore(entries)
        windows.take_changes()
        assert windows.keeps(LAST_TIME)  # or the store would drop all that it is given
    with suppress(StateError):
        write_buffer = _write_buffer()
        write_buffer.put(b"Mclock", notes)
        assert WindowLayout(write_buffer, LAST_TIME).keeps(LAST_TIME)


def windowed_keys_come_back(size_ms: int | None, key: bytes, start_ms: int, data: bytes) -> None:
    size = timedelta(milliseconds=5 if size_ms is None else size_ms)
    kind = Session if size_ms is None else Tumbling if size_ms > 1 else Sliding
    serde = WindowedKeys(kind(size, grace=_NO_TIME), "bytes")
    end_ms = LAST_TIME if size_ms is None else start_ms + size_ms
    javas = key + (end_ms.to_bytes(8) if size_ms is None else b"") + start_ms.to_bytes(8)
    assert serde.serialize(Windowed(key, start_ms, end_ms)) == javas
    assert serde.deserialize(javas) == Windowed(key, start_ms, end_ms)
    with suppress(ValueError):
        assert serde.serialize(serde.deserialize(data)) == data


def _anatomy(value: Any) -> object:
    """Equal only for values that are equal in every part and type."""
    if isinstance(value, dict):
        return type(value), [_anatomy(item) for item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(_anatomy(member)) for member in value)
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), [_anatomy(part) for part in value]
    return type(value), repr(value)


def exact_values_come_back(value: Any) -> None:
    assert _anatomy(Exact().deserialize(Exact().serialize(value))) == _anatomy(value)


def damaged_exact_data_is_a_value_error_or_a_value(data: bytes) -> None:
    try:
        value = Exact().deserialize(data)
    except (ValueError, RecursionError):
        return
    except TypeError as error:
        if "declared types" not in str(error):
            raise
        return
    exact_values_come_back(value)


_ZONES = st.integers(-86399, 86399).map(lambda secs: timezone(timedelta(seconds=secs)))
_HASHABLE = st.one_of(
    one_of(None, True, "class", "list", 2**64, -(2**63) - 1, b"", -0.0),
    *(st.integers(), st.floats(), st.text(max_size=3), st.decimals(allow_nan=False), st.uuids()),
    *(st.dates(), st.timedeltas()),
    st.datetimes(timezones=one_of(None, UTC) | _ZONES).map(lambda at: at.replace(fold=0)),
)
_EXACT = st.recursive(
    _HASHABLE,
    lambda parts: st.one_of(
        *(st.lists(parts, max_size=3).map(make) for make in (list, tuple, deque)),
        *(st.lists(_HASHABLE, max_size=3).map(make) for make in (set, frozenset, Counter)),
        st.dictionaries(_HASHABLE, parts, max_size=3),
    ),
    max_leaves=5,
)
_WRITES = st.lists(st.tuples(_KEYS, _TIMES, _TIMES, _VALUES, st.booleans()), max_size=10)
_TIME_AND_RANK = damaged(st.builds(struct.Struct(">QQ").pack, _TIMES, _TIMES))
_LOGGED = st.tuples(
    _TIME_AND_RANK, st.none() | damaged(st.builds(struct.Struct(">Bq").pack, one_of(1), _TIMES))
)

CHECKS = [
    check(windows_are_a_sorted_dict, _WRITES, _SPANS, one_of(-1, 0) | _TIMES, _TIMES),
    check(rows_are_a_sorted_dict, _WRITES, st.none() | _SPANS, _KEYS, _KEYS),
    check(a_damaged_changelog_is_a_state_error, st.lists(_LOGGED, max_size=3), _TIME_AND_RANK),
    check(windowed_keys_come_back, one_of(None, 1, 1000), _KEYS, _TIMES, _TIME_AND_RANK),
    check(exact_values_come_back, _EXACT),
    check(damaged_exact_data_is_a_value_error_or_a_value, damaged(_EXACT.map(Exact().serialize))),
]
