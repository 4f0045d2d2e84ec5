"""Streams and tables that are grouped by key, and wait to be aggregated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Literal, Unpack

from nakadipy.streams.checks import checked_name, one_of
from nakadipy.streams.dsl.aggregating import Aggregation, aggregating, reducing, serde_for
from nakadipy.streams.dsl.graph_builder import Serdes, StreamRef, common_keys
from nakadipy.streams.dsl.options import (
    V2,
    A,
    Function2,
    StateOptions,
    TableOptions,
    WindowOptions,
    check_options,
)
from nakadipy.streams.dsl.table import Table
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators.aggregates import CountFold, Fold
from nakadipy.streams.operators.messages import ChangeSerde
from nakadipy.streams.records import K, V, Windowed
from nakadipy.streams.serdes.naming import STRING
from nakadipy.streams.serdes.plain import Serde
from nakadipy.streams.signatures import user_function
from nakadipy.streams.transducers.stack import Transducer
from nakadipy.streams.windows import Window

if TYPE_CHECKING:
    from nakadipy.streams.dsl.stream import Stream

Emit = Literal["updates", "final"]


class _Grouping:
    """`name` is for the repartition topic, which otherwise takes that of the first aggregate."""

    def __init__(
        self, stream: StreamRef, serdes: Serdes, name: str | None, aggregation: Aggregation
    ) -> None:
        self._builder = stream.builder
        self._ref = stream
        self._serdes = serdes
        self._name = None if name is None else checked_name(name, "a grouping")
        self._aggregation = aggregation

    def _input(self, name: str, key_serde: Serde | None) -> str:
        serdes = Serdes(self._serdes.key or key_serde, self._serdes.value)
        return self._ref.repartitioned(self._name or name, serdes)

    def _table(self, kind: str, fold: Fold, options: Mapping[str, Any]) -> Table[Any, Any]:
        serde = self._serdes.value if kind == "reduce" else serde_for(fold, options)
        return Table(self._aggregation.table(kind, [(self._input, fold)], serde, options))


class GroupedStream(_Grouping, Generic[K, V]):
    """Records with a null key or a null value are dropped."""

    def count(self, **options: Unpack[TableOptions]) -> Table[K, int]:
        return self._table("count", CountFold(), options)

    def reduce(
        self, reducer: Callable[[V, V], V | None], **options: Unpack[TableOptions]
    ) -> Table[K, V]:
        return self._table("reduce", reducing(reducer), options)

    def aggregate(
        self,
        initializer: Callable[[], A],
        aggregator: Function2[K, V, A, A | None],
        **options: Unpack[TableOptions],
    ) -> Table[K, A]:
        """`aggregator` takes the value and the aggregate. Returning None deletes the row."""
        return self._table("aggregate", aggregating(initializer, aggregator), options)

    def windowed_by(self, window: Window, *, emit: Emit = "updates") -> "WindowedStream[K, V]":
        """With `emit="final"`, a window gives one result, when it closes."""
        return WindowedStream(
            self._ref, self._serdes, self._name, _in(self._aggregation, window, emit)
        )

    def cogroup(self, aggregator: Function2[K, V, A, A | None]) -> "CogroupedStream[K, A]":
        return CogroupedStream[K, A](self._aggregation, []).cogroup(self, aggregator)


class WindowedStream(_Grouping, Generic[K, V]):
    def count(self, **options: Unpack[WindowOptions]) -> Table[Windowed[K], int]:
        return self._table("count", CountFold(), options)

    def reduce(
        self, reducer: Callable[[V, V], V | None], **options: Unpack[WindowOptions]
    ) -> Table[Windowed[K], V]:
        return self._table("reduce", reducing(reducer), options)

    def aggregate(
        self,
        initializer: Callable[[], A],
        aggregator: Function2[K, V, A, A | None],
        merger: Function2[K, A, A, A] | None = None,
        **options: Unpack[WindowOptions],
    ) -> Table[Windowed[K], A]:
        """Sessions need `merger`, which makes one aggregate of two."""
        return self._table("aggregate", aggregating(initializer, aggregator, merge=merger), options)

    def transduce(
        self, *steps: Transducer, types: Sequence[type] = (), **options: Unpack[StateOptions]
    ) -> "Stream[Windowed[K], Any]":
        """`Stream.transduce` with a state for each key and window. As the window closes, what the
        steps hold is flushed and the state freed."""
        from nakadipy.streams.dsl.stream import Stream

        check_options(options, StateOptions, "transduce")
        if self._aggregation.final:
            raise TopologyError("transducers decide for themselves when to emit; leave emit out")
        stream = replace(self._ref, serdes=self._serdes)
        return Stream(self._aggregation.transduced(self._input, stream, steps, types, options))


class _Cogrouping:
    def __init__(self, aggregation: Aggregation, inputs: Sequence[tuple[_Grouping, Any]]) -> None:
        self._aggregation = aggregation
        self._inputs = inputs

    def _table(
        self, initializer: object, merger: Any, options: Mapping[str, Any]
    ) -> Table[Any, Any]:
        inputs = [
            (grouped._input, aggregating(initializer, aggregator, merge=merger))
            for grouped, aggregator in self._inputs
        ]
        return Table(
            self._aggregation.table("cogroup", inputs, serde_for(inputs[0][1], options), options)
        )


class CogroupedStream(_Cogrouping, Generic[K, A]):
    """Several streams, each with an aggregator of its own, into one aggregate for each key."""

    def cogroup(
        self, grouped: GroupedStream[K, V2], aggregator: Function2[K, V2, A, A | None]
    ) -> "CogroupedStream[K, A]":
        self._aggregation.builder.same_builder(grouped, GroupedStream, "cogroup")
        user_function(aggregator, "cogroup", "value", "aggregate")
        common_keys("cogroup", self._aggregation.key_serde or STRING, grouped._serdes.of_keys)
        return CogroupedStream(self._aggregation, [*self._inputs, (grouped, aggregator)])

    def windowed_by(
        self, window: Window, *, emit: Emit = "updates"
    ) -> "WindowedCogroupedStream[K, A]":
        return WindowedCogroupedStream(_in(self._aggregation, window, emit), self._inputs)

    def aggregate(
        self, initializer: Callable[[], A], **options: Unpack[TableOptions]
    ) -> Table[K, A]:
        return self._table(initializer, None, options)


class WindowedCogroupedStream(_Cogrouping, Generic[K, A]):
    def aggregate(
        self,
        initializer: Callable[[], A],
        merger: Function2[K, A, A, A] | None = None,
        **options: Unpack[WindowOptions],
    ) -> Table[Windowed[K], A]:
        return self._table(initializer, merger, options)


class GroupedTable(_Grouping, Generic[K, V]):
    """A row's old value is subtracted from its group, and then its new value added."""

    def count(self, **options: Unpack[TableOptions]) -> Table[K, int]:
        return self._table("count", CountFold(), options)

    def reduce(
        self,
        adder: Callable[[V, V], V | None],
        subtractor: Callable[[V, V], V | None],
        **options: Unpack[TableOptions],
    ) -> Table[K, V]:
        return self._table("reduce", reducing(adder, _needed(subtractor)), options)

    def aggregate(
        self,
        initializer: Callable[[], A],
        adder: Function2[K, V, A, A | None],
        subtractor: Function2[K, V, A, A | None],
        **options: Unpack[TableOptions],
    ) -> Table[K, A]:
        return self._table(
            "aggregate", aggregating(initializer, adder, subtract=_needed(subtractor)), options
        )

    def _input(self, name: str, key_serde: Serde | None) -> str:
        serdes = Serdes(self._serdes.key or key_serde, ChangeSerde(self._serdes.of_state))
        return self._ref.repartitioned(self._name or name, serdes)


def _in(aggregation: Aggregation, window: Window, emit: Emit) -> Aggregation:
    if not isinstance(window, Window):
        raise TopologyError(
            "windowed_by needs Tumbling(...), Hopping(...), Sliding(...) or Session(...)"
        )
    one_of(emit, ("updates", "final"), "choice for emit")
    return replace(aggregation, window=window, final=emit == "final")


def _needed(subtractor: Callable[..., Any] | None) -> Callable[..., Any]:
    if subtractor is None:
        raise TopologyError("a table's rows change and go, so their aggregate needs a subtractor")
    return subtractor
