"""Aggregates in tumbling, hopping and session windows."""

import itertools
from abc import abstractmethod
from typing import Any, Generic, TypeVar

from nakadipy.kafka.messages import Headers
from nakadipy.streams.operators.aggregates import AggregateOperator, FoldFunctions
from nakadipy.streams.operators.closing import newly_closed, pin_window
from nakadipy.streams.records import LAST_TIME, Change, Record, Windowed, detached
from nakadipy.streams.runtime.operator import NodeContext
from nakadipy.streams.windows import Hopping, Session, Window

W = TypeVar("W", bound=Window)


class WindowAggregateOperator(AggregateOperator, Generic[W]):
    """`clock_name` names its clock: the latest timestamp that has reached it, of whatever key."""

    def __init__(
        self,
        context: NodeContext,
        folding: FoldFunctions,
        sends_old: bool,
        window: W,
        clock_name: str,
        *,
        final: bool,
    ) -> None:
        super().__init__(context, folding, sends_old)
        self.window = window
        self.final = final
        self._clock_name = clock_name
        pin_window(context, window, awaits_closing=final)

    def process(self, record: Record) -> None:
        if record.key is None:
            self.context.drop("null_key")
            return
        key = self.store.codec.dump_key(record.key)
        now_ms = self.context.observe_time(self._clock_name, record.timestamp_ms)
        if self.final:
            self._emit_closed(now_ms, record.headers)
        self.take(record, key, self.window.last_closed(now_ms))

    @abstractmethod
    def take(self, record: Record, key: bytes, last_closed_ms: int) -> None: ...

    def advance(self, now_ms: int) -> None:
        now_ms = self.context.observe_time(self._clock_name, now_ms)
        if self.final:
            self._emit_closed(now_ms, ())

    def emit(
        self, record: Record, start_ms: int, end_ms: int, change: Change, time_ms: int
    ) -> None:
        if not self.final:
            windowed = Windowed(detached(record.key), start_ms, end_ms)
            self.forward(Record(windowed, change, time_ms, record.headers))

    def _emit_closed(self, now_ms: int, headers: Headers) -> None:
        closed = newly_closed(self.context, self.window, now_ms)
        # Sessions that end together leave by their starts, and only then by their keys.
        for _, together in itertools.groupby(closed, lambda entry: entry.time_ms):
            for entry in sorted(together, key=lambda entry: entry.rank):
                aggregate, time_ms = self.store.codec.load(entry.stored)
                window = self.store.window_of(entry)
                self.forward(Record(window, Change(aggregate), time_ms, headers))


class HoppingAggregateOperator(WindowAggregateOperator[Hopping]):
    def take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        codec, windows = self.store.codec, self.store.layout
        starts = self.window.starts(record.timestamp_ms)
        for start_ms in starts:
            if start_ms <= last_closed_ms:
                self.context.drop("late")
                continue
            stored = windows.get(key, start_ms)
            aggregate, time_ms = self.current(stored, record.timestamp_ms)
            value = record.value if start_ms == starts[-1] else detached(record.value)
            aggregate = self.folding.added(record.key, value, aggregate)
            windows.put(key, start_ms, 0, codec.dump(aggregate, time_ms))
            change = self.change(aggregate, stored)
            self.emit(record, start_ms, start_ms + self.window.size_ms, change, time_ms)


class SessionAggregateOperator(WindowAggregateOperator[Session]):
    def take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        codec, sessions = self.store.codec, self.store.layout
        time_ms, gap_ms = record.timestamp_ms, self.window.gap_ms
        # A long retention keeps closed sessions, but one that was emitted as final must not grow.
        from_ms = max(time_ms - gap_ms, last_closed_ms + 1 if self.final else 0)
        later = sessions.of_key(key, from_ms, LAST_TIME)
        touched = [entry for entry in later if entry.rank <= time_ms + gap_ms]
        start_ms = min([time_ms, *(entry.rank for entry in touched)])
        end_ms = max([time_ms, *(entry.time_ms for entry in touched)])
        if end_ms <= last_closed_ms:
            self.context.drop("late")
            return
        # All of the user's code runs first, so that its failure cannot cost the old sessions.
        aggregate = self._merged(record, [codec.value(entry.stored) for entry in touched])
        stored = codec.dump(aggregate, end_ms)
        replaced = None
        if start_ms == end_ms:
            replaced = touched[0].stored if touched else None
        else:
            for entry in touched:
                sessions.put(key, entry.time_ms, entry.rank, None)
                self.emit(
                    record,
                    entry.rank,
                    entry.time_ms,
                    self.change(None, entry.stored),
                    entry.time_ms,
                )
        sessions.put(key, end_ms, start_ms, stored)
        self.emit(record, start_ms, end_ms, self.change(aggregate, replaced), end_ms)

    def _merged(self, record: Record, aggregates: list[Any]) -> Any:
        folding = self.folding
        assert folding.merge is not None
        merged = folding.initial() if folding.initial else None
        for aggregate in aggregates:
            is_first_value = merged is None and folding.initial is None
            merged = aggregate if is_first_value else folding.merge(record.key, merged, aggregate)
        return folding.added(record.key, record.value, merged)
