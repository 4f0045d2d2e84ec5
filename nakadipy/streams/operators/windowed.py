"""Aggregates in tumbling, hopping and session windows."""

from abc import abstractmethod
from typing import Any, Generic, TypeVar

from nakadipy.kafka.messages import Headers
from nakadipy.streams.operators.aggregates import FoldFunctions
from nakadipy.streams.operators.closing import WindowClock
from nakadipy.streams.records import Change, Record, Windowed, detached
from nakadipy.streams.runtime.operator import NodeContext, Operator
from nakadipy.streams.state.timestamped import TimestampedSessionStore, TimestampedWindowStore
from nakadipy.streams.windows import Hopping, Session, Window

W = TypeVar("W", bound=Window)
S = TypeVar("S", TimestampedWindowStore, TimestampedSessionStore)


class WindowAggregateOperator(Operator, Generic[W, S]):
    """What the aggregates in all kinds of window share: the clock, and when to emit.

    The clock named `clock_name` follows the timestamps that reach the step, of whatever key.
    With `final`, updates are only stored, and each window is forwarded once, as it closes.
    """

    def __init__(
        self,
        context: NodeContext,
        store: S,
        window: W,
        folding: FoldFunctions,
        clock_name: str,
        final: bool,
        sends_old: bool,
    ) -> None:
        super().__init__(context)
        self.store: S = store
        self.folding = folding
        self.sends_old = sends_old
        self.window = window
        self.final = final
        self.closing = WindowClock(context, clock_name, window, awaits_closing=final)
        self._observe = self.closing.clock.observe

    def process(self, record: Record) -> None:
        if record.key is None:
            self.context.drop("null_key")
            return
        key = self.store.codec.dump_key(record.key)
        now_ms = self._observe(record.timestamp_ms)
        if self.final:
            self._emit_closed(now_ms, record.headers)
        self.take(record, key, self.closing.last_closed(now_ms))

    @abstractmethod
    def take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        """Adds a record to its windows. `last_closed_ms` is from the window's `last_closed`."""

    def advance(self, now_ms: int) -> None:
        now_ms = self._observe(now_ms)
        if self.final:
            self._emit_closed(now_ms, self.context.task.slices.headers)

    def earliest_result_ms(self) -> int | None:
        return self.closing.earliest_result_ms()

    def flush(self) -> None:
        self.closing.save()

    def emit(
        self, record: Record, start_ms: int, end_ms: int, change: Change, time_ms: int
    ) -> None:
        """Forwards an update of a window, unless only final results are wanted."""
        if not self.final:
            windowed = Windowed(detached(record.key), start_ms, end_ms)
            self.forward(Record(windowed, change, time_ms, record.headers))

    def change(self, new: Any, stored: bytes | None) -> Change:
        """Pairs a new aggregate with the one that it replaces, if a later step needs that."""
        # Decoded again, because the aggregator may have changed its copy in place.
        return Change(new, self.store.codec.value(stored) if self.sends_old else None)

    def _emit_closed(self, now_ms: int, headers: Headers) -> None:
        for closed in self.closing.newly_closed(self.store, now_ms, headers):
            self.forward(Record(closed.window, Change(closed.value), closed.timestamp_ms, headers))


class HoppingAggregateOperator(WindowAggregateOperator[Hopping, TimestampedWindowStore]):
    """Aggregates in hopping windows, of which tumbling windows are a special case."""

    def take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        store, starts = self.store, self.window.starts(record.timestamp_ms)
        for start_ms in starts:
            if start_ms <= last_closed_ms:
                self.closing.drop_late(record, start_ms, is_first=start_ms == starts[0])
                continue
            aggregate, time_ms, stored = store.get(key, start_ms)
            if time_ms < record.timestamp_ms:
                time_ms = record.timestamp_ms
            # The aggregator may change the value, so every window but the last gets a copy.
            value = record.value if start_ms == starts[-1] else detached(record.value)
            aggregate = self.folding.added(record.key, value, aggregate)
            store.put(key, start_ms, aggregate, time_ms)
            if not self.final:  # this spells out `emit`, to spare each record a call
                change = Change(aggregate, store.codec.value(stored) if self.sends_old else None)
                window = Windowed(detached(record.key), start_ms, self.window.end_of(start_ms))
                self.forward(Record(window, change, time_ms, record.headers))


class SessionAggregateOperator(WindowAggregateOperator[Session, TimestampedSessionStore]):
    """Aggregates in sessions. A record replaces all sessions within the gap by a merged one."""

    def take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        store, time_ms, gap_ms = self.store, record.timestamp_ms, self.window.gap_ms
        # A long retention keeps closed sessions, but one that was emitted as final must not grow.
        from_ms = max(time_ms - gap_ms, last_closed_ms + 1 if self.final else 0)
        touched = store.touching(key, from_ms, time_ms + gap_ms)
        start_ms = min([time_ms, *(start for start, _, _ in touched)])
        end_ms = max([time_ms, *(end for _, end, _ in touched)])
        if end_ms <= last_closed_ms:
            self.closing.drop_late(record, end_ms)
            return
        # All of the user's code runs first, so that its failure cannot cost the old sessions.
        aggregate = self._merged(record, [store.codec.value(old) for _, _, old in touched])
        stored = store.codec.dump(aggregate, end_ms)
        replaced = None
        if start_ms == end_ms:  # a session of one instant is updated in place, with no tombstone
            replaced = touched[0][2] if touched else None
        else:
            for old_start_ms, old_end_ms, old in touched:
                store.put_stored(key, old_start_ms, old_end_ms, None)
                self.emit(record, old_start_ms, old_end_ms, self.change(None, old), old_end_ms)
        store.put_stored(key, start_ms, end_ms, stored)
        self.emit(record, start_ms, end_ms, self.change(aggregate, replaced), end_ms)

    def _merged(self, record: Record, aggregates: list[Any]) -> Any:
        folding = self.folding
        assert folding.merge is not None
        merged = folding.initial() if folding.initial else None
        for aggregate in aggregates:
            is_first_value = merged is None and folding.initial is None
            merged = aggregate if is_first_value else folding.merge(record.key, merged, aggregate)
        return folding.added(record.key, record.value, merged)
