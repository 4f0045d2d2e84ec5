"""Where a topology in the DSL begins."""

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
from nakadipy.streams.runtime.failures import Policy
from nakadipy.streams.runtime.plan import Source
from nakadipy.streams.serdes.naming import SerdeLike
from nakadipy.streams.state.specs import BackendChoice, Changelog, StoreSpec
from nakadipy.streams.topology.topology import Topology, only_topic, source_node


class StreamsBuilder:
    """Takes the options of `Topology`.

    A source's `timestamp` function gives a record's time: milliseconds, an aware datetime or its
    ISO text. None drops the record. Without one, the time is Kafka's.
    """

    def __init__(
        self,
        *,
        on_deserialization_error: Policy = "fail",
        on_processing_error: Policy = "fail",
        advance_on_idle: timedelta | None = None,
    ) -> None:
        self._topology = Topology(
            on_deserialization_error=on_deserialization_error,
            on_processing_error=on_processing_error,
            advance_on_idle=advance_on_idle,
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
    ) -> Stream[K, V]:
        source = source_node("", topics, key_serde, value_serde, timestamp)
        node = next((name for name, read in self._streams.items() if read == source), None)
        if node is None:
            node = self._graph_builder.graph.add(
                replace(source, name=self._graph_builder.node_name("source"))
            )
            self._streams[node] = source
        return Stream(
            StreamRef(
                self._graph_builder, node, Serdes(source.key_serde).overridden(None, value_serde)
            )
        )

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
    ) -> Table[K, V]:
        """Each record replaces its key's row, and a null value deletes it."""
        named = only_topic(topic)
        source = source_node(
            self._graph_builder.node_name("source"), topic, key_serde, value_serde, timestamp
        )
        node = self._graph_builder.graph.add(replace(source, feeds_table=True))
        options = {"name": name, "backend": backend, "ttl": ttl, "cache": cache or None}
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
        """For a store that processors ask for by name."""
        self._topology.add_store(store)

    def build(self) -> Topology:
        """The topology, which the low-level API can extend."""
        self._topology.plan()
        return self._topology
