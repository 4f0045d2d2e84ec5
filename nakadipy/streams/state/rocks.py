"""The RocksDB backend."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import rocksdict

_WRITE_BUFFER_BYTES = 16 * 1024 * 1024
_CACHE_BYTES = 64 * 1024 * 1024
_BLOOM_BITS_PER_KEY = 10


@functools.cache
def _shared_cache() -> rocksdict.Cache:
    return rocksdict.Cache(_CACHE_BYTES)


class RocksBackend:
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
        self._db = rocksdict.Rdict(str(folder), options)

    def get(self, key: bytes) -> bytes | None:
        return self._db.get(key)

    def scan(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        # Without bounds, a scan would walk over all the deleted entries beyond its range.
        bounds = rocksdict.ReadOptions()
        bounds.set_iterate_lower_bound(start)
        bounds.set_iterate_upper_bound(stop)
        cursor = self._db.iter(bounds)
        if reverse:
            cursor.seek_for_prev(stop)
        else:
            cursor.seek(start)
        while cursor.valid():
            if start <= (key := cursor.key()) < stop:
                yield key, cursor.value()
            elif not (reverse and key == stop):
                return
            cursor.prev() if reverse else cursor.next()
        cursor.status()

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        self._db.write(batch)

    def close(self) -> None:
        self._db.close()
