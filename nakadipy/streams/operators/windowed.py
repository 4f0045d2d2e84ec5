"""Aggregates in tumbling, hopping and session windows."""

from abc import abstractmethod
from typing import Any, Generic, TypeVar

from nakadipy.kafka.messages import Headers
from nakadipy.streams.operators.aggregates import FoldFunctions, write_update
from nakadipy.streams.operators.closing import WindowClock
from nakadipy.streams.records import Change, Record, Windowed, detached
from nakadipy.streams.runtime.code import Code, Fields, copy_of_key
from nakadipy.streams.runtime.operator import FusedOperator, NodeContext, Operator
from nakadipy.streams.state.aggregates import WindowAggregates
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
        self.final = self.acts_on_time = final
        self.closing = WindowClock(context, clock_name, window, awaits_closing=final)
        self._observe = self.closing.clock.observe

    def advance(self, now_ms: int) -> None:
        now_ms = self._observe(now_ms)
        if self.final:
            self._emit_closed(now_ms, self.context.task.slices.headers)

    def earliest_result_ms(self) -> int | None:
        return self.closing.earliest_result_ms()

    def flush(self) -> None:
        self.closing.save()

    def _emit_closed(self, now_ms: int, headers: Headers) -> None:
        for closed in self.closing.newly_closed(self.store, now_ms, headers):
            self.forward(Record(closed.window, Change(closed.value), closed.timestamp_ms, headers))


class MovingWindowOperator(WindowAggregateOperator[W, S]):
    """What sliding windows and sessions share, whose bounds follow from the key's records."""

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


class HoppingAggregateOperator(
    WindowAggregateOperator[Hopping, TimestampedWindowStore], FusedOperator
):
    """Aggregates in hopping windows, of which tumbling windows are a special case."""

    def write(self, code: Code, record: Fields) -> None:
        with self.context.unless_null(code, key=record.key):
            key = code.dump(self.store.codec.keys, record.key)
            observe = code.name_of("observe", self._observe)
            now = code.assign("now_ms", f"{observe}({record.time_ms})")
            if self.final:
                code.add(f"{code.name_of('emit', self._emit_closed)}({now}, {record.headers})")
            window = self.window
            if window.calendar is None and window.advance_ms == window.size_ms:
                self._write_tumbling(code, record, key, now)
            else:
                self._write_each_window(code, record, key, now)

    def _write_tumbling(self, code: Code, record: Fields, key: str, now: str) -> None:
        """The usual case, with the window's arithmetic written out."""
        size_ms, closing = self.window.size_ms, code.name_of("closing", self.closing)
        start = code.assign("start_ms", f"{record.time_ms} - {record.time_ms} % {size_ms}")
        closes = f"{start} + {size_ms + self.window.grace_ms}"
        with code.block(f"if {closes} <= {now} or {start} <= {closing}.closed_before_ms"):
            code.add(f"{closing}.drop_late({record.record}, {start})")
        with code.block("else"):
            self._write_add(code, record, key, start, f"{start} + {size_ms}")

    def _write_each_window(self, code: Code, record: Fields, key: str, now: str) -> None:
        closing, window = code.name_of("closing", self.closing), code.name_of("window", self.window)
        last_closed = code.assign("last_closed_ms", f"{closing}.last_closed({now})")
        starts = code.assign("starts", f"{window}.starts({record.time_ms})")
        start = code.variable("start_ms")
        with code.block(f"for {start} in {starts}"):
            code.add(f"""
                if {start} <= {last_closed}:
                    {closing}.drop_late({record.record}, {start}, is_first={start} == {starts}[0])
                    continue
            """)
            if not self.folding.counts:  # every window but the last gets a copy that it may change
                value = f"{record.value} if {start} == {starts}[-1] else detached({record.value})"
                record = record._replace(value=code.assign("value", value))
            self._write_add(code, record, key, start, f"{window}.end_of({start})")

    def _write_add(self, code: Code, record: Fields, key: str, start: str, end: str) -> None:
        store = WindowAggregates(self.context.store(self.context.stores[0]))
        update, sends_old = self.folding.write_added, self.sends_old and not self.final
        result = write_update(code, store, f"{key}, {start}", record, update, sends_old=sends_old)
        if not self.final:
            windowed = code.name_of("Windowed", Windowed)
            window = code.assign("key", f"{windowed}({copy_of_key(record.key)}, {start}, {end})")
            self.context.write_forward(code, result._replace(key=window))


class SessionAggregateOperator(MovingWindowOperator[Session, TimestampedSessionStore]):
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
