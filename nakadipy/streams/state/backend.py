"""Where a store's committed bytes live."""

import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Protocol, TypeAlias

from sortedcontainers import SortedDict

PAGE = 128
Page: TypeAlias = list[tuple[bytes, bytes]]


class Backend(Protocol):
    """An ordered map of bytes, for one partition of one store. Implement it to plug in your own."""

    def get(self, key: bytes) -> bytes | None: ...

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        """The entries with `start <= key < stop`, in unsigned byte order or its reverse."""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """Apply all or none of them. None deletes."""

    def close(self) -> None: ...


BackendFactory: TypeAlias = Callable[[str, int], Backend]
"""Called with the store's name and the partition."""


def by_pages(
    read: Callable[[bytes, bytes, bool], Page], start: bytes, stop: bytes, reverse: bool
) -> Iterator[tuple[bytes, bytes]]:
    """A scan that holds no lock or cursor while its caller runs, or after it has lost interest."""
    while True:
        page = read(start, stop, reverse)
        yield from page
        if len(page) < PAGE:
            return
        start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + b"\0", stop)


class MemoryBackend:
    def __init__(self) -> None:
        self._entries: SortedDict[bytes, bytes] = SortedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> bytes | None:
        return self._entries.get(key)

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        return by_pages(self._page, start, stop, reverse)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        with self._lock:
            for key, value in changes.items():
                if value is None:
                    self._entries.pop(key, None)
                else:
                    self._entries[key] = value

    def close(self) -> None:
        """The entries stay, so that a scan that is under way is not cut short unnoticed."""

    def _page(self, start: bytes, stop: bytes, reverse: bool) -> Page:
        with self._lock:
            keys = self._entries.irange(start, stop, (True, False), reverse)
            return [(key, self._entries[key]) for key in islice(keys, PAGE)]
