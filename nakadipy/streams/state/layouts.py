"""How entries are laid out in a backend and in a changelog. This is state format 1.

A backend's keys start with D for data, T for the index by time, or M for the store's metadata. A
changelog has only the data, from which a restore rebuilds the rest.

Arguments named `stored` are stamped values: a format byte, a timestamp, and the serde's bytes.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, starmap
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from nakadipy.streams.errors import StateError
from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.state.write_buffer import WriteBuffer

P = TypeVar("P")

ChangelogEntries: TypeAlias = Sequence[tuple[bytes, bytes | None]]

FORMAT = 1
STAMP = struct.Struct(">Bq")
STAMP_BYTES = STAMP.size
_TIME = struct.Struct(">Q")
_TIME_AND_RANK = struct.Struct(">QQ")


@dataclass(slots=True)
class TaskTime:
    """The times that a task shares with its stores."""

    record_ms: int = 0
    """The timestamp of the record that a processor is working on. Its writes get this time."""
    stream_ms: int = NO_TIME
    """Stream time: `latest_ms`, as far as the watermarks allow. TTLs run by it."""
    latest_ms: int = NO_TIME
    """The latest timestamp that the task has seen."""
    limit_ms: int = LAST_TIME
    """The task's lowest watermark."""
    bounds_retention: bool = False
    """Whether windows expire no faster than stream time and `held_ms`, whatever a store holds."""
    held_ms: Callable[[], int] = lambda: LAST_TIME
    """Gives the time of the task's earliest clock that is held back."""
    marks: Mapping[str, int] = field(default_factory=dict)
    """The task's metadata, for the `closed_mark` of each store."""


def closed_mark(store: str) -> str:
    """The name under which a task notes up to which window a store's results have been emitted."""
    return f"{store} closed"


def stamped(value: bytes | None, timestamp_ms: int) -> bytes | None:
    """Puts the format and a timestamp in front of a value. None, a deletion, stays None."""
    return None if value is None else STAMP.pack(FORMAT, timestamp_ms) + value


def unstamped(stored: bytes) -> tuple[bytes, int]:
    """Splits a stamped value into the serde's bytes and the timestamp."""
    if len(stored) < STAMP_BYTES or stored[0] != FORMAT:
        raise other_format()
    return stored[STAMP_BYTES:], STAMP.unpack_from(stored)[1]


def other_format() -> StateError:
    return StateError(
        f"an entry is not in state format {FORMAT}. If a later nakadipy wrote it, upgrade"
    )


def other_kind(name: str) -> StateError:
    return StateError(
        f"the changelog of store {name!r} was written by another kind of store. "
        "Go back to that kind, or rename the store to start empty"
    )


def _damaged(name: str) -> StateError:
    return StateError(
        f"the local state of store {name!r} is damaged. Delete the task's state folder"
    )


class _Expiry:
    """Walks a store's index by time, and gives its expired keys a slice at a time."""

    def __init__(self, write_buffer: WriteBuffer) -> None:
        self.is_behind = False
        self.through_ms = NO_TIME
        self._write_buffer = write_buffer
        self._start = _index_range(0, 0)[0]

    def take(self, through_ms: int, most: int | None) -> list[bytes]:
        """Returns the next index keys up to this time, which can have been set back."""
        _, stop = _index_range(0, through_ms)
        keys = [key for key, _ in islice(self._write_buffer.scan(self._start, stop), most)]
        self.is_behind, self.through_ms = len(keys) == most, through_ms
        self._start = keys[-1] + b"\0" if self.is_behind else stop
        return keys


class _Decoded(Generic[P]):
    """A layout's entries that are not encoded yet. See `aggregates`, which fills `decoded`.

    Attributes:
        decoded: The value, the timestamp and None, by the entry's place.
        encode: Makes a stamped value of the first two.
    """

    def __init__(self, write_buffer: WriteBuffer) -> None:
        self.decoded: dict[P, tuple[Any, int, None]] = {}
        self.encode: Callable[[Any, int], bytes | None] = stamped
        self._write_buffer = write_buffer

    def _encode_all(self, put: Callable[[P, bytes | None], object]) -> None:
        entries, encode = self.decoded.copy(), self.encode
        self.decoded.clear()
        was_written = self._write_buffer.was_written  # a processor that only reads may cause this
        for place, (value, timestamp_ms, _) in entries.items():
            put(place, encode(value, timestamp_ms))
        self._write_buffer.was_written = was_written


class KeyValueLayout(_Decoded[bytes]):
    """One entry for each key. With a TTL, an entry expires that long after its timestamp.

    An expired entry is hidden at once, and deleted at a later commit with the help of the index.
    """

    def __init__(self, write_buffer: WriteBuffer, time: TaskTime, ttl_ms: int | None) -> None:
        super().__init__(write_buffer)
        self._time = time
        self._ttl_ms = ttl_ms
        self.expiry = _Expiry(write_buffer)
        self._changes: dict[bytes, bytes | None] = {}
        if bool(ttl_ms) != bool(write_buffer.get(b"Mindexed")):
            self._index_anew()

    def get(self, key: bytes) -> bytes | None:
        if key in self.decoded:
            self._encode_all(self.put)
        stored = self._write_buffer.get(b"D" + key)
        return None if self._ttl_ms and stored and self._has_expired(stored) else stored

    def read_ahead(self, keys: Iterable[bytes | None]) -> None:
        """Prepares for a `get` of each of these keys, in this order."""
        decoded = self.decoded
        wanted = [b"D" + it for it in keys if it not in decoded and it is not None]
        self._write_buffer.read_ahead(wanted)

    def put(self, key: bytes, stored: bytes | None) -> None:
        if key in self.decoded:
            self._encode_all(self.put)
        if self._ttl_ms and stored and self._has_expired(stored):
            stored = None
        self._changes[key] = stored
        if self._ttl_ms:
            self._index(key, stored)
        self._write_buffer.put(b"D" + key, stored)

    def restore(self, entries: ChangelogEntries) -> None:
        """Applies records of the changelog, without noting them as changes to be logged."""
        if not self._ttl_ms:
            self._write_buffer.put_all({b"D" + key: stored for key, stored in entries})
            return
        for key, stored in entries:
            self._index(key, stored)
            self._write_buffer.put(b"D" + key, stored)

    def _index(self, key: bytes, stored: bytes | None) -> None:
        if earlier := self._write_buffer.get(b"D" + key):
            self._write_buffer.put(_expiry_key(key, earlier), None)
        if stored:
            self._write_buffer.put(_expiry_key(key, stored), b"")

    def scan(
        self, start: bytes, stop: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, bytes]]:
        self._encode_all(self.put)
        entries = self._write_buffer.scan(
            b"D" + start, b"E" if stop is None else b"D" + stop, reverse
        )
        return (
            (key[1:], stored)
            for key, stored in entries
            if not (self._ttl_ms and self._has_expired(stored))
        )

    def take_changes(self, most_expired: int | None = None) -> dict[bytes, bytes | None]:
        """Deletes what has expired, and returns the changelog's records since the last call.

        They include those deletions, or the changelog would keep what the store has dropped.
        """
        if self.decoded:  # all at once, as only a store without a TTL has any
            encode, entries = self.encode, self.decoded.items()
            encoded = {key: encode(value, time_ms) for key, (value, time_ms, _) in entries}
            self.decoded.clear()
            self._changes |= encoded
            self._write_buffer.put_all({b"D" + key: stored for key, stored in encoded.items()})
        if self._ttl_ms:
            for index_key in self.expiry.take(self._time.stream_ms - self._ttl_ms, most_expired):
                self._write_buffer.put(index_key, None)
                key = index_key[1 + _TIME.size :]
                if self.get(key) is None:
                    self.put(key, None)
        changes, self._changes = self._changes, {}
        return changes

    def restamp_after(self, horizon_ms: int, now_ms: int) -> None:
        """Gives the entries from beyond the horizon a time that moves no clock, if they can."""
        for key, stored in self.scan(b"", None, reverse=False):
            value, time_ms = unstamped(stored)
            if time_ms > horizon_ms:
                self.put(key, stamped(value, now_ms if self._ttl_ms else 0))

    def _index_anew(self) -> None:
        """Builds or removes the index, for a store that has gained or lost its TTL."""
        write_buffer = self._write_buffer
        for index_key, _ in write_buffer.scan(b"T", b"U"):
            write_buffer.put(index_key, None)
        if self._ttl_ms:
            for key, stored in write_buffer.scan(b"D", b"E"):
                write_buffer.put(_expiry_key(key[1:], stored), b"")
        write_buffer.put(b"Mindexed", b"1" if self._ttl_ms else None)

    def _has_expired(self, stored: bytes) -> bool:
        assert self._ttl_ms is not None
        return unstamped(stored)[1] + self._ttl_ms <= self._time.stream_ms


class WindowEntry(NamedTuple):
    """One entry of a `WindowLayout`."""

    key: bytes
    time_ms: int
    rank: int
    stored: bytes


class WindowLayout(_Decoded[tuple[bytes, int]]):
    """Entries by key, time and rank, for window stores and session stores.

    For a window, the time is its start, and the rank is a sequence number among duplicates or else
    0. For a session, the time is its end, and the rank is its start.

    Each entry is written twice: by key and then time, and without its value in an index by time.
    The layout's clock is the latest time put into it. An entry `retention_ms` or more behind the
    clock is hidden at once, and deleted at a later commit. But it stays for as long as `time` says
    that records for it may still come, or that its final result has yet to be emitted.

    An entry may wait in `decoded`, by its key and time, only if that time is after `old_through_ms`
    and not after `clock_ms`. Putting it then neither moves the clock nor can be refused.
    """

    def __init__(
        self, write_buffer: WriteBuffer, retention_ms: int, time: TaskTime | None = None
    ) -> None:
        self._time = time or TaskTime()
        self._closed_mark = closed_mark(write_buffer.name)
        super().__init__(write_buffer)
        self._retention_ms = retention_ms
        self.expiry = _Expiry(write_buffer)
        self._changes: dict[bytes, bytes | None] = {}
        self._saved_clock = write_buffer.get(b"Mclock") or _TIME_AND_RANK.pack(0, 0)
        if len(self._saved_clock) != _TIME_AND_RANK.size:
            raise _damaged(write_buffer.name)
        self.clock_ms, self.next_rank = _TIME_AND_RANK.unpack(self._saved_clock)
        if self.clock_ms > LAST_TIME:
            raise _damaged(write_buffer.name)
        self.old_through_ms = self.clock_ms - retention_ms
        self._at_save = -1, LAST_TIME
        """The number of a save, and the clock at that time. The backend then had nothing later."""

    def get(self, key: bytes, time_ms: int, rank: int = 0) -> bytes | None:
        if self.decoded and (key, time_ms) in self.decoded:
            self._encode_all(self._put_at)
        if time_ms < 0 or (time_ms <= self.old_through_ms and time_ms <= self._expired_through()):
            return None
        data_key = b"D" + _delimited(key) + _TIME_AND_RANK.pack(time_ms, rank)
        buffer, (saves, saved_ms) = self._write_buffer, self._at_save
        is_new = time_ms > saved_ms and saves == buffer.saves  # as most windows of a backlog are
        return buffer.pending.get(data_key) if is_new else buffer.get(data_key)

    def put(self, key: bytes, time_ms: int, rank: int, stored: bytes | None) -> bool:
        """Writes or deletes an entry. Returns False, and does neither, if it is too old to keep."""
        if self.decoded:
            self._encode_all(self._put_at)
        if kept := self._apply(key, time_ms, rank, stored):
            self._changes[key + _TIME_AND_RANK.pack(time_ms, rank)] = stored
        return kept

    def keeps(self, time_ms: int) -> bool:
        """Returns whether an entry of this time is within the retention."""
        return time_ms >= self._visible_from(0)

    def restore(self, entries: ChangelogEntries) -> None:
        """Applies records of the changelog, without noting them as changes to be logged."""
        for key, stored in entries:
            if len(key) < _TIME_AND_RANK.size:
                raise other_kind(self._write_buffer.name)
            time_ms, rank = _TIME_AND_RANK.unpack(key[-_TIME_AND_RANK.size :])
            if time_ms > LAST_TIME or rank > LAST_TIME:  # such a clock would expire everything
                raise other_kind(self._write_buffer.name)
            self._apply(key[: -_TIME_AND_RANK.size], time_ms, rank, stored)

    def of_key(
        self, key: bytes, from_ms: int, to_ms: int, reverse: bool = False
    ) -> Iterator[WindowEntry]:
        """Yields one key's entries from `from_ms` to `to_ms`, both included, by time and rank."""
        if self.decoded:
            self._encode_all(self._put_at)
        prefix = b"D" + _delimited(key)
        start, stop = _time_range(prefix, self._visible_from(from_ms), to_ms)
        return (
            _entry(key, found, stored)
            for found, stored in self._write_buffer.scan(start, stop, reverse)
        )

    def by_time(
        self, from_ms: int, to_ms: int, reverse: bool = False, *, after: bytes | None = None
    ) -> Iterator[WindowEntry]:
        """Yields the entries of all keys in this range, by time, key and rank.

        At `from_ms`, it begins behind the key `after` if that is given.
        """
        self._encode_all(self._put_at)
        start, stop = _index_range(self._visible_from(from_ms), to_ms)
        if after is not None:
            start = max(start, b"T" + _TIME.pack(from_ms) + _delimited(after) + b"\xff")
        return starmap(
            _indexed_entry, self._write_buffer.scan_index(start, stop, reverse, _data_key)
        )

    def take_changes(self, most_expired: int | None = None) -> dict[bytes, bytes | None]:
        """Deletes what has expired, and returns the changelog's records since the last call.

        They leave out those deletions, because the changelog topic has a retention of its own.
        """
        self._encode_all(self._put_at)
        for index_key in self.expiry.take(self._expired_through(), most_expired):
            self._write_buffer.put(index_key, None)
            self._write_buffer.put(_data_key(index_key), None)
        if (clock := _TIME_AND_RANK.pack(self.clock_ms, self.next_rank)) != self._saved_clock:
            self._write_buffer.put(b"Mclock", clock)
            self._saved_clock = clock
        changes, self._changes = self._changes, {}
        return changes

    def _put_at(self, place: tuple[bytes, int], stored: bytes | None) -> None:
        self.put(place[0], place[1], 0, stored)

    def _apply(self, key: bytes, time_ms: int, rank: int, stored: bytes | None) -> bool:
        time, order, delimited = _TIME.pack(time_ms), _TIME.pack(rank), _delimited(key)
        if time_ms > self.clock_ms:
            if self._at_save[0] != self._write_buffer.saves:
                self._at_save = self._write_buffer.saves, self.clock_ms
            self.clock_ms, self.old_through_ms = time_ms, time_ms - self._retention_ms
        if rank >= self.next_rank:
            self.next_rank = rank + 1
        if time_ms <= self.old_through_ms and time_ms <= self._expired_through():
            return False
        self._write_buffer.put(b"D" + delimited + time + order, stored)
        self._write_buffer.put(b"T" + time + delimited + order, None if stored is None else b"")
        return True

    def _visible_from(self, time_ms: int) -> int:
        return max(time_ms, self._expired_through() + 1)

    def _expired_through(self) -> int:
        time, clock_ms = self._time, self.clock_ms
        if time.bounds_retention:
            clock_ms = min(clock_ms, time.stream_ms, time.held_ms())
        through_ms = min(
            clock_ms - self._retention_ms, time.marks.get(self._closed_mark, LAST_TIME)
        )
        # What only waits for its deletion must not come back when a clock begins to be held.
        return max(through_ms, self.expiry.through_ms) if self.expiry.is_behind else through_ms


def time_in_changelog_key(key: bytes) -> int:
    """Returns the window's start, or the session's end, from a key of their changelog."""
    return int.from_bytes(key[-_TIME_AND_RANK.size : -_TIME.size])


def _entry(key: bytes, data_key: bytes, stored: bytes) -> WindowEntry:
    time_ms, rank = _TIME_AND_RANK.unpack(data_key[-_TIME_AND_RANK.size :])
    return WindowEntry(key, time_ms, rank, stored)


def _indexed_entry(index_key: bytes, stored: bytes) -> WindowEntry:
    data_key = _data_key(index_key)
    key = data_key[1 : -_TIME_AND_RANK.size - 2].replace(b"\0\xff", b"\0")
    return _entry(key, data_key, stored)


def _delimited(key: bytes) -> bytes:
    """Escapes and terminates a key, so that it sorts as before and is a prefix of no other."""
    return key.replace(b"\0", b"\0\xff") + b"\0\0"


def _data_key(index_key: bytes) -> bytes:
    size = _TIME.size
    return b"D" + index_key[1 + size : -size] + index_key[1 : 1 + size] + index_key[-size:]


def _expiry_key(key: bytes, stored: bytes) -> bytes:
    if (timestamp_ms := unstamped(stored)[1]) < 0:
        raise other_format()
    return b"T" + _TIME.pack(timestamp_ms) + key


def _index_range(from_ms: int, to_ms: int) -> tuple[bytes, bytes]:
    return _time_range(b"T", from_ms, to_ms)


def _time_range(prefix: bytes, from_ms: int, to_ms: int) -> tuple[bytes, bytes]:
    start, stop = (min(max(0, time_ms), LAST_TIME + 1) for time_ms in (from_ms, to_ms + 1))
    return prefix + _TIME.pack(start), prefix + _TIME.pack(stop)
