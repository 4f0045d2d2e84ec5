"""Checks what a user gives for a source, a sink or a processor, and makes its node."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from nakadipy.streams.checks import checked_name
from nakadipy.streams.endpoints import Endpoint, SinkEndpoint, SourceEndpoint
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.runtime.plan import Partitioner, Sink, Source, Start, Step
from nakadipy.streams.runtime.processor import Process, Processor
from nakadipy.streams.serdes.naming import SerdeLike, for_keys, for_values
from nakadipy.streams.signatures import UserFunction, taking, user_function
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.topology.graph import Graph

Names = str | Iterable[str]


def source_node(
    name: str,
    topics: Names | SourceEndpoint,
    key_serde: SerdeLike | None,
    value_serde: SerdeLike | None,
    timestamp: Callable[..., Any] | None,
    start: Start = "earliest",
) -> Source:
    """Checks a source's arguments, and makes its node."""
    extract = None if timestamp is None else user_function(timestamp, "timestamp")
    serdes = for_keys(key_serde), for_values(value_serde)
    _check_start(start, topics)
    if isinstance(topics, SourceEndpoint):
        return Source(name, (topics.topic,), *serdes, extract, endpoint=topics)
    if any(isinstance(topic, Endpoint) for topic in as_tuple(topics)):
        raise TopologyError(
            "a stream reads topics, or one source such as a NakadiSource; merge several"
        )
    return Source(name, as_tuple(topics), *serdes, extract, start=start)


def _check_start(start: object, topics: object) -> None:
    if not isinstance(start, datetime):
        if not isinstance(start, str) or start not in ("earliest", "latest"):
            raise TopologyError(
                f"start is {start!r}; make it 'earliest', 'latest' or a datetime with a time zone"
            )
    elif start.utcoffset() is None:
        raise TopologyError(f"start is {start}, which has no time zone; give it a tzinfo")
    elif start > datetime.now(UTC):
        raise TopologyError(
            f"start is {start}, which is in the future, so no offset stands for it yet; "
            "use 'latest' and a filter"
        )
    if start != "earliest" and isinstance(topics, SourceEndpoint):
        raise TopologyError(
            f"a {type(topics).__name__} takes no start, because its subscription decides where it "
            "begins. Set NAKADION_READ_FROM=end, or create the subscription and move it with "
            "`nakadipy cursors reset --to TIME` before the first start"
        )


def only_topic(topic: str | SourceEndpoint) -> str:
    """Returns the name of a table's single topic."""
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
    """Checks a sink's arguments, and makes its node."""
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
    """Checks a processor, adds to the graph the stores whose specs it lists, and makes its node."""
    checked_supplier(supplier)
    sample: Any = supplier if isinstance(supplier, type) else supplier()
    if not issubclass(sample if isinstance(sample, type) else type(sample), Processor):
        raise TopologyError(f"{name} needs a subclass of Processor, or a function that makes one")
    listed = [*_listed(sample.stores), *_listed(stores)]
    names = tuple(store if isinstance(store, str) else graph.add_store(store) for store in listed)
    process = Process(UserFunction(supplier, arity=0), keeps_key)
    return Step(name, "process", parents, process, names)


def checked_supplier(supplier: Callable[[], Processor]) -> Callable[[], Processor]:
    """Returns the supplier, or raises `TopologyError` if a task could not use it."""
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
        taking(supplier.before_commit, f"{supplier.__name__}.before_commit", "self")
    return taking(supplier, "making a processor")


def _listed(stores: Any) -> Sequence[StoreSpec | str]:
    return [stores] if isinstance(stores, str | StoreSpec) else stores


def as_tuple(names: Names) -> tuple[str, ...]:
    """Returns one name, or several, as a tuple."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
