"""Folds, which say how values become an aggregate, and the aggregate without windows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from nakadipy.service.logs import get_logger
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import Change, Record, detached
from nakadipy.streams.runtime.operator import NodeContext, Operator, PlanData
from nakadipy.streams.signatures import UserFunction, result_check
from nakadipy.streams.state.timestamped import TimestampedKeyValueStore
from nakadipy.support.unrun import ResultCheck, Use, described

T = TypeVar("T")

Aggregator: TypeAlias = Callable[[Any, Any, Any], Any]
"""A function of the key, a value and the aggregate so far, which returns the new aggregate."""


@dataclass(frozen=True)
class FoldFunctions:
    """A fold as the functions that an operator calls.

    Without `initial`, the first value is the aggregate. Only tables use `subtract`, and only
    sessions `merge`.
    """

    add: Aggregator
    initial: Callable[[], Any] | None = None
    subtract: Aggregator | None = None
    merge: Aggregator | None = None

    def added(self, key: Any, value: Any, aggregate: Any) -> Any:
        """Returns the aggregate with a value added. An aggregate of None has not begun."""
        if aggregate is not None:
            return self.add(key, value, aggregate)
        return value if self.initial is None else self.add(key, value, self.initial())

    def changed(self, key: Any, change: Change, aggregate: Any) -> Any:
        """Returns the aggregate with a row's old value subtracted, and then its new one added."""
        assert self.subtract is not None
        if change.old is not None and aggregate is not None:
            aggregate = self.subtract(key, change.old, aggregate)
        return aggregate if change.new is None else self.added(key, change.new, aggregate)


class _AggregateCheck(ResultCheck):
    """Also warns of the first None, which is more often a missing `return` than a deletion."""

    def __init__(self, function: UserFunction, store: str) -> None:
        super().__init__(TopologyError, f"a function of {store}", function.function, Use.VALUE)
        self._store = store

    def __call__(self, result: T) -> T:
        if result is not None:
            return super().__call__(result)
        self.passed.add(type(None))
        get_logger().warning(
            "an aggregate's function returned None, which deletes the aggregate",
            store=self._store,
            function=described(self._function),
            advice="unless that is meant, return the aggregate; append and update return None",
        )
        return result


def _checked(function: UserFunction, store: str) -> Aggregator:
    return function.as_callable(_AggregateCheck(function, store))


@dataclass(frozen=True)
class CountFold(PlanData):
    """The fold of `count`."""

    def as_callables(self, store: str) -> FoldFunctions:
        return FoldFunctions(
            add=lambda key, value, count: count + 1,
            initial=int,
            subtract=lambda key, value, count: count - 1,
            merge=lambda key, first, second: first + second,
        )


@dataclass(frozen=True)
class ReduceFold(PlanData):
    """The fold of `reduce`. Its functions take the aggregate first, and never the key."""

    reducer: UserFunction
    subtractor: UserFunction | None = None

    def as_callables(self, store: str) -> FoldFunctions:
        return FoldFunctions(
            add=_aggregate_first(self.reducer, store),
            subtract=_aggregate_first(self.subtractor, store) if self.subtractor else None,
            merge=_checked(self.reducer, store),
        )


def _aggregate_first(reducer: UserFunction, store: str) -> Aggregator:
    function, check = reducer.function, _AggregateCheck(reducer, store)
    passed = check.passed

    def reduce(key: Any, value: Any, so_far: Any) -> Any:
        result = function(so_far, value)
        return result if type(result) in passed else check(result)

    return reduce


@dataclass(frozen=True)
class AggregateFold(PlanData):
    """The fold of `aggregate`, and of each input of a cogroup."""

    initializer: UserFunction | object
    """A function of no arguments, or else a value of which each key gets a copy."""
    adder: UserFunction
    subtractor: UserFunction | None = None
    merger: UserFunction | None = None

    def initial(self) -> Callable[[], Any]:
        """Returns the function that makes a key's first aggregate."""
        if isinstance(self.initializer, UserFunction):
            function = self.initializer.function
            check = result_check(function, "aggregate's initializer", Use.VALUE)
            return lambda: check(function())
        return functools.partial(detached, self.initializer)

    def as_callables(self, store: str) -> FoldFunctions:
        return FoldFunctions(
            add=_checked(self.adder, store),
            initial=self.initial(),
            subtract=_checked(self.subtractor, store) if self.subtractor else None,
            merge=_checked(self.merger, store) if self.merger else None,
        )


Fold: TypeAlias = CountFold | ReduceFold | AggregateFold
"""How values become an aggregate, as a plan holds it. `as_callables` takes the store's name."""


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
