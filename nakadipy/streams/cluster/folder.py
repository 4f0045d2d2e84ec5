"""An application's state folder: `instance.json`, and `stores/<store>/<partition>`.

With `streams run --processes`, the first process uses it as a lone instance would. Each of the
others has such a folder of its own within it, `processes/<number>`.
"""

import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import filelock
import msgspec

from nakadipy.streams.errors import StateError
from nakadipy.streams.state.memory_budget import DEFAULT_BYTES, MemoryBudget
from nakadipy.streams.state.task_state import Folders, remove_whole

_FORMAT = 1
_UNUSED_SECS = 600


class _InstanceFile(msgspec.Struct):
    format: int
    id: str = ""


class StateFolder:
    """The folder of one application on this machine. A lock keeps it to one instance at a time."""

    def __init__(
        self,
        state_dir: Path,
        application_id: str,
        memory_bytes: int = DEFAULT_BYTES,
        process: int = 0,
    ) -> None:
        self.path = state_dir.expanduser().absolute() / application_id
        self._processes = self.path / "processes"
        if process:
            self.path = self._processes / str(process)
        self._folder_of = partial(StateFolder, state_dir, application_id, memory_bytes)
        self.stores = self.path / "stores"
        self.for_tasks = Folders(self.stores, by_default=True, budget=MemoryBudget(memory_bytes))
        self._lock = filelock.FileLock(self.path / "lock", thread_local=False)
        self._unused_since: dict[Path, float] = {}

    def open(self) -> str:
        """Lock the folder, and return the instance's id, which lasts as long as the folder."""
        with self._locking():
            described = self.path / "instance.json"
            if not described.exists():
                unfinished = described.with_suffix(".new")
                with unfinished.open("wb", buffering=0) as file:
                    file.write(msgspec.json.encode(_InstanceFile(_FORMAT, uuid.uuid4().hex)))
                    os.fsync(file.fileno())  # or a power cut could leave it empty
                unfinished.replace(described)
            return _read_id(described)

    def close(self) -> None:
        self._lock.release()

    def clear(self) -> None:
        """Delete the stores and the instance's id. No instance may be using the folder."""
        if self.path.exists():
            with self._locking():
                self._drop_processes(1)
                if self.stores.exists():
                    shutil.rmtree(self.stores)
                (self.path / "instance.json").unlink(missing_ok=True)
            self.close()

    def keep_processes(self, count: int) -> None:
        """Delete the folders of an earlier run with more processes. Nothing else would."""
        if self._processes.exists():
            with self._locking():
                self._drop_processes(count)
            self.close()

    def drop_unused(self, restorable: Collection[str], in_use: Collection[tuple[str, int]]) -> None:
        """Delete the copies of stores whose partitions have long been with another instance.

        A copy is kept for ten minutes, in case its partition comes back.

        Args:
            restorable: The names of the stores that have a changelog. No other is ever deleted.
            in_use: The store and the partition of each copy that is open.
        """
        now, held = time.monotonic(), {self.stores / name / str(number) for name, number in in_use}
        copies = (copy for name in restorable for copy in (self.stores / name).glob("*"))
        self._unused_since = {c: self._unused_since.get(c, now) for c in copies if c not in held}
        for copy, since in self._unused_since.items():
            if now - since >= _UNUSED_SECS:
                remove_whole(copy)

    def _drop_processes(self, first: int) -> None:
        for path in list(self._processes.glob("*")):
            if path.name.isdecimal() and int(path.name) >= first:
                with closing(self._folder_of(int(path.name))) as folder, folder._locking():
                    remove_whole(path)

    @contextmanager
    def _locking(self) -> Iterator[None]:
        """Take the lock. It is still held after the block, unless the block fails."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StateError(
                f"another instance is using {self.path}; give each its own NAKADION_STATE_DIR"
            ) from None
        except OSError as error:
            raise self._unusable(error) from None
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise self._unusable(error) from None
            raise

    def _unusable(self, error: OSError) -> StateError:
        return StateError(f"cannot use {self.path}: {error.strerror}. Change NAKADION_STATE_DIR")


def _read_id(described: Path) -> str:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        instance = msgspec.json.decode(described.read_bytes(), type=_InstanceFile)
        if instance.format == _FORMAT and instance.id.isalnum():
            return instance.id
    raise StateError(
        f"{described.parent} is not a state folder of format {_FORMAT}. If a later nakadipy wrote "
        "it, upgrade; otherwise delete it, and its stores are restored from their changelogs"
    )
