"""The RocksDB backend."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import rocksdict

from nakadipy.streams.state.backend import PAGE, Page, by_pages
from nakadipy.streams.state.memory_budget import MemoryBudget

_BLOOM_BITS_PER_KEY = 10
_MEMTABLE_FILTER_SHARE = 0.02
_KIB = 1024
_BLOCK_BYTES = 2 * _KIB
"""A read that misses the cache decompresses a whole block. Smaller ones compress much worse."""
_PARTITIONED = "{index_type=kTwoLevelIndexSearch;partition_filters=true}"
_LARGEST_LOG_BYTES = 512 * _KIB
_LARGEST_MANIFEST_BYTES = 4096 * _KIB
_DAMAGE_NOTE = "DAMAGED"
# rocksdict has one class of exception. A full disk, a lock or a lack of files is no damage.
_SIGNS_OF_DAMAGE = ("Corruption", "IO error: No such file or directory")


class DamagedError(Exception):
    """A database's files are corrupt, or some are missing."""


class RocksBackend:
    """A `Backend` in a RocksDB database of its own.

    RocksDB checks a block only when it reads it, so a damaged database may open. Damage that shows
    later is therefore noted in the folder, for the next opening to find.

    Args:
        is_restorable: Whether its entries can be had again. If not, no damage is noted, because
            what can still be read is all that there is.

    Raises:
        DamagedError: It cannot be opened, or was found to be damaged when it was last open.
    """

    def __init__(self, folder: Path, budget: MemoryBudget, *, is_restorable: bool) -> None:
        self._budget = budget
        self._has_skipped_wal = self._filters_memtables = self._is_partitioned = False
        self._damage_note = folder / _DAMAGE_NOTE if is_restorable else None
        if self._damage_note is not None and self._damage_note.exists():
            raise DamagedError(self._damage_note.read_text(errors="replace"))
        folder.mkdir(parents=True, exist_ok=True)
        options = _options(budget)
        try:
            # Or rocksdict would reopen it from its options file, without the cache and the filter.
            self._db = rocksdict.Rdict(str(folder), options, {"default": options})
        except Exception as error:
            if str(error).startswith(_SIGNS_OF_DAMAGE):
                raise DamagedError(str(error)) from None
            raise
        self._fit_indexes()

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._db.get(key)
        except Exception as error:
            self._note_damage(error)
            raise

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        """Returns what `get` would for each key, at a lower cost for each."""
        try:
            return cast("list[bytes | None]", self._db.get(cast("Any", keys)))
        except Exception as error:
            self._note_damage(error)
            raise

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        # By pages, because a cursor that is left open keeps the folder locked even after `close`.
        if reverse:
            # rocksdict's lower bound sets the upper one. Without one, a step back from the first
            # entry walks over all the deleted ones before the range, so the scan must end there.
            cursor = self._cursor(stop)
            cursor.seek(start)
            if not cursor.valid():
                self._check(cursor)
                return iter(())
            start = cursor.key()
        return by_pages(self._page, start, stop, reverse)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        keys = sorted(changes)  # RocksDB saves more by that than sorting costs
        self._write(zip(keys, map(changes.__getitem__, keys), strict=True), skips_wal=False)

    def load(self, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        """A cheaper `write`, which leaves out the write-ahead log. A key's last change counts.

        Until the next `write`, a crash may lose the latest loads. It never keeps a part of one, or
        a later one without an earlier one, because memtables are flushed whole and in order.
        """
        self._write(changes, skips_wal=True)

    def start_flush(self) -> None:
        # The caller is writing to another store. This one's next write meets the same error.
        with suppress(Exception):
            size = self._db.property_int_value("rocksdb.cur-size-active-mem-table") or 0
            if size < self._budget.memtable_bytes // 4:
                self._filter_memtables(is_wanted=False)
            self._db.flush(wait=False)

    def close(self) -> None:
        self._budget.forget(self)
        self._budget.note_indexes(self, 0)
        try:
            self._db.close()
        except Exception as error:
            with suppress(DamagedError):
                self._note_damage(error)
                raise

    def _write(self, changes: Iterable[tuple[bytes, bytes | None]], *, skips_wal: bool) -> None:
        batch, options = rocksdict.WriteBatch(raw_mode=True), rocksdict.WriteOptions()
        options.disable_wal = skips_wal
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        try:
            if self._has_skipped_wal and not skips_wal:
                self._db.flush(wait=True)  # or a crash could keep this write and lose the loads
            self._has_skipped_wal = skips_wal
            self._db.write(batch, options)
        except Exception as error:
            self._note_damage(error)  # a compaction that meets damage fails all later writes
            raise
        size = self._db.property_int_value("rocksdb.cur-size-active-mem-table") or 0
        if not skips_wal and size > self._budget.memtable_bytes // 4:
            self._filter_memtables(is_wanted=True)
        self._budget.note_size(self, size)
        self._fit_indexes()

    def _filter_memtables(self, *, is_wanted: bool) -> None:
        """Gives the next memtables a Bloom filter, or none.

        It saves most reads the search of a large memtable. But it takes its full size at once,
        which hundreds of small stores could not afford.
        """
        if is_wanted != self._filters_memtables:
            share = _MEMTABLE_FILTER_SHARE if is_wanted else 0
            self._set_option("memtable_prefix_bloom_size_ratio", str(share))
            self._filters_memtables = is_wanted

    def _set_option(self, name: str, value: str) -> None:
        # RocksDB applies it before it rewrites its options file, which no opening relies on. That
        # can fail on a full disk, and must not make a write that is done look as if it had failed.
        with suppress(Exception):
            self._db.set_options({name: value})

    def _fit_indexes(self) -> None:
        """Charges the indexes and filters to the budget, and partitions new ones once it is spent.

        Whole ones stay in memory, which makes a read much faster, but they grow with the state.
        Partitioned ones are read through the block cache, a piece at a time.
        """
        size = self._db.property_int_value("rocksdb.estimate-table-readers-mem")
        self._budget.note_indexes(self, size or 0)
        if not self._is_partitioned and not self._budget.has_room_for_indexes:
            self._set_option("block_based_table_factory", _PARTITIONED)
            self._is_partitioned = True

    def _page(self, start: bytes, stop: bytes, reverse: bool) -> Page:
        cursor = self._cursor(stop)
        cursor.seek_to_last() if reverse else cursor.seek(start)
        page: Page = []
        while cursor.valid() and (key := cursor.key()) >= start:
            page.append((key, cursor.value()))
            if len(page) == PAGE or (reverse and key == start):
                break
            cursor.prev() if reverse else cursor.next()
        self._check(cursor)
        return page

    def _cursor(self, stop: bytes) -> rocksdict.RdictIter:
        """Opens a cursor on the keys before `stop`.

        The cursor points into the memory of `stop`, so the caller must keep that alive as long.
        """
        # Without the bound, it would walk over all the deleted entries beyond the range.
        bound = rocksdict.ReadOptions()
        bound.set_iterate_upper_bound(stop)
        return self._db.iter(bound)

    def _check(self, cursor: rocksdict.RdictIter) -> None:
        """Raises the error at which a cursor has ended, if there is one."""
        try:
            cursor.status()
        except Exception as error:
            self._note_damage(error)
            raise

    def _note_damage(self, error: Exception) -> None:
        """If the error shows damage that a restore would mend, notes it and raises that instead."""
        if self._damage_note is not None and str(error).startswith(_SIGNS_OF_DAMAGE):
            self._damage_note.write_text(str(error))
            raise DamagedError(f"the next start restores this damaged store. {error}") from None


def _options(budget: MemoryBudget) -> rocksdict.Options:
    if budget.cache is None:
        budget.cache = rocksdict.Cache(budget.cache_bytes)
    tables = rocksdict.BlockBasedOptions()
    tables.set_block_cache(budget.cache)
    tables.set_bloom_filter(_BLOOM_BITS_PER_KEY, False)
    tables.set_block_size(_BLOCK_BYTES)
    # Raw, or rocksdict would pickle what it does not know.
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(tables)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(budget.memtable_bytes)
    options.set_memtable_whole_key_filtering(True)
    # By default each of these takes a megabyte or more, in each of hundreds of databases.
    options.set_arena_block_size(32 * _KIB)
    options.set_writable_file_max_buffer_size(64 * _KIB)
    options.set_manifest_preallocation_size(64 * _KIB)
    options.set_stats_persist_period_sec(0)
    options.set_stats_dump_period_sec(0)
    options.set_max_log_file_size(_LARGEST_LOG_BYTES)
    options.set_keep_log_file_num(2)
    options.set_max_manifest_file_size(_LARGEST_MANIFEST_BYTES)
    return options
