"""Adds the DSL's nodes, stores and internal topics to a topology, and names them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from nakadipy.streams.checks import checked_name, millis
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.operators.operations import DropNullKeys
from nakadipy.streams.runtime.operator import Operation
from nakadipy.streams.runtime.plan import Node, Partitioner, Sink, Source, Step
from nakadipy.streams.serdes.contextual import context_serde_in
from nakadipy.streams.serdes.forms import has_schema_ids
from nakadipy.streams.serdes.naming import STATE_JSON, STRING, SerdeLike, for_keys, serde
from nakadipy.streams.serdes.plain import Json, Number, Serde
from nakadipy.streams.serdes.windowed import WindowedKeys
from nakadipy.streams.state.specs import Kind, StoreSpec, make_spec
from nakadipy.streams.topology.call_sites import running_call
from nakadipy.streams.topology.topology import Topology


@dataclass(frozen=True)
class Serdes:
    """The serdes that are known for a stream's or a table's keys and values.

    One is None if a step has changed the key or the value, and nobody has named a serde since.
    """

    key: Serde | None = None
    value: Serde | None = None

    def overridden(self, key: SerdeLike | None, value: SerdeLike | None) -> "Serdes":
        return Serdes(
            self.key if key is None else for_keys(key),
            self.value if value is None else serde(value),
        )

    def with_options(self, options: Mapping[str, Any]) -> "Serdes":
        return self.overridden(options.get("key_serde"), options.get("value_serde"))

    @property
    def of_keys(self) -> Serde:
        """The key serde, or its default."""
        return self.key or STRING

    @property
    def of_state(self) -> Serde:
        """The value serde, or its default for stores and internal topics."""
        return self.value or STATE_JSON


class GraphBuilder:
    """Adds nodes to the graph for all the streams and tables of one `StreamsBuilder`."""

    def __init__(self, topology: Topology) -> None:
        self.graph = topology.graph
        self._nodes: Counter[str] = Counter()
        self._states: Counter[str] = Counter()
        self._named: tuple[FrameType, str] | None = None
        """The user's last call that had a `name=`, and that name."""

    def node_name(self, kind: str) -> str:
        """Returns the next free name for a node of this kind, such as `filter-2`."""
        self._nodes[kind] += 1
        name = f"{kind}-{self._nodes[kind]}"
        return self.node_name(kind) if name in self.graph.nodes else name

    def state_name(self, kind: str, given: str | None) -> str:
        """Returns the name for a step's stores and topics: the given one, or a numbered one.

        These are counted apart from the nodes, so that adding a stateless step renames no store.
        """
        if given is not None:
            self.note_name(given)
            return checked_name(given, "a step")
        self._states[kind] += 1
        return f"{kind}-{self._states[kind]}"

    def note_name(self, given: str | None) -> None:
        """Has errors use this name for the nodes that the user's running call goes on to add."""
        self._named = None if given is None else (running_call(), given)

    def add(self, node: Node) -> str:
        """Adds a node, and returns its name."""
        self.graph.add(node)
        if self._named is not None and self._named[0] is running_call():
            self.graph.label(node.name, self._named[1])
        return node.name

    def step(
        self,
        kind: str,
        parents: Sequence[str],
        operation: Operation,
        stores: Sequence[str] = (),
        *,
        is_internal: bool = False,
    ) -> str:
        """Adds a step, and returns the name of its node."""
        name = self.node_name(kind)
        return self.add(Step(name, kind, tuple(parents), operation, tuple(stores), is_internal))

    def through_topic(
        self,
        topic: str,
        parents: Sequence[str],
        key_serde: Serde,
        value_serde: Serde,
        *,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
    ) -> str:
        """Adds an internal topic that the parents write, and returns the source that reads it."""
        self.graph.add_internal_topic(topic, partitions)
        serdes = key_serde, value_serde
        name = self.node_name("send")
        self.add(Sink(name, tuple(parents), topic, *serdes, partitioner, is_internal=True))
        return self.add(Source(self.node_name("receive"), (topic,), *serdes))

    def without_null_keys(self, parent: str) -> str:
        """Adds a step that drops null keys, until `keep_null_keys_before` says otherwise."""
        return self.step("drop-null-keys", [parent], DropNullKeys())

    def keep_null_keys_before(self, join: str) -> None:
        """Lets null keys through every repartitioning on the way to this left or outer join."""
        for step in self.graph.steps_before(join):
            if isinstance(step.operation, DropNullKeys):
                self.graph.amend(step.name, is_bypassed=True)

    def same_builder(self, other: object, kinds: type | tuple[type, ...], step: str) -> None:
        """Raises unless `other` is of one of these classes, and was made by this builder."""
        if not isinstance(other, kinds):
            wanted = " or ".join(
                k.__name__ for k in (kinds if isinstance(kinds, tuple) else [kinds])
            )
            raise TopologyError(f"{step} needs a {wanted}, not a {type(other).__name__}")
        if other._builder is not self:  # type: ignore[attr-defined]
            raise TopologyError(f"{step} was given something of another builder; use only one")


def common_keys(step: str, *known: SerdeLike | None) -> Serde:
    """Returns the one key serde that the inputs of a join or cogroup have, or else raises.

    With two different serdes, equal keys would be on different partitions, and never meet.
    """
    first, *others = [for_keys(choice) for choice in known if choice is not None] or [STRING]
    for other in others:
        # Nothing tells whether two instances of a user's own class differ.
        is_own = type(other) is type(first) and not isinstance(other, Number | Json | WindowedKeys)
        is_own &= type(context_serde_in(other)) is type(context_serde_in(first))
        if other != first and (not is_own or has_schema_ids(first)):
            raise TopologyError(
                f"{step} needs the same key serde, and the same windows if any, on both sides. "
                "Call select_key or repartition(key_serde=...) on a stream, or group_by on a table"
            )
    return first


def store_spec(
    kind: Kind,
    name: str,
    serdes: Serdes,
    options: Mapping[str, Any],
    retention_ms: int | None = None,
    window_size_ms: int = 0,
    *,
    duplicates: bool = False,
) -> StoreSpec:
    """Makes the spec of a step's store from the options that the user gave the step."""
    if options.get("ttl") is not None:
        retention_ms = millis(options["ttl"], "ttl")
    backend, changelog = options.get("backend"), options.get("changelog", True)
    return make_spec(
        kind,
        name,
        serdes.of_keys,
        serdes.of_state,
        backend,
        changelog,
        retention_ms,
        window_size_ms,
        duplicates,
    )


@dataclass(frozen=True)
class StreamRef:
    """A stream's node in the graph, and what is known of its records."""

    builder: GraphBuilder
    node: str
    serdes: Serdes
    is_rekeyed: bool = False
    """Whether the key may have changed since the records were last read from a topic."""
    _repartitions: list[tuple[Serdes, str]] = field(default_factory=list, init=False)

    @property
    def partitioned_by(self) -> Serde | None:
        """The serde whose bytes chose the records' partitions, if their keys are still those."""
        return None if self.is_rekeyed else self.serdes.key

    def repartitioned(self, name: str, serdes: Serdes) -> str:
        """Returns a node at which all records of a key are in the same partition.

        If the key may have changed, this adds a repartition topic. Later calls with equal serdes
        share it.
        """
        if not self.is_rekeyed:
            return self.node
        serdes = Serdes(serdes.of_keys, serdes.of_state)
        node = next((made for used, made in self._repartitions if used == serdes), None)
        if node is None:
            null_filter, topic = self.builder.without_null_keys(self.node), f"{name}-repartition"
            node = self.builder.through_topic(topic, [null_filter], serdes.of_keys, serdes.of_state)
            self._repartitions.append((serdes, node))
        return node
