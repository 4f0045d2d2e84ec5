"""Versioned tables, and the join that gives a record the row of its own time.

A table's history starts a fixed time behind the table's clock. Two things keep that start from
passing a record that still needs the history:

- It follows stream time too, which the watermarks of all the task's inputs hold back. So a table
  can be loaded far ahead of its stream, and loses nothing until the stream has caught up.
- It waits for the records that a join holds for its grace. In return the join lets a record go
  once the history is due to pass it, since no update could change its row after that. The
  histories that the task's later joins will need for those records wait too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from nakadipy.kafka.messages import Headers
from nakadipy.streams.operators.tables import RowTransform, TableMapOperator
from nakadipy.streams.records import NO_TIME, Change, Record
from nakadipy.streams.runtime.operator import NodeContext, Operator, PlanData, TaskContext
from nakadipy.streams.runtime.stranding import holding_mark
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.plain import Envelopes, Serde
from nakadipy.streams.state.codec import load_state
from nakadipy.streams.state.timestamped import JoinStore
from nakadipy.streams.state.versions import VersionedStore


class Backdated(Change, frozen=True, gc=False):
    """A change of a row's past: the key has a later version already. It has no old value."""


@dataclass(frozen=True)
class Versions(PlanData):
    """Where a versioned table's rows are found. `rows` and `history` name its stores."""

    rows: str
    history: str
    history_ms: int
    transforms: tuple[RowTransform, ...] = ()
    """The steps without a store that lead from the stored table to this one."""

    @property
    def stores(self) -> tuple[str, ...]:
        return self.rows, self.history


@dataclass(frozen=True)
class Grace:
    """How long a join holds its stream's records, and the store in which it does so."""

    store: str
    value_serde: Serde
    grace_ms: int
    later_tables: tuple[Versions, ...] = ()
    """The versioned tables in which the join's results are looked up in their turn."""


class _WaitingRecord(msgspec.Struct, array_like=True, gc=False):
    value: bytes
    headers: Headers


_decode = msgspec.msgpack.Decoder(_WaitingRecord).decode


@dataclass(frozen=True)
class WaitingRecords(Envelopes):
    """The value serde of the store of a join with a grace."""

    inner: Serde

    def with_contents(self, data: bytes, change: Callable[[bytes], bytes]) -> bytes:
        held = _decode(data)
        return msgspec.msgpack.encode(_WaitingRecord(change(held.value), held.headers))


class _History:
    """One task's versioned table, and how far back it goes. The table and its joins share it.

    Attributes:
        delaying: The joins with a grace whose waiting records will need the history.
    """

    def __init__(self, task: TaskContext, versions: Versions) -> None:
        stores: dict[str, Any] = task.state.stores
        self.store = VersionedStore(stores[versions.rows], stores[versions.history])
        self.delaying: list[DelayedLookupOperator] = []
        self._task = task
        self._versions = versions
        self._mark = f"{versions.history} start"

    @classmethod
    def of(cls, context: NodeContext, versions: Versions) -> "_History":
        shared = context.task.shared
        if versions.history not in shared:
            shared[versions.history] = cls(context.task, versions)
        history: _History = shared[versions.history]
        return history

    def due_start_ms(self) -> int:
        """Where the history would start if no join held a record."""
        time, clock = self._task.state.time, self._task.clocks.by_name[self._versions.history]
        return min(clock.now_ms, time.stream_ms, time.held_ms()) - self._versions.history_ms

    def start_ms(self) -> int:
        """The earliest time that the history covers. It never goes back, even with more history."""
        marks = self._task.metadata
        start_ms = min((self.due_start_ms(), *(it.joined_through_ms for it in self.delaying)))
        marks[self._mark] = start_ms = max(start_ms, marks.get(self._mark, NO_TIME))
        return start_ms

    def drop_late(self, context: NodeContext, record: Record) -> None:
        clock_ms = self._task.clocks.by_name[self._versions.history].now_ms
        context.drop_late(record, clock_ms, max(0, clock_ms - record.timestamp_ms))


class VersionedTableOperator(Operator):
    """Turns records into a versioned table's changes. One from before its history is late."""

    def __init__(self, context: NodeContext, versions: Versions) -> None:
        super().__init__(context)
        self._clock = context.clock(versions.history)
        self._history = _History.of(context, versions)

    def start(self) -> None:
        self._history.store.delete_after(self.context.task.horizon_ms())

    def process(self, record: Record) -> None:
        if record.key is None:
            self.context.drop("null_key")
            return
        if record.timestamp_ms < self._history.start_ms():
            self._history.drop_late(self.context, record)
            return
        is_latest, old = self._history.store.put(record.key, record.value, record.timestamp_ms)
        self._clock.observe(record.timestamp_ms)
        change = Change(record.value, old) if is_latest else Backdated(record.value)
        self.forward(Record(record.key, change, record.timestamp_ms, record.headers))

    def advance(self, now_ms: int) -> None:
        # No result waits for this clock, so idleness need not move it and make updates late.
        self._clock.observe(NO_TIME)

    def flush(self) -> None:
        self._history.store.delete_before(self._history.start_ms())


class VersionedMapOperator(TableMapOperator):
    """Filters or maps a versioned table's changes, without a store.

    A filter passes on every deletion, even of a row that is absent, because each starts a version.
    """

    def __init__(self, context: NodeContext, transform: RowTransform, *, sends_old: bool) -> None:
        super().__init__(context, transform, sends_old=sends_old)
        self._is_filter = False

    def process(self, record: Record) -> None:
        if not isinstance(change := record.value, Backdated):
            super().process(record)
            return
        new = None if change.new is None else self._compute(record.key, change.new)
        self.forward(Record(record.key, Backdated(new), record.timestamp_ms, record.headers))


class LatestOnlyOperator(Operator):
    """Forwards the changes of a versioned table that make a key's latest row."""

    def process(self, record: Record) -> None:
        if not isinstance(record.value, Backdated):
            self.forward(record)


class VersionedLookupOperator(Operator):
    """Pairs each record of a stream with the row that a table had at the record's time."""

    def __init__(self, context: NodeContext, versions: Versions, *, keeps_unmatched: bool) -> None:
        super().__init__(context)
        self._history = _History.of(context, versions)
        self._transforms = [transform.as_callable() for transform in versions.transforms]
        self._keeps_unmatched = keeps_unmatched

    def process(self, record: Record) -> None:
        if record.value is None:
            self.context.drop("null_value")
        elif record.key is not None:
            self._accept(record)
        elif self._keeps_unmatched:
            self.forward(Record(None, (record.value, None), record.timestamp_ms, record.headers))
        else:
            self.context.drop("null_key")

    def _accept(self, record: Record) -> None:
        self._join(record)

    def _join(self, record: Record) -> None:
        value = self._value_for(record)
        for transform in self._transforms:
            value = None if value is None else transform(record.key, value)
        if value is not None or self._keeps_unmatched:
            pair = record.value, value
            self.forward(Record(record.key, pair, record.timestamp_ms, record.headers))

    def _value_for(self, record: Record) -> Any:
        """Returns the stored value at the record's time. If that is unknown, the record is late."""
        history, key, time_ms = self._history, record.key, record.timestamp_ms
        if time_ms >= history.start_ms() or history.store.is_unchanged_since(key, time_ms):
            value, since_ms = history.store.at(key, time_ms) or (None, NO_TIME)
            if since_ms <= time_ms:
                return value
        history.drop_late(self.context, record)
        return None


class DelayedLookupOperator(VersionedLookupOperator):
    """Holds each record until the stream is a grace past it, and looks it up only then.

    Attributes:
        joined_through_ms: The time up to which it holds no record.
    """

    def __init__(
        self, context: NodeContext, versions: Versions, grace: Grace, *, keeps_unmatched: bool
    ) -> None:
        super().__init__(context, versions, keeps_unmatched=keeps_unmatched)
        self.joined_through_ms = NO_TIME
        self._mark = holding_mark(grace.store)
        self._grace_ms = grace.grace_ms
        self._clock = context.clock(grace.store)
        self._waiting = JoinStore(context.store(grace.store))
        self._values = checked_serde(
            grace.value_serde, "value", f"store {grace.store!r}", must_be_readable=True
        )
        self._slices = context.task.slices
        in_task = (it for it in grace.later_tables if it.history in context.task.state.stores)
        self._histories = [
            (_History.of(context, it), max(0, grace.grace_ms - it.history_ms))
            for it in (versions, *in_task)
        ]
        """Each that its records need, with how much longer than that history the grace is."""
        for history, _ in self._histories:
            history.delaying.append(self)

    def advance(self, now_ms: int) -> None:
        self._release(self._clock.observe(now_ms))

    def flush(self) -> None:
        self._release(self._clock.now_ms)  # the table's clock may have moved
        task = self.context.task
        waiting = self._waiting.all(self.joined_through_ms + 1, task.horizon_ms())
        task.metadata[self._mark] = 0 if next(waiting, None) is None else 1

    def earliest_result_ms(self) -> int | None:
        return None if self._clock.seen_ms == NO_TIME else self.joined_through_ms + 1

    def _accept(self, record: Record) -> None:
        time_ms = record.timestamp_ms
        self._release(self._clock.observe(time_ms))
        if time_ms <= self.joined_through_ms:
            self._join(record)
            return
        data = msgspec.msgpack.encode(
            _WaitingRecord(self._values.dump(record.value), record.headers)
        )
        codec = self._waiting.codec
        self._waiting.append(codec.dump_key(record.key), time_ms, codec.dump(data, time_ms))

    def _release(self, now_ms: int) -> None:
        """Joins the records that are due, oldest first and as far as a slice goes."""
        codec, due_ms = self._waiting.codec, self._due_ms(now_ms)
        if due_ms <= self.joined_through_ms or self._slices.is_cut:
            return
        due = self._waiting.all(self.joined_through_ms + 1, due_ms)
        for entry in self._slices.take(due, ()):
            self.joined_through_ms = entry.time_ms - 1
            self._waiting.discard(entry)
            held = _decode(codec.value(entry.stored))
            value = load_state(self._values, held.value)
            record = Record(codec.load_key(entry.key), value, entry.time_ms, held.headers)
            try:
                self._join(record)
            except Exception as error:  # it must not cost the other records their turn
                self.context.fail(error, record)
        if not self._slices.is_cut:
            self.joined_through_ms = due_ms

    def _due_ms(self, now_ms: int) -> int:
        """The time up to which records have waited for long enough."""
        if self._grace_ms == 0:
            # Watermarks keep the clock behind live traffic, so by it the store would never empty.
            return max(now_ms, self.context.task.horizon_ms())
        ends = (history.due_start_ms() - longer_ms for history, longer_ms in self._histories)
        return max(now_ms - self._grace_ms, *ends)
