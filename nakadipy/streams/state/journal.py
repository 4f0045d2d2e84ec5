"""A store's writes since the last commit, laid over its backend, which never sees them earlier."""

import heapq
from collections.abc import Iterator
from operator import itemgetter

from sortedcontainers import SortedList

from nakadipy.streams.errors import StateError
from nakadipy.streams.state.backend import Backend
from nakadipy.text import printable


class Journal:
    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.backend = backend
        self.pending: dict[bytes, bytes | None] = {}
        self._order: SortedList[bytes] | None = None  # kept only once somebody scans

    def get(self, key: bytes) -> bytes | None:
        if key in self.pending:
            return self.pending[key]
        try:
            return self.backend.get(key)
        except Exception as error:
            raise backend_failure(self.name, error) from error

    def put(self, key: bytes, value: bytes | None) -> None:
        if self._order is not None and key not in self.pending:
            self._order.add(key)
        self.pending[key] = value

    def scan(
        self, start: bytes, stop: bytes, reverse: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        """`start <= key < stop`, as of now: the caller may write while it iterates."""
        if start >= stop:
            return iter(())
        if self._order is None:
            self._order = SortedList(self.pending)
        keys = self._order.irange(start, stop, (True, False), reverse)
        newer = {key: self.pending[key] for key in keys}
        older = self._committed(start, stop, reverse)
        if not newer:
            return older
        return heapq.merge(
            [(key, value) for key, value in newer.items() if value is not None],
            (entry for entry in older if entry[0] not in newer),
            key=itemgetter(0),
            reverse=reverse,
        )

    def save(self) -> None:
        if not self.pending:
            return
        try:
            self.backend.write(self.pending)
        except Exception as error:
            raise backend_failure(self.name, error) from error
        self.pending, self._order = {}, None

    def _committed(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        try:
            yield from self.backend.scan(start, stop, reverse)
        except Exception as error:
            raise backend_failure(self.name, error) from error


def backend_failure(name: str, error: Exception) -> StateError:
    return StateError(f"the backend of store {name!r} failed: {printable(repr(error), 300)}")
