"""Lets other threads read a backend, which may be closed at any moment."""

import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from nakadipy.streams.errors import QueryError
from nakadipy.streams.state.backend import PAGE, Backend, Page, by_pages


class SharedBackend:
    """A read-only wrapper of a task's backend, for queries from other threads.

    The task closes the backend through it, so that closing waits for a read in progress. A read
    after that raises a `QueryError`.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend: Backend | None = backend
        self._lock = threading.Lock()

    def get(self, key: bytes) -> bytes | None:
        with self._lock:
            return self._open().get(key)

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        return by_pages(self._page, start, stop, reverse)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        raise QueryError("a query cannot write", retry=False)

    def reopen(self, open_again: Callable[[], Backend]) -> Backend:
        """Closes the backend and returns its successor. Reads wait for that, and do not fail."""
        with self._lock:
            earlier, self._backend = self._open(), None
            earlier.close()
            self._backend = open_again()
            return self._backend

    def close(self) -> None:
        with self._lock:
            backend, self._backend = self._backend, None
        if backend is not None:
            backend.close()

    def _page(self, start: bytes, stop: bytes, reverse: bool) -> Page:
        with self._lock:
            return list(islice(self._open().scan(start, stop, reverse), PAGE))

    def _open(self) -> Backend:
        if self._backend is None:
            raise QueryError("a partition of the store has left this instance", retry=True)
        return self._backend
