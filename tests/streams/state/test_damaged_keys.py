"""Bytes that no store or serde of ours wrote are refused by name."""

from datetime import timedelta

import pytest

from nakadipy.streams import Tumbling, WindowedKeys
from nakadipy.streams.errors import StateError
from nakadipy.streams.state.backend import MemoryBackend
from nakadipy.streams.state.layouts import KeyValueLayout, TaskTime, WindowLayout, stamped
from nakadipy.streams.state.write_buffer import WriteBuffer


@pytest.fixture
def write_buffer():
    return WriteBuffer("counts", MemoryBackend())


@pytest.mark.parametrize("key", [b"\xff" * 8 + bytes(8), bytes(8) + b"\xff" * 8])
def test_a_changelog_key_with_an_impossible_time_or_rank_is_refused(write_buffer, key):
    with pytest.raises(StateError, match="'counts' was written by another kind of store"):
        WindowLayout(write_buffer, 10).restore([(key, stamped(b"", 0))])


@pytest.mark.parametrize("notes", [b"short", b"\xff" * 16])
def test_a_damaged_clock_is_refused(write_buffer, notes):
    write_buffer.put(b"Mclock", notes)
    with pytest.raises(StateError, match="'counts' is damaged"):
        WindowLayout(write_buffer, 10)


def test_a_negative_timestamp_cannot_be_indexed_for_expiry(write_buffer):
    with pytest.raises(StateError, match="not in state format 1"):
        KeyValueLayout(write_buffer, TaskTime(), 10).restore([(b"k", stamped(b"", -1))])


def test_a_key_without_a_window_is_refused():
    serde = WindowedKeys(Tumbling(timedelta(seconds=1), grace=timedelta(0)))
    with pytest.raises(ValueError, match="too short to end in a window of 8 bytes"):
        serde.deserialize(b"key")
