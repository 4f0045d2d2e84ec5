"""The envelope that Nakadi puts around an event, and what an event handler is told of one."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, Literal

import msgspec
from typing_extensions import TypeVar

from nakadipy.support.text import without_half_pairs
from nakadipy.support.typed_json import json_decoder

if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T", default=dict[str, Any])

# Without a configuration of its own, a dataclass takes that of the pydantic model around it, whose
# aliases or ban on unknown fields do not apply to what Nakadi writes.
_OWN_CONFIG = {"extra": "ignore"}


@dataclass(frozen=True, slots=True)
class Metadata:
    """The `metadata` of an event of the category `business` or `data`.

    Use it as the type of a `metadata` field in your own model, or read `EventInfo.metadata`. The
    producer must set `eid` and `occurred_at`. The other fields are None where they are absent.
    """

    eid: str
    """The event's id, a UUID. An event that is delivered or published again keeps it."""
    occurred_at: datetime
    """When the event happened, according to its producer."""
    event_type: str | None = None
    """The name of the event type. Nakadi sets it."""
    partition: str | None = None
    """The partition in which the event is stored."""
    received_at: datetime | None = None
    """When Nakadi received the event."""
    version: str | None = None
    """The version of the schema against which Nakadi checked the event."""
    published_by: str | None = None
    """The application that published the event. Nakadi sets it."""
    flow_id: str | None = None
    """The id that the requests and events of one business process share."""
    parent_eids: list[str] | None = None
    """The ids of the events that caused this one."""
    partition_compaction_key: str | None = None
    """In a compacted event type, the key of which only the newest event is kept."""
    span_ctx: dict[str, str] | None = None
    """The producer's trace context."""

    __pydantic_config__ = _OWN_CONFIG


@dataclass(frozen=True)
class DataChange(Generic[T]):
    """An event of the category `data`, which reports a change of one entity.

    The type argument is the entity's model, as in `DataChange[Customer]`. Without one, `data` is a
    dict.
    """

    metadata: Metadata
    """The event's id, time and origin."""
    data_op: Literal["C", "U", "D", "S"]
    """Whether the entity was created, updated or deleted, or this is a snapshot of it."""
    data_type: str
    """The name of the entity's kind, such as `shop.customer`."""
    data: T
    """The entity."""

    __pydantic_config__ = _OWN_CONFIG


class EventInfo:
    """The origin of an event. An event handler gets one with each call.

    The client makes these. Make one yourself to call a handler directly in a test.

    Attributes:
        event_type: The name of the event's type.
        partition: The partition from which the event was read.
        attempt: The number of this call for this event, from 1. It starts again in a new process,
            so an event can have been handled before even at 1.
    """

    __slots__ = ("_metadata", "attempt", "event_type", "partition")

    def __init__(
        self, event_type: str, partition: str, metadata: Metadata | None = None, attempt: int = 1
    ) -> None:
        self.event_type = event_type
        self.partition = partition
        self.attempt = attempt
        # The client puts the event's JSON here, since most handlers never ask for the metadata.
        self._metadata: Metadata | msgspec.Raw | None = metadata

    # `Any` stands for None, so that type checkers do not ask for a test that most never need.
    @property
    def metadata(self) -> Metadata | Any:
        """The event's `Metadata`, whatever the handler's model.

        It is None if the event has none, which only the category `undefined` allows.
        """
        if isinstance(self._metadata, msgspec.Raw):
            self._metadata = _metadata_of(bytes(self._metadata))
        return self._metadata

    def __repr__(self) -> str:
        return (
            f"EventInfo(event_type={self.event_type!r}, partition={self.partition!r}, "
            f"attempt={self.attempt})"
        )


@dataclass
class _WithMetadata:
    metadata: Metadata


@cache
def _decoder() -> "Callable[[bytes], _WithMetadata]":
    return json_decoder(_WithMetadata)


def _metadata_of(event: bytes) -> Metadata | None:
    # An undefined event type may use the name for anything.
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        return _decoder()(without_half_pairs(event)).metadata
    return None
