"""Works out from a plan where the records of each topic come from, and who waits for whom."""

from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import NamedTuple

from nakadipy.streams.runtime.plan import Plan, Source, Step, Subtopology


class Writer(NamedTuple):
    """The sub-topology that writes an internal topic, and those of its inputs that lead there."""

    number: int
    inputs: frozenset[str]


class Flow:
    """The ways that records take through a plan, by the plan's names for nodes and topics.

    Sub-topologies can form a circle, as a join on a foreign key does, but topics cannot. So all
    that waits for something waits for a topic.

    Attributes:
        inputs_of: For each node, the topics whose records reach it within its task.
        writers: The writer of each internal topic.
        mixed: The topics whose partitions each have several origins.
        tables_of: For each topic whose records are looked up, the topics of those tables.
        global_tables_of: The same for the global tables that endpoints fill.
        awaited: All the topics for which a lookup waits, directly or not.
        watched: The topics that surveys cover, in groups of which each needs only earlier ones.
        versioned: The input topics from which versioned tables are filled, directly or not.
    """

    def __init__(self, plan: Plan) -> None:
        self.inputs_of: dict[str, frozenset[str]] = {}
        self.writers: dict[str, Writer] = {}
        self.tables_of: dict[str, set[str]] = {}
        self.global_tables_of: dict[str, set[str]] = {}
        for part in plan.subtopologies:
            self._trace(part, plan)
        self.mixed = self.writers.keys() | (plan.endpoints.keys() & set(plan.input_topics))
        for part in plan.subtopologies:
            self._find_tables(part, plan)
        self.versioned = {
            root
            for part in plan.subtopologies
            for node in part.nodes
            if isinstance(node, Step) and node.operation.keeps_versions
            for topic in self.inputs_of[node.name]
            for root in self._roots(topic)
        }
        timed = (topic for part in plan.subtopologies if _uses_time(part) for topic in part.sources)
        tables = (*self.tables_of.values(), *self.global_tables_of.values())
        loaded = {each for some in tables for each in some}
        self.awaited = self._upstream(loaded, waits=True)
        wanted = self._upstream(self.mixed & {*timed, *loaded})
        self.watched = _in_groups({topic: self._written_from(topic) for topic in wanted})
        self._timed = {part.number for part in plan.subtopologies if _uses_time(part)}
        self._timed |= {self.writers[topic].number for topic in wanted & self.writers.keys()}

    def watched_outputs(self, part: Subtopology) -> dict[str, frozenset[str]]:
        """The watched topics that a sub-topology writes, each with the inputs that lead there."""
        writers = ((topic, self.writers.get(topic)) for group in self.watched for topic in group)
        return {topic: it.inputs for topic, it in writers if it and it.number == part.number}

    def is_limited(self, part: Subtopology) -> bool:
        """Whether its tasks must wait for surveys, to move their clocks or to look records up."""
        topics = part.sources.keys()
        has_tables = topics & (self.tables_of.keys() | self.global_tables_of.keys())
        return bool(has_tables or (self.keeps_time(part) and topics & self.mixed))

    def keeps_time(self, part: Subtopology) -> bool:
        """Whether its watermarks matter, to its own steps or to later ones."""
        return part.number in self._timed

    def _trace(self, part: Subtopology, plan: Plan) -> None:
        for node in part.nodes:
            if isinstance(node, Source):
                self.inputs_of[node.name] = frozenset(node.topics)
            else:
                parents = (self.inputs_of[parent] for parent in node.parents)
                self.inputs_of[node.name] = frozenset().union(*parents)
        for sink in part.sinks:
            if isinstance(sink.topic, str) and sink.topic in plan.internal_topics:
                self.writers[sink.topic] = Writer(part.number, self.inputs_of[sink.name])

    def _find_tables(self, part: Subtopology, plan: Plan) -> None:
        steps = [node for node in part.nodes if isinstance(node, Step)]
        filled = {each.stores[0].name: next(iter(each.sources)) for each in plan.global_stores}
        for step in (step for step in steps if step.kind in ("look-up", "process")):
            # A processor may read any global store without listing it.
            read = filled if step.kind == "process" else filled.keys() & step.stores
            for stream in self.inputs_of[step.name]:
                for table in {filled[store] for store in read} & self.mixed:
                    self.global_tables_of.setdefault(stream, set()).add(table)
        pairs = {
            (stream, table)
            for step in steps
            for other in steps
            if step.kind == "look-up" and other.kind != "look-up"
            if set(other.stores) & set(step.stores)
            for stream in self.inputs_of[step.name]
            for table in self.inputs_of[other.name]
        }
        # Two topics that are each in order are merged by time, which is more exact.
        merged = {table for stream, table in pairs if self.mixed.isdisjoint((stream, table))}
        for stream, table in sorted(pairs):
            # A table that is made from the stream's own records is not loaded before it.
            is_own = self._roots(table) <= self._roots(stream)
            if not (table in merged or is_own or stream in self._upstream([table], waits=True)):
                self.tables_of.setdefault(stream, set()).add(table)

    def _roots(self, topic: str) -> set[str]:
        return self._upstream([topic]) - self.writers.keys()

    def _written_from(self, topic: str) -> frozenset[str]:
        return self.writers[topic].inputs if topic in self.writers else frozenset()

    def _upstream(self, topics: Iterable[str], *, waits: bool = False) -> set[str]:
        """These topics, all that feed them and, with `waits`, the tables that those wait for."""
        found, pending = set[str](), list(topics)
        while pending:
            if (topic := pending.pop()) not in found:
                found.add(topic)
                pending += self._written_from(topic)
                pending += self.tables_of.get(topic, ()) if waits else ()
        return found


def _uses_time(part: Subtopology) -> bool:
    has_expiry = any(spec.kind != "key-value" or spec.retention_ms for spec in part.stores)
    kinds = {node.kind for node in part.nodes if isinstance(node, Step)}
    return has_expiry or not kinds.isdisjoint(("suppress", "process"))


def _in_groups(needs: dict[str, frozenset[str]]) -> list[list[str]]:
    sorter, groups = TopologicalSorter(needs), []
    sorter.prepare()
    while sorter.is_active():
        groups.append(group := sorted(sorter.get_ready()))
        sorter.done(*group)
    return groups
