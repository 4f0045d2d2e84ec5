"""`StreamsBuilder`, from which a topology in the DSL begins."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from nakadipy.streams.dsl.graph_builder import GraphBuilder, Serdes, StreamRef, store_spec
from nakadipy.streams.dsl.stream import Stream
from nakadipy.streams.dsl.table import GlobalTable, Table
from nakadipy.streams.dsl.table_ref import table_of_updates
from nakadipy.streams.endpoints import SourceEndpoint
from nakadipy.streams.operators.views import StoreView
from nakadipy.streams.records import K, V
from nakadipy.streams.runtime.failures import ErrorClasses, Policy
from nakadipy.streams.runtime.plan import Source, Start
from nakadipy.streams.runtime.processor import Processor
from nakadipy.streams.serdes.naming import SerdeLike
from nakadipy.streams.state.specs import BackendChoice, Changelog, StoreSpec
from nakadipy.streams.topology.nodes import only_topic, source_node
from nakadipy.streams.topology.topology import Topology


class StreamsBuilder:
    """Builds a topology out of streams and tables.

    Read topics with `stream`, `table` or `global_table`, add steps to what they return, and then
    call `build`.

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
        from nakadipy.streams import StreamsBuilder
        from nakadipy.testing import TopologyTestDriver

        builder = StreamsBuilder()
        words = builder.stream("lines").flat_map_values(str.split)
        words.group_by(lambda word: word).count(name="counts").to_stream().to("totals")

        with TopologyTestDriver(builder.build()) as driver:
            driver.send("lines", None, "tick tock tick")
            assert driver.kv_store("counts").get("tick") == 2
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
        self._topology = Topology(
            on_deserialization_error=on_deserialization_error,
            on_processing_error=on_processing_error,
            advance_on_idle=advance_on_idle,
            on_late_record=on_late_record,
            watermarks=watermarks,
            max_ahead=max_ahead,
            retry_on=retry_on,
        )
        self._graph_builder = GraphBuilder(self._topology)
        self._streams: dict[str, Source] = {}

    def stream(
        self,
        topics: str | Iterable[str] | SourceEndpoint,
        *,
        key_serde: SerdeLike[K] | None = None,
        value_serde: SerdeLike[V] | None = None,
        timestamp: Callable[..., Any] | None = None,
        start: Start = "earliest",
    ) -> Stream[K, V]:
        """Reads one or more topics as a stream of records.

        Records with a null key or value are passed on. The keys are taken to be on their proper
        partitions already, so an aggregate or join adds no repartitioning. Reading the same topics
        again with the same arguments gives the same stream.

        Args:
            topics: A topic's name, several names, or one `NakadiSource`.
            key_serde: How to read the keys. By default they are strings.
            value_serde: How to read the values. By default they are JSON.
            timestamp: A function of `(value)` or `(key, value)` that gives a record's time, as
                milliseconds, an aware `datetime` or its ISO text. If it returns None, the record is
                dropped. By default the time is that of the Kafka record.
            start: Where an application that has no offsets yet begins: `"earliest"`, `"latest"`,
                or an aware `datetime` in the past, which is compared with Kafka's timestamps. It
                is fixed at the first start. A `NakadiSource` begins where its subscription does.

        Raises:
            TopologyError: An argument is unfit, or a topic is already read in another way.
        """
        source = source_node("", topics, key_serde, value_serde, timestamp, start)
        node = next((name for name, read in self._streams.items() if read == source), None)
        if node is None:
            node = self._graph_builder.graph.add(
                replace(source, name=self._graph_builder.node_name("source"))
            )
            self._streams[node] = source
        serdes = Serdes(source.key_serde).overridden(None, value_serde)
        return Stream(StreamRef(self._graph_builder, node, serdes))

    def table(
        self,
        topic: str | SourceEndpoint,
        *,
        name: str | None = None,
        key_serde: SerdeLike[K] | None = None,
        value_serde: SerdeLike[V] | None = None,
        timestamp: Callable[..., Any] | None = None,
        backend: BackendChoice = None,
        changelog: Changelog = True,
        ttl: timedelta | None = None,
        cache: bool = False,
        history: timedelta | None = None,
    ) -> Table[K, V]:
        """Reads a topic as a table, in which each record replaces the row of its key.

        A null value deletes the row, even if `timestamp` has no time for it, and a record with a
        null key is dropped. The table has a store only if a later step needs one, or if `name` or
        another option for the store is given.

        Args:
            topic: A topic's name, or a `NakadiSource`.
            name: The store's name, by which it can be queried. By default it is `<topic>-table`.
            key_serde: How to read the keys. By default they are strings.
            value_serde: How to read the values. By default they are JSON.
            timestamp: A function of `(value)` or `(key, value)` that gives a record's time, as
                milliseconds, an aware `datetime` or its ISO text. If it returns None, the record is
                dropped. By default the time is that of the Kafka record.
            backend: Where the entries are kept: `"memory"`, `"rocksdb"`, or a function of the
                store's name and the partition that returns a `Backend`. By default it is RocksDB on
                Kafka, and memory in the test driver.
            changelog: A dict of settings for the topic `<name>-changelog`, from which the store is
                restored, or False for no such topic.
            ttl: How far stream time may pass a row's timestamp before the row is removed. No
                deletion is sent for it.
            cache: Whether to pass on only the last update of each key before a commit.
            history: Makes the table versioned, so that a stream's record joins the row of its own
                time. Earlier rows are kept this long behind the table's latest timestamp, in the
                store `<name>-history`, and an update that is older still is late. It cannot go
                with `ttl` or `cache`.

        Raises:
            TopologyError: An argument is unfit, or the topic is already read.
        """
        named = only_topic(topic)
        source = source_node(
            self._graph_builder.node_name("source"), topic, key_serde, value_serde, timestamp
        )
        self._graph_builder.note_name(name)
        node = self._graph_builder.add(replace(source, feeds_table=True))
        options = {"name": name, "backend": backend, "ttl": ttl, "cache": cache or None}
        options["history"] = history
        if changelog is not True:
            options["changelog"] = changelog  # type: ignore[assignment]
        serdes = Serdes(source.key_serde).overridden(None, value_serde)
        return Table(
            table_of_updates(self._graph_builder, node, name or f"{named}-table", serdes, options)
        )

    def global_table(
        self,
        topic: str | SourceEndpoint,
        *,
        name: str | None = None,
        key_serde: SerdeLike[K] | None = None,
        value_serde: SerdeLike[V] | None = None,
        timestamp: Callable[..., Any] | None = None,
        backend: BackendChoice = None,
    ) -> GlobalTable[K, V]:
        """Reads all partitions of a topic into a table that every instance holds in full.

        A null value deletes the row, and a record with a null key is ignored. The store is restored
        from the topic itself, so it has no changelog.

        Args:
            topic: A topic's name, or a `NakadiSource`.
            name: The store's name. By default it is `<topic>-global-table`.
            key_serde: How to read the keys. By default they are strings.
            value_serde: How to read the values. By default they are JSON.
            timestamp: A function of `(value)` or `(key, value)` that gives a record's time, as
                milliseconds, an aware `datetime` or its ISO text. If it returns None, the record is
                dropped. By default the time is that of the Kafka record.
            backend: Where the entries are kept: `"memory"`, `"rocksdb"`, or a function of the
                store's name and the partition that returns a `Backend`. By default it is RocksDB on
                Kafka, and memory in the test driver.

        Raises:
            TopologyError: An argument is unfit, or there is a store of that name already.
        """
        named = only_topic(topic)
        serdes = Serdes().overridden(key_serde, value_serde)
        spec = store_spec(
            "key-value", name or f"{named}-global-table", serdes, {"backend": backend}
        )
        self._topology.add_global_store(spec, topic, timestamp=timestamp)
        return GlobalTable(
            self._graph_builder,
            StoreView(spec.name, spec.kind),
            lambda: self.table(
                topic, key_serde=key_serde, value_serde=value_serde, timestamp=timestamp
            ),
        )

    def add_store(self, store: StoreSpec) -> None:
        """Adds a store that processors can then list by its name, and so share.

        Args:
            store: A result of `key_value_store`, `window_store` or `session_store`.

        Raises:
            TopologyError: It is no such result, or another store has that name.
        """
        self._topology.add_store(store)

    def add_global_store(
        self,
        store: StoreSpec,
        topic: str | SourceEndpoint,
        supplier: Callable[[], Processor] | None = None,
        *,
        key_serde: SerdeLike | None = None,
        value_serde: SerdeLike | None = None,
        timestamp: Callable[..., Any] | None = None,
    ) -> None:
        """Adds a store that every instance fills from all partitions of a topic.

        Every processor may read it by its name. To join a stream with a topic's latest values, use
        `global_table` instead.

        The arguments and errors are those of `Topology.add_global_store`.
        """
        self._topology.add_global_store(
            store,
            topic,
            supplier,
            key_serde=key_serde,
            value_serde=value_serde,
            timestamp=timestamp,
        )

    def build(self) -> Topology:
        """Checks what has been built, and returns it as a topology.

        The result can be extended with the methods of `Topology`.

        Raises:
            TopologyError: No topic is read, partition counts that were set disagree, or two uses of
                a topic's name clash.
        """
        self._topology.plan()
        return self._topology
