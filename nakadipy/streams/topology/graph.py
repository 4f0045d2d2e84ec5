"""Nodes and stores as they are added, and how they fall into sub-topologies."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from nakadipy.streams.checks import checked_name, unknown
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.runtime.failures import Policies
from nakadipy.streams.runtime.plan import Node, Plan, Sink, Source, Step, Subtopology
from nakadipy.streams.runtime.serde_places import with_places
from nakadipy.streams.signatures import refuse_async
from nakadipy.streams.state.migration import Migration
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.topology.call_sites import place_of, running_call


class Graph:
    """The nodes, stores and internal topics of a topology that is being built.

    A node can only be added after its parents, so there is no cycle, and `nodes` is in the order in
    which records flow.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.labels: dict[str, str] = {}
        """What errors call each node."""
        self.stores: dict[str, StoreSpec] = {}
        self.internal_topics: dict[str, int | None] = {}
        self.migrations: dict[str, tuple[Migration, ...]] = {}
        self.histories: dict[str, str] = {}
        """The store with each versioned table's earlier rows, by the store with its latest."""
        self._globals: dict[str, tuple[Source, Step]] = {}

    def add(self, node: Node) -> str:
        """Checks and adds a node, and returns its name."""
        if checked_name(node.name, "a node") in self.nodes:
            raise TopologyError(f"there is a node named {node.name!r} already; choose another name")
        if isinstance(node, Source):
            self._check_topics(node.topics)
        else:
            self._check_parents(node)
        if isinstance(node, Step):
            self._check_stores(node.stores)
        self.nodes[node.name] = node
        self.label(node.name)
        return node.name

    def label(self, node: str, own_name: str | None = None) -> None:
        """Has errors point to the user's line that is adding this node, and use its own name."""
        self.labels[node] = f"{place_of(running_call())}: {own_name or node}"

    def add_store(self, spec: StoreSpec) -> str:
        """Adds a store, and returns its name. The same spec may be added again."""
        if not isinstance(spec, StoreSpec):
            raise TopologyError("a store is made by key_value_store, window_store or session_store")
        for name, other in self.stores.items():
            # Folders differ by more than case on some systems, and Kafka confuses '.' with '_'.
            if other is not spec and _folded(name) == _folded(spec.name):
                raise TopologyError(f"there is a store named {name!r} already; choose another name")
        self.stores[spec.name] = spec
        return spec.name

    def add_global(self, spec: StoreSpec, source: Source, step: Step) -> None:
        """Adds a global store and the nodes that fill it. Its topic serves as its changelog."""
        checked_name(source.topics[0], "a topic")
        self._globals[self.add_store(replace(spec, changelog=None))] = source, step
        self.label(source.name)
        self.label(step.name)

    def add_migration(self, store: str, migration: Migration) -> None:
        if store in self._globals:
            raise TopologyError(f"{store!r} needs no migration: it is loaded anew from its topic")
        earlier = self.migrations.get(store, ())
        if earlier and earlier[-1].version >= migration.version:
            raise TopologyError(f"add the migrations of {store!r} with rising versions")
        self.migrations[store] = (*earlier, migration)
        if store in self.histories:
            self.add_migration(self.histories[store], migration)

    def add_internal_topic(self, name: str, partitions: int | None) -> str:
        if checked_name(name, "a topic") in self.internal_topics:
            raise TopologyError(f"two steps both need a topic named {name!r}; rename one of them")
        self.internal_topics[name] = partitions
        return name

    def connect(self, name: str, stores: Iterable[str]) -> None:
        """Lets an existing step use more stores."""
        steps = {n: node for n, node in self.nodes.items() if isinstance(node, Step)}
        if name not in steps:
            raise unknown(name, steps, "processor")
        self.nodes[name] = replace(steps[name], stores=(*steps[name].stores, *stores))

    def amend(self, name: str, **changes: object) -> None:
        """Replaces fields of a step's operation. Plans that were made earlier are not affected."""
        step = self.nodes[name]
        assert isinstance(step, Step)
        operation: Any = step.operation
        self.nodes[name] = replace(step, operation=replace(operation, **changes))

    def steps_before(self, name: str) -> list[Step]:
        """Returns the steps whose records can reach this node, also through internal topics."""
        upstream, topics = {name}, set[object]()
        for node in reversed(self.nodes.values()):
            if isinstance(node, Source):
                if node.name in upstream:
                    topics.update(self.internal_topics.keys() & node.topics)
            elif node.name in upstream or (isinstance(node, Sink) and node.topic in topics):
                upstream.update(node.parents)
        nodes = (node for node in self.nodes.values() if node.name in upstream - {name})
        return [node for node in nodes if isinstance(node, Step)]

    def source_of(self, topic: str) -> Source | None:
        sources = (node for node in self.nodes.values() if isinstance(node, Source))
        return next((source for source in sources if topic in source.topics), None)

    def plan(self, policies: Policies, **time: Any) -> Plan:
        """Checks the whole graph, and cuts it into sub-topologies. `time` is for the plan."""
        if not (self.nodes or self._globals):
            raise TopologyError("the topology reads no topic; add a stream, a table or a source")
        parts = tuple(
            Subtopology(number, nodes, self._stores_of(nodes))
            for number, nodes in enumerate(self._linked_groups())
        )
        global_parts = tuple(
            Subtopology(-number, nodes, (self.stores[name],))
            for number, (name, nodes) in enumerate(self._globals.items(), 1)
        )
        plan = Plan(parts, global_parts, dict(self.internal_topics), policies, **time)
        plan = replace(plan, migrations=dict(self.migrations), labels=dict(self.labels))
        plan.task_counts({})  # partition counts that were set may already disagree
        _check_own_topics(plan)
        _check_endpoints(plan)
        _check_serdes(plan)
        return with_places(plan)

    def _linked_groups(self) -> list[tuple[Node, ...]]:
        """Groups the nodes that are connected by edges or by stores, and so must share a task."""
        groups: list[set[tuple[str, str]]] = []
        for node in self.nodes.values():
            links = {("node", name) for name in (node.name, *getattr(node, "parents", ()))}
            links |= {("store", spec.name) for spec in self._stores_of([node])}
            touched = [group for group in groups if group & links]
            if touched:
                touched[0].update(links, *touched)
                groups = [g for g in groups if g is touched[0] or not g & links]
            else:
                groups.append(links)
        return [
            tuple(node for name, node in self.nodes.items() if ("node", name) in group)
            for group in groups
        ]

    def _stores_of(self, nodes: Iterable[Node]) -> tuple[StoreSpec, ...]:
        names = dict.fromkeys(name for n in nodes if isinstance(n, Step) for name in n.stores)
        return tuple(self.stores[name] for name in names if name not in self._globals)

    def _check_topics(self, topics: tuple[str, ...]) -> None:
        if not topics:
            raise TopologyError("a source needs at least one topic")
        for topic in topics:
            if earlier := self.source_of(checked_name(topic, "a topic")):
                raise TopologyError(
                    f"topic {topic!r} is read already ({self.labels[earlier.name]}). Use that "
                    "stream or table twice; to_table() and to_stream() make one of the other"
                )

    def _check_parents(self, node: Step | Sink) -> None:
        if not node.parents or len(set(node.parents)) < len(node.parents):
            raise TopologyError(f"{node.name} needs at least one parent, and each only once")
        for parent in node.parents:
            if parent not in self.nodes:
                raise unknown(parent, self.nodes, "node", "Add parents before their children.")
            if isinstance(self.nodes[parent], Sink):
                raise TopologyError(f"{parent} is a sink, so it has no children; use its parent")

    def _check_stores(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.stores:
                raise unknown(name, self.stores, "store", "Add it first, or list its spec instead.")


def _folded(name: str) -> str:
    return name.lower().replace(".", "_")


def _check_serdes(plan: Plan) -> None:
    """Refuses a serde that is async."""
    nodes = (node for part in plan.parts for node in part.nodes if not isinstance(node, Step))
    users: list[Source | Sink | StoreSpec] = [*nodes, *plan.stores.values()]
    for user in users:
        label = f"store {user.name!r}" if isinstance(user, StoreSpec) else plan.labels[user.name]
        for serde in (user.key_serde, user.value_serde):
            for method in (serde.serialize, serde.deserialize):
                refuse_async(method, f"the serde ({label})")


def _check_endpoints(plan: Plan) -> None:
    """Refuses a name that is an endpoint in one place, and a topic or other endpoint in another."""
    uses: list[tuple[object, object]] = [(name, None) for name in plan.policies.dead_letter_topics]
    uses += (
        (name, source.endpoint) for part in plan.parts for name, source in part.sources.items()
    )
    uses += ((sink.topic, sink.endpoint) for part in plan.parts for sink in part.sinks)
    for topic, endpoint in plan.endpoints.items():
        if any(name == topic and used != endpoint for name, used in uses):
            raise TopologyError(
                f"{topic!r} is a {type(endpoint).__name__} in one place, and something else in "
                "another; use the same one everywhere, or give the other a name of its own"
            )


def _check_own_topics(plan: Plan) -> None:
    """Refuses a source, sink or dead letter of the user's on a repartition topic or a changelog."""
    written = [sink.topic for part in plan.parts for sink in part.sinks]
    written += plan.policies.dead_letter_topics
    used = [*written, *(topic for part in plan.parts for topic in part.sources)]
    taken = [topic for topic in plan.internal_topics if used.count(topic) > 2]
    taken += [spec.changelog_topic for spec in plan.stores.values() if spec.changelog_topic in used]
    if taken:
        raise TopologyError(f"{taken[0]!r} is also an internal topic's name; rename its step")
