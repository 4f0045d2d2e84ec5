"""Holds a table's updates back, and lets only the last of each key through."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
from sortedcontainers import SortedDict

from nakadipy.kafka.messages import Headers
from nakadipy.streams.errors import StateError
from nakadipy.streams.operators.tables import Lookup
from nakadipy.streams.records import LAST_TIME, NO_TIME, Change, Record
from nakadipy.streams.runtime.operator import NodeContext, Operator
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.plain import Envelopes, Serde
from nakadipy.streams.state.codec import load_state
from nakadipy.streams.state.timestamped import Row, TimestampedKeyValueStore

_ON_A_BACKLOG = ". Its clock waits for a partition that is behind, so it must hold more than usual"


@dataclass(frozen=True)
class Suppression:
    """The parameters of a `suppress` step. A bound that was not given is infinite."""

    store: str
    value_serde: Serde
    wait_ms: int
    from_window_end: bool
    """Whether the wait runs from the window's end, and not from the key's first update."""
    max_records: float
    max_bytes: float
    emits_when_full: bool

    @property
    def values(self) -> BoundSerde:
        return checked_serde(self.value_serde, "value", f"store {self.store!r}")


class _BufferedUpdate(msgspec.Struct, array_like=True, gc=False):
    """A key's entry in the store: its latest value, and the last one that later steps saw."""

    since_ms: int
    new: bytes | None
    last_emitted: bytes | None
    headers: Headers


_decode = msgspec.msgpack.Decoder(_BufferedUpdate).decode


@dataclass(frozen=True)
class BufferedUpdates(Envelopes):
    """The value serde of a `suppress` step's store."""

    inner: Serde

    def with_contents(self, data: bytes, change: Callable[[bytes], bytes]) -> bytes:
        held = _decode(data)
        new, last = (None if it is None else change(it) for it in (held.new, held.last_emitted))
        return msgspec.msgpack.encode(msgspec.structs.replace(held, new=new, last_emitted=last))

    def value_in(self, data: bytes) -> bytes | None:
        return _decode(data).new


class SuppressOperator(Operator):
    """Keeps each key's latest update in a store until its wait is over.

    `_sizes` is an index of the store in memory, rebuilt at the start. It has the size of each
    entry, in the order of release: by the time from which the entry waits, and then by its key.
    """

    def __init__(self, context: NodeContext, rule: Suppression) -> None:
        super().__init__(context)
        self._rule = rule
        self._values = rule.values
        self._store = TimestampedKeyValueStore(context.store(rule.store))
        self._sizes: SortedDict[tuple[int, bytes], int] = SortedDict()
        self._bytes = 0
        self._clock = context.clock(rule.store)
        self._slices = context.task.slices

    def start(self) -> None:
        horizon_ms = LAST_TIME if self._rule.from_window_end else self.context.task.horizon_ms()
        for key, data in self._store.all_bytes():
            held, stored = _decode(data), data
            if held.since_ms > horizon_ms:  # or a faulty timestamp would silence the key for good
                held.since_ms = 0
                self._store.put_bytes(key, stored := msgspec.msgpack.encode(held), 0)
            self._count(held.since_ms, key, stored)

    def process(self, record: Record) -> None:
        key, new = self._store.codec.dump_key(record.key), self._values.dump(record.value.new)
        earlier, _ = self._store.get_bytes(key)
        if earlier is not None:
            held = msgspec.structs.replace(_decode(earlier), new=new, headers=record.headers)
        else:
            since_ms = record.key.end_ms if self._rule.from_window_end else record.timestamp_ms
            held = _BufferedUpdate(
                since_ms, new, self._values.dump(record.value.old), record.headers
            )
        data = msgspec.msgpack.encode(held)
        self._store.put_bytes(key, data, record.timestamp_ms)
        self._count(held.since_ms, key, data)
        self.advance(record.timestamp_ms)
        is_due = self._slices.is_cut and held.since_ms <= self._clock.now_ms - self._rule.wait_ms
        if is_due and (held.since_ms, key) in self._sizes:  # the record may go on to look it up
            self._release((held.since_ms, key))
        while len(self._sizes) > self._rule.max_records or self._bytes > self._rule.max_bytes:
            if not self._rule.emits_when_full:
                if self._slices.is_closing:  # it would have released more, but for the cut
                    break
                raise StateError(
                    f"{self._rule.store!r} is full, with {len(self._sizes):,} keys and "
                    f"{self._bytes:,} bytes held back; raise its max_records or max_bytes"
                    + (_ON_A_BACKLOG if self._clock.seen_ms > self._clock.now_ms else "")
                )
            self._release(self._sizes.peekitem(0)[0])

    def advance(self, now_ms: int) -> None:
        due_ms = self._clock.observe(now_ms) - self._rule.wait_ms
        if self._sizes and self._sizes.peekitem(0)[0][0] <= due_ms:
            for place in self._slices.take(self._due(due_ms), self._slices.headers):
                self._release(place)

    def earliest_result_ms(self) -> int | None:
        if not self._sizes:
            return None
        (since_ms, key), _ = self._sizes.peekitem(0)
        return self._store.codec.load_key(key).start_ms if self._rule.from_window_end else since_ms

    def _count(self, since_ms: int, key: bytes, data: bytes) -> None:
        size = self._store.size_of(key, data)
        self._bytes += size - self._sizes.get((since_ms, key), 0)
        self._sizes[since_ms, key] = size

    def _due(self, due_ms: int) -> Iterator[tuple[int, bytes]]:
        while self._sizes and (place := self._sizes.peekitem(0)[0])[0] <= due_ms:
            yield place

    def _release(self, place: tuple[int, bytes]) -> None:
        _, key = place
        self._bytes -= self._sizes.pop(place)
        data, timestamp_ms = self._store.get_bytes(key)
        assert data is not None
        held = _decode(data)
        self._store.delete(key)
        if held.new is not None or not self._rule.from_window_end:
            # The old value is the one that later steps last saw, not that of the last update.
            change = Change(
                load_state(self._values, held.new), load_state(self._values, held.last_emitted)
            )
            self.forward(
                Record(self._store.codec.load_key(key), change, timestamp_ms, held.headers)
            )


def last_emitted(context: NodeContext, rule: Suppression, unsuppressed: Lookup) -> Lookup:
    """Returns a lookup that gives a key's last emitted value while an update is held back."""
    store, values = TimestampedKeyValueStore(context.store(rule.store)), rule.values

    def look_up(key: object) -> Row | None:
        data, _ = store.get_bytes(store.codec.dump_key(key))
        if data is None:
            return unsuppressed(key)
        value = load_state(values, _decode(data).last_emitted)
        return None if value is None else (value, NO_TIME)

    return look_up
