"""Streams and tables that are grouped by key, and wait to be aggregated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Unpack

from nakadipy.streams.checks import checked_name, one_of
from nakadipy.streams.dsl.aggregating import Aggregation, Emit, aggregating, reducing, serde_for
from nakadipy.streams.dsl.graph_builder import Serdes, StreamRef, common_keys
from nakadipy.streams.dsl.options import (
    V2,
    A,
    Function2,
    InputOptions,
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


class _Grouping:
    """What grouped streams and tables share: an input that the first aggregate repartitions.

    `name` is for the repartition topic, which otherwise takes the name of that aggregate.
    """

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
    """A stream whose records are grouped by key, ready to be aggregated into a table.

    Get one from `Stream.group_by_key` or `group_by`. Records with a null key or a null value are
    dropped.

    Each aggregate keeps its rows in a store, with the changelog topic `<name>-changelog`, and
    passes on an update for every record. If the key may have changed, the first aggregate also adds
    the topic `<name>-repartition`.

    Every method raises `TopologyError` if a function or option is unfit.
    """

    def count(self, **options: Unpack[TableOptions]) -> Table[K, int]:
        """Counts the records of each key.

        Args:
            **options: The options for the result's store, which `Table` lists.
        """
        return self._table("count", CountFold(), options)

    def reduce(
        self, reducer: Callable[[V, V], V | None], **options: Unpack[TableOptions]
    ) -> Table[K, V]:
        """Combines each key's values into one of the same type, starting from the first value.

        Args:
            reducer: A function of `(so_far, value)`. If it returns None, the row is deleted, and
                the next value starts it again.
            **options: The options for the result's store, which `Table` lists.
        """
        return self._table("reduce", reducing(reducer), options)

    def aggregate(
        self,
        initializer: Callable[[], A],
        aggregator: Function2[K, V, A, A | None],
        **options: Unpack[TableOptions],
    ) -> Table[K, A]:
        """Folds each key's values into an aggregate, which may be of another type.

        Args:
            initializer: A function of no arguments that returns the empty aggregate. Unless
                `value_serde` is given, it is also called once now, to choose a serde.
            aggregator: A function of `(value, aggregate)` or `(key, value, aggregate)` that returns
                the new aggregate. If it returns None, the row is deleted, so one that changes the
                aggregate in place must return it too.
            **options: The options for the result's store, which `Table` lists.
        """
        return self._table("aggregate", aggregating(initializer, aggregator), options)

    def windowed_by(self, window: Window, *, emit: Emit | None = None) -> "WindowedStream[K, V]":
        """Divides each key's records into windows of time, to aggregate each window apart.

        Args:
            window: A `Tumbling`, `Hopping`, `Sliding` or `Session`.
            emit: `"updates"` passes on every update of a window. `"final"` passes on one result,
                when the window closes. The default is `"updates"`, except for `collect`.
        """
        return WindowedStream(
            self._ref, self._serdes, self._name, _in(self._aggregation, window, emit)
        )

    def cogroup(self, aggregator: Function2[K, V, A, A | None]) -> "CogroupedStream[K, A]":
        """Begins an aggregate that several streams add to, with this stream as the first.

        Args:
            aggregator: A function of `(value, aggregate)` or `(key, value, aggregate)` that adds
                one of this stream's values.
        """
        return CogroupedStream[K, A](self._aggregation, []).cogroup(self, aggregator)


class WindowedStream(_Grouping, Generic[K, V]):
    """A stream whose records are grouped by key and window, ready to be aggregated.

    Get one from `GroupedStream.windowed_by`. The results have `Windowed` keys. A record is dropped
    if its key is null, and left out of any window that has closed. A null value is dropped in
    sliding windows, and reaches the function as None in the others.

    Stores and internal topics are as for `GroupedStream`. The options are those that `Table` lists,
    with `retention` in place of `ttl`: how long a window stays in the store for queries and joins.
    It must cover the window and its grace period, which is also the default.

    Every method raises `TopologyError` if a function or option is unfit.
    """

    def count(self, **options: Unpack[WindowOptions]) -> Table[Windowed[K], int]:
        """Counts the records of each key and window.

        Args:
            **options: The options for the result's store, which `WindowedStream` lists.
        """
        return self._table("count", CountFold(), options)

    def reduce(
        self, reducer: Callable[[V, V], V | None], **options: Unpack[WindowOptions]
    ) -> Table[Windowed[K], V]:
        """Combines the values of each key and window into one, starting from the first value.

        Args:
            reducer: A function of `(so_far, value)`. It also combines sessions that grow together.
                If it returns None, the row is deleted.
            **options: The options for the result's store, which `WindowedStream` lists.
        """
        return self._table("reduce", reducing(reducer), options)

    def aggregate(
        self,
        initializer: Callable[[], A],
        aggregator: Function2[K, V, A, A | None],
        merger: Function2[K, A, A, A] | None = None,
        **options: Unpack[WindowOptions],
    ) -> Table[Windowed[K], A]:
        """Folds the values of each key and window into an aggregate.

        Args:
            initializer: A function of no arguments that returns the empty aggregate. Unless
                `value_serde` is given, it is also called once now, to choose a serde.
            aggregator: A function of `(value, aggregate)` or `(key, value, aggregate)` that returns
                the new aggregate. If it returns None, the row is deleted.
            merger: A function of `(first, second)` or `(key, first, second)` that makes one
                aggregate of two. Only sessions use it.
            **options: The options for the result's store, which `WindowedStream` lists.

        Raises:
            TopologyError: The windows are sessions, and there is no merger.
        """
        return self._table("aggregate", aggregating(initializer, aggregator, merge=merger), options)

    def collect(self, **options: Unpack[InputOptions]) -> Table[Windowed[K], list[V]]:
        """Gives the values of each key and window as one list, when the window closes.

        The values are in the order of their timestamps, and otherwise in that of their arrival.
        Null values are dropped. Each value is stored on its own, so the cost is linear in their
        number. Sessions have a second store, `<name>-sessions`.

        The list is not kept, so the table cannot be joined or grouped. A later step that writes
        the list to a topic or a store writes it as one record, which must fit into Kafka.

        Args:
            **options: `name`, `backend`, `changelog` and `key_serde`, as `Table` describes them,
                and the `value_serde` of a single value.

        Raises:
            TopologyError: The windows are sliding, or `emit` is `"updates"`.
        """
        return Table(self._aggregation.collected(self._input, self._serdes.value, options))

    def transduce(
        self, *steps: Transducer, types: Sequence[type] = (), **options: Unpack[StateOptions]
    ) -> "Stream[Windowed[K], Any]":
        """Runs the values of each key and window through a stack of transducers.

        This is `Stream.transduce` with a state for each window. When a window closes, what the
        transducers still hold is passed on, and the state is deleted.

        Args:
            *steps: The transducers, in the order in which a value passes them.
            types: Classes that the state may hold, besides those that `Exact` knows and the
                stream's own value type.
            **options: `name`, `backend` and `changelog` for the store, as `Table` describes them.

        Raises:
            TopologyError: The windows are not tumbling or hopping, or `emit` is `"final"`.
        """
        from nakadipy.streams.dsl.stream import Stream

        check_options(options, StateOptions, "transduce")
        if self._aggregation.final:
            raise TopologyError("transducers decide for themselves when to emit; leave emit out")
        stream = replace(self._ref, serdes=self._serdes)
        return Stream(self._aggregation.transduced(self._input, stream, steps, types, options))


class _Cogrouping:
    """Several grouped streams, each with its aggregator, that feed one store."""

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
    """Several grouped streams, each with its own aggregator, that share one aggregate per key.

    Get one from `GroupedStream.cogroup`. All the streams use a single store, where joining separate
    aggregates would take one for each. Their topics need the same number of partitions. Nulls are
    treated as in `GroupedStream`.
    """

    def cogroup(
        self, grouped: GroupedStream[K, V2], aggregator: Function2[K, V2, A, A | None]
    ) -> "CogroupedStream[K, A]":
        """Returns a cogroup with one more stream.

        Args:
            grouped: The stream to add.
            aggregator: A function of `(value, aggregate)` or `(key, value, aggregate)` that adds
                one of that stream's values.

        Raises:
            TopologyError: The stream has another key serde or builder, or the function is unfit.
        """
        self._aggregation.builder.same_builder(grouped, GroupedStream, "cogroup")
        user_function(aggregator, "cogroup", "value", "aggregate")
        common_keys("cogroup", self._aggregation.key_serde or STRING, grouped._serdes.of_keys)
        return CogroupedStream(self._aggregation, [*self._inputs, (grouped, aggregator)])

    def windowed_by(
        self, window: Window, *, emit: Emit | None = None
    ) -> "WindowedCogroupedStream[K, A]":
        """Divides the records into windows, with the arguments of `GroupedStream.windowed_by`."""
        return WindowedCogroupedStream(_in(self._aggregation, window, emit), self._inputs)

    def aggregate(
        self, initializer: Callable[[], A], **options: Unpack[TableOptions]
    ) -> Table[K, A]:
        """Returns the table of each key's aggregate.

        Args:
            initializer: A function of no arguments that returns the empty aggregate. Unless
                `value_serde` is given, it is also called once now, to choose a serde.
            **options: The options for the result's store, which `Table` lists.
        """
        return self._table(initializer, None, options)


class WindowedCogroupedStream(_Cogrouping, Generic[K, A]):
    """Several grouped streams that share one aggregate for each key and window.

    Get one from `CogroupedStream.windowed_by`. Nulls and late records are treated as in
    `WindowedStream`.
    """

    def aggregate(
        self,
        initializer: Callable[[], A],
        merger: Function2[K, A, A, A] | None = None,
        **options: Unpack[WindowOptions],
    ) -> Table[Windowed[K], A]:
        """Returns the table of the aggregate of each key and window.

        Args:
            initializer: A function of no arguments that returns the empty aggregate. Unless
                `value_serde` is given, it is also called once now, to choose a serde.
            merger: A function of `(first, second)` or `(key, first, second)` that makes one
                aggregate of two. Only sessions use it.
            **options: The options for the result's store, which `WindowedStream` lists.

        Raises:
            TopologyError: The windows are sessions, and there is no merger.
        """
        return self._table(initializer, merger, options)


class GroupedTable(_Grouping, Generic[K, V]):
    """A table whose rows are grouped by a new key, ready to be aggregated.

    Get one from `Table.group_by`. When a row changes, its old value is subtracted from its old
    group, and then its new value is added to its new group. A deleted row is only subtracted.

    The changes go through the topic `<name>-repartition`. Each aggregate keeps its rows in a store,
    with the changelog topic `<name>-changelog`.

    Every method raises `TopologyError` if a function or option is unfit.
    """

    def count(self, **options: Unpack[TableOptions]) -> Table[K, int]:
        """Counts the rows in each group. A group that has lost all its rows has the count 0.

        Args:
            **options: The options for the result's store, which `Table` lists.
        """
        return self._table("count", CountFold(), options)

    def reduce(
        self,
        adder: Callable[[V, V], V | None],
        subtractor: Callable[[V, V], V | None],
        **options: Unpack[TableOptions],
    ) -> Table[K, V]:
        """Combines each group's values into one of the same type, starting from the first value.

        Args:
            adder: A function of `(so_far, value)` that adds a row's value. If it returns None, the
                group's row is deleted.
            subtractor: A function of the same form that takes a row's old value out.
            **options: The options for the result's store, which `Table` lists.
        """
        return self._table("reduce", reducing(adder, _needed(subtractor)), options)

    def aggregate(
        self,
        initializer: Callable[[], A],
        adder: Function2[K, V, A, A | None],
        subtractor: Function2[K, V, A, A | None],
        **options: Unpack[TableOptions],
    ) -> Table[K, A]:
        """Folds each group's values into an aggregate, which may be of another type.

        Args:
            initializer: A function of no arguments that returns the empty aggregate. Unless
                `value_serde` is given, it is also called once now, to choose a serde.
            adder: A function of `(value, aggregate)` or `(key, value, aggregate)` that adds a row's
                value. If it returns None, the group's row is deleted.
            subtractor: A function of the same form that takes a row's old value out.
            **options: The options for the result's store, which `Table` lists.
        """
        return self._table(
            "aggregate", aggregating(initializer, adder, subtract=_needed(subtractor)), options
        )

    def _input(self, name: str, key_serde: Serde | None) -> str:
        serdes = Serdes(self._serdes.key or key_serde, ChangeSerde(self._serdes.of_state))
        return self._ref.repartitioned(self._name or name, serdes)


def _in(aggregation: Aggregation, window: Window, emit: Emit | None) -> Aggregation:
    if not isinstance(window, Window):
        raise TopologyError(
            "windowed_by needs Tumbling(...), Hopping(...), Sliding(...) or Session(...)"
        )
    if emit is not None:
        one_of(emit, ("updates", "final"), "choice for emit")
    return replace(aggregation, window=window, emit=emit)


def _needed(subtractor: Callable[..., Any] | None) -> Callable[..., Any]:
    if subtractor is None:
        raise TopologyError("a table's rows change and go, so their aggregate needs a subtractor")
    return subtractor
