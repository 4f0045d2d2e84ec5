"""The RocksDB backend."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import rocksdict

from nakadipy.streams.state.backend import PAGE, Page, by_pages

_WRITE_BUFFER_BYTES = 16 * 1024 * 1024
_CACHE_BYTES = 64 * 1024 * 1024
_BLOOM_BITS_PER_KEY = 10


@functools.cache
def _shared_cache() -> rocksdict.Cache:
    return rocksdict.Cache(_CACHE_BYTES)


class RocksBackend:
    """A `Backend` in a RocksDB database of its own. All of a process share one block cache."""

    def __init__(self, folder: Path) -> None:
        tables = rocksdict.BlockBasedOptions()
        tables.set_block_cache(_shared_cache())
        tables.set_bloom_filter(_BLOOM_BITS_PER_KEY, False)
        # Raw, or rocksdict would pickle what it does not know.
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_block_based_table_factory(tables)
        options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
        options.set_keep_log_file_num(2)
        folder.mkdir(parents=True, exist_ok=True)
        # Or rocksdict would reopen it from its options file, without the cache and the filter.
        self._db = rocksdict.Rdict(str(folder), options, {"default": options})

    def get(self, key: bytes) -> bytes | None:
        return self._db.get(key)

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        # By pages, because a cursor that is left open keeps the folder locked even after `close`.
        if reverse:
            # rocksdict's lower bound sets the upper one. Without one, a step back from the first
            # entry walks over all the deleted ones before the range, so the scan must end there.
            cursor = self._cursor(stop)
            cursor.seek(start)
            if not cursor.valid():
                cursor.status()
                return iter(())
            start = cursor.key()
        return by_pages(self._page, start, stop, reverse)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key in sorted(changes):  # RocksDB saves more by that than sorting costs
            if (value := changes[key]) is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        self._db.write(batch)

    def close(self) -> None:
        self._db.close()

    def _page(self, start: bytes, stop: bytes, reverse: bool) -> Page:
        cursor = self._cursor(stop)
        cursor.seek_to_last() if reverse else cursor.seek(start)
        page: Page = []
        while cursor.valid() and (key := cursor.key()) >= start:
            page.append((key, cursor.value()))
            if len(page) == PAGE or (reverse and key == start):
                break
            cursor.prev() if reverse else cursor.next()
        cursor.status()
        return page

    def _cursor(self, stop: bytes) -> rocksdict.RdictIter:
        """Opens a cursor on the keys before `stop`.

        The cursor points into the memory of `stop`, so the caller must keep that alive as long.
        """
        # Without the bound, it would walk over all the deleted entries beyond the range.
        bound = rocksdict.ReadOptions()
        bound.set_iterate_upper_bound(stop)
        return self._db.iter(bound)
