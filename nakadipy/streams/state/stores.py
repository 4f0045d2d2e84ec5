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
    """One task's partition of a store that holds a value for each key.

    Declare it with `key_value_store`, and get it from `ProcessorContext.store`. A value that is
    read is a copy, so put it back to change it.

    Scans yield `(key, value)` in the order of the keys' bytes, or with `reverse=True` in the
    opposite order. You may write during a scan, which does not show those writes.

    Any method raises `SerdeError` if a key is None, or if a key or value does not fit its serde. It
    raises `StateError` if the backend fails, or what is stored cannot be read.
    """

    def __init__(self, spec: StoreSpec, write_buffer: WriteBuffer, time: TaskTime) -> None:
        self.codec = Codec(spec)
        self.layout = KeyValueLayout(write_buffer, time, spec.retention_ms)
        self._time = time

    def get(self, key: K) -> V | None:
        """Returns the key's value, or None if it has none."""
        return self.codec.value(self.layout.get(self.codec.dump_key(key)))  # type: ignore[no-any-return]

    def get_with_timestamp(self, key: K) -> tuple[V, int] | None:
        """Returns the key's value and its timestamp in milliseconds, or None if it has no value.

        The timestamp is that of the record, or the punctuation, for which the value was put.
        """
        stored = self.layout.get(self.codec.dump_key(key))
        return None if stored is None else self.codec.load(stored)[:2]

    def put(self, key: K, value: V | None) -> None:
        """Sets the key's value. A value of None deletes the key."""
        self.layout.put(self.codec.dump_key(key), self.codec.dump(value, self._time.record_ms))

    def put_if_absent(self, key: K, value: V) -> V | None:
        """Sets the key's value unless it has one. Returns the value that it had, or None."""
        if (present := self.get(key)) is None:
            self.put(key, value)
        return present

    def delete(self, key: K) -> V | None:
        """Deletes the key. Returns the value that it had, or None."""
        data = self.codec.dump_key(key)
        stored = self.layout.get(data)
        if stored is not None:
            self.layout.put(data, None)
        return self.codec.value(stored)  # type: ignore[no-any-return]

    def range(
        self, first: K | None, last: K | None, *, reverse: bool = False
    ) -> Iterator[tuple[K, V]]:
        """Yields the entries from one key to another, both included.

        Keys are compared as bytes, so negative integers come after positive ones.

        Args:
            first: The lowest key, or None for no lower bound.
            last: The highest key, or None for no upper bound.
            reverse: Whether to go from the last to the first.
        """
        start = b"" if first is None else self.codec.dump_key(first)
        return self._scan(
            start, None if last is None else self.codec.dump_key(last) + b"\0", reverse
        )

    def prefix(self, prefix: str | bytes, *, reverse: bool = False) -> Iterator[tuple[K, V]]:
        """Yields the entries whose key's bytes start with these bytes, or this text in UTF-8."""
        start = prefix.encode() if isinstance(prefix, str) else prefix
        return self._scan(start, after_prefix(start), reverse)

    def all(self, *, reverse: bool = False) -> Iterator[tuple[K, V]]:
        """Yields every entry."""
        return self._scan(b"", None, reverse)

    def _scan(self, start: bytes, stop: bytes | None, reverse: bool) -> Iterator[tuple[K, V]]:
        entries = self.layout.scan(start, stop, reverse)
        return ((self.codec.load_key(key), self.codec.value(stored)) for key, stored in entries)


class WindowStore(Generic[K, V]):
    """One task's partition of a store that holds a value for each key and window.

    Declare it with `window_store`, and get it from `ProcessorContext.store`. A window is named by
    its start, in milliseconds since 1970. Scans yield `(Windowed, value)`, oldest first.

    Copies, writes during a scan, and errors are as for `KeyValueStore`.
    """

    def __init__(self, spec: StoreSpec, write_buffer: WriteBuffer, time: TaskTime) -> None:
        self.codec = Codec(spec)
        self.layout = WindowLayout(write_buffer, spec.retention_ms or LAST_TIME, time)
        self._spec = spec
        self._time = time

    def get(self, key: K, start_ms: int) -> V | None:
        """Returns the value of the key's window that starts at `start_ms`, or None.

        In a store with duplicates, it is the value that was put last.
        """
        if self._spec.duplicates:
            return next(
                (value for _, value in self.fetch(key, start_ms, start_ms, reverse=True)), None
            )
        return self.codec.value(self.layout.get(self.codec.dump_key(key), start_ms))  # type: ignore[no-any-return]

    def get_with_timestamp(self, key: K, start_ms: int) -> tuple[V, int] | None:
        """Returns what `get` does together with the time at which it was put, or else None."""
        entries = self.layout.of_key(self.codec.dump_key(key), start_ms, start_ms, reverse=True)
        return next((self.codec.load(entry.stored)[:2] for entry in entries), None)

    def put(self, key: K, value: V | None, start_ms: int) -> None:
        """Sets the value of the key's window that starts at `start_ms`.

        None deletes the window. In a store with duplicates, the value is added to those that the
        window has, and None is ignored. A window that is past the retention is ignored too.

        Raises:
            ValueError: `start_ms` is not an int, or is negative.
        """
        _check_times(start_ms)
        if value is None and self._spec.duplicates:
            return
        rank = self.layout.next_rank if self._spec.duplicates else 0
        stored = self.codec.dump(value, self._time.record_ms)
        self.layout.put(self.codec.dump_key(key), start_ms, rank, stored)

    def fetch(
        self, key: K, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """Yields the windows of one key that start in a range of time.

        Args:
            key: The key, without a window.
            from_ms: The earliest start, which is included.
            to_ms: The latest start, which is included.
            reverse: Whether to go from the last to the first.
        """
        return map(
            self._read, self.layout.of_key(self.codec.dump_key(key), from_ms, to_ms, reverse)
        )

    def all(
        self, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """Yields the windows of all keys that start from `from_ms` to `to_ms`, both included."""
        return map(self._read, self.layout.by_time(from_ms, to_ms, reverse))

    def window_of(self, entry: WindowEntry) -> Windowed[K]:
        """Returns the windowed key of one of the layout's entries. Only this package needs it."""
        if (calendar := self._spec.calendar) is None:
            end_ms = entry.time_ms + self._spec.window_size_ms
        else:
            end_ms = calendar.end_of(entry.time_ms)
        return Windowed(self.codec.load_key(entry.key), entry.time_ms, end_ms)

    def _read(self, entry: WindowEntry) -> tuple[Windowed[K], V]:
        return self.window_of(entry), self.codec.value(entry.stored)


class SessionStore(Generic[K, V]):
    """One task's partition of a store that holds a value for each key and session.

    Declare it with `session_store`, and get it from `ProcessorContext.store`. A session is named by
    its start and its end, in milliseconds since 1970. The store does not merge sessions. Scans
    yield `(Windowed, value)` in the order of the sessions' ends.

    Copies, writes during a scan, and errors are as for `KeyValueStore`.
    """

    def __init__(self, spec: StoreSpec, write_buffer: WriteBuffer, time: TaskTime) -> None:
        self.codec = Codec(spec)
        self.layout = WindowLayout(write_buffer, spec.retention_ms or LAST_TIME, time)

    def get(self, key: K, start_ms: int, end_ms: int) -> V | None:
        """Returns the value of the key's session with exactly this start and end, or None."""
        stored = (
            self.layout.get(self.codec.dump_key(key), end_ms, start_ms) if start_ms >= 0 else None
        )
        return self.codec.value(stored)  # type: ignore[no-any-return]

    def put(self, key: K, value: V | None, start_ms: int, end_ms: int) -> None:
        """Sets the value of the key's session with this start and end.

        None deletes the session. One whose end is past the retention is ignored.

        Raises:
            ValueError: A time is not an int or is negative, or the start is after the end.
        """
        _check_times(start_ms, end_ms)
        self.layout.put(self.codec.dump_key(key), end_ms, start_ms, self.codec.dump(value, end_ms))

    def fetch(
        self, key: K, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """Yields the sessions of one key that overlap a range of time.

        Args:
            key: The key, without a window.
            from_ms: Sessions that end before this are left out.
            to_ms: Sessions that start after this are left out.
            reverse: Whether to go from the last to the first.
        """
        entries = self.layout.of_key(self.codec.dump_key(key), from_ms, LAST_TIME, reverse)
        return (self._read(entry) for entry in entries if entry.rank <= to_ms)

    def all(
        self, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """Yields the sessions of all keys that overlap `from_ms` to `to_ms`, both included."""
        entries = self.layout.by_time(from_ms, LAST_TIME, reverse)
        return (self._read(entry) for entry in entries if entry.rank <= to_ms)

    def window_of(self, entry: WindowEntry) -> Windowed[K]:
        """Returns the windowed key of one of the layout's entries. Only this package needs it."""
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
    """Returns the first key after all those with this prefix, or None if there is no such key."""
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
