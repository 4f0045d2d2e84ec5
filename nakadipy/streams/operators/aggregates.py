"""Aggregates without windows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from nakadipy.streams.records import Change, Record
from nakadipy.streams.runtime.operator import NodeContext, Operator

Aggregator: TypeAlias = Callable[[Any, Any, Any], Any]
"""Of the key, a value and the aggregate so far."""


@dataclass(frozen=True)
class FoldFunctions:
    """How values become an aggregate. With no initializer, the first value is the aggregate."""

    add: Aggregator
    initial: Callable[[], Any] | None = None
    subtract: Aggregator | None = None
    merge: Aggregator | None = None

    def added(self, key: Any, value: Any, aggregate: Any) -> Any:
        if aggregate is not None:
            return self.add(key, value, aggregate)
        return value if self.initial is None else self.add(key, value, self.initial())


class AggregateOperator(Operator):
    def __init__(self, context: NodeContext, folding: FoldFunctions, sends_old: bool) -> None:
        super().__init__(context)
        self.folding = folding
        self.sends_old = sends_old
        self.store = context.store(context.stores[0])

    def current(self, stored: bytes | None, timestamp_ms: int) -> tuple[Any, int]:
        """The aggregate so far, and the timestamp that its update will have."""
        if stored is None:
            return None, timestamp_ms
        aggregate, stored_ms = self.store.codec.load(stored)
        return aggregate, stored_ms if stored_ms > timestamp_ms else timestamp_ms

    def change(self, new: Any, stored: bytes | None) -> Change:
        # Read again, because the aggregator may have changed its copy in place. A new key has no
        # old value, where Kafka sends the initializer's, which a regrouping would subtract.
        return Change(new, self.store.codec.value(stored) if self.sends_old else None)


class StreamAggregateOperator(AggregateOperator):
    def process(self, record: Record) -> None:
        if record.key is None or record.value is None:
            self.context.drop("null_key" if record.key is None else "null_value")
            return
        codec, rows = self.store.codec, self.store.layout
        stored = rows.get(key := codec.dump_key(record.key))
        aggregate, time_ms = self.current(stored, record.timestamp_ms)
        aggregate = self.updated(record.key, record.value, aggregate)
        rows.put(key, codec.dump(aggregate, time_ms))
        self.forward(Record(record.key, self.change(aggregate, stored), time_ms, record.headers))

    def updated(self, key: Any, value: Any, aggregate: Any) -> Any:
        if aggregate is not None:
            return self.folding.add(key, value, aggregate)
        return self.folding.added(key, value, aggregate)


class TableAggregateOperator(StreamAggregateOperator):
    def updated(self, key: Any, value: Change, aggregate: Any) -> Any:
        assert self.folding.subtract is not None
        if value.old is not None and aggregate is not None:
            aggregate = self.folding.subtract(key, value.old, aggregate)
        return aggregate if value.new is None else self.folding.added(key, value.new, aggregate)
