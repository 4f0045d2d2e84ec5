"""Streams: records that each stand alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TextIO, TypeAlias, Unpack, overload

from nakadipy.streams.checks import at_least
from nakadipy.streams.dsl.aggregating import Aggregation
from nakadipy.streams.dsl.graph_builder import Serdes, StreamRef
from nakadipy.streams.dsl.grouped import GroupedStream
from nakadipy.streams.dsl.joining import JoinRequest
from nakadipy.streams.dsl.options import (
    K2,
    V2,
    Function,
    Function2,
    InputOptions,
    JoinOptions,
    R,
    TableOptions,
    check_options,
)
from nakadipy.streams.dsl.table import GlobalTable, Table
from nakadipy.streams.dsl.table_ref import table_of_updates
from nakadipy.streams.endpoints import SinkEndpoint
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators import operations
from nakadipy.streams.records import K, V
from nakadipy.streams.runtime.plan import Partitioner
from nakadipy.streams.runtime.processor import Processor
from nakadipy.streams.serdes.inferred import InferredExact
from nakadipy.streams.serdes.naming import SerdeLike
from nakadipy.streams.signatures import taking, user_function
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.topology.topology import processor_node, sink_node
from nakadipy.streams.transducers.stack import Transducer
from nakadipy.streams.windows import JoinWindow

Joinable: TypeAlias = "Stream[K, V2] | Table[K, V2] | GlobalTable[Any, V2]"


class Stream(Generic[K, V]):
    """Functions take `(value)` or `(key, value)`. Either may be None.

    A step that changes the key or the value forgets its serde; the others pass it on.
    """

    def __init__(self, stream: StreamRef) -> None:
        self._ref = stream
        self._builder = stream.builder

    @property
    def node_name(self) -> str:
        """For `Topology.add_processor` and `add_sink`."""
        return self._ref.node

    # The overloads are for lambdas, whose parameters mypy cannot infer from a union.
    @overload
    def filter(self, predicate: Callable[[K, V], object]) -> "Stream[K, V]": ...
    @overload
    def filter(self, predicate: Callable[[V], object]) -> "Stream[K, V]": ...
    def filter(self, predicate: Function[K, V, object]) -> "Stream[K, V]":
        return self._then("filter", operations.Filter, predicate)

    def filter_not(self, predicate: Function[K, V, object]) -> "Stream[K, V]":
        return self._then("filter_not", operations.FilterNot, predicate)

    @overload
    def map(self, mapper: Callable[[K, V], tuple[K2, V2]]) -> "Stream[K2, V2]": ...
    @overload
    def map(self, mapper: Callable[[V], tuple[K2, V2]]) -> "Stream[K2, V2]": ...
    def map(self, mapper: Function[K, V, tuple[K2, V2]]) -> "Stream[K2, V2]":
        return self._then("map", operations.Map, mapper, new_key=True, new_value=True)

    @overload
    def map_values(self, mapper: Callable[[K, V], R]) -> "Stream[K, R]": ...
    @overload
    def map_values(self, mapper: Callable[[V], R]) -> "Stream[K, R]": ...
    def map_values(self, mapper: Function[K, V, R]) -> "Stream[K, R]":
        return self._then("map_values", operations.MapValues, mapper, new_value=True)

    @overload
    def flat_map(self, mapper: Callable[[K, V], Iterable[tuple[K2, V2]]]) -> "Stream[K2, V2]": ...
    @overload
    def flat_map(self, mapper: Callable[[V], Iterable[tuple[K2, V2]]]) -> "Stream[K2, V2]": ...
    def flat_map(self, mapper: Function[K, V, Iterable[tuple[K2, V2]]]) -> "Stream[K2, V2]":
        return self._then("flat_map", operations.FlatMap, mapper, new_key=True, new_value=True)

    @overload
    def flat_map_values(self, mapper: Callable[[K, V], Iterable[R]]) -> "Stream[K, R]": ...
    @overload
    def flat_map_values(self, mapper: Callable[[V], Iterable[R]]) -> "Stream[K, R]": ...
    def flat_map_values(self, mapper: Function[K, V, Iterable[R]]) -> "Stream[K, R]":
        return self._then("flat_map_values", operations.FlatMapValues, mapper, new_value=True)

    @overload
    def select_key(self, selector: Callable[[K, V], K2]) -> "Stream[K2, V]": ...
    @overload
    def select_key(self, selector: Callable[[V], K2]) -> "Stream[K2, V]": ...
    def select_key(self, selector: Function[K, V, K2]) -> "Stream[K2, V]":
        return self._then("select_key", operations.SelectKey, selector, new_key=True)

    def peek(self, action: Function[K, V, object]) -> "Stream[K, V]":
        return self._then("peek", operations.Peek, action)

    def foreach(self, action: Function[K, V, object]) -> None:
        """No transaction covers what it does, so after a crash it can see a record again."""
        self._then("foreach", operations.Peek, action)

    def print(self, label: str | None = None, *, file: TextIO | None = None) -> None:
        self._builder.step("print", [self.node_name], operations.Print(label, file))

    def split(
        self, *, default: str | None = None, **branches: Function[K, V, object]
    ) -> "dict[str, Stream[K, V]]":
        """Each record goes to the first branch that takes it, else to `default`, else nowhere."""
        if not branches or default in branches or not isinstance(default, str | None):
            raise TopologyError("write split(name=predicate, ..., default='another_name')")
        predicates = tuple(user_function(predicate, "split") for predicate in branches.values())
        split = operations.Split(predicates, has_default=default is not None)
        fork = self._builder.step("split", [self.node_name], split, is_internal=True)
        names = [*branches] if default is None else [*branches, default]
        return {
            name: self._at(self._builder.step("branch", [fork], operations.Pass()))
            for name in names
        }

    def merge(self, *others: "Stream[K, V]") -> "Stream[K, V]":
        for other in others:
            self._builder.same_builder(other, Stream, "merge")
        streams = [self._ref, *(other._ref for other in others)]
        # Each has a node of its own, or a stream could not be merged with itself.
        parents = [
            self._builder.step("merging", [stream.node], operations.Pass()) for stream in streams
        ]
        first = self._ref.serdes
        serdes = Serdes(
            first.key if all(stream.serdes.key == first.key for stream in streams) else None,
            first.value if all(stream.serdes.value == first.value for stream in streams) else None,
        )
        node = self._builder.step("merge", parents, operations.Pass())
        return Stream(
            StreamRef(self._builder, node, serdes, any(stream.is_rekeyed for stream in streams))
        )

    def repartition(
        self,
        *,
        name: str | None = None,
        partitions: int | None = None,
        key_serde: SerdeLike[K] | None = None,
        value_serde: SerdeLike[V] | None = None,
        partitioner: Partitioner | None = None,
    ) -> "Stream[K, V]":
        """Through an internal topic. `process` never does this by itself.

        Null keys are dropped, unless a left or outer join follows.
        """
        serdes = self._ref.serdes.overridden(key_serde, value_serde)
        if partitioner is not None:
            taking(partitioner, "partitioner", "key", "value", "partitions")
        node = self._builder.through_topic(
            f"{self._builder.state_name('stream', name)}-repartition",
            [self._builder.without_null_keys(self.node_name)],
            serdes.of_keys,
            serdes.of_state,
            partitions=None if partitions is None else at_least(partitions, 1, "partitions"),
            partitioner=partitioner,
        )
        return Stream(StreamRef(self._builder, node, serdes))

    def process(
        self,
        supplier: Callable[[], Processor[K, V]],
        *,
        stores: Sequence[StoreSpec | str] = (),
        name: str | None = None,
    ) -> "Stream[Any, Any]":
        """`supplier` is a `Processor` class, or a function that makes a new one each time."""
        return self._process(supplier, stores, name, keeps_key=False)

    def process_values(
        self,
        supplier: Callable[[], Processor[K, V]],
        *,
        stores: Sequence[StoreSpec | str] = (),
        name: str | None = None,
    ) -> "Stream[K, Any]":
        """For a processor that forwards under the same key, which spares a repartitioning."""
        return self._process(supplier, stores, name, keeps_key=True)

    def transduce(
        self, *steps: Transducer, types: Sequence[type] = (), **options: Unpack[InputOptions]
    ) -> "Stream[K, Any]":
        """Each key's values through these steps. `types` are classes that their state may hold."""
        check_options(options, InputOptions, "transduce")
        serdes = self._ref.serdes.with_options(options)
        stream = replace(self._ref, serdes=serdes)
        aggregation = Aggregation(self._builder, serdes.key)
        return Stream(
            aggregation.transduced(
                lambda name, _: self._ref.repartitioned(name, serdes), stream, steps, types, options
            )
        )

    def to(
        self,
        topic: str | SinkEndpoint | Function[K, V, str],
        *,
        key_serde: SerdeLike | None = None,
        value_serde: SerdeLike | None = None,
        partitioner: Partitioner | None = None,
    ) -> None:
        serdes = self._ref.serdes.overridden(key_serde, value_serde)
        values = None if isinstance(serdes.value, InferredExact) else serdes.value
        name = self._builder.node_name("sink")
        self._builder.graph.add(
            sink_node(name, (self.node_name,), topic, serdes.key, values, partitioner)
        )

    def to_table(self, **options: Unpack[TableOptions]) -> Table[K, V]:
        check_options(options, TableOptions, "to_table")
        name = self._builder.state_name("table", options.get("name"))
        serdes = self._ref.serdes.with_options(options)
        return Table(
            table_of_updates(
                self._builder, self._ref.repartitioned(name, serdes), name, serdes, options
            )
        )

    def group_by_key(
        self,
        *,
        name: str | None = None,
        key_serde: SerdeLike[K] | None = None,
        value_serde: SerdeLike[V] | None = None,
    ) -> GroupedStream[K, V]:
        serdes = self._ref.serdes.overridden(key_serde, value_serde)
        return GroupedStream(self._ref, serdes, name, Aggregation(self._builder, serdes.key))

    @overload
    def group_by(
        self,
        selector: Callable[[K, V], K2],
        *,
        name: str | None = None,
        key_serde: SerdeLike[K2] | None = None,
        value_serde: SerdeLike[V] | None = None,
    ) -> GroupedStream[K2, V]: ...
    @overload
    def group_by(
        self,
        selector: Callable[[V], K2],
        *,
        name: str | None = None,
        key_serde: SerdeLike[K2] | None = None,
        value_serde: SerdeLike[V] | None = None,
    ) -> GroupedStream[K2, V]: ...
    def group_by(
        self,
        selector: Function[K, V, K2],
        *,
        name: str | None = None,
        key_serde: SerdeLike[K2] | None = None,
        value_serde: SerdeLike[V] | None = None,
    ) -> GroupedStream[K2, V]:
        rekeyed = self._then("group_by", operations.SelectKey, selector, new_key=True)
        return rekeyed.group_by_key(name=name, key_serde=key_serde, value_serde=value_serde)

    def join(
        self,
        other: "Joinable[K, V2]",
        joiner: Function2[K, V, V2, R],
        *,
        window: JoinWindow | None = None,
        key: Function[K, V, object] | None = None,
        **options: Unpack[JoinOptions],
    ) -> "Stream[K, R]":
        """A stream needs `window`. For a global table, `key` gives the key to look up."""
        return self._join("join", other, joiner, window, key, options)

    def left_join(
        self,
        other: "Joinable[K, V2]",
        joiner: Function2[K, V, V2 | None, R],
        *,
        window: JoinWindow | None = None,
        key: Function[K, V, object] | None = None,
        **options: Unpack[JoinOptions],
    ) -> "Stream[K, R]":
        return self._join("left_join", other, joiner, window, key, options)

    def outer_join(
        self,
        other: "Stream[K, V2]",
        joiner: Function2[K, V | None, V2 | None, R],
        *,
        window: JoinWindow | None = None,
        **options: Unpack[JoinOptions],
    ) -> "Stream[K, R]":
        return self._join("outer_join", other, joiner, window, None, options)

    def _join(
        self,
        step: str,
        other: object,
        joiner: Any,
        window: JoinWindow | None,
        key: Any,
        options: Mapping[str, Any],
    ) -> "Stream[K, Any]":
        self._builder.same_builder(other, (Stream, Table, GlobalTable), step)
        if window is not None and not isinstance(other, Stream):
            raise TopologyError(f"{step} sees a table as it is at the time; leave window out")
        if key is not None and not isinstance(other, GlobalTable):
            raise TopologyError(f"only a global table has every key; call select_key before {step}")
        join = JoinRequest(step, joiner, options)
        if isinstance(other, Stream):
            return Stream(join.of_streams(self._ref, other._ref, window))
        if isinstance(other, Table):
            return Stream(join.with_table(self._ref, other._ref))
        assert isinstance(other, GlobalTable)
        return Stream(join.with_global_table(self._ref, other._view, key))

    def _process(
        self, supplier: Any, stores: Sequence[StoreSpec | str], name: str | None, *, keeps_key: bool
    ) -> "Stream[Any, Any]":
        graph, name = self._builder.graph, name or self._builder.node_name("process")
        node = processor_node(graph, name, supplier, (self.node_name,), stores, keeps_key=keeps_key)
        return self._at(graph.add(node), new_key=not keeps_key, new_value=True)

    def _then(
        self, step: str, kind: type[operations.FunctionOperation], function: Any, **changes: bool
    ) -> "Stream[Any, Any]":
        """Adds a stateless step. `step` is the name of the method, and `changes` are for `_at`."""
        operation = kind(user_function(function, step))
        node = self._builder.step(step.replace("_", "-"), [self.node_name], operation)
        return self._at(node, **changes)

    def _at(self, node: str, new_key: bool = False, new_value: bool = False) -> "Stream[Any, Any]":
        before = self._ref.serdes
        serdes = Serdes(None if new_key else before.key, None if new_value else before.value)
        return Stream(StreamRef(self._builder, node, serdes, new_key or self._ref.is_rekeyed))
