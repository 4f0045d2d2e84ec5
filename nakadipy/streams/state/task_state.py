"""The stores of one task, and their part in a restore and a commit."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from nakadipy.kafka import extra
from nakadipy.service import open_files
from nakadipy.service.logs import get_logger
from nakadipy.streams.errors import StateError, StreamsError
from nakadipy.streams.state.backend import Backend, BackendFactory, MemoryBackend
from nakadipy.streams.state.bulk_load import BulkLoader
from nakadipy.streams.state.changelog_values import for_changelog, from_changelog, kind_of
from nakadipy.streams.state.committed import SharedBackend
from nakadipy.streams.state.layouts import FORMAT, ChangelogEntries, KeyValueLayout, TaskTime
from nakadipy.streams.state.memory_budget import MemoryBudget
from nakadipy.streams.state.prefetching import Prefetcher
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.stores import STORE_CLASSES, Store
from nakadipy.streams.state.write_buffer import WriteBuffer, backend_failure
from nakadipy.support import clock
from nakadipy.support.text import printable

_WIPE_ENTRIES = 10_000
_EXPIRED_IN_A_COMMIT = 20_000
_FILES_BESIDE_TABLES = 6
_USUAL_TABLE_FILES = 5
"""Even a small database has four files in level 0 before it compacts them into a fifth."""


@dataclass(frozen=True)
class Folders:
    """Where RocksDB keeps its files, and whether stores that choose no backend use it.

    All databases under the root share the `budget`.
    """

    root: Path
    by_default: bool
    budget: MemoryBudget = field(default_factory=MemoryBudget)

    def make_room(self, copies: Iterable[tuple[StoreSpec, int]]) -> None:
        """Sees to it that these partitions of stores can be opened, or raises `SettingsError`.

        Running out of files later would fail a commit, or leave Kafka's clients unable to connect.
        """
        tables = [
            len(list(_folder_of(spec.name, partition, self).glob("*.sst")))
            for spec, partition in copies
            if _backend_of(spec, self) == "rocksdb"
        ]
        if tables:
            more = sum(_FILES_BESIDE_TABLES + max(_USUAL_TABLE_FILES, count) for count in tables)
            open_files.require(open_files.in_use() + more, "the stores of this instance's tasks")


class TaskState:
    """The open stores of one task: one partition of each store of its sub-topology.

    It exists before its `Task` does, while the changelogs are restored, and on its own for a
    standby. Beside its entries, each store has notes: short texts, such as how far it is restored,
    that are saved in its backend but not in its changelog.

    A damaged store opens empty if it can be filled again: from its changelog, or from its topic if
    it `is_global`.
    """

    def __init__(
        self,
        specs: Iterable[StoreSpec],
        partition: int,
        folders: Folders,
        *,
        is_global: bool = False,
    ) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self.partition = partition
        self.stores: dict[str, Store] = {}
        self.queried: set[str] = set()
        """The stores of which `committed` has given out a view."""
        self._loaded_until: dict[str, int] = {}
        self._folders = folders
        self._is_global = is_global
        self._write_buffers: dict[str, WriteBuffer] = {}
        self._backends: dict[str, Backend] = {}
        self._for_queries: dict[str, SharedBackend] = {}
        try:
            for name in self.specs:
                self._open(name)
            self.roll_back()
        except BaseException:
            self.close()
            raise

    @property
    def bulk_loader(self) -> BulkLoader:
        # Keeping it would make a cycle, and so hold the stores in memory after they are closed.
        return BulkLoader(self, self._folders.root, self._loaded_until)

    @property
    def logged(self) -> list[StoreSpec]:
        """The stores that have a changelog."""
        return [spec for spec in self.specs.values() if spec.changelog is not None]

    @property
    def has_logged_entries(self) -> bool:
        """Whether any store with a changelog holds data."""
        return any(
            next(self._write_buffers[spec.name].scan(b"D", b"E"), None) for spec in self.logged
        )

    @property
    def unsaved_entries(self) -> int:
        """How many writes are waiting in memory for the commit."""
        return sum(map(self._unsaved_in, self.specs))

    @property
    def has_expired_entries(self) -> bool:
        """Whether the last commit may have left expired entries for the next to delete."""
        return any(store.layout.expiry.is_behind for store in self.stores.values())

    def committed(self, name: str) -> Store:
        """Returns a view of a store without its unsaved writes, which any thread may read."""
        self.queried.add(name)
        spec = self.specs[name]
        return STORE_CLASSES[spec.kind](spec, WriteBuffer(name, self._for_queries[name]), self.time)

    def write_buffers_of(self, names: tuple[str, ...]) -> list[WriteBuffer]:
        """The present buffers of those of these stores that are the task's own."""
        return [buffer for name, buffer in self._write_buffers.items() if name in names]

    def is_in_rocksdb(self, name: str) -> bool:
        return _backend_of(self.specs[name], self._folders) == "rocksdb"

    def note(self, name: str, label: str) -> str | None:
        """Returns one of a store's notes, or None if it is not set."""
        found = self._write_buffers[name].get(b"M" + label.encode())
        return None if found is None else found.decode()

    def set_note(self, name: str, label: str, text: str) -> None:
        """Sets a note. It is saved in one write with the store's next changes."""
        self._write_buffers[name].put(b"M" + label.encode(), text.encode())

    def still_keeps(self, name: str, time_ms: int) -> bool:
        """Returns whether a window of this time is within the store's retention, if it has one."""
        layout = self.stores[name].layout
        return isinstance(layout, KeyValueLayout) or layout.keeps(time_ms)

    def restored_until(self, name: str) -> int:
        """Returns the first offset of its changelog that the store does not reflect yet."""
        return int(self.note(name, "offset") or 0)

    def set_restored_until(self, name: str, until: int) -> None:
        """Notes that offset. It is saved in one write with the store's next changes."""
        self.set_note(name, "offset", str(until))
        self.set_note(name, "saved", str(clock.now_ms()))

    def restore(self, name: str, entries: ChangelogEntries, until: int) -> None:
        """Applies and saves records of a store's changelog. `until` is the offset after them."""
        self.bulk_loader.end(name)
        layout = self.stores[name].layout
        layout.restore(from_changelog(self.specs[name], entries))
        # What a TTL ends is left to the running task, because only that can log the deletion.
        if not isinstance(layout, KeyValueLayout):
            layout.take_changes(_EXPIRED_IN_A_COMMIT + len(entries))
        self._save(name, until)

    def take_changes(
        self, share: float
    ) -> Iterator[tuple[StoreSpec, Mapping[bytes, bytes | None]]]:
        """Yields, for each store, the records that its changelog must get before the commit.

        Millions of entries can expire at once, so it deletes only this share of what a commit can
        take. On top come as many as were written, or expiry could fall ever further behind.
        """
        for name, spec in self.specs.items():
            most = math.ceil(_EXPIRED_IN_A_COMMIT * share / len(self.specs))
            changes = self.stores[name].layout.take_changes(most + self._unsaved_in(name))
            if changes and spec.changelog is not None:
                yield spec, for_changelog(spec, changes)

    def restamp_after(self, horizon_ms: int, now_ms: int) -> None:
        """Takes faulty timestamps off the rows, which would pass them on with each update."""
        for store in self.stores.values():
            if isinstance(store.layout, KeyValueLayout):
                store.layout.restamp_after(horizon_ms, now_ms)

    def drop_expired(self) -> None:
        """Deletes the windows that are past their retention, as their changelogs do themselves."""
        for name, spec in self.specs.items():
            if spec.kind != "key-value":
                self.stores[name].layout.take_changes()

    def save_unlogged(self) -> None:
        """Saves the stores that have no changelog. Call it before the commit.

        They cannot be restored, so after a crash it is better to apply a record twice than never.
        """
        for name, spec in self.specs.items():
            if spec.changelog is None:
                self._write_buffers[name].save()

    def save_logged(self, until: Mapping[str, int]) -> None:
        """Saves the stores that have a changelog. Call it after the commit.

        `until` has the next offset of each changelog topic that was written to.
        """
        for spec in self.logged:
            self._save(spec.name, until.get(spec.changelog_topic))

    def roll_back(self) -> None:
        """Drops the unsaved writes. The stores are new objects afterwards, and need a new task."""
        self.time = TaskTime(bounds_retention=True)  # nothing expires until its time is known
        for name in self.specs:
            self._start_write_buffer(name)

    def wipe(self, name: str) -> None:
        """Empties a store, so that it can be restored from the start."""
        self._loaded_until.pop(name, None)
        self._for_queries[name].close()
        remove_whole(_folder_of(name, self.partition, self._folders))
        backend = self._open(name)
        # A backend of the user's own has no folder of ours.
        while page := list(islice(backend.scan(b"D", b"U", False), _WIPE_ENTRIES)):
            backend.write(dict.fromkeys(key for key, _ in page))
        self._start_write_buffer(name)

    def reopen(self, name: str, open_again: Callable[[], Backend]) -> None:
        """Saves a store and closes its backend, and goes on with the one that `open_again` gives.

        Queries wait meanwhile, and do not fail.
        """
        self._write_buffers[name].save()
        try:
            self._backends[name] = self._for_queries[name].reopen(open_again)
        except Exception as error:
            raise backend_failure(name, error) from error
        self._start_write_buffer(name)

    def close(self) -> None:
        """Closes the backends. Unsaved writes are dropped."""
        self._loaded_until.clear()
        with ExitStack() as stack:
            for backend in self._for_queries.values():
                stack.callback(backend.close)

    def _open(self, name: str) -> Backend:
        spec = self.specs[name]
        is_restorable = self._is_global or spec.changelog is not None
        backend = self._backends[name] = _open(spec, self.partition, self._folders, is_restorable)
        self._for_queries[name] = SharedBackend(backend)
        return backend

    def _start_write_buffer(self, name: str) -> None:
        spec = self.specs[name]
        backend: Any = self._backends[name]
        prefetcher = Prefetcher(backend) if self.is_in_rocksdb(name) else None
        write_buffer = WriteBuffer(name, backend, prefetcher)
        _check_format(spec, write_buffer)
        self._write_buffers[name] = write_buffer
        self.stores[name] = STORE_CLASSES[spec.kind](spec, write_buffer, self.time)

    def _unsaved_in(self, name: str) -> int:
        return len(self._write_buffers[name].pending) + len(self.stores[name].layout.decoded)

    def _save(self, name: str, until: int | None) -> None:
        if until is not None:
            self.set_restored_until(name, until)
        self._write_buffers[name].save()


def remove_whole(folder: Path) -> None:
    """Deletes a folder as if in one step.

    It is renamed first, because a crash could otherwise leave a part that opens as if it were all.
    """
    doomed = folder.with_suffix(".removed")
    shutil.rmtree(doomed, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(doomed), ignore_errors=True)


def _folder_of(name: str, partition: int, folders: Folders) -> Path:
    return folders.root / name / str(partition)


def _backend_of(spec: StoreSpec, folders: Folders) -> str | BackendFactory:
    return spec.backend or ("rocksdb" if folders.by_default else "memory")


def _open(spec: StoreSpec, partition: int, folders: Folders, is_restorable: bool) -> Backend:
    choice = _backend_of(spec, folders)
    if choice == "memory":
        return MemoryBackend()
    try:
        if callable(choice):
            return choice(spec.name, partition)
        return _open_rocksdb(spec.name, partition, folders, is_restorable)
    except StreamsError:
        raise
    except Exception as error:
        raise backend_failure(spec.name, error) from error


def _open_rocksdb(name: str, partition: int, folders: Folders, is_restorable: bool) -> Backend:
    try:
        from nakadipy.streams.state.rocks import DamagedError, RocksBackend
    except ImportError:
        raise StateError(f"RocksDB stores need nakadipy's `kafka` extra: {extra.ADVICE}") from None
    folder = _folder_of(name, partition, folders)
    try:
        return RocksBackend(folder, folders.budget, is_restorable=is_restorable)
    except DamagedError as error:
        damage = printable(str(error), 300)
    if not is_restorable:
        raise StateError(
            f"store {name!r} is damaged, and has no changelog to restore it from: {damage}. Put "
            f"back a copy of {folder}, or delete that folder to start the partition empty"
        )
    get_logger().warning(
        "a store is restored from scratch",
        store=name,
        partition=partition,
        reason=f"its files are damaged: {damage}",
    )
    remove_whole(folder)
    return RocksBackend(folder, folders.budget, is_restorable=True)


def _check_format(spec: StoreSpec, write_buffer: WriteBuffer) -> None:
    ours = f"{kind_of(spec)} {FORMAT}".encode()
    if (found := write_buffer.get(b"Mformat")) is None:
        write_buffer.put(b"Mformat", ours)
    elif found != ours:
        raise StateError(
            f"store {spec.name!r} was written as {found.decode(errors='replace')!r}, and is opened "
            f"as {ours.decode()!r}. If a later nakadipy wrote it, upgrade; otherwise rename it"
        )
