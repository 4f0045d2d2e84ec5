"""Steps that keep a table, or make one table's changes into another's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from nakadipy.kafka.errors import KafkaError
from nakadipy.streams.operators.stateless import FunctionOperator, OfRecord, as_pair
from nakadipy.streams.records import Change, Record, detached
from nakadipy.streams.runtime.code import Code, Fields
from nakadipy.streams.runtime.operator import (
    FusedOperator,
    NodeContext,
    Operator,
    PlanData,
    forward_each,
)
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.plain import Serde
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.timestamped import Row, TimestampedKeyValueStore

Lookup: TypeAlias = Callable[[Any], Row | None]
"""A function that returns a table's row for a key, or None if it has none."""

_MOST_CACHED_KEYS = 10_000


@dataclass(frozen=True)
class MapRows(PlanData):
    """Gives each row the value that the mapper returns."""

    mapper: UserFunction

    def as_callable(self) -> OfRecord:
        return self.mapper.as_callable()


@dataclass(frozen=True)
class FilterRows(PlanData):
    """Keeps the rows for which the predicate is true, or if `negated`, false."""

    predicate: UserFunction
    negated: bool = False

    def as_callable(self) -> OfRecord:
        test, wanted = self.predicate.as_predicate(), not self.negated
        return lambda key, value: value if bool(test(key, detached(value))) is wanted else None


@dataclass(frozen=True)
class KeepRows(PlanData):
    """Leaves each row as it is, for a step that exists only to give a table a store."""

    def as_callable(self) -> OfRecord:
        return lambda key, value: value


RowTransform: TypeAlias = MapRows | FilterRows | KeepRows
"""Its callable takes a row's key and value, and returns the new value, or None for no row."""


def optional_store(context: NodeContext) -> TimestampedKeyValueStore | None:
    """Returns the key-value store of a step that does not always have one."""
    return TimestampedKeyValueStore(context.store(context.stores[0])) if context.stores else None


def _failed_when_new(context: NodeContext, error: Exception) -> bool:
    """Whether an error on a row's old value is that value's fault, and not an outage.

    The step then also failed when the value was new, so no later step has it to take back.
    """
    retries = context.task.failures.retries
    return not (isinstance(error, KafkaError | MemoryError) or retries.covers(error))


class TableSourceOperator(Operator):
    """Turns records into a table's changes. It knows old values only if it has a store."""

    def __init__(self, context: NodeContext) -> None:
        super().__init__(context)
        self._store = optional_store(context)

    def process(self, record: Record) -> None:
        if record.key is None:
            self.context.drop("null_key")
            return
        old = None
        if self._store is not None:
            old = self._store.replace(record.key, record.value, record.timestamp_ms, wants_old=True)
        self.forward(
            Record(record.key, Change(record.value, old), record.timestamp_ms, record.headers)
        )


class TableMapOperator(Operator):
    """Filters or maps a table's changes.

    An old value comes from its store if it has one, and otherwise from transforming the parent's.
    """

    def __init__(self, context: NodeContext, transform: RowTransform, *, sends_old: bool) -> None:
        super().__init__(context)
        self._compute = transform.as_callable()
        self._sends_old = sends_old
        self._is_filter = isinstance(transform, FilterRows)
        self._store = optional_store(context)

    def process(self, record: Record) -> None:
        key, change = record.key, record.value
        new = None if change.new is None else self._compute(key, change.new)
        old = None
        if self._store is not None:
            old = self._store.replace(key, new, record.timestamp_ms, wants_old=self._sends_old)
        elif self._sends_old and change.old is not None:
            try:
                old = self._compute(key, change.old)
            except Exception as error:
                if not _failed_when_new(self.context, error):
                    raise
        if not (self._is_filter and self._sends_old and new is None and old is None):
            self.forward(Record(key, Change(new, old), record.timestamp_ms, record.headers))


class ToStreamOperator(FusedOperator):
    """Replaces each `Change` with its new value."""

    def write(self, code: Code, record: Fields) -> None:
        new = code.assign("new", f"{record.value}.new")
        self.context.write_forward(code, record._replace(value=new))


class RegroupOperator(FunctionOperator):
    """Keys a table's changes by their group, for an aggregate of the table.

    A row that moves is taken from its old group before it is added to its new one.
    """

    is_repeatable = False  # it goes on after a failure

    def process(self, record: Record) -> None:
        old_key = old = new_key = new = None
        try:
            old_key, old = self._mapped(record.key, record.value.old)
        except Exception as error:
            if not _failed_when_new(self.context, error):
                raise
        try:
            new_key, new = self._mapped(record.key, record.value.new)
        except Exception as error:  # if it is skipped, the row that it replaced is still gone
            self.context.fail(error, record)
        if new is not None and old is not None and new_key == old_key:
            changes = [(old_key, Change(new, old))]
        else:
            changes = []
            if old is not None:
                changes.append((old_key, Change(None, old)))
            if new is not None:
                changes.append((new_key, Change(new, None)))
        time_ms, headers = record.timestamp_ms, record.headers
        forward_each(
            self.forward, [Record(key, change, time_ms, headers) for key, change in changes]
        )

    def _mapped(self, key: Any, value: Any) -> tuple[Any, Any]:
        group, mapped = (None, None) if value is None else as_pair(self.function(key, value))
        return group, None if group is None else mapped


class CacheOperator(Operator):
    """Holds a table's updates back until the commit, and passes on only the last of each key."""

    def __init__(self, context: NodeContext, key_serde: Serde) -> None:
        super().__init__(context)
        self._keys = BoundSerde(key_serde, "key", context.name)
        self._held: dict[bytes, Record] = {}

    def process(self, record: Record) -> None:
        key, record = self._keys.dump(record.key), detached(record)
        if (earlier := self._held.pop(key, None)) is not None:
            change = Change(record.value.new, earlier.value.old)
            record = Record(record.key, change, record.timestamp_ms, record.headers)
        self._held[key] = record
        if len(self._held) > _MOST_CACHED_KEYS:
            self.flush()

    def advance(self, now_ms: int) -> None:
        self.flush()  # or the windows that follow would close without these

    def flush(self) -> None:
        held, self._held = self._held, {}
        for record in held.values():
            if record.value.new is not None or record.value.old is not None:
                self.forward(record)
