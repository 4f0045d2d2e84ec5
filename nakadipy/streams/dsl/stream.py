"""`Stream`: a sequence of records that each stand alone."""

import functools
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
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
    LookupOptions,
    R,
    ToTableOptions,
    check_options,
)
from nakadipy.streams.dsl.table import GlobalTable, Table
from nakadipy.streams.dsl.table_ref import table_of_updates
from nakadipy.streams.endpoints import SinkEndpoint
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators import operations
from nakadipy.streams.operators.batches import ForeachBatch
from nakadipy.streams.operators.concurrent import MOST_CONCURRENCY, CallConcurrently, ConcurrentStep
from nakadipy.streams.records import K, Record, V
from nakadipy.streams.runtime.plan import Partitioner
from nakadipy.streams.runtime.processor import Processor
from nakadipy.streams.serdes.inferred import for_output
from nakadipy.streams.serdes.naming import SerdeLike
from nakadipy.streams.signatures import UserFunction, is_async, taking, user_function
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.topology.nodes import processor_node, sink_node
from nakadipy.streams.transducers.stack import Transducer
from nakadipy.streams.windows import JoinWindow

Joinable: TypeAlias = "Stream[K, V2] | Table[K, V2] | GlobalTable[Any, V2]"
Items: TypeAlias = Iterable[R] | AsyncIterable[R] | Awaitable[Iterable[R]]


class Stream(Generic[K, V]):
    """An unbounded sequence of records, each with a key, a value and a timestamp.

    Get one from `StreamsBuilder.stream` or `Table.to_stream`. A method adds a step to the topology
    and leaves this stream as it is, so one stream can feed several steps.

    Functions: A step's function takes `(value)` or `(key, value)`, whichever its signature says.
    Unless a step says otherwise, null keys and values reach the function as None. It may change
    what it is given, because no store or other branch shares that. Results keep the timestamp and
    headers of their input.

    Repartitioning: A step that may change the key marks its stream. The first aggregate, join,
    `to_table` or stateful `transduce` on a marked stream sends it through an internal topic,
    `<name>-repartition`, so that equal keys meet in one task. That drops records with a null key,
    unless a left or outer join follows. In Kafka, the application's id comes before the name of
    every internal topic.

    Serdes: The key's serde is handed on from step to step until one may change the key, and
    likewise the value's. From there on, keys are strings and values JSON unless a serde is named.

    Every method raises `TopologyError` if a function, serde, name or option is unfit.
    """

    def __init__(self, stream: StreamRef) -> None:
        self._ref = stream
        self._builder = stream.builder

    @property
    def node_name(self) -> str:
        """The name of this stream's node, to give `Topology.add_processor` or `add_sink`."""
        return self._ref.node

    # The overloads are for lambdas, whose parameters mypy cannot infer from a union.
    @overload
    def filter(self, predicate: Callable[[K, V], object]) -> "Stream[K, V]": ...
    @overload
    def filter(self, predicate: Callable[[V], object]) -> "Stream[K, V]": ...
    def filter(self, predicate: Function[K, V, object]) -> "Stream[K, V]":
        """Keeps the records for which `predicate` is true.

        Args:
            predicate: A function of `(value)` or `(key, value)`.
        """
        return self._then("filter", operations.Filter, predicate)

    def filter_not(self, predicate: Function[K, V, object]) -> "Stream[K, V]":
        """Keeps the records for which `predicate` is false.

        Args:
            predicate: A function of `(value)` or `(key, value)`.
        """
        return self._then("filter_not", operations.FilterNot, predicate)

    @overload
    def map(self, mapper: Callable[[K, V], tuple[K2, V2]]) -> "Stream[K2, V2]": ...
    @overload
    def map(self, mapper: Callable[[V], tuple[K2, V2]]) -> "Stream[K2, V2]": ...
    def map(self, mapper: Function[K, V, tuple[K2, V2]]) -> "Stream[K2, V2]":
        """Gives each record a new key and a new value.

        This marks the stream for repartitioning, so use `map_values` if the key stays.

        Args:
            mapper: A function of `(value)` or `(key, value)` that returns `(key, value)`.
        """
        return self._then("map", operations.Map, mapper, new_key=True, new_value=True)

    @overload
    def map_values(
        self, mapper: Callable[[K, V], Awaitable[R]], *, concurrency: int
    ) -> "Stream[K, R]": ...
    @overload
    def map_values(
        self, mapper: Callable[[V], Awaitable[R]], *, concurrency: int
    ) -> "Stream[K, R]": ...
    @overload
    def map_values(
        self, mapper: Callable[[K, V], R], *, concurrency: int | None = None
    ) -> "Stream[K, R]": ...
    @overload
    def map_values(
        self, mapper: Callable[[V], R], *, concurrency: int | None = None
    ) -> "Stream[K, R]": ...
    def map_values(
        self, mapper: Function[K, V, Any], *, concurrency: int | None = None
    ) -> "Stream[K, Any]":
        """Gives each record a new value, and keeps its key.

        Args:
            mapper: A function of `(value)` or `(key, value)`. If it returns None, the record goes
                on with a null value.
            concurrency: How many calls may run at once in one instance, up to 1000. The function
                may then be async. Calls for one key are made one after another, and results keep
                the order of their input. By default the processing thread makes each call.
        """
        if _is_concurrent("map_values", mapper, concurrency):
            return self._concurrently("map_values", mapper, concurrency)
        return self._then("map_values", operations.MapValues, mapper, new_value=True)

    @overload
    def flat_map(self, mapper: Callable[[K, V], Iterable[tuple[K2, V2]]]) -> "Stream[K2, V2]": ...
    @overload
    def flat_map(self, mapper: Callable[[V], Iterable[tuple[K2, V2]]]) -> "Stream[K2, V2]": ...
    def flat_map(self, mapper: Function[K, V, Iterable[tuple[K2, V2]]]) -> "Stream[K2, V2]":
        """Turns each record into any number of records, with new keys and values.

        This marks the stream for repartitioning, so use `flat_map_values` if the key stays.

        Args:
            mapper: A function of `(value)` or `(key, value)` that returns or yields `(key, value)`
                pairs.
        """
        return self._then("flat_map", operations.FlatMap, mapper, new_key=True, new_value=True)

    @overload
    def flat_map_values(self, mapper: Callable[[K, V], Iterable[R]]) -> "Stream[K, R]": ...
    @overload
    def flat_map_values(self, mapper: Callable[[V], Iterable[R]]) -> "Stream[K, R]": ...
    @overload
    def flat_map_values(
        self, mapper: Callable[[K, V], Items[R]], *, concurrency: int | None
    ) -> "Stream[K, R]": ...
    @overload
    def flat_map_values(
        self, mapper: Callable[[V], Items[R]], *, concurrency: int | None
    ) -> "Stream[K, R]": ...
    def flat_map_values(
        self, mapper: Function[K, V, Items[R]], *, concurrency: int | None = None
    ) -> "Stream[K, R]":
        """Turns each record into any number of records with the same key.

        Args:
            mapper: A function of `(value)` or `(key, value)` that returns or yields the values. A
                result that is None, a str, bytes or a dict is an error of the step.
            concurrency: How many calls may run at once, as for `map_values`. The function may then
                be async, or an async generator.
        """
        if _is_concurrent("flat_map_values", mapper, concurrency):
            return self._concurrently("flat_map_values", mapper, concurrency)
        return self._then("flat_map_values", operations.FlatMapValues, mapper, new_value=True)

    @overload
    def select_key(self, selector: Callable[[K, V], K2]) -> "Stream[K2, V]": ...
    @overload
    def select_key(self, selector: Callable[[V], K2]) -> "Stream[K2, V]": ...
    def select_key(self, selector: Function[K, V, K2]) -> "Stream[K2, V]":
        """Gives each record a new key, and marks the stream for repartitioning.

        Args:
            selector: A function of `(value)` or `(key, value)` that returns the key.
        """
        return self._then("select_key", operations.SelectKey, selector, new_key=True)

    def peek(self, action: Function[K, V, object]) -> "Stream[K, V]":
        """Calls `action` for each record, and passes the record on.

        No transaction covers what the action does, so after a crash it can see a record again.

        Args:
            action: A function of `(value)` or `(key, value)`. Its result is ignored.
        """
        return self._then("peek", operations.Peek, action)

    def foreach(self, action: Function[K, V, object], *, concurrency: int | None = None) -> None:
        """Calls `action` for each record, as the last step of a branch.

        No transaction covers what the action does, so after a crash it can see a record again.

        Args:
            action: A function of `(value)` or `(key, value)`. Its result is ignored.
            concurrency: How many calls may run at once, as for `map_values`. The function may then
                be async. No record is committed before its call has returned.
        """
        if _is_concurrent("foreach", action, concurrency):
            self._concurrently("foreach", action, concurrency)
        else:
            self._then("foreach", operations.Peek, action)

    def foreach_batch(
        self, function: Callable[[list[Record[K, V]]], object], *, max_records: int = 1000
    ) -> None:
        """Calls `function` with lists of records, as the last step of a branch.

        A list has one task's records, in their order, and is never empty. What is left is given
        before each commit, so no record is committed before the function has returned for it. After
        a crash it can see a record again.

        If the function raises `Retry`, it gets the same records again after a wait. Any other
        exception ends the application, whatever the error policy, and nothing is committed.

        Args:
            function: A function of `(records)`, a list of `Record`. Its result is ignored.
            max_records: The most records in one list.
        """
        checked = UserFunction(taking(function, "foreach_batch", "records"), step="foreach_batch")
        batches = ForeachBatch(checked, at_least(max_records, 1, "max_records"))
        self._builder.step("foreach-batch", [self.node_name], batches)

    def records(self) -> "Stream[K, Record[K, V]]":
        """Returns the stream in which each value is the whole `Record`.

        The next step's function so gets the `key`, `value`, `timestamp_ms` and `headers`. Records
        keep their key, time and headers. A null value becomes a `Record` whose value is None.

        Pick what you need from it with `map_values` before a step that stores or writes values.
        """
        node = self._builder.step("records", [self.node_name], operations.WholeRecords())
        return self._at(node, new_value=True)

    def print(self, label: str | None = None, *, file: TextIO | None = None) -> None:
        """Writes each record's key and value as a line of text, for debugging.

        Args:
            label: Put in brackets at the start of each line.
            file: Where to write. By default it is standard output.
        """
        self._builder.step("print", [self.node_name], operations.Print(label, file))

    def split(
        self, *, default: str | None = None, **branches: Function[K, V, object]
    ) -> "dict[str, Stream[K, V]]":
        """Divides the stream into branches. A record goes to the first whose predicate is true.

        Args:
            default: The name of a branch for the records that no predicate takes. Without one, they
                are discarded.
            **branches: A predicate of `(value)` or `(key, value)` for each branch, in the order in
                which to try them.

        Returns:
            The branches by name.

        Raises:
            TopologyError: There is no predicate, or `default` is also the name of one.
        """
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
        """Returns one stream with the records of this one and of `others`.

        The topics behind them need the same number of partitions. The result keeps a serde only if
        all the streams have the same, and is marked for repartitioning if any of them is.

        Args:
            *others: Streams of the same builder.
        """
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
        """Sends the stream through an internal topic, so that equal keys meet in one task.

        Aggregates and joins do this themselves when they must, but `process` never does. It also
        serves to change the number of partitions. Records with a null key are dropped, unless a
        left or outer join follows.

        Args:
            name: Names the topic, `<name>-repartition`. By default it is `stream-1`, and so on.
            partitions: The topic's number of partitions. By default it is that of the topics that
                it is joined or merged with, or else that of the input.
            key_serde: The serde of the keys, in place of the stream's.
            value_serde: The serde of the values, in place of the stream's.
            partitioner: A function of `(key, value, partitions)` that returns the partition. By
                default the key's bytes decide, and all windows of a key go to one partition.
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
        """Runs each record through a `Processor`, and returns the stream of what that forwards.

        The input is never repartitioned, so call `repartition` first if the key has changed and the
        processor keeps state by key. The result is marked for repartitioning.

        Args:
            supplier: A `Processor` subclass, or a function that returns a new processor each time.
                Every task gets its own.
            stores: Stores for it besides those in its own `stores`: specs, or the names of stores
                that were given to `add_store`.
            name: The name of the node. By default it is `process-1`, and so on.
        """
        return self._process(supplier, stores, name, keeps_key=False)

    def process_values(
        self,
        supplier: Callable[[], Processor[K, V]],
        *,
        stores: Sequence[StoreSpec | str] = (),
        name: str | None = None,
    ) -> "Stream[K, Any]":
        """Runs each record through a `Processor` that keeps the key.

        This is `process`, except that it does not mark the stream for repartitioning. Forwarding
        under another key, or from a punctuator, ends the application with a `TopologyError`.

        Args:
            supplier: A `Processor` subclass, or a function that returns a new processor each time.
                Every task gets its own.
            stores: Stores for it besides those in its own `stores`: specs, or the names of stores
                that were given to `add_store`.
            name: The name of the node. By default it is `process-1`, and so on.
        """
        return self._process(supplier, stores, name, keeps_key=True)

    def transduce(
        self, *steps: Transducer, types: Sequence[type] = (), **options: Unpack[InputOptions]
    ) -> "Stream[K, Any]":
        """Runs each key's values, as a sequence, through a stack of transducers.

        If any of them has state, the stack has a store and a changelog, null keys are dropped, and
        a marked stream is repartitioned first. Outputs have their input's key, timestamp and
        headers.

        Args:
            *steps: The transducers, in the order in which a value passes them. See
                `nakadipy.streams.transducers`.
            types: Classes that the state may hold, besides those that `Exact` knows and the
                stream's own value type.
            **options: `name`, `backend` and `changelog` for the store, as `Table` describes them,
                and `key_serde` and `value_serde` for the input.
        """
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
        """Writes each record to a topic.

        A null key or value is written as null.

        Args:
            topic: A topic's name, a `NakadiSink`, or a function of `(value)` or `(key, value)` that
                returns a name for each record.
            key_serde: The serde of the keys, in place of the stream's.
            value_serde: The serde of the values, in place of the stream's.
            partitioner: A function of `(key, value, partitions)` that returns the partition. By
                default the key's bytes decide, and all windows of a key go to one partition.
        """
        serdes = self._ref.serdes.overridden(key_serde, value_serde)
        values = for_output(serdes.value)
        name = self._builder.node_name("sink")
        self._builder.graph.add(
            sink_node(name, (self.node_name,), topic, serdes.key, values, partitioner)
        )

    def to_table(self, **options: Unpack[ToTableOptions]) -> Table[K, V]:
        """Returns the table in which each record replaces the row of its key.

        A null value deletes the row, and a record with a null key is dropped. A marked stream is
        repartitioned first.

        Args:
            **options: The options for the result's store, which `Table` lists, and `history` as for
                `StreamsBuilder.table`.
        """
        check_options(options, ToTableOptions, "to_table")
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
        """Groups the records by the key that they have, in order to aggregate them.

        Only a marked stream is repartitioned.

        Args:
            name: Names the repartition topic, `<name>-repartition`. By default it takes the name of
                the first aggregate.
            key_serde: The serde of the keys, in place of the stream's.
            value_serde: The serde of the values, in place of the stream's.
        """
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
        """Groups the records by a new key, in order to aggregate them.

        The aggregate always repartitions the stream, so use `group_by_key` if the key stays.

        Args:
            selector: A function of `(value)` or `(key, value)` that returns the group's key. If it
                returns None, the record is dropped.
            name: Names the repartition topic, `<name>-repartition`. By default it takes the name of
                the first aggregate.
            key_serde: The serde of the new keys. By default they are strings.
            value_serde: The serde of the values, in place of the stream's.
        """
        rekeyed = self._then("group_by", operations.SelectKey, selector, new_key=True)
        return rekeyed.group_by_key(name=name, key_serde=key_serde, value_serde=value_serde)

    def join(
        self,
        other: "Joinable[K, V2]",
        joiner: Function2[K, V, V2, R],
        *,
        window: JoinWindow | None = None,
        key: Function[K, V, object] | None = None,
        **options: Unpack[LookupOptions],
    ) -> "Stream[K, R]":
        """Joins each record with its matches in a stream, a table or a global table.

        A record without a match gives no result. One with a null value is dropped, as is one whose
        key, or key to look up, is null.

        With a stream, every two records with equal keys that lie within `window` give a result,
        which has the later of their timestamps. The sides are kept in the stores `<name>-left` and
        `<name>-right`, each with a changelog.

        With a table or a global table, a record is joined with the row as it is at that moment. An
        update of the table gives no result. With a versioned table, it is the row as it was at the
        record's time.

        Except with a global table, both sides need the same key serde and number of partitions, and
        a marked stream is repartitioned first.

        Args:
            other: The right side.
            joiner: A function of `(left, right)` or `(key, left, right)` that returns the result's
                value.
            window: How far apart in time matches may be. It is required with a stream, and refused
                otherwise.
            key: Only with a global table: a function of `(value)` or `(key, value)` that returns
                the key to look up. By default that is the record's key.
            **options: `name`, `backend` and `changelog` for the stores and topics, as `Table`
                describes them. `key_serde` and `value_serde` are those of this stream, and
                `other_value_serde` is that of the other stream. With a versioned table, `grace`
                holds each record in the store `<name>-waiting` until the stream is that far past
                it, so that the table's updates can come that much late.

        Raises:
            TopologyError: The key serdes differ, `other` is of another builder, or `window`,
                `key` or `grace` does not suit the kind of `other`.
        """
        return self._join("join", other, joiner, window, key, options)

    def left_join(
        self,
        other: "Joinable[K, V2]",
        joiner: Function2[K, V, V2 | None, R],
        *,
        window: JoinWindow | None = None,
        key: Function[K, V, object] | None = None,
        **options: Unpack[LookupOptions],
    ) -> "Stream[K, R]":
        """Joins as `join` does, but also gives a result for a left record that has no match.

        The joiner then gets None as the right value. With a table, that result comes as a match
        would. With a stream, the record waits in the store `<name>-left-unmatched` until its window
        and grace period are over. A left record with a null key has no match, and waits for
        nothing. One with a null value is dropped.

        The arguments and errors are those of `join`.
        """
        return self._join("left_join", other, joiner, window, key, options)

    def outer_join(
        self,
        other: "Stream[K, V2]",
        joiner: Function2[K, V | None, V2 | None, R],
        *,
        window: JoinWindow | None = None,
        **options: Unpack[JoinOptions],
    ) -> "Stream[K, R]":
        """Joins two streams as `left_join` does, but keeps the unmatched records of both.

        The joiner gets None for the side that is missing. Unmatched right records wait in the store
        `<name>-right-unmatched`.

        The arguments and errors are those of `join`, except that `other` must be a stream.
        """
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

    def _concurrently(
        self, step: ConcurrentStep, function: Any, concurrency: Any
    ) -> "Stream[Any, Any]":
        if at_least(concurrency, 1, "concurrency") > MOST_CONCURRENCY:
            raise TopologyError(
                f"concurrency is {concurrency}, and each call can take a thread; make it at most "
                f"{MOST_CONCURRENCY}, and start more instances if that is too few"
            )
        # `user_function` refuses an async function, so it gets a plain one with that signature.
        plain = functools.wraps(function, updated=())(lambda: None)
        checked = user_function(plain if callable(function) else function, step)
        operation = CallConcurrently(replace(checked, function=function), step, concurrency)
        node = self._builder.step(step.replace("_", "-"), [self.node_name], operation)
        return self._at(node, new_value=True)

    def _at(self, node: str, new_key: bool = False, new_value: bool = False) -> "Stream[Any, Any]":
        """Returns the stream at a node after this one, without the serdes of what has changed."""
        before = self._ref.serdes
        serdes = Serdes(None if new_key else before.key, None if new_value else before.value)
        return Stream(StreamRef(self._builder, node, serdes, new_key or self._ref.is_rekeyed))


def _is_concurrent(step: str, function: object, concurrency: int | None) -> bool:
    """Whether `concurrency` is given. Raises if the function cannot do without it."""
    if concurrency is None and is_async(function):
        raise TopologyError(
            f"{step} cannot await a function unless it has concurrency; add concurrency=1 or more"
        )
    return concurrency is not None
