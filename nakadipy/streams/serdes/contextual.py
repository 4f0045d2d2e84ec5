"""Serdes that are told their topic, their role and the record's headers.

The rest of the runtime knows only plain serdes. So a `ContextSerde` is put inside an `InTopic`,
which is one, and which is given its `Place` when the topology is planned. What differs from record
to record comes through `carrying`, past any serdes that have been wrapped around it.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from nakadipy.kafka.messages import Headers
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.serdes.plain import Serde, Wrapping

if TYPE_CHECKING:
    from nakadipy.kafka.schema_registry import Registry

T = TypeVar("T", default=Any)
HeaderList: TypeAlias = list[tuple[str, bytes | None]]

_carried: ContextVar[tuple[str | None, HeaderList] | None] = ContextVar("carried", default=None)


@dataclass(frozen=True)
class Place:
    """Where a serde is used.

    Attributes:
        topic: The plan's name for the topic, and Kafka's once the plan is an application's.
        use: Whether a source reads with it, a sink writes with it, or it is for state. Only the
            first two have a record's headers.
        registry: Gives the application's Schema Registry. None stands for the one in memory.
        meets_in: For a source's keys, the changelog of a store in which they meet the keys of
            another topic. They do that only if both have the bytes that the serde writes.
    """

    topic: str
    is_key: bool
    use: Literal["source", "sink", "state"]
    registry: "Callable[[], Registry] | None" = None
    meets_in: str | None = None


@dataclass(frozen=True, slots=True)
class SerdeContext:
    """What a `ContextSerde` is told about the key or value in hand.

    Attributes:
        topic: The topic's name in Kafka. For a store it is that of the changelog. The test driver
            and `--local` have no application id, so their internal topics lack that prefix.
        is_key: Whether it is a key, and not a value.
        headers: The record's headers, as pairs of name and bytes. What `serialize` changes in this
            list is written with the record. A store keeps no headers, so there it is empty.
    """

    topic: str
    is_key: bool
    headers: HeaderList = field(default_factory=list)
    _place: Place | None = field(default=None, repr=False, compare=False, kw_only=True)


class ContextSerde(ABC, Generic[T]):
    """The base of a serde that needs to know its topic, its role or the record's headers.

    It can be given wherever a `Serde` can, and the same rules hold for it.
    """

    @abstractmethod
    def serialize(self, value: T, context: SerdeContext, /) -> bytes:
        """Returns the bytes of a value. Raise any exception to refuse it."""

    @abstractmethod
    def deserialize(self, data: bytes, context: SerdeContext, /) -> T:
        """Returns the value of these bytes. Raise any exception to refuse them."""


@dataclass(frozen=True)
class InTopic:
    """A `ContextSerde` as a plain serde."""

    serde: ContextSerde
    place: Place | None = field(default=None, compare=False)

    @property
    def shape(self) -> Any:
        """The type that it reads, if it says so as `Json` does."""
        return getattr(self.serde, "shape", None)

    def serialize(self, value: Any) -> bytes:
        """Returns what the serde writes in this place."""
        return self.serde.serialize(value, self.context())

    def deserialize(self, data: bytes) -> Any:
        """Returns what the serde reads in this place."""
        return self.serde.deserialize(data, self.context())

    def context(self) -> SerdeContext:
        """Returns the context of the key or value in hand."""
        if (place := self.place) is None:
            raise TopologyError(f"{type(self.serde).__name__} has no topic outside a topology")
        topic, headers = (place.use != "state" and _carried.get()) or (None, [])
        return SerdeContext(topic or place.topic, place.is_key, headers, _place=place)


def in_topic(serde: Serde, place: Place) -> Serde:
    """Returns a serde that knows this place, or the same one if it needs none."""
    if isinstance(serde, Wrapping) and context_serde_in(serde):
        twin = copy.copy(serde)
        object.__setattr__(twin, "inner", in_topic(serde.inner, place))  # it may be frozen
        return twin
    return InTopic(serde.serde, place) if isinstance(serde, InTopic) else serde


def context_serde_in(serde: Serde) -> ContextSerde | None:
    """Returns the `ContextSerde` that is beneath the runtime's own serdes, if there is one."""
    if isinstance(serde, Wrapping):
        return context_serde_in(serde.inner)
    return serde.serde if isinstance(serde, InTopic) else None


@contextmanager
def carrying(headers: Headers, topic: str | None = None) -> Iterator[HeaderList]:
    """Shows a record's headers to the serdes of sources and sinks, and yields their list.

    Args:
        topic: The record's topic, if the node has no single one.
    """
    listed = list(headers)
    token = _carried.set((topic, listed))
    try:
        yield listed
    finally:
        _carried.reset(token)
