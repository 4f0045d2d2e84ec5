"""Where a store's committed bytes live."""

import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Protocol, TypeAlias

from sortedcontainers import SortedDict

PAGE = 128
Page: TypeAlias = list[tuple[bytes, bytes]]


class Backend(Protocol):
    """An ordered map of bytes that holds one partition of one store.

    To keep a store somewhere of your own, implement these four methods, and pass as `backend=` a
    function of the store's name and the partition that returns an instance. Each partition needs a
    key space of its own. Queries call `get` and `scan` from other threads, while the task may be
    writing.

    An exception from `get`, `scan` or `write` becomes a `StateError`, which no error policy skips.
    """

    def get(self, key: bytes) -> bytes | None:
        """Returns the value of this key, or None if it has none."""

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        """Yields the keys and values with `start <= key < stop`, in unsigned byte order.

        With `reverse`, the order is the opposite. The caller may abandon the iterator at any point.
        """

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """Applies all of the changes, or else none of them. A value of None deletes its key."""

    def close(self) -> None:
        """Releases what the backend holds, once the task has no more use for it."""


BackendFactory: TypeAlias = Callable[[str, int], Backend]
"""Called with the store's name and the partition."""


def by_pages(
    read: Callable[[bytes, bytes, bool], Page], start: bytes, stop: bytes, reverse: bool
) -> Iterator[tuple[bytes, bytes]]:
    """Scans a range by calling `read` for one page of entries after another.

    No lock or cursor is held between pages, so none is held while the caller runs, or after it has
    abandoned the scan.
    """
    while True:
        page = read(start, stop, reverse)
        yield from page
        if len(page) < PAGE:
            return
        start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + b"\0", stop)


class MemoryBackend:
    """A `Backend` in a sorted dict. A lock keeps queries' scans apart from the task's writes."""

    def __init__(self) -> None:
        self._entries: SortedDict[bytes, bytes] = SortedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> bytes | None:
        """See `Backend.get`."""
        return self._entries.get(key)

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        """See `Backend.scan`."""
        return by_pages(self._page, start, stop, reverse)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """See `Backend.write`."""
        with self._lock:
            for key, value in changes.items():
                if value is None:
                    self._entries.pop(key, None)
                else:
                    self._entries[key] = value

    def close(self) -> None:
        """Does nothing. The entries stay, so that a running scan is not silently cut short."""

    def _page(self, start: bytes, stop: bytes, reverse: bool) -> Page:
        with self._lock:
            keys = self._entries.irange(start, stop, (True, False), reverse)
            return [(key, self._entries[key]) for key in islice(keys, PAGE)]
