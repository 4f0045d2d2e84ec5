"""Holds a store's writes until the commit, so that its backend has only committed state."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import TypeAlias

from sortedcontainers import SortedList

from nakadipy.streams.errors import QueryError, StateError
from nakadipy.streams.state.backend import Backend
from nakadipy.streams.state.prefetching import Prefetcher
from nakadipy.support.text import printable

Entries: TypeAlias = Iterator[tuple[bytes, bytes]]


class WriteBuffer:
    """The writes since the last commit, laid over a backend. Reads see both.

    In `pending`, None is a deletion. Any failure of the backend is raised as a `StateError`.
    `was_written` is set by each `put`, and is for its reader to clear.
    """

    def __init__(self, name: str, backend: Backend, prefetcher: Prefetcher | None = None) -> None:
        self._prefetcher = prefetcher
        self.name = name
        self.backend = backend
        self.pending: dict[bytes, bytes | None] = {}
        self.was_written = False
        self.saves = 0
        self._order: SortedList[bytes] | None = None  # kept only once somebody scans

    def get(self, key: bytes) -> bytes | None:
        return self.pending[key] if key in self.pending else self._saved(key)

    def read_ahead(self, keys: list[bytes]) -> None:
        """Prepares for a `get` of each of these keys, in this order, if the backend can."""
        if self._prefetcher is not None:
            try:
                self._prefetcher.fetch([key for key in keys if key not in self.pending])
            except Exception as error:
                raise backend_failure(self.name, error) from error

    def put(self, key: bytes, value: bytes | None) -> None:
        self.was_written = True
        if key not in self.pending:
            if self._order is not None:
                self._order.add(key)
        elif value is None and self._saved(key) is None:
            # A session moves with each record. If each move left a deletion, here and then in the
            # backend, every scan of its key would have to pass them all.
            del self.pending[key]
            if self._order is not None:
                self._order.remove(key)
            return
        self.pending[key] = value

    def put_all(self, changes: Mapping[bytes, bytes | None]) -> None:
        self.pending.update(changes)
        self._order = None

    def scan(self, start: bytes, stop: bytes, reverse: bool = False) -> Entries:
        """Yields the entries with `start <= key < stop`.

        They are as of this call, so the caller may write while it iterates.
        """
        if start >= stop:
            return iter(())
        newer = {key: self.pending[key] for key in self._pending_keys(start, stop, reverse)}
        return _overlaid(newer, self._committed(start, stop, reverse), reverse)

    def scan_index(
        self, start: bytes, stop: bytes, reverse: bool, target: Callable[[bytes], bytes]
    ) -> Entries:
        """Scans an index, and yields each index key with the value at the key `target(index_key)`.

        An index entry and its target must always be written together.
        """
        if start >= stop:
            return iter(())
        newer = {key: self.get(target(key)) for key in self._pending_keys(start, stop, reverse)}
        older = (
            (key, value)
            for key, _ in self._committed(start, stop, reverse)
            if (value := self._saved(target(key))) is not None
        )
        return _overlaid(newer, older, reverse)

    def save(self, write: Callable[[Mapping[bytes, bytes | None]], None] | None = None) -> None:
        """Writes what is pending to the backend, in one batch, by `write` if that is given."""
        if self._prefetcher is not None:
            self._prefetcher.forget()
        self.saves += 1
        if not self.pending:
            return
        try:
            (write or self.backend.write)(self.pending)
        except Exception as error:
            raise backend_failure(self.name, error) from error
        self.pending, self._order = {}, None

    def _pending_keys(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[bytes]:
        if self._order is None:
            self._order = SortedList(self.pending)
        return self._order.irange(start, stop, (True, False), reverse)

    def _saved(self, key: bytes) -> bytes | None:
        try:
            return (self._prefetcher or self.backend).get(key)
        except QueryError:
            raise
        except Exception as error:
            raise backend_failure(self.name, error) from error

    def _committed(self, start: bytes, stop: bytes, reverse: bool) -> Entries:
        try:
            yield from self.backend.scan(start, stop, reverse)
        except QueryError:
            raise
        except Exception as error:
            raise backend_failure(self.name, error) from error


def _overlaid(newer: dict[bytes, bytes | None], older: Entries, reverse: bool) -> Entries:
    if not newer:
        return older
    return heapq.merge(
        [(key, value) for key, value in newer.items() if value is not None],
        (entry for entry in older if entry[0] not in newer),
        key=itemgetter(0),
        reverse=reverse,
    )


def backend_failure(name: str, error: Exception) -> StateError:
    return StateError(f"the backend of store {name!r} failed: {printable(repr(error), 300)}")
