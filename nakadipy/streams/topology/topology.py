"""The low-level API."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, Literal, Self

from nakadipy.streams.checks import checked_name, millis, one_of
from nakadipy.streams.endpoints import Endpoint, SinkEndpoint, SourceEndpoint
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.runtime.failures import Policies, Policy
from nakadipy.streams.runtime.plan import Partitioner, Plan, Sink, Source, Step
from nakadipy.streams.runtime.processor import Process, Processor
from nakadipy.streams.serdes.naming import JSON, STATE_JSON, SerdeLike, for_keys, for_values
from nakadipy.streams.signatures import UserFunction, taking, user_function
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.topology.describing import as_mermaid, as_text
from nakadipy.streams.topology.graph import Graph

Names = str | Iterable[str]


class Topology:
    """Each method returns the topology, so that calls can be chained.

    With `advance_on_idle`, stream time follows the wall clock once a task's inputs have been
    quiet and without lag for that long.
    """

    def __init__(
        self,
        *,
        on_deserialization_error: Policy = "fail",
        on_processing_error: Policy = "fail",
        advance_on_idle: timedelta | None = None,
    ) -> None:
        self.graph = Graph()
        self._policies = Policies(on_deserialization_error, on_processing_error)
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
    ) -> Self:
        self.graph.add(source_node(name, topics, key_serde, value_serde, timestamp))
        return self

    def add_processor(
        self,
        name: str,
        supplier: Callable[[], Processor],
        parents: Names,
        *,
        stores: Sequence[StoreSpec | str] = (),
    ) -> Self:
        """`supplier` is a `Processor` class, or a function that makes a new one each time."""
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
        node = sink_node(name, self._parents(parents), topic, key_serde, value_serde, partitioner)
        self.graph.add(node)
        return self

    def add_store(self, store: StoreSpec, *processors: str) -> Self:
        """For a store that processors ask for by name."""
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
        """Every instance holds all of it, and every processor may read it.

        Only `supplier`'s processor writes it. Without one, it has each key's latest value.
        """
        if not isinstance(store, StoreSpec) or (supplier is None and store.kind != "key-value"):
            raise TopologyError("a global store needs a key_value_store, or a processor to fill it")
        as_stored = JSON if store.value_serde is STATE_JSON else store.value_serde
        serdes = key_serde or store.key_serde, value_serde or as_stored
        source = source_node(f"{store.name}-source", topic, *serdes, timestamp)
        make = _checked_supplier(supplier or functools.partial(_Mirror, store.name))
        process = Process(UserFunction(make, arity=0))
        step = Step(store.name, "process", (source.name,), process, (store.name,))
        self.graph.add_global(store, source, step)
        return self

    def describe(self, form: Literal["text", "mermaid"] = "text") -> str:
        one_of(form, ("text", "mermaid"), "form")
        return (as_text if form == "text" else as_mermaid)(self.plan())

    def plan(self) -> Plan:
        """What a runtime runs. Raises `TopologyError` if the topology is impossible."""
        return self.graph.plan(self._policies, self._idle_ms)

    def _parents(self, names: Names) -> tuple[str, ...]:
        for name in (parents := _several(names)):
            if getattr(self.graph.nodes.get(name), "is_internal", False):
                raise TopologyError(
                    f"{name} passes on a table's or a join's inner workings, not plain records; "
                    "use a stream's node_name, after to_stream() if need be"
                )
        return parents


class _Mirror(Processor):
    def __init__(self, store: str) -> None:
        self._store = store

    def process(self, key: Any, value: Any) -> None:
        if key is not None:
            self.context.store(self._store).put(key, value)


def source_node(
    name: str,
    topics: Names | SourceEndpoint,
    key_serde: SerdeLike | None,
    value_serde: SerdeLike | None,
    timestamp: Callable[..., Any] | None,
) -> Source:
    extract = None if timestamp is None else user_function(timestamp, "timestamp")
    serdes = for_keys(key_serde), for_values(value_serde)
    if isinstance(topics, SourceEndpoint):
        return Source(name, (topics.topic,), *serdes, extract, endpoint=topics)
    if any(isinstance(topic, Endpoint) for topic in _several(topics)):
        raise TopologyError(
            "a stream reads topics, or one source such as a NakadiSource; merge several"
        )
    return Source(name, _several(topics), *serdes, extract)


def only_topic(topic: str | SourceEndpoint) -> str:
    return (
        topic.topic if isinstance(topic, SourceEndpoint) else checked_name(topic, "a table's topic")
    )


def sink_node(
    name: str,
    parents: tuple[str, ...],
    topic: str | SinkEndpoint | Callable[..., str],
    key_serde: SerdeLike | None,
    value_serde: SerdeLike | None,
    partitioner: Partitioner | None,
) -> Sink:
    if partitioner is not None:
        taking(partitioner, "partitioner", "key", "value", "partitions")
    serdes = for_keys(key_serde), for_values(value_serde)
    if isinstance(topic, SinkEndpoint):
        return Sink(name, parents, topic.topic, *serdes, partitioner, topic)
    chosen = user_function(topic, "to") if callable(topic) else checked_name(topic, "a topic")
    return Sink(name, parents, chosen, *serdes, partitioner)


def processor_node(
    graph: Graph,
    name: str,
    supplier: Callable[[], Processor],
    parents: tuple[str, ...],
    stores: Sequence[StoreSpec | str],
    *,
    keeps_key: bool = False,
) -> Step:
    """Also adds the stores whose specs it lists."""
    _checked_supplier(supplier)
    sample: Any = supplier if isinstance(supplier, type) else supplier()
    if not issubclass(sample if isinstance(sample, type) else type(sample), Processor):
        raise TopologyError(f"{name} needs a subclass of Processor, or a function that makes one")
    listed = [*_listed(sample.stores), *_listed(stores)]
    names = tuple(store if isinstance(store, str) else graph.add_store(store) for store in listed)
    process = Process(UserFunction(supplier, arity=0), keeps_key)
    return Step(name, "process", parents, process, names)


def _checked_supplier(supplier: Callable[[], Processor]) -> Callable[[], Processor]:
    if isinstance(supplier, Processor):
        raise TopologyError(
            f"each task needs a {type(supplier).__name__} of its own; pass the class, or a lambda "
            "that makes one"
        )
    if isinstance(supplier, type) and issubclass(supplier, Processor):
        if inspect.isabstract(supplier):
            raise TopologyError(f"{supplier.__name__} needs a method process(self, key, value)")
        taking(supplier.process, f"{supplier.__name__}.process", "self", "key", "value")
        taking(supplier.init, f"{supplier.__name__}.init", "self", "context")
    return taking(supplier, "making a processor")


def _listed(stores: Any) -> Sequence[StoreSpec | str]:
    return [stores] if isinstance(stores, str | StoreSpec) else stores


def _several(names: Names) -> tuple[str, ...]:
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
