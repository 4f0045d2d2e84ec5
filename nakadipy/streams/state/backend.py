"""Where a store's committed bytes live."""

import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Protocol, TypeAlias

from sortedcontainers import SortedDict

_PAGE = 128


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


class MemoryBackend:
    def __init__(self) -> None:
        self._entries: SortedDict[bytes, bytes] = SortedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> bytes | None:
        return self._entries.get(key)

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        # By pages, so that a write between two of them disturbs nothing.
        while True:
            with self._lock:
                keys = self._entries.irange(start, stop, (True, False), reverse)
                page = [(key, self._entries[key]) for key in islice(keys, _PAGE)]
            yield from page
            if len(page) < _PAGE:
                return
            start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + b"\0", stop)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        with self._lock:
            for key, value in changes.items():
                if value is None:
                    self._entries.pop(key, None)
                else:
                    self._entries[key] = value

    def close(self) -> None:
        with self._lock:
            self._entries.clear()
