"""Aggregates without windows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from nakadipy.streams.records import Change, Record
from nakadipy.streams.runtime.operator import NodeContext, Operator
from nakadipy.streams.state.timestamped import TimestampedKeyValueStore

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

    def changed(self, key: Any, change: Change, aggregate: Any) -> Any:
        """Returns the aggregate with a row's old value subtracted, and then its new one added."""
        assert self.subtract is not None
        if change.old is not None and aggregate is not None:
            aggregate = self.subtract(key, change.old, aggregate)
        return aggregate if change.new is None else self.added(key, change.new, aggregate)


class AggregateOperator(Operator):
    """Keeps one aggregate for each key. `update` gives the next from the key, a value and the last.

    The result has the later of the record's timestamp and the last aggregate's. A new key has no
    old value. Kafka Streams sends the initializer's, which a later `group_by` would subtract.
    """

    def __init__(self, context: NodeContext, update: Aggregator, sends_old: bool) -> None:
        super().__init__(context)
        self._update = update
        self._sends_old = sends_old
        self._store = TimestampedKeyValueStore(context.store(context.stores[0]))

    def process(self, record: Record) -> None:
        if record.key is None or record.value is None:
            self.context.drop("null_key" if record.key is None else "null_value")
            return
        store = self._store
        key = store.codec.dump_key(record.key)
        aggregate, time_ms, stored = store.get(key)
        if time_ms < record.timestamp_ms:
            time_ms = record.timestamp_ms
        aggregate = self._update(record.key, record.value, aggregate)
        store.put(key, aggregate, time_ms)
        # Decoded again, because the aggregator may have changed its copy in place.
        old = store.codec.value(stored) if self._sends_old else None
        self.forward(Record(record.key, Change(aggregate, old), time_ms, record.headers))
