"""Shares one amount of memory among the RocksDB databases of an instance."""

from typing import Any, Protocol

DEFAULT_BYTES = 128_000_000
_LARGEST_MEMTABLE_BYTES = 16 * 1024 * 1024


class Flushable(Protocol):
    """A database that can be told to write its memtable to disk."""

    def start_flush(self) -> None: ...


class MemoryBudget:
    """Half is for the block cache, a quarter for memtables, and a quarter for those being flushed.

    The indexes and filters that the databases hold in memory are taken out of the cache's half.

    RocksDB's own write buffer manager flushes whichever database is being written to. Idle ones
    would keep their memory, and a busy one would make a tiny file of each write. So this class
    flushes the fullest instead. Only the thread that writes to the stores may call it.

    Attributes:
        cache: The shared block cache, which the first database to open makes.
        memtable_bytes: The size at which a database flushes its memtable by itself.
    """

    def __init__(self, total_bytes: int = DEFAULT_BYTES) -> None:
        self.cache: Any = None
        self.cache_bytes = total_bytes // 2
        self.memtable_bytes = min(_LARGEST_MEMTABLE_BYTES, total_bytes // 4)
        self._most_unflushed = total_bytes // 4
        self._sizes: dict[Flushable, int] = {}
        self._unflushed = 0
        self._index_sizes: dict[Flushable, int] = {}
        self._index_bytes = 0

    @property
    def has_room_for_indexes(self) -> bool:
        """Whether the indexes and filters in memory still leave the cache half of its share."""
        return self._index_bytes < self.cache_bytes // 2

    def note_indexes(self, database: Flushable, index_bytes: int) -> None:
        """Take note of the memory for a database's indexes and filters, and resize the cache."""
        growth = index_bytes - self._index_sizes.pop(database, 0)
        if index_bytes:
            self._index_sizes[database] = index_bytes
        if growth:
            self._index_bytes += growth
            left = self.cache_bytes - self._index_bytes
            self.cache.set_capacity(max(left, self.cache_bytes // 4))

    def note_size(self, database: Flushable, memtable_bytes: int) -> None:
        """Take note of a memtable's size after a write, and flush until all of them fit."""
        self._unflushed += memtable_bytes - self._sizes.get(database, 0)
        self._sizes[database] = memtable_bytes
        while self._unflushed > self._most_unflushed:
            fullest = max(self._sizes, key=self._sizes.__getitem__)
            self.forget(fullest)
            fullest.start_flush()

    def forget(self, database: Flushable) -> None:
        self._unflushed -= self._sizes.pop(database, 0)
