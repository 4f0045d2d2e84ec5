"""The state folder, and RocksDB in it."""

import os
from contextlib import closing

from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.state.rocks import RocksBackend


def test_a_store_that_is_opened_again_keeps_the_shared_cache_and_its_bloom_filter(tmp_path):
    def settings_when_opened():
        with closing(RocksBackend(tmp_path)) as backend:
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
