"""The bulk load of a long changelog, compared with the plain restore."""

import random
import shutil
from contextlib import closing

import pytest

from nakadipy.streams import StateError, key_value_store, window_store
from nakadipy.streams.state.layouts import stamped
from nakadipy.streams.state.memory_budget import MemoryBudget
from nakadipy.streams.state.rocks import RocksBackend
from nakadipy.streams.state.task_state import Folders, TaskState
from tests.helpers.streams import ms
from tests.helpers.waiting import wait_until

SPEC = key_value_store("s")
ONE = stamped(b"1", 0)


def opened(root, spec=SPEC, memory_bytes=128_000_000):
    return closing(TaskState([spec], 0, Folders(root, True, MemoryBudget(memory_bytes))))


def slices_of_changelog(seed):
    """Yields keys, values and the offset after them. Keys repeat, also within a slice."""
    chance, until = random.Random(seed), 0
    for _ in range(30):
        keys = [b"%d" % chance.randrange(500) for _ in range(chance.choice([0, 1, 50, 900]))]
        values = [
            stamped(chance.choice([None, b"%d" % n, b"%d" % n * 50]), n) for n in range(len(keys))
        ]
        until += len(keys) + 1
        yield keys, values, until


def restore(state, keys, values, until):
    state.restore("s", list(zip(keys, values, strict=True)), until)


def held(state):
    return state.restored_until("s"), list(state.stores["s"].layout.scan(b"", None, False))


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_loads_and_restores_gives_what_restores_give(tmp_path, seed):
    chance, memory_bytes = random.Random(seed), [400_000, 128_000_000][seed % 2]
    with opened(tmp_path / "plain") as plain:
        with opened(tmp_path / "mixed", memory_bytes=memory_bytes) as mixed:
            for part in slices_of_changelog(seed):
                restore(plain, *part)
                if chance.random() < 0.85:
                    mixed.bulk_loader.load("s", *part)
                else:
                    restore(mixed, *part)
            assert held(mixed) == held(plain)
        with opened(tmp_path / "mixed") as reopened:
            assert held(reopened) == held(plain)


def test_a_crash_sets_the_entries_and_the_offset_back_together(tmp_path):
    """A copy of an open store's folder is what a killed process leaves."""
    parts = list(slices_of_changelog(1))
    with opened(tmp_path / "plain") as plain, opened(tmp_path / "live") as live:
        for part in parts[:20]:
            restore(plain, *part)
            live.bulk_loader.load("s", *part)
        live.bulk_loader.start_flush("s")
        wait_until(lambda: not live.bulk_loader.is_flushing("s"))
        for part in parts[20:]:
            live.bulk_loader.load("s", *part)
        shutil.copytree(tmp_path / "live", tmp_path / "during")
        live.bulk_loader.end("s")
        shutil.copytree(tmp_path / "live", tmp_path / "after")
        with opened(tmp_path / "during") as crashed:
            assert held(crashed) == held(plain)
        for part in parts[20:]:
            restore(plain, *part)
        with opened(tmp_path / "after") as crashed:
            assert held(crashed) == held(plain)


def test_a_load_that_did_not_reach_the_disk_is_an_error(tmp_path, monkeypatch):
    close = RocksBackend.close

    def close_and_lose(backend):
        close(backend)
        shutil.rmtree(tmp_path / "s")

    with opened(tmp_path) as state:
        state.bulk_loader.load("s", [b"k"], [ONE], 1)
        with monkeypatch.context() as patch:
            patch.setattr(RocksBackend, "close", close_and_lose)
            with pytest.raises(StateError, match="could not be written to disk"):
                state.bulk_loader.end("s")


def test_a_query_reads_on_across_a_load_and_rules_out_the_next(tmp_path):
    with opened(tmp_path) as state:
        assert state.bulk_loader.can_load("s")
        state.bulk_loader.load("s", [b"k"], [ONE], 1)
        view = state.committed("s")
        during = view.get("k")
        state.bulk_loader.end("s")
        assert (during, view.get("k"), state.bulk_loader.can_load("s")) == (1, 1, False)


def test_a_store_that_is_wiped_in_the_middle_of_a_load_is_empty(tmp_path):
    with opened(tmp_path) as state:
        state.bulk_loader.load("s", [b"k"], [ONE], 1)
        state.wipe("s")
        state.bulk_loader.end("s")
        assert held(state) == (0, [])


@pytest.mark.parametrize(
    ("value", "message"),
    [(b"", "upgrade"), (b"\x02" + ONE[1:], "upgrade"), (b"\x11" + ONE[1:], "another kind")],
)
def test_a_value_of_another_format_or_kind_is_refused(tmp_path, value, message):
    with opened(tmp_path) as state:
        with pytest.raises(StateError, match=message):
            state.bulk_loader.load("s", [b"a", b"b", b"c"], [ONE, None, value], 3)
        assert held(state) == (0, [])


@pytest.mark.parametrize(
    "spec",
    [
        key_value_store("s", ttl=ms(10)),
        key_value_store("s", backend="memory"),
        window_store("s", window_size=ms(10), retention=ms(100)),
    ],
    ids=["with a TTL", "in memory", "windows"],
)
def test_a_store_with_an_index_or_without_rocksdb_is_not_loaded_in_bulk(tmp_path, spec):
    with opened(tmp_path, spec) as state:
        assert not state.bulk_loader.can_load("s")
