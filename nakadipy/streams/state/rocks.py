"""The RocksDB backend."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import rocksdict

from nakadipy.service.abandonable import AbandonableCall
from nakadipy.streams.state.backend import PAGE, Page, by_pages
from nakadipy.streams.state.memory_budget import MemoryBudget

_BLOOM_BITS_PER_KEY = 10
_BULK_LOAD_FILES = 8
"""So many files of a bulk load are compacted at once, which is twice the usual number."""
_FLUSH_THREADS = 2
"""For all databases together. One cannot sort memtables as fast as a bulk load fills them."""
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
        for_bulk_load: Whether to make writes cheap and reads very slow. There is then no
            write-ahead log, and the memtable is a plain list, which a background thread sorts as
            it flushes it. A crash may lose the latest writes. It never keeps a part of one, or a
            later one without an earlier one, because memtables are flushed whole and in order.

    Raises:
        DamagedError: It cannot be opened, or was found to be damaged when it was last open.
    """

    def __init__(
        self,
        folder: Path,
        budget: MemoryBudget,
        *,
        is_restorable: bool,
        for_bulk_load: bool = False,
    ) -> None:
        self._folder = folder
        self._budget = budget
        self._is_partitioned = False
        self._reading: AbandonableCall[list[bytes | None]] | None = None
        self._write_options = rocksdict.WriteOptions()
        self._write_options.disable_wal = for_bulk_load  # type: ignore[method-assign, assignment]
        self._damage_note = folder / _DAMAGE_NOTE if is_restorable else None
        if self._damage_note is not None and self._damage_note.exists():
            raise DamagedError(self._damage_note.read_text(errors="replace"))
        folder.mkdir(parents=True, exist_ok=True)
        options = _options(budget)
        if for_bulk_load:
            _tune_for_bulk_load(options)
        try:
            # Or rocksdict would reopen it from its options file, without the cache and the filter.
            self._db = rocksdict.Rdict(str(folder), options, {"default": options})
        except Exception as error:
            if str(error).startswith(_SIGNS_OF_DAMAGE):
                raise DamagedError(str(error)) from None
            raise
        self._fit_indexes()

    @property
    def is_flushing(self) -> bool:
        return bool(self._db.property_int_value("rocksdb.num-immutable-mem-table"))

    def opened_again(self, *, for_bulk_load: bool) -> "RocksBackend":
        """Returns a new backend on the database that this one has closed."""
        is_restorable = self._damage_note is not None
        return RocksBackend(
            self._folder, self._budget, is_restorable=is_restorable, for_bulk_load=for_bulk_load
        )

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._db.get(key)
        except Exception as error:
            self._note_damage(error)
            raise

    def start_get_many(self, keys: list[bytes]) -> Callable[[], list[bytes | None]]:
        """Begins `get_many` on another thread, and returns a function that waits for its result.

        RocksDB reads without the interpreter lock, so the caller's own work goes on meanwhile.
        """
        self._await_reading()
        self._reading = call = AbandonableCall(lambda: self.get_many(keys))
        return lambda: call.result(lambda: None)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        """Returns what `get` would for each key."""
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
        self.write_in_order(zip(keys, map(changes.__getitem__, keys), strict=True))

    def write_in_order(self, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Like `write`, but a key may come several times. Its last change counts."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        try:
            self._db.write(batch, self._write_options)
        except Exception as error:
            self._note_damage(error)  # a compaction that meets damage fails all later writes
            raise
        size = self._db.property_int_value("rocksdb.cur-size-active-mem-table")
        self._budget.note_size(self, size or 0)
        self._fit_indexes()

    def start_flush(self) -> None:
        # The caller is writing to another store. This one's next write meets the same error.
        with suppress(Exception):
            self._db.flush(wait=False)

    def close(self) -> None:
        self._await_reading()
        self._budget.forget(self)
        self._budget.note_indexes(self, 0)
        try:
            self._db.close()
        except Exception as error:
            with suppress(DamagedError):
                self._note_damage(error)
                raise

    def _await_reading(self) -> None:
        if self._reading is not None:
            self._reading.thread.join()
            self._reading = None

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


def _tune_for_bulk_load(options: rocksdict.Options) -> None:
    rocksdict.Env().set_high_priority_background_threads(_FLUSH_THREADS)
    options.set_memtable_factory(rocksdict.MemtableFactory.vector())
    options.set_allow_concurrent_memtable_write(False)
    options.set_level_zero_file_num_compaction_trigger(_BULK_LOAD_FILES)
    # A compaction soon rewrites what is flushed, and compresses it then.
    kinds = rocksdict.DBCompressionType
    options.set_compression_per_level([kinds.none(), kinds.lz4()])
