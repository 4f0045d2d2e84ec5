"""A checked topology, in the form that tasks are made from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, TypeAlias

from nakadipy.streams.checks import unknown
from nakadipy.streams.endpoints import Endpoint, SinkEndpoint, SourceEndpoint
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.runtime.failures import Policies
from nakadipy.streams.runtime.operator import Operation
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.contextual import Place, in_topic
from nakadipy.streams.serdes.naming import BYTES, SerdeLike, for_keys, for_values
from nakadipy.streams.serdes.plain import Serde
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.migration import Migration
from nakadipy.streams.state.specs import StoreSpec

Partitioner: TypeAlias = Callable[[Any, Any, int], int]
Start: TypeAlias = Literal["earliest", "latest"] | datetime


@dataclass(frozen=True)
class Source:
    """A node that reads topics."""

    name: str
    topics: tuple[str, ...]
    key_serde: Serde
    value_serde: Serde
    timestamp: UserFunction | None = None
    feeds_table: bool = False
    """Whether it is a table's. Of records with the same timestamp, a table's go first."""
    endpoint: SourceEndpoint | None = None
    start: Start = "earliest"
    """Where an application that has no offsets yet begins to read."""


@dataclass(frozen=True)
class Step:
    """A node that processes its parents' records."""

    name: str
    kind: str
    """The kind of step, such as "filter" or "count". The DSL numbers its nodes by it."""
    parents: tuple[str, ...]
    operation: Operation
    stores: tuple[str, ...] = ()
    is_internal: bool = False
    """Whether it forwards a table's changes or a join's pairs, which are not for users' nodes."""


@dataclass(frozen=True)
class Sink:
    """A node that writes its parents' records to a topic, which a function may choose for each."""

    name: str
    parents: tuple[str, ...]
    topic: str | UserFunction
    key_serde: Serde
    value_serde: Serde
    partitioner: Partitioner | None = None
    endpoint: SinkEndpoint | None = None
    is_internal: bool = False
    """Whether the topology reads the records again, so that they must come back as they were."""


Node: TypeAlias = Source | Step | Sink


@dataclass(frozen=True)
class Subtopology:
    """Nodes that are connected by edges or stores, and so run together in one task per partition.

    Parents come before their children. The sub-topologies that fill global stores have negative
    numbers.
    """

    number: int
    nodes: tuple[Node, ...]
    stores: tuple[StoreSpec, ...]

    @property
    def sources(self) -> dict[str, Source]:
        """The source of each topic that it reads."""
        sources = (node for node in self.nodes if isinstance(node, Source))
        return {topic: source for source in sources for topic in source.topics}

    @property
    def sinks(self) -> list[Sink]:
        return [node for node in self.nodes if isinstance(node, Sink)]

    @property
    def has_rejoining_branches(self) -> bool:
        """Whether one record can reach a node, or a topic, along two ways."""
        sources_of: dict[str, list[str]] = {}
        by_topic: dict[object, list[str]] = {}
        for node in self.nodes:
            if isinstance(node, Source):
                sources_of[node.name] = [node.name]
                continue
            found = sources_of[node.name] = [it for up in node.parents for it in sources_of[up]]
            if isinstance(node, Sink):
                found = by_topic[node.topic] = by_topic.get(node.topic, []) + found
            if len(found) > len(set(found)):
                return True
        return False

    def children(self, name: str) -> list[str]:
        return [n.name for n in self.nodes if not isinstance(n, Source) and name in n.parents]


@dataclass(frozen=True)
class Plan:
    """Everything that a runtime needs to run a topology, as data that can be inspected.

    Internal topics are named without the application's id, which is put in front only in Kafka.
    """

    subtopologies: tuple[Subtopology, ...]
    global_stores: tuple[Subtopology, ...]
    internal_topics: Mapping[str, int | None]
    """The topics between sub-topologies, each with its number of partitions if that was set."""
    policies: Policies
    advance_on_idle_ms: int | None
    max_ahead_ms: int | None = None
    watermarks: bool | None = None
    """The user's choice, if there is one. See `has_watermarks`."""
    migrations: Mapping[str, tuple[Migration, ...]] = field(default_factory=dict)
    """Those of each store, by its name and in the order of their versions."""
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What errors call each node: the user's file and line, and the name that the user gave it."""

    @property
    def parts(self) -> tuple[Subtopology, ...]:
        """All its sub-topologies, with those that fill the global stores last."""
        return *self.subtopologies, *self.global_stores

    @property
    def has_watermarks(self) -> bool:
        if self.watermarks is not None:
            return self.watermarks
        nodes = (node for part in self.subtopologies for node in part.nodes)
        if any(isinstance(node, Step) and node.operation.keeps_versions for node in nodes):
            return True  # on a backlog, the table would outrun a stream that is repartitioned
        return any(isinstance(each, SourceEndpoint) for each in self.endpoints.values())

    @property
    def stores(self) -> dict[str, StoreSpec]:
        return {spec.name: spec for part in self.parts for spec in part.stores}

    @property
    def input_topics(self) -> list[str]:
        """The topics that are read, except for the internal ones."""
        topics = dict.fromkeys(topic for part in self.parts for topic in part.sources)
        return [topic for topic in topics if topic not in self.internal_topics]

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        """The endpoints, by the topology's name for their topic."""
        nodes = [node for part in self.parts for node in part.nodes]
        found = (node.endpoint for node in nodes if not isinstance(node, Step))
        of_tables = (it.endpoint for it in nodes if isinstance(it, Source) and it.feeds_table)
        # A stream may share its topic with a global table, whose needs then decide.
        return {it.topic: it for it in (*found, *(it and it.for_table() for it in of_tables)) if it}

    def serdes_of(
        self, topic: str, key_serde: SerdeLike | None = None, value_serde: SerdeLike | None = None
    ) -> tuple[BoundSerde, BoundSerde]:
        """Returns the key and value serdes of a topic: those given, or else its source's or sink's.

        Changelogs and dead letters are bytes. An unknown topic raises `TopologyError`, unless a
        function of the user's could have named it.
        """
        known, computed = self._topic_serdes
        if topic not in known and not computed and not self.policies.are_computed:
            raise unknown(topic, known, "topic")
        # If computed sinks differ in a serde, nothing tells which of them wrote this topic.
        keys, values = known.get(topic) or (
            _agreed([sink.key_serde for sink in computed]),
            _agreed([sink.value_serde for sink in computed]),
        )
        location = f"topic {topic!r}"
        keys = keys if key_serde is None else for_keys(key_serde)
        name = topic.rpartition(":")[2]  # a computed name may be marked as Kafka's
        keys = in_topic(keys, Place(name, True, "sink"))
        values = in_topic(for_values(value_serde, values), Place(name, False, "sink"))
        return BoundSerde(keys, "key", location), BoundSerde(values, "value", location)

    @cached_property
    def _topic_serdes(self) -> tuple[dict[str, tuple[Serde[Any], Serde[Any]]], list[Sink]]:
        """The serdes of each named topic, and the sinks that compute their topic's name."""
        parts = self.parts
        sinks = [sink for part in parts for sink in part.sinks]
        known: dict[str, tuple[Serde[Any], Serde[Any]]] = dict.fromkeys(
            (spec.changelog_topic for spec in self.stores.values()), (BYTES, BYTES)
        )
        known |= dict.fromkeys(self.policies.dead_letter_topics, (BYTES, BYTES))
        known |= {s.topic: (s.key_serde, s.value_serde) for s in sinks if isinstance(s.topic, str)}
        known |= {
            t: (s.key_serde, s.value_serde) for part in parts for t, s in part.sources.items()
        }
        return known, [sink for sink in sinks if not isinstance(sink.topic, str)]

    def task_counts(self, partitions: Mapping[str, int]) -> dict[int, int]:
        """Returns each sub-topology's number of tasks, given the input topics' partitions.

        One that reads only internal topics of no set size gets as many as its largest writer. One
        whose number does not follow from `partitions` is left out.
        """
        known = {**partitions, **{name: n for name, n in self.internal_topics.items() if n}}
        counts = {
            part.number: n for part in self.subtopologies if (n := _shared_count(part, known))
        }
        writers = {
            part.number: [it.number for it in self.subtopologies if _writes_to(it, part)]
            for part in self.subtopologies
        }
        read = {topic for part in self.subtopologies for topic in part.sources}
        has_all_inputs = read <= {*partitions, *self.internal_topics}
        while open_ := [number for number in writers if number not in counts]:
            ready = [it for it in open_ if writers[it] and counts.keys() >= set(writers[it])]
            if not ready and has_all_inputs:  # two write to each other, as in a foreign-key join
                ready = [it for it in open_ if counts.keys() & writers[it]][:1]
            if not ready:
                break
            for number in ready:
                counts[number] = max(counts.get(writer, 0) for writer in writers[number])
        return counts


def _agreed(serdes: list[Serde]) -> Serde:
    return serdes[0] if serdes and all(serde == serdes[0] for serde in serdes) else BYTES


def _writes_to(writer: Subtopology, reader: Subtopology) -> bool:
    return writer is not reader and any(sink.topic in reader.sources for sink in writer.sinks)


def _shared_count(part: Subtopology, known: Mapping[str, int]) -> int | None:
    """Returns the number of partitions that a sub-topology's topics must all have, if known."""
    counts = {topic: known[topic] for topic in part.sources if topic in known}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{topic!r} has {count}" for topic, count in counts.items())
        raise TopologyError(
            f"topics that are joined, merged or share a store need as many partitions each, but "
            f"{listed}. Call repartition(partitions={max(counts.values())}) on the smaller's "
            "stream; for a table, read a stream, and call to_table() after that"
        )
    return next(iter(counts.values()), None)
