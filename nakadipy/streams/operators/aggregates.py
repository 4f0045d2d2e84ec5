"""Folds, which say how values become an aggregate, and the aggregate without windows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from nakadipy.service.logs import get_logger
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import Change, detached
from nakadipy.streams.runtime.code import Code, Fields
from nakadipy.streams.runtime.operator import FusedOperator, NodeContext, PlanData
from nakadipy.streams.signatures import UserFunction, result_check
from nakadipy.streams.state.aggregates import HIGH, LOW, Aggregates, WindowAggregates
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
    counts: bool = False

    def write_added(self, code: Code, key: str, value: str, aggregate: str) -> str:
        """An expression for `added`."""
        if self.counts:
            return f"1 if {aggregate} is None else {aggregate} + 1"
        return f"{code.name_of('added', self.added)}({key}, {value}, {aggregate})"

    def write_changed(self, code: Code, key: str, change: str, aggregate: str) -> str:
        """An expression for `changed`."""
        return f"{code.name_of('changed', self.changed)}({key}, {change}, {aggregate})"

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
            counts=True,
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


WriteUpdate: TypeAlias = Callable[[Code, str, str, str], str]
"""Returns the expression for the next aggregate, given those for a key, a value and the last."""


def write_update(
    code: Code,
    store: Aggregates | WindowAggregates,
    place: str,
    record: Fields,
    update: WriteUpdate,
    *,
    sends_old: bool,
) -> Fields:
    """Adds the statements that update one aggregate, and returns the change to forward.

    The result has the later of the record's timestamp and the last aggregate's. A new key has no
    old value. Kafka Streams sends the initializer's, which a later `group_by` would subtract.

    Args:
        place: The expression by which the store finds the aggregate.
    """
    last, time_ms, stored = map(code.variable, ("last", "time_ms", "stored"))
    this, decoded = code.name_of("store", store), code.name_of("decoded", store.decoded)
    place = code.assign("place", place)
    found = code.assign("found", f"{decoded}.get({place})")
    code.add(f"""
        {last}, {time_ms}, {stored} = {found} or {this}.load({place})
        if {time_ms} < {record.time_ms}:
            {time_ms} = {record.time_ms}
    """)
    new = code.assign("new", update(code, record.key, record.value, last))
    code.add(f"""
        if {found} and type({new}) is type({last}) and {LOW} <= {new} < {HIGH}:
            {decoded}[{place}] = {new}, {time_ms}, None
        else:
            {this}.put({place}, {new}, {time_ms})
    """)
    old = "None"
    if sends_old:  # decoded again, because the aggregator may have changed its copy in place
        old = f"{last} if {stored} is None else {code.name_of('load', store.codec.value)}({stored})"
    change = code.assign("change", f"{code.name_of('Change', Change)}({new}, {old})")
    return record._replace(value=change, time_ms=time_ms)


class AggregateOperator(FusedOperator):
    """Keeps one aggregate for each key."""

    def __init__(self, context: NodeContext, update: WriteUpdate, sends_old: bool) -> None:
        super().__init__(context)
        self._update = update
        self._sends_old = sends_old
        self._store = Aggregates(context.store(context.stores[0]))

    def write(self, code: Code, record: Fields) -> None:
        with self.context.unless_null(code, key=record.key, value=record.value):
            key = code.dump(self._store.codec.keys, record.key)
            result = write_update(
                code, self._store, key, record, self._update, sends_old=self._sends_old
            )
            self.context.write_forward(code, result)
