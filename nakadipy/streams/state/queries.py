"""Read-only stores that span partitions.

Each is given a function that returns the partitions' stores. It is called for every query, because
partitions come and go.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeAlias

from nakadipy.streams.records import LAST_TIME, K, V, Windowed
from nakadipy.streams.state.stores import (
    STORE_CLASSES,
    KeyValueStore,
    SessionStore,
    Store,
    WindowStore,
)


class ReadOnlyKeyValueStore(Generic[K, V]):
    """A read-only view of a `KeyValueStore`, across the partitions that this instance has.

    Get one from `kv_store` of a `StreamsApp` or the test driver, or for a global store from
    `ProcessorContext.store`. A key on another instance looks absent. Scans yield `(key, value)` in
    the order of the keys' bytes, or with `reverse=True` in the opposite order.

    On a `StreamsApp`, any read raises `QueryError` while the store is not available, such as during
    a rebalance.
    """

    def __init__(self, parts: Callable[[], Sequence[KeyValueStore[K, V]]]) -> None:
        self._parts = parts

    def get(self, key: K) -> V | None:
        """Returns the key's value, or None if it has none here."""
        return _first(part.get(key) for part in self._parts())

    def get_with_timestamp(self, key: K) -> tuple[V, int] | None:
        """Returns the key's value and its timestamp in milliseconds, or None if it has none here.

        For a table, that is the timestamp with which the row was passed on.
        """
        return _first(part.get_with_timestamp(key) for part in self._parts())

    def range(
        self, first: K | None, last: K | None, *, reverse: bool = False
    ) -> Iterator[tuple[K, V]]:
        """Yields the entries from `first` to `last`, both included. None leaves that end open."""
        return self._merged(lambda part: part.range(first, last, reverse=reverse), reverse)

    def prefix(self, prefix: str | bytes, *, reverse: bool = False) -> Iterator[tuple[K, V]]:
        """Yields the entries whose key's bytes start with these bytes, or this text in UTF-8."""
        return self._merged(lambda part: part.prefix(prefix, reverse=reverse), reverse)

    def all(self, *, reverse: bool = False) -> Iterator[tuple[K, V]]:
        """Yields every entry."""
        return self.range(None, None, reverse=reverse)

    def _merged(
        self, scan: Callable[[KeyValueStore[K, V]], Iterator[tuple[K, V]]], reverse: bool
    ) -> Iterator[tuple[K, V]]:
        parts = self._parts()
        scans = map(scan, parts)
        return iter(
            heapq.merge(*scans, key=lambda row: parts[0].codec.dump_key(row[0]), reverse=reverse)
        )


class _ReadOnlyWindows(Generic[K, V]):
    """The scans of window and session stores, merged by the `Windowed` field `_ordered_by`."""

    _ordered_by: str

    def __init__(
        self, parts: Callable[[], Sequence[WindowStore[K, V] | SessionStore[K, V]]]
    ) -> None:
        self._parts: Callable[[], Sequence[Any]] = parts

    def fetch(
        self, key: K, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """Yields `(Windowed, value)` for one key's windows or sessions in a range of time.

        A window is in the range if its start is, and a session if any part of it is.

        Args:
            key: The key, without a window.
            from_ms: The start of the range, which is included.
            to_ms: The end of the range, which is included.
            reverse: Whether the newest comes first.
        """
        return self._merged(lambda part: part.fetch(key, from_ms, to_ms, reverse=reverse), reverse)

    def all(
        self, from_ms: int = 0, to_ms: int = LAST_TIME, *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """Yields what `fetch` does, but for all keys."""
        return self._merged(lambda part: part.all(from_ms, to_ms, reverse=reverse), reverse)

    def _merged(
        self, scan: Callable[[Any], Iterator[tuple[Windowed[K], V]]], reverse: bool
    ) -> Iterator[tuple[Windowed[K], V]]:
        parts = self._parts()

        def order(row: tuple[Windowed[K], V]) -> tuple[int, bytes]:
            return getattr(row[0], self._ordered_by), parts[0].codec.dump_key(row[0].key)

        return iter(heapq.merge(*map(scan, parts), key=order, reverse=reverse))


class ReadOnlyWindowStore(_ReadOnlyWindows[K, V]):
    """A read-only view of a `WindowStore`, across the partitions that this instance has.

    Get one from `window_store` of a `StreamsApp` or the test driver. Scans run in the order of the
    windows' starts. Absent keys and errors are as for `ReadOnlyKeyValueStore`.
    """

    _ordered_by = "start_ms"

    def get(self, key: K, start_ms: int) -> V | None:
        """Returns the value of the key's window that starts at `start_ms`, or None."""
        return _first(part.get(key, start_ms) for part in self._parts())

    def get_with_timestamp(self, key: K, start_ms: int) -> tuple[V, int] | None:
        """Returns what `get` does together with its timestamp in milliseconds, or else None."""
        return _first(part.get_with_timestamp(key, start_ms) for part in self._parts())


class ReadOnlySessionStore(_ReadOnlyWindows[K, V]):
    """A read-only view of a `SessionStore`, across the partitions that this instance has.

    Get one from `session_store` of a `StreamsApp` or the test driver. Scans run in the order of the
    sessions' ends. Absent keys and errors are as for `ReadOnlyKeyValueStore`.
    """

    _ordered_by = "end_ms"

    def get(self, key: K, start_ms: int, end_ms: int) -> V | None:
        """Returns the value of the key's session with exactly this start and end, or None."""
        return _first(part.get(key, start_ms, end_ms) for part in self._parts())


ReadOnlyStore: TypeAlias = (
    ReadOnlyKeyValueStore[Any, Any] | ReadOnlyWindowStore[Any, Any] | ReadOnlySessionStore[Any, Any]
)
READ_ONLY_CLASSES: dict[str, Callable[[Any], ReadOnlyStore]] = {
    "key-value": ReadOnlyKeyValueStore,
    "window": ReadOnlyWindowStore,
    "session": ReadOnlySessionStore,
}


def read_only(store: Store) -> ReadOnlyStore:
    """Returns a read-only view of a single store."""
    kind = next(kind for kind, made in STORE_CLASSES.items() if isinstance(store, made))
    return READ_ONLY_CLASSES[kind](lambda: [store])


def _first(values: Iterator[V | None]) -> V | None:
    return next((value for value in values if value is not None), None)
