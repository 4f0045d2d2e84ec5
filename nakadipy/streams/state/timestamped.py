"""The stores as the DSL's operators use them.

Each class here reads and writes the same entries as a public store of `stores`. It differs in what
an operator needs and a processor does not:

- Every value is read and written with its timestamp.
- A `key` of type bytes comes from `codec.dump_key`, so that a record's key is encoded only once.
- A `stored` argument or result is a value with its timestamp, as `codec.dump` encodes them. An
  operator may keep it, pass it back or have the codec decode it, but never looks inside.
- The `*_bytes` methods bypass the value serde, for operators that encode their own state.
"""

import itertools
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeAlias

from nakadipy.streams.records import LAST_TIME, NO_TIME, Windowed
from nakadipy.streams.state.layouts import (
    STAMP_BYTES,
    WindowEntry,
    WindowLayout,
    stamped,
    unstamped,
)
from nakadipy.streams.state.layouts import closed_mark as closed_mark
from nakadipy.streams.state.stores import KeyValueStore, SessionStore, Store, WindowStore

Row: TypeAlias = tuple[Any, int]
"""A table's value for one key, and its timestamp."""
JoinRecord: TypeAlias = WindowEntry
"""A record that a `JoinStore` holds. Operators read its `key`, `time_ms` and `stored`."""
_MOST_SORTED = 50_000
"""It is part of the stored format, because a closing resumes by a count of emitted sessions."""


class ClosedWindow(NamedTuple):
    """A window or session that was found by its time, not by its key."""

    key: bytes
    window: Windowed[Any]
    value: Any
    timestamp_ms: int
    order_ms: int
    """The time by which it closes: a window's start, or a session's end."""


class TimestampedKeyValueStore:
    """One value and timestamp for each key."""

    def __init__(self, store: KeyValueStore[Any, Any]) -> None:
        self.codec = store.codec
        self._layout = store.layout

    def replace(self, key: Any, value: Any, timestamp_ms: int, *, wants_old: bool) -> Any:
        """Writes a table's row, and returns its previous value if `wants_old`."""
        data = self.codec.dump_key(key)
        old = self.codec.value(self._layout.get(data)) if wants_old else None
        self._layout.put(data, self.codec.dump(value, timestamp_ms))
        return old

    def look_up(self, key: Any) -> Row | None:
        stored = self._layout.get(self.codec.dump_key(key))
        return None if stored is None else self.codec.load(stored)[:2]

    def get_bytes(self, key: bytes) -> tuple[bytes | None, int]:
        stored = self._layout.get(key)
        return (None, NO_TIME) if stored is None else unstamped(stored)

    def put_bytes(self, key: bytes, data: bytes | None, timestamp_ms: int) -> None:
        self._layout.put(key, stamped(data, timestamp_ms))

    def all_bytes(self) -> Iterator[tuple[bytes, bytes]]:
        """Yields every key with its data."""
        return ((key, unstamped(stored)[0]) for key, stored in self._layout.scan(b"", None, False))

    def delete(self, key: bytes) -> None:
        self._layout.put(key, None)

    def size_of(self, key: bytes, data: bytes) -> int:
        """Returns how many bytes an entry of `put_bytes` takes in the changelog."""
        return len(key) + STAMP_BYTES + len(data)


class TimestampedWindowStore:
    """One value and timestamp for each key and window. A window is named by its start."""

    def __init__(self, store: WindowStore[Any, Any]) -> None:
        self.codec = store.codec
        self._layout = store.layout
        self._window_of = store.window_of

    def put(self, key: bytes, start_ms: int, value: Any, timestamp_ms: int) -> None:
        self._layout.put(key, start_ms, 0, self.codec.dump(value, timestamp_ms))

    def put_stored(self, key: bytes, start_ms: int, stored: bytes) -> None:
        self._layout.put(key, start_ms, 0, stored)

    def fetch(self, key: bytes, from_ms: int, to_ms: int) -> dict[int, bytes]:
        """Returns the key's windows that start in this range, by their start and oldest first."""
        return {entry.time_ms: entry.stored for entry in self._layout.of_key(key, from_ms, to_ms)}

    def look_up(self, key: Windowed[Any]) -> Row | None:
        stored = self._layout.get(self.codec.dump_key(key.key), key.start_ms)
        return None if stored is None else self.codec.load(stored)[:2]

    def get_bytes(self, key: bytes, start_ms: int) -> tuple[bytes | None, int]:
        stored = self._layout.get(key, start_ms)
        return (None, NO_TIME) if stored is None else unstamped(stored)

    def put_bytes(self, key: bytes, start_ms: int, data: bytes | None, timestamp_ms: int) -> None:
        self._layout.put(key, start_ms, 0, stamped(data, timestamp_ms))

    def delete(self, key: bytes, start_ms: int) -> None:
        self._layout.put(key, start_ms, 0, None)

    def closed(self, from_ms: int, to_ms: int, key: bytes | None = None) -> Iterator[ClosedWindow]:
        """Yields the windows that start in this range, by start and then by key, or one key's."""
        layout, span = self._layout, (from_ms, to_ms)
        for entry in layout.by_time(*span) if key is None else layout.of_key(key, *span):
            value, timestamp_ms, _ = self.codec.load(entry.stored)
            yield ClosedWindow(
                entry.key, self._window_of(entry), value, timestamp_ms, entry.time_ms
            )


class TimestampedSessionStore:
    """One value for each key and session. Its timestamp is the session's end."""

    def __init__(self, store: SessionStore[Any, Any]) -> None:
        self.codec = store.codec
        self._layout = store.layout
        self._window_of = store.window_of

    def touching(self, key: bytes, from_ms: int, to_ms: int) -> list[tuple[int, int, bytes]]:
        """Returns the start, end and `stored` of the key's sessions that overlap the range."""
        return [
            (entry.rank, entry.time_ms, entry.stored)
            for entry in self._layout.of_key(key, from_ms, LAST_TIME)
            if entry.rank <= to_ms
        ]

    def put_stored(self, key: bytes, start_ms: int, end_ms: int, stored: bytes | None) -> None:
        """Writes a session, or deletes it if `stored` is None."""
        self._layout.put(key, end_ms, start_ms, stored)

    def look_up(self, key: Windowed[Any]) -> Row | None:
        stored = self._layout.get(self.codec.dump_key(key.key), key.end_ms, key.start_ms)
        return None if stored is None else self.codec.load(stored)[:2]

    def closed(self, from_ms: int, to_ms: int, key: bytes | None = None) -> Iterator[ClosedWindow]:
        """Yields the sessions that end in this range, by end, start and key, or one key's."""
        layout, span = self._layout, (from_ms, to_ms)
        entries = layout.by_time(*span) if key is None else layout.of_key(key, *span)
        for entry in _in_closing_order(entries):
            value, timestamp_ms, _ = self.codec.load(entry.stored)
            window = self._window_of(entry)
            yield ClosedWindow(entry.key, window, value, timestamp_ms, entry.time_ms)

    def holds(self, closed: ClosedWindow) -> bool:
        """Returns whether a session that `closed` has found is still here."""
        window = closed.window
        return self._layout.get(closed.key, window.end_ms, window.start_ms) is not None


class CollectedStore:
    """The values that `collect` holds, each as an entry of a window store with duplicates."""

    def __init__(self, store: WindowStore[Any, Any]) -> None:
        self.codec = store.codec
        self._layout = store.layout
        self._window_of = store.window_of

    def append(self, key: bytes, time_ms: int, stored: bytes | None) -> None:
        self._layout.put(key, time_ms, self._layout.next_rank, stored)

    def fetch(self, key: bytes, from_ms: int, to_ms: int) -> Iterator[WindowEntry]:
        """Yields the key's entries in this range, by time and then in the order of arrival."""
        return self._layout.of_key(key, from_ms, to_ms)

    def delete(self, key: bytes, time_ms: int, rank: int) -> None:
        self._layout.put(key, time_ms, rank, None)

    def closed(
        self, from_ms: int, to_ms: int, after: bytes | None = None
    ) -> Iterator[ClosedWindow]:
        """Yields the windows that start in this range, by start and key, without their values.

        Of those that start at `from_ms`, it leaves out the keys up to and including `after`.
        """
        entries = self._layout.by_time(from_ms, to_ms, after=after)
        for _, of_one_window in itertools.groupby(entries, attrgetter("time_ms", "key")):
            first = next(of_one_window)
            yield ClosedWindow(first.key, self._window_of(first), None, NO_TIME, first.time_ms)


class ClosingStore(Protocol):
    """What gives the closed windows of a range of time, in the order in which they close."""

    def closed(self, from_ms: int, to_ms: int) -> Iterator[ClosedWindow]: ...


def delete_first_closed(store: Store, order_ms: int, count: int) -> None:
    """Deletes the first windows or sessions that `closed` gives for one time."""
    layout = store.layout
    assert isinstance(layout, WindowLayout)
    for entry in itertools.islice(_in_closing_order(layout.by_time(order_ms, order_ms)), count):
        layout.put(entry.key, entry.time_ms, entry.rank, None)


def _in_closing_order(entries: Iterator[WindowEntry]) -> Iterator[WindowEntry]:
    """Orders the entries of each time by rank, a part at a time so that memory stays bounded."""
    for _, of_one_time in itertools.groupby(entries, lambda entry: entry.time_ms):
        while part := list(itertools.islice(of_one_time, _MOST_SORTED)):
            yield from sorted(part, key=lambda entry: entry.rank)


class JoinStore:
    """The records of one side of a stream join, in a window store with duplicates.

    A sequence number tells apart records of the same key and time. An unmatched record is put into
    a second store under the same number, so that a match in the first finds it in the second.
    """

    def __init__(self, store: WindowStore[Any, Any]) -> None:
        self.codec = store.codec
        self._layout = store.layout

    def append(self, key: bytes, time_ms: int, stored: bytes | None) -> int:
        """Adds a record, and returns its sequence number."""
        sequence: int = self._layout.next_rank
        self._layout.put(key, time_ms, sequence, stored)
        return sequence

    def put(self, key: bytes, time_ms: int, sequence: int, stored: bytes | None) -> None:
        self._layout.put(key, time_ms, sequence, stored)

    def fetch(self, key: bytes, from_ms: int, to_ms: int) -> Iterator[JoinRecord]:
        return self._layout.of_key(key, from_ms, to_ms)

    def all(self, from_ms: int, to_ms: int) -> Iterator[JoinRecord]:
        return self._layout.by_time(from_ms, to_ms)

    def discard(self, record: JoinRecord) -> bool:
        """Deletes the record, and returns whether it was here. If not, no tombstone is logged."""
        if self._layout.get(record.key, record.time_ms, record.rank) is None:
            return False
        self._layout.put(record.key, record.time_ms, record.rank, None)
        return True
