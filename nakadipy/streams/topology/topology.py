"""`Topology`, the low-level API."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, Self

from nakadipy.streams.checks import at_least, millis, one_of, unknown
from nakadipy.streams.endpoints import SinkEndpoint, SourceEndpoint
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.runtime.failures import ErrorClasses, Policies, Policy, error_classes
from nakadipy.streams.runtime.plan import Partitioner, Plan, Start, Step
from nakadipy.streams.runtime.processor import Process, Processor
from nakadipy.streams.runtime.stages import levels_of
from nakadipy.streams.serdes.naming import JSON, STATE_JSON, SerdeLike, for_keys, for_values
from nakadipy.streams.serdes.plain import Json
from nakadipy.streams.signatures import UserFunction, taking, user_function
from nakadipy.streams.state.migration import Migration
from nakadipy.streams.state.provenance import LAST_VERSION, contents_serde
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.topology.describing import as_mermaid, as_text
from nakadipy.streams.topology.graph import Graph
from nakadipy.streams.topology.nodes import (
    Names,
    as_tuple,
    checked_supplier,
    processor_node,
    sink_node,
    source_node,
)


class Topology:
    """A graph of sources, processors and sinks, with the stores that the processors use.

    `StreamsBuilder.build` returns one. It can also be made, or extended, node by node: add parents
    before their children. Each `add_` method returns the topology, so calls can be chained.

    Args:
        on_deserialization_error: What to do with a record whose key, value or timestamp cannot be
            read: `"fail"`, which ends the application, `"skip"`, a `DeadLetterTopic`, or a function
            that takes a `Failure` and returns one of those.
        on_processing_error: What to do with a record for which a step raises. The choices are the
            same.
        advance_on_idle: How long a task's inputs must be quiet and without lag before its stream
            time follows the wall clock, so that its last windows close. By default only records
            move stream time. With it, a record that comes after a pause can be dropped as late
            although a replay would count it.
        on_late_record: What to do with a record that comes after its window has closed. The choices
            are those of the other policies, and a function may also return None for `"skip"`, which
            is the default. Such a record is always counted and logged.
        watermarks: Whether clocks wait for the partitions that are behind, and tables are loaded
            before they are joined. It is on by default if the topology has a `NakadiSource` or a
            versioned table.
        max_ahead: How far in the future a record's time may be. A later one goes to
            `on_deserialization_error`. A task whose clocks are further ahead than this has them set
            back when it starts. By default there is no limit.
        retry_on: Classes of exceptions that count as `Retry` when a step raises them. The step is
            called again, with backoff, until it succeeds. No policy sets its record aside for that.

    Raises:
        TopologyError: A policy is none of those, a duration is not a positive whole number of
            milliseconds, or `retry_on` has something else than classes of exceptions.

    Example:
        from nakadipy.streams import Processor, Topology
        from nakadipy.testing import TopologyTestDriver

        class Shout(Processor):
            def process(self, key, value):
                self.context.forward(key, value.upper())

        topology = Topology().add_source("read", "quiet")
        topology.add_processor("shout", Shout, "read").add_sink("write", "loud", "shout")

        with TopologyTestDriver(topology) as driver:
            driver.send("quiet", "ada", "hello")
            assert driver.read("loud")[0].value == "HELLO"
    """

    def __init__(
        self,
        *,
        on_deserialization_error: Policy = "fail",
        on_processing_error: Policy = "fail",
        advance_on_idle: timedelta | None = None,
        on_late_record: Policy = "skip",
        watermarks: bool | None = None,
        max_ahead: timedelta | None = None,
        retry_on: ErrorClasses = (),
    ) -> None:
        self.graph = Graph()
        self._policies = Policies(
            on_deserialization_error, on_processing_error, on_late_record, error_classes(retry_on)
        )
        if not isinstance(watermarks, bool | None):
            raise TopologyError("watermarks must be True or False")
        self._watermarks = watermarks
        self._ahead_ms = None if max_ahead is None else millis(max_ahead, "max_ahead")
        self._idle_ms = (
            None if advance_on_idle is None else millis(advance_on_idle, "advance_on_idle")
        )

    def add_source(
        self,
        name: str,
        topics: Names | SourceEndpoint,
        *,
        key_serde: SerdeLike | None = None,
        value_serde: SerdeLike | None = None,
        timestamp: Callable[..., Any] | None = None,
        start: Start = "earliest",
    ) -> Self:
        """Adds a node that reads one or more topics.

        Args:
            name: The node's name, by which its children refer to it.
            topics: A topic's name, several names, or one `NakadiSource`.
            key_serde: How to read the keys. By default they are strings.
            value_serde: How to read the values. By default they are JSON.
            timestamp: A function of `(value)` or `(key, value)` that gives a record's time, as
                milliseconds, an aware `datetime` or its ISO text. If it returns None, the record is
                dropped. By default the time is that of the Kafka record.
            start: Where an application that has no offsets yet begins: `"earliest"`, `"latest"`,
                or an aware `datetime` in the past, which is compared with Kafka's timestamps.

        Raises:
            TopologyError: An argument is unfit, the name is taken, or a topic is already read.
        """
        self.graph.add(source_node(name, topics, key_serde, value_serde, timestamp, start))
        return self

    def add_processor(
        self,
        name: str,
        supplier: Callable[[], Processor],
        parents: Names,
        *,
        stores: Sequence[StoreSpec | str] = (),
    ) -> Self:
        """Adds a node that runs a `Processor` on the records of its parents.

        Nothing is repartitioned. Nodes that are connected, or share a store, run in the same task.

        Args:
            name: The node's name.
            supplier: A `Processor` subclass, or a function that returns a new processor each time.
                Every task gets its own.
            parents: The name of a source or processor, a stream's `node_name`, or several.
            stores: Stores for it besides those in its own `stores`: specs, or the names of stores
                that were given to `add_store`.

        Raises:
            TopologyError: The name is taken, the supplier makes no processor, or a parent or store
                is unknown or unfit.
        """
        self.graph.add(processor_node(self.graph, name, supplier, self._parents(parents), stores))
        return self

    def add_sink(
        self,
        name: str,
        topic: str | SinkEndpoint | Callable[..., str],
        parents: Names,
        *,
        key_serde: SerdeLike | None = None,
        value_serde: SerdeLike | None = None,
        partitioner: Partitioner | None = None,
    ) -> Self:
        """Adds a node that writes the records of its parents to a topic.

        Args:
            name: The node's name.
            topic: A topic's name, a `NakadiSink`, or a function of `(value)` or `(key, value)` that
                returns a name for each record.
            parents: The name of a source or processor, a stream's `node_name`, or several.
            key_serde: How to write the keys. By default they are strings.
            value_serde: How to write the values. By default they are JSON.
            partitioner: A function of `(key, value, partitions)` that returns the partition. By
                default the key's bytes decide.

        Raises:
            TopologyError: An argument is unfit, the name is taken, or a parent is unknown.
        """
        node = sink_node(name, self._parents(parents), topic, key_serde, value_serde, partitioner)
        self.graph.add(node)
        return self

    def add_store(self, store: StoreSpec, *processors: str) -> Self:
        """Adds a store that processors can then list by its name, and so share.

        Args:
            store: A result of `key_value_store`, `window_store` or `session_store`.
            *processors: The names of processors, added earlier, that may use it too.

        Raises:
            TopologyError: Another store has that name, or a processor is unknown.
        """
        name = self.graph.add_store(store)
        for processor in processors:
            self.graph.connect(processor, [name])
        return self

    def add_global_store(
        self,
        store: StoreSpec,
        topic: str | SourceEndpoint,
        supplier: Callable[[], Processor] | None = None,
        *,
        key_serde: SerdeLike | None = None,
        value_serde: SerdeLike | None = None,
        timestamp: Callable[..., Any] | None = None,
    ) -> Self:
        """Adds a store that every instance fills from all partitions of a topic.

        Every processor may read it without listing it. It is restored from the topic, so it has no
        changelog.

        Args:
            store: The spec of the store.
            topic: A topic's name, or a `NakadiSource`.
            supplier: Makes the processor that gets the topic's records, and alone may write the
                store. Without one, the store has the latest value of each key.
            key_serde: How to read the topic's keys. By default it is the store's serde.
            value_serde: How to read the topic's values. By default it is the store's serde.
            timestamp: Gives a record's time, as for `add_source`.

        Raises:
            TopologyError: There is no supplier and the store is not a key-value store, or an
                argument is unfit.
        """
        if not isinstance(store, StoreSpec) or (supplier is None and store.kind != "key-value"):
            raise TopologyError("a global store needs a key_value_store, or a processor to fill it")
        as_stored = JSON if store.value_serde is STATE_JSON else store.value_serde
        serdes = key_serde or store.key_serde, value_serde or as_stored
        source = source_node(f"{store.name}-source", topic, *serdes, timestamp)
        source = replace(source, feeds_table=supplier is None)
        make = checked_supplier(supplier or functools.partial(_Mirror, store.name))
        process = Process(UserFunction(make, arity=0))
        step = Step(store.name, "process", (source.name,), process, (store.name,))
        self.graph.add_global(store, source, step)
        return self

    def migrate(
        self,
        store: str,
        function: Callable[..., Any],
        *,
        version: int,
        value_serde: SerdeLike | None = None,
        key_serde: SerdeLike | None = None,
        key: Callable[[Any], Any] | None = None,
    ) -> Self:
        """Converts what an earlier version of the program has left in a store.

        Each task converts its partition when it starts, exactly once, and commits the result with
        its offsets. Nothing is sent to later steps. Keep the call of a store's latest migration in
        the program, because a program without it is taken for an earlier version, and is refused.

        Args:
            store: The store's name, as `describe` shows it.
            function: A function of the old `(value)` or `(key, value)` that returns the new value.
            version: A number from 1 to 1023, higher than that of the store's earlier migrations.
                The store remembers it, and gets only the migrations with a higher one.
            value_serde: How to read the old values. By default JSON is read as dicts and lists, and
                anything else with the store's present serde.
            key_serde: How to read the old keys. By default it is the store's present serde.
            key: A function of the old key that returns the new one. The bytes of a key can change
                only in a processor's store, or if there is a single partition.

        Raises:
            TopologyError: There is no such store, it is global, or an argument is unfit.
        """
        if (spec := self.graph.stores.get(store)) is None:
            raise unknown(store, self.graph.stores, "store", "`describe()` shows their names.")
        if at_least(version, 1, "a migration's version") > LAST_VERSION:
            raise TopologyError(f"a migration's version can be at most {LAST_VERSION}")
        present = contents_serde(spec.value_serde)
        migration = Migration(
            version,
            user_function(function, "migrate"),
            None if key is None else taking(key, "migrate's key", "key"),
            spec.key_serde if key_serde is None else for_keys(key_serde),
            for_values(value_serde, JSON if isinstance(present, Json) else present),
        )
        self.graph.add_migration(store, migration)
        return self

    def describe(self, form: Literal["text", "mermaid"] = "text") -> str:
        """Returns a description of the sub-topologies, with their nodes, stores and topics.

        Args:
            form: `"text"` for a line on each node, or `"mermaid"` for the source of a flowchart.

        Raises:
            TopologyError: The form is unknown, or the topology cannot run.
        """
        one_of(form, ("text", "mermaid"), "form")
        return (as_text if form == "text" else as_mermaid)(self.plan())

    def plan(self) -> Plan:
        """Returns the checked and frozen form of the topology, from which tasks are made.

        Raises:
            TopologyError: The topology cannot run.
        """
        plan = self.graph.plan(
            self._policies,
            advance_on_idle_ms=self._idle_ms,
            max_ahead_ms=self._ahead_ms,
            watermarks=self._watermarks,
        )
        for part in plan.subtopologies:
            levels_of(part, plan.labels)
        return plan

    def _parents(self, names: Names) -> tuple[str, ...]:
        parents = as_tuple(names)
        for name in parents:
            if getattr(self.graph.nodes.get(name), "is_internal", False):
                raise TopologyError(
                    f"{name} passes on a table's or a join's inner workings, not plain records; "
                    "use a stream's node_name, after to_stream() if need be"
                )
        return parents


class _Mirror(Processor):
    """Fills a global store with the latest value of each key."""

    def __init__(self, store: str) -> None:
        self._store = store

    def process(self, key: Any, value: Any) -> None:
        if key is not None:
            self.context.store(self._store).put(key, value)
