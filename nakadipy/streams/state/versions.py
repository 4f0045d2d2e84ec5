"""How a versioned table keeps its rows and their history. This is state format 1.

The latest rows are in an ordinary key-value store, so all that reads a table can read these. The
history is an undo log in a window store. Each update leaves an entry there, under its key and its
own time, with what the key held *until* that time. So:

- A key's row at some time is in its first entry after that time, or else is its latest row.
- No question about a time needs the entries up to that time, which can be deleted oldest first.
  A row that never changes again ends up with no entry.

The window store has no retention, and the deletions are logged. Kafka's retention would go by the
wall clock, and could take history from the changelog that a lagging stream still needs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.serdes.plain import Envelopes, Serde
from nakadipy.streams.state.layouts import STAMP_BYTES, stamped, unstamped
from nakadipy.streams.state.stores import KeyValueStore, WindowStore
from nakadipy.streams.state.timestamped import Row

_HAD_ROW = b"\x01"
_NO_ROW = stamped(b"", 0)
_DELETED_IN_A_COMMIT = 5000


@dataclass(frozen=True)
class EarlierRows(Envelopes):
    """The value serde of a history. An entry is empty, or is a 1 followed by the row's bytes."""

    inner: Serde

    def with_contents(self, data: bytes, change: Callable[[bytes], bytes]) -> bytes:
        return data and _HAD_ROW + change(data[len(_HAD_ROW) :])


class VersionedStore:
    """The rows of one task's versioned table, at present and in the past."""

    def __init__(self, rows: KeyValueStore[Any, Any], history: WindowStore[Any, Any]) -> None:
        self._codec = rows.codec
        self._rows = rows.layout
        self._history = history.layout
        self._deleted_before_ms = 0
        self._added = 0

    def at(self, key: Any, time_ms: int) -> Row | None:
        """Returns the row at this time, or a later one if the history does not go back so far."""
        stored, _ = self._version(self._codec.dump_key(key), time_ms)
        return None if stored is None else self._codec.load(stored)[:2]

    def is_unchanged_since(self, key: Any, time_ms: int) -> bool:
        """Returns whether the key has a row now, and has had it from this time on."""
        latest = self._rows.get(self._codec.dump_key(key))
        return latest is not None and self._codec.timestamp(latest) <= time_ms

    def put(self, key: Any, value: Any, time_ms: int) -> tuple[bool, Any]:
        """Sets the row from this time until the key's next version.

        Returns whether it is the latest version, and if so, the value that it replaces.
        """
        data, stored = self._codec.dump_key(key), self._codec.dump(value, time_ms)
        earlier, until_ms = self._version(data, time_ms)
        if earlier is not None and (since_ms := self._codec.timestamp(earlier)) > time_ms:
            earlier, until_ms = None, since_ms  # that row is from before the table had a history
        if self._history.get(data, time_ms) is None:  # or it replaces a version of the same time
            self._add(data, time_ms, earlier)
        if until_ms is not None:
            self._add(data, until_ms, stored)
            return False, None
        self._rows.put(data, stored)
        return True, self._codec.value(earlier)

    def delete_before(self, time_ms: int) -> None:
        """Deletes as much of the history before this time as suits one commit.

        That is more than was added since the last call, or it could fall ever further behind.
        """
        most, self._added = self._added + _DELETED_IN_A_COMMIT, 0
        entries = list(islice(self._history.by_time(self._deleted_before_ms, time_ms - 1), most))
        for entry in entries:
            self._history.put(entry.key, entry.time_ms, 0, None)
        self._deleted_before_ms = entries[-1].time_ms if len(entries) == most else time_ms

    def delete_after(self, time_ms: int) -> None:
        """Deletes the entries that faulty timestamps have left, which would outrank all updates."""
        for entry in self._history.by_time(time_ms + 1, LAST_TIME):
            self._history.put(entry.key, entry.time_ms, 0, None)

    def _version(self, key: bytes, time_ms: int) -> tuple[bytes | None, int | None]:
        """Returns the stored row at a time, and when it was replaced if it has been."""
        latest = self._rows.get(key)
        if latest is not None and self._codec.timestamp(latest) <= time_ms:
            return latest, None
        if (entry := next(self._history.of_key(key, time_ms + 1, LAST_TIME), None)) is None:
            return latest, None
        data, since_ms = unstamped(entry.stored)
        return stamped(data[len(_HAD_ROW) :] if data else None, since_ms), entry.time_ms

    def _add(self, key: bytes, until_ms: int, stored: bytes | None) -> None:
        self._added += 1
        if stored is None:
            self._history.put(key, until_ms, 0, _NO_ROW)
        else:
            entry = stored[:STAMP_BYTES] + _HAD_ROW + stored[STAMP_BYTES:]
            self._history.put(key, until_ms, 0, entry)
