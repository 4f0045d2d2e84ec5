"""Tells each `ContextSerde` of a plan where it is used.

One serde is handed on from a source to stores, internal topics and sinks, so each use gets a copy
of its `InTopic`. A plan without such a serde stays the object that it was.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.runtime.computed_topics import own_topics
from nakadipy.streams.runtime.plan import Node, Plan, Sink, Source, Step, Subtopology
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.checked import rebound
from nakadipy.streams.serdes.contextual import InTopic, Place, context_serde_in
from nakadipy.streams.serdes.plain import Wrapping
from nakadipy.streams.serdes.schemas import SchemaSerde, fault_as_writer
from nakadipy.streams.signatures import refuse_async
from nakadipy.streams.state.specs import StoreSpec

if TYPE_CHECKING:
    from nakadipy.kafka.schema_registry import Registry

_Change: TypeAlias = Callable[[InTopic, bool], InTopic]
"""Takes a serde and whether it is for keys, and returns the one to use instead."""


def with_places(plan: Plan) -> Plan:
    """Returns a plan whose serdes know their topics, by the plan's names, and a registry in memory.

    Raises:
        TopologyError: A serde cannot do what its place asks of it.
    """

    def of_part(part: Subtopology) -> Subtopology:
        nodes = tuple(_placed_node(node, part, plan) for node in part.nodes)
        stores = tuple(_changed(it, _placing(it.changelog_topic, "state")) for it in part.stores)
        return replace(part, nodes=nodes, stores=stores)

    if not any(serdes_in(plan)):
        return plan
    migrations = {
        name: _changed(each, _placing(plan.stores[name].changelog_topic, "state", writes=False))
        for name, each in plan.migrations.items()
    }
    return replace(
        plan,
        subtopologies=tuple(map(of_part, plan.subtopologies)),
        global_stores=tuple(map(of_part, plan.global_stores)),
        migrations=migrations,
    )


def for_application(plan: Plan, application_id: str, registry: "Callable[[], Registry]") -> Plan:
    """Returns a plan whose serdes know Kafka's names for their topics, and this registry."""
    own = own_topics(plan, application_id)

    def change(serde: InTopic, is_key: bool) -> InTopic:
        assert serde.place is not None
        name = serde.place.topic
        topic = f"{application_id}-{name}" if serde.place.use == "state" else own.get(name, name)
        meets_in = serde.place.meets_in and f"{application_id}-{serde.place.meets_in}"
        place = replace(serde.place, topic=topic, registry=registry, meets_in=meets_in)
        return replace(serde, place=place)

    return _changed(plan, change)  # type: ignore[no-any-return]


def serdes_in(plan: Plan) -> Iterator[InTopic]:
    found: list[InTopic] = []

    def note(serde: InTopic, is_key: bool) -> InTopic:
        found.append(serde)
        return serde

    _changed(plan, note)
    return iter(found)


def _placed_node(node: Node, part: Subtopology, plan: Plan) -> Any:
    if isinstance(node, Step):
        return _changed(node, _placing(f"{_nearest_store(node, part)}-changelog", "state"))
    if node.endpoint is not None and isinstance(context_serde_in(node.value_serde), SchemaSerde):
        raise TopologyError(
            f"a {type(node.endpoint).__name__} has plain JSON, without a schema id; give it "
            "value_serde='json' or a type"
        )
    if isinstance(node, Source):
        is_own = node.topics[0] in plan.internal_topics
        meets_in = None if is_own else _shared_changelog(node, part)
        return _changed(node, _placing(node.topics[0], "source", writes=False, meets_in=meets_in))
    assert isinstance(node, Sink)
    return _changed(node, _placing(node.topic if isinstance(node.topic, str) else "", "sink"))


def _shared_changelog(source: Source, part: Subtopology) -> str | None:
    """Returns the changelog of a store in which a source's keys meet those of another topic."""
    topics_of: dict[str, set[str]] = {}
    for node in part.nodes:
        if isinstance(node, Source):
            topics_of[node.name] = set(node.topics)
        else:
            topics_of[node.name] = {topic for up in node.parents for topic in topics_of[up]}
    steps, keys = [it for it in part.nodes if isinstance(it, Step)], source.key_serde
    for spec in part.stores:
        topics = {topic for it in steps if spec.name in it.stores for topic in topics_of[it.name]}
        is_shared = len(topics) > 1 and source.topics[0] in topics
        if is_shared and context_serde_in(spec.key_serde) == context_serde_in(keys):
            return spec.changelog_topic
    return None


def _nearest_store(step: Step, part: Subtopology) -> str:
    """A step without a store, such as a cache, works on the rows of the step before it."""
    if step.stores:
        return step.stores[0]
    parents = (it for it in part.nodes if isinstance(it, Step) and it.name in step.parents)
    return next((_nearest_store(parent, part) for parent in parents), step.name)


def _placing(topic: str, use: Any, *, writes: bool = True, meets_in: str | None = None) -> _Change:
    def change(serde: InTopic, is_key: bool) -> InTopic:
        inner, place = serde.serde, serde.place or Place(topic, is_key, use, meets_in=meets_in)
        where = f"the {'key' if place.is_key else 'value'}_serde of {place.topic or 'a sink'}"
        refuse_async(inner.serialize, where)
        refuse_async(inner.deserialize, where)
        if writes and (fault := fault_as_writer(inner, is_key=place.is_key)):
            raise TopologyError(f"{type(inner).__name__}, {where}, {fault}")
        return replace(serde, place=place)

    return change


def _changed(thing: Any, change: _Change, is_key: bool = False) -> Any:
    """Returns a part of a plan with its serdes changed, and copies only what holds such a serde.

    It looks into any of the runtime's dataclasses, so an operation need not declare its serdes.
    A serde is for keys if it is in a field named `key_serde`.
    """
    if isinstance(thing, InTopic):
        return change(thing, is_key)
    if isinstance(thing, BoundSerde):
        serde = _changed(thing.serde, change, thing.role == "key")
        return thing if serde is thing.serde else rebound(thing, serde)
    if type(thing) in (tuple, dict):
        parts = thing if type(thing) is dict else dict(enumerate(thing))
        new = {name: _changed(part, change, is_key) for name, part in parts.items()}
        if all(new[name] is part for name, part in parts.items()):
            return thing
        return new if type(thing) is dict else tuple(new.values())
    twin = thing
    for name in _fields_of(thing):
        part = getattr(thing, name)
        if (changed := _changed(part, change, is_key or name == "key_serde")) is not part:
            twin = copy.copy(thing) if twin is thing else twin
            object.__setattr__(twin, name, changed)  # it may be frozen
    return twin


def _fields_of(thing: Any) -> list[str]:
    if isinstance(thing, Wrapping):
        return ["inner"]
    if isinstance(thing, StoreSpec):
        return ["key_serde", "value_serde"]
    if dataclasses.is_dataclass(thing) and type(thing).__module__.startswith("nakadipy.streams."):
        return [field.name for field in dataclasses.fields(thing) if field.init]
    return []
