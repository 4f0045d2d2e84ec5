"""Restores a long changelog into RocksDB faster than ordinary writes can.

A bulk load opens the store's database again with options that make writes cheap, gives it the
changelog's records as they come, and at its end goes back to the usual options. `RocksBackend`
explains those options, and what a crash in the middle leaves behind.
"""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nakadipy.streams.errors import StateError
from nakadipy.streams.state.changelog_values import check_logged
from nakadipy.streams.state.write_buffer import WriteBuffer

if TYPE_CHECKING:
    from nakadipy.streams.state.rocks import RocksBackend
    from nakadipy.streams.state.task_state import TaskState


class BulkLoader:
    """The bulk loads of one task's stores. Its methods take a store's name.

    Args:
        root: The folder of the stores, which an error names.
        loaded_until: The changelog offset of each store that is in the middle of a load. It belongs
            to the state, which drops the entry of a store that it wipes or closes.
    """

    def __init__(self, state: "TaskState", root: Path, loaded_until: dict[str, int]) -> None:
        self._state = state
        self._root = root
        self._loaded_until = loaded_until

    def can_load(self, name: str) -> bool:
        """Returns whether a store can be restored by `load`.

        It must be in RocksDB, and have just one entry there for each record. Nor may anybody have
        queried it, because each read in the middle of a load sorts a whole memtable.
        """
        state, spec = self._state, self._state.specs[name]
        is_plain = spec.kind == "key-value" and not spec.retention_ms
        return is_plain and state.is_in_rocksdb(name) and name not in state.queried

    def load(self, name: str, keys: list[bytes], values: list[bytes | None], until: int) -> None:
        """Does what `TaskState.restore` does, and begins the store's load if it has not begun.

        Until `end`, reads are very slow, and a crash may set the store and its offset back
        together.
        """
        check_logged(self._state.specs[name], values)
        if name not in self._loaded_until:
            self._reopen(name, for_bulk_load=True)
        self._loaded_until[name], backend = until, self._backend_of(name)
        entries = zip([b"D" + key for key in keys], values, strict=True)
        self._state.set_restored_until(name, until)
        self._write_buffer_of(name).save(
            lambda notes: backend.write_in_order(chain(notes.items(), entries))
        )

    def start_flush(self, name: str) -> None:
        """Begins to put on disk what `load` has got. Reads are fast again once that is done."""
        if name in self._loaded_until:
            self._backend_of(name).start_flush()

    def is_flushing(self, name: str) -> bool:
        """Returns whether `end` would have to wait for `start_flush`."""
        return name in self._loaded_until and self._backend_of(name).is_flushing

    def end(self, name: str) -> None:
        """Puts on disk what `load` has got, if anything, and makes the store fit for use."""
        if (until := self._loaded_until.pop(name, None)) is None:
            return
        self._reopen(name, for_bulk_load=False)
        if self._state.restored_until(name) != until:  # going on would leave a gap in the store
            raise StateError(
                f"store {name!r} could not be written to disk after its restore. Check that "
                f"{self._root} has room; the next start resumes the restore"
            )

    def _reopen(self, name: str, *, for_bulk_load: bool) -> None:
        """RocksDB takes its kind of memtable only when it is opened."""
        backend = self._backend_of(name)
        self._state.reopen(name, lambda: backend.opened_again(for_bulk_load=for_bulk_load))

    def _write_buffer_of(self, name: str) -> WriteBuffer:
        (write_buffer,) = self._state.write_buffers_of((name,))
        return write_buffer

    def _backend_of(self, name: str) -> "RocksBackend":
        return cast("RocksBackend", self._write_buffer_of(name).backend)
