"""The stores that processors use. Values go in and out as bytes, so no object is ever shared."""

from collections.abc import Iterator
from typing import Any, Generic, TypeAlias

from nakadipy.streams.records import LAST_TIME, K, V, Windowed
from nakadipy.streams.state.codec import Codec
from nakadipy.streams.state.layouts import (
    KeyValueLayout,
    TaskTime,
    WindowEntry,
    WindowLayout,
)
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.write_buffer import WriteBuffer


class KeyValueStore(Generic[K, V]):
    """Scans run in the order of the keys' bytes, and do not show what is written meanwhile."""

    def __init__(self, spec: StoreSpec, write_buffer: WriteBuffer, time: TaskTime) -> None:
        self.codec = Codec(spec)
        self.layout = KeyValueLayout(write_buffer, time, spec.retention_ms)
        self._time = time

    def get(self, key: K) -> V | None:
        return self.codec.value(self.layout.get(self.codec.dump_key(key)))  # type: ignore[no-any-return]

    def put(self, key: K, value: V | None) -> None:
        """None deletes."""
        self.layout.put(self.codec.dump_key(key), self.codec.dump(value, self._time.record_ms))

    def put_if_absent(self, key: K, value: V) -> V | None:
        """Returns the value that was there."""
        if (present := self.get(key)) is None:
            self.put(key, value)
        return present

    def delete(self, key: K) -> V | None:
        """Returns the value that was there."""
        if (stored := self.layout.get(data := self.codec.dump_key(key))) is not None:
            self.layout.put(data, None)
        return self.codec.value(stored)  # type: ignore[no-any-return]

    def range(
        self, first: K | None, last: K | None, *, reverse: bool = False
    ) -> Iterator[tuple[K, V]]:
        """Both ends are included. None leaves an end open."""
        start = b"" if first is None else self.codec.dump_key(first)
        return self._scan(
            start, None if last is None else self.codec.dump_key(last) + b"\0", reverse
        )

    def prefix(self, prefix: str | bytes, *, reverse: bool = False) -> Iterator[tuple[K, V]]:
        """The entries whose key's bytes start with these, or with this text in UTF-8."""
        start = prefix.encode() if isinstance(prefix, str) else prefix
        return self._scan(start, after_prefix(start), reverse)

    def all(self, *, reverse: bool = False) -> Iterator[tuple[K, V]]:
        return self._scan(b"", None, reverse)

    def _scan(self, start: bytes, stop: bytes | None, reverse: bool) -> Iterator[tuple[K, V]]:
        entries = self.layout.scan(start, stop, reverse)
        return ((self.codec.load_key(key), self.codec.value(stored)) for key, stored in entries)


class WindowStore(Generic[K, V]):
    """Windows are named by their start. Ranges include both ends, and run oldest first."""

    def __init__(self, spec: StoreSpec, write_buffer: WriteBuffer, time: TaskTime) -> None:
        self.codec = Codec(spec)
        self.layout = WindowLayout(write_buffer, spec.retention_ms or LAST_TIME)
        self._spec = spec
        self._time = time

    def get(self, key: K, start_ms: int) -> V | None:
        """With duplicates, the newest."""
        if self._spec.duplicates:
            return next(
                (value for _, value in self.fetch(key, start_ms, start_ms, reverse=True)), None
            )
        return self.codec.value(self.layout.get(self.codec.dump_key(key), start_ms))  # type: ignore[no-any-return]

    def put(self, key: K, value: V | None, start_ms: int) -> None:
        """None deletes, unless there are duplicates. A window past the retention is ignored."""
        _check_times(start_ms)
        if value is None and self._spec.duplicates:
            return
        rank = self.layout.next_rank if self._spec.duplicates else 0
        stored = self.codec.dump(value, self._time.record_ms)
        self.layout.put(self.codec.dump_key(key), start_ms, rank, stored)

    def fetch(
        self, key: K, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        return map(
            self._read, self.layout.of_key(self.codec.dump_key(key), from_ms, to_ms, reverse)
        )

    def all(
        self, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        return map(self._read, self.layout.by_time(from_ms, to_ms, reverse))

    def window_of(self, entry: WindowEntry) -> Windowed[K]:
        end_ms = entry.time_ms + self._spec.window_size_ms
        return Windowed(self.codec.load_key(entry.key), entry.time_ms, end_ms)

    def _read(self, entry: WindowEntry) -> tuple[Windowed[K], V]:
        return self.window_of(entry), self.codec.value(entry.stored)


class SessionStore(Generic[K, V]):
    """Scans run in the order of the sessions' ends."""

    def __init__(self, spec: StoreSpec, write_buffer: WriteBuffer, time: TaskTime) -> None:
        self.codec = Codec(spec)
        self.layout = WindowLayout(write_buffer, spec.retention_ms or LAST_TIME)

    def get(self, key: K, start_ms: int, end_ms: int) -> V | None:
        stored = (
            self.layout.get(self.codec.dump_key(key), end_ms, start_ms) if start_ms >= 0 else None
        )
        return self.codec.value(stored)  # type: ignore[no-any-return]

    def put(self, key: K, value: V | None, start_ms: int, end_ms: int) -> None:
        """None deletes. A session that ends before the retention is ignored."""
        _check_times(start_ms, end_ms)
        self.layout.put(self.codec.dump_key(key), end_ms, start_ms, self.codec.dump(value, end_ms))

    def fetch(
        self, key: K, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """The key's sessions that touch this time."""
        entries = self.layout.of_key(self.codec.dump_key(key), from_ms, LAST_TIME, reverse)
        return (self._read(entry) for entry in entries if entry.rank <= to_ms)

    def all(
        self, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """All sessions that touch this time."""
        entries = self.layout.by_time(from_ms, LAST_TIME, reverse)
        return (self._read(entry) for entry in entries if entry.rank <= to_ms)

    def window_of(self, entry: WindowEntry) -> Windowed[K]:
        return Windowed(self.codec.load_key(entry.key), entry.rank, entry.time_ms)

    def _read(self, entry: WindowEntry) -> tuple[Windowed[K], V]:
        return self.window_of(entry), self.codec.value(entry.stored)


Store: TypeAlias = KeyValueStore[Any, Any] | WindowStore[Any, Any] | SessionStore[Any, Any]
STORE_CLASSES: dict[str, type[Store]] = {
    "key-value": KeyValueStore,
    "window": WindowStore,
    "session": SessionStore,
}


def after_prefix(prefix: bytes) -> bytes | None:
    """The first key that is past all with this prefix, if there is one."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None


def _check_times(*times_ms: int) -> None:
    if (
        any(type(time) is not int for time in times_ms)
        or not 0 <= times_ms[0] <= times_ms[-1] <= LAST_TIME
    ):
        raise ValueError(
            f"{times_ms} is no window; give whole milliseconds from 0 on, the start first"
        )
