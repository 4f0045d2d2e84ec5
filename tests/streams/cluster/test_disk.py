"""The state folder, and RocksDB in it."""

import os
from contextlib import ExitStack, closing

from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.state.memory_budget import MemoryBudget
from nakadipy.streams.state.rocks import RocksBackend


def test_a_store_that_is_opened_again_keeps_the_shared_cache_and_its_bloom_filter(tmp_path):
    def settings_when_opened():
        with closing(RocksBackend(tmp_path, MemoryBudget(), is_restorable=True)) as backend:
            options = max(tmp_path.glob("OPTIONS-*")).read_text().split()
            capacity = backend._db.property_int_value("rocksdb.block-cache-capacity")
        return capacity, [line for line in options if line.startswith("filter_policy")]

    assert settings_when_opened() == settings_when_opened()


def test_the_instance_s_id_is_on_disk_before_its_file_gets_its_name(tmp_path, monkeypatch):
    """Or a power cut could leave the file empty, and every later start would refuse it."""
    folder, synced = StateFolder(tmp_path, "app"), []
    described = folder.path / "instance.json"
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_size, described.exists()))
    )
    with closing(folder):
        folder.open()
    assert synced == [(described.stat().st_size, False)]


def test_many_stores_keep_their_latest_writes_within_one_budget(tmp_path):
    budget, value = MemoryBudget(8_000_000), b"v" * 1000
    with ExitStack() as stack:
        stores = [RocksBackend(tmp_path / str(n), budget, is_restorable=True) for n in range(12)]
        for store in stores:
            stack.callback(store.close)
            for start in range(0, 800, 100):
                store.write({b"%d" % n: value for n in range(start, start + 100)})
        sizes = [it._db.property_int_value("rocksdb.cur-size-active-mem-table") for it in stores]
        assert sum(sizes) < 2_100_000
        assert [len(list(store.scan(b"", b"a", False))) for store in stores] == [800] * 12


def test_indexes_take_their_memory_from_the_cache_and_stop_growing_with_the_state(tmp_path):
    budget, keys = MemoryBudget(2_000_000), [b"%020d" % n for n in range(600_000)]
    with closing(RocksBackend(tmp_path, budget, is_restorable=True)) as store:
        for start in range(0, len(keys), 2000):
            store.write(dict.fromkeys(keys[start : start + 2000], b"v" * 30))
        indexes, cache = (
            store._db.property_int_value(f"rocksdb.{name}")
            for name in ("estimate-table-readers-mem", "block-cache-capacity")
        )
        assert (indexes < 1_000_000, cache <= 500_000) == (True, True)  # whole ones take 1.4 MB
        assert store.get_many(keys[::1000]) == [b"v" * 30] * 600


def test_rocksdb_s_log_is_rotated(tmp_path, monkeypatch):
    monkeypatch.setattr("nakadipy.streams.state.rocks._LARGEST_LOG_BYTES", 40_000)
    with closing(RocksBackend(tmp_path, MemoryBudget(), is_restorable=True)) as store:
        for number in range(60):
            store.write({b"k": b"%d" % number})
            store.start_flush()
    sizes = [log.stat().st_size for log in tmp_path.glob("LOG*")]
    assert (len(sizes), max(sizes) < 80_000) == (2, True)
