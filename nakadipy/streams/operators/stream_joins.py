"""Joins of a stream with a stream, a table or a global table.

The operators that find matches forward the two values as a pair. The joiner is a step of its own
after them, so that its failure costs only that one result.
"""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from nakadipy.kafka.messages import Headers
from nakadipy.streams.operators.stateless import FusedFunctionOperator
from nakadipy.streams.operators.tables import Lookup
from nakadipy.streams.records import NO_TIME, Record, detached
from nakadipy.streams.runtime.code import Code, Fields
from nakadipy.streams.runtime.operator import NodeContext, Operator
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.timestamped import JoinRecord, JoinStore


@dataclass(frozen=True)
class JoinSide:
    """One side of a join of two streams. `store` names the store of its recent records."""

    is_left: bool
    store: str
    unmatched: str | None
    """The store of its records that have no match yet, if the join emits such records."""
    back_ms: int
    """How long before a record of this side a match may be."""
    ahead_ms: int
    """How long after a record of this side a match may be."""

    def paired(self, own: object, other: object) -> tuple[object, object]:
        """Returns a value of this side and one of the other as `(left, right)`."""
        return (own, other) if self.is_left else (other, own)


class StreamJoinOperator(Operator):
    """Stores the records of one side, and pairs each with its matches in the other side's store.

    The operators of both sides share one clock. Whichever moves it emits the unmatched records of
    both sides whose time is up.
    """

    def __init__(
        self, context: NodeContext, own: JoinSide, other: JoinSide, grace_ms: int, clock_name: str
    ) -> None:
        super().__init__(context)
        self._own, self._other = own, other
        self._grace_ms = grace_ms
        self._clock = context.clock(clock_name)
        # Kafka Streams gives a record no grace if the clock is past its window when it comes. The
        # result then depends on the order of arrival, which watermarks are to rule out.
        self._waits_ms = own.ahead_ms + (0 if context.task.flow is None else grace_ms)
        self._store = JoinStore(context.store(own.store))
        self._others = JoinStore(context.store(other.store))
        self._waiting = {
            side: JoinStore(context.store(side.unmatched))
            for side in (own, other)
            if side.unmatched
        }
        self._swept_at_ms = 0
        self._slices = context.task.slices
        self._due: Iterator[tuple[JoinSide, JoinRecord]] | None = None
        """The rest of a sweep that was cut short."""

    def process(self, record: Record) -> None:
        time_ms = record.timestamp_ms
        now_ms = self._clock.observe(time_ms)
        if record.value is None or (record.key is None and not self._own.unmatched):
            self.context.drop("null_value" if record.value is None else "null_key")
            return
        alone = Record(record.key, self._own.paired(record.value, None), time_ms, record.headers)
        if record.key is None:
            self.forward(alone)
            return
        key = self._store.codec.dump_key(record.key)
        stored = self._store.codec.dump(record.value, time_ms)
        if time_ms >= now_ms:
            self._emit_unmatched(now_ms, record.headers)
        if self._slices.is_cut:  # the record's results must not overtake those of its own key
            for side, entry in self._slices.at_most_a_slice(self._overdue(now_ms, key)):
                self._emit_alone(side, entry, record.headers)
        sequence = self._store.append(key, time_ms, stored)
        if (needed_ms := now_ms - time_ms - self._own.ahead_ms) > self._grace_ms:
            self.context.drop_late(record, now_ms, needed_ms)  # it still meets what has not expired
        if self._emit_matches(record, key) or not self._own.unmatched:
            return
        if time_ms + self._waits_ms < now_ms:
            self.forward(alone)
        else:
            self._waiting[self._own].put(key, time_ms, sequence, stored)

    def advance(self, now_ms: int) -> None:
        self._emit_unmatched(self._clock.observe(now_ms), self._slices.headers)

    def earliest_result_ms(self) -> int | None:
        if not self._own.unmatched or self._clock.seen_ms == NO_TIME:
            return None
        swept_at_ms = self._swept_at_ms if self._slices.is_closing else self._clock.now_ms
        return swept_at_ms - self._own.ahead_ms - self._grace_ms

    def _emit_matches(self, record: Record, key: bytes) -> bool:
        """Forwards a pair for each match, and returns whether there was any."""
        time_ms, waiting = record.timestamp_ms, self._waiting.get(self._other)
        span = time_ms - self._own.back_ms, time_ms + self._own.ahead_ms
        matched = False
        for entry in self._others.fetch(key, *span):
            matched = True
            if waiting:
                waiting.discard(entry)
            pair = self._own.paired(detached(record.value), self._others.codec.value(entry.stored))
            self.forward(
                Record(detached(record.key), pair, max(time_ms, entry.time_ms), record.headers)
            )
        return matched

    def _emit_unmatched(self, now_ms: int, headers: Headers) -> None:
        """Forwards and deletes the records whose window and grace have passed, oldest first."""
        while self._waiting and now_ms > self._swept_at_ms and not self._slices.is_cut:
            if self._due is None:
                self._due = self._sweep(now_ms)
            for side, entry in self._slices.take(self._due, headers):
                self._emit_alone(side, entry, headers)

    def _sweep(self, now_ms: int) -> Iterator[tuple[JoinSide, JoinRecord]]:
        yield from self._overdue(now_ms)
        self._swept_at_ms, self._due = now_ms, None

    def _overdue(
        self, now_ms: int, key: bytes | None = None
    ) -> Iterator[tuple[JoinSide, JoinRecord]]:
        """The unmatched records whose time has run out since the last sweep, or one key's."""
        overdue = []
        for side, store in self._waiting.items():
            wait_ms = side.ahead_ms + self._grace_ms
            span = self._swept_at_ms - wait_ms, now_ms - wait_ms - 1
            entries = store.all(*span) if key is None else store.fetch(key, *span)
            overdue.append(zip(itertools.repeat(side), entries))
        return heapq.merge(*overdue, key=lambda due: (due[1].time_ms, due[0].is_left))

    def _emit_alone(self, side: JoinSide, entry: JoinRecord, headers: Headers) -> None:
        store = self._waiting[side]
        if store.discard(entry):  # between two slices, it may have gone another way
            pair = side.paired(store.codec.value(entry.stored), None)
            self.forward(Record(store.codec.load_key(entry.key), pair, entry.time_ms, headers))


class LookupJoinOperator(Operator):
    """Pairs each record of a stream with the current row of a table."""

    def __init__(
        self,
        context: NodeContext,
        look_up: Lookup,
        select: UserFunction | None,
        *,
        keeps_unmatched: bool,
    ) -> None:
        super().__init__(context)
        self._look_up = look_up
        self._select = select.as_callable() if select else None
        self._keeps_unmatched = keeps_unmatched

    def process(self, record: Record) -> None:
        if record.value is None:
            self.context.drop("null_value")
            return
        key = self._select(record.key, detached(record.value)) if self._select else record.key
        row = None if key is None else self._look_up(key)
        if row is not None or self._keeps_unmatched:
            pair = record.value, None if row is None else row[0]
            self.forward(Record(record.key, pair, record.timestamp_ms, record.headers))
        elif key is None:
            self.context.drop("null_key")


class JoinerOperator(FusedFunctionOperator):
    """Calls the user's joiner with each pair that the operators above forward."""

    def write(self, code: Code, record: Fields) -> None:
        value = self.write_call(code, record.key, f"{record.value}[0]", f"{record.value}[1]")
        self.context.write_forward(code, record._replace(value=value))
