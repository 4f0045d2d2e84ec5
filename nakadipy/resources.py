"""Subscriptions and event types, as Nakadi's administration API describes them."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

import msgspec

from nakadipy.model import EventType, PartitionId, SubscriptionId
from nakadipy.support.field_types import Takes, default

Category: TypeAlias = Literal["business", "data", "undefined"]
_Texts: TypeAlias = list[str] | tuple[str, ...]
_Fields = Takes[tuple[str, ...] | None, _Texts | None]

_UNPROCESSABLE_EVENT_POLICY = "nakadi.zalando.org/subscription-unprocessable-event-policy"


class Principal(msgspec.Struct, frozen=True):
    """A user or service that an `Authorization` lets in, such as `Principal("service", "shop")`."""

    data_type: str
    """The kind of principal. Nakadi's operator defines the kinds."""
    value: str
    """The principal's name or id."""


_Principals = Takes[tuple[Principal, ...], Sequence[Principal]]


class Authorization(msgspec.Struct, frozen=True, omit_defaults=True):
    """The lists of who may change, read and write an event type or a subscription."""

    admins: _Principals
    """Who may update or delete it."""
    readers: _Principals
    """Who may read its events."""
    writers: _Principals = default(())
    """Who may publish to it. A subscription has none."""


class Subscription(msgspec.Struct, frozen=True, kw_only=True):
    """A subscription as Nakadi stores it: a set of event types with a cursor for each partition.

    The application, the event types and the consumer group together identify it.
    """

    id: Takes[SubscriptionId, str]
    """The UUID that Nakadi gave it."""
    owning_application: str
    """The application that owns it."""
    event_types: Takes[tuple[EventType, ...], _Texts]
    """The event types that it reads."""
    consumer_group: str = "default"
    """The name that tells apart an application's subscriptions to the same event types."""
    read_from: str = "end"
    """Where it started: `begin`, `end` or `cursors`."""
    authorization: Authorization | None = None
    """Who may change and read it, or None if it has no such lists."""
    annotations: Mapping[str, str | None] | None = None
    """Free-form notes on it, by key."""
    labels: Mapping[str, str | None] | None = None
    """Short tags on it, by key."""
    created_at: datetime | None = None
    """When it was created."""
    updated_at: datetime | None = None
    """When it was last changed."""

    @property
    def unprocessable_event_policy(self) -> str | None:
        """What Nakadi itself does with an event that stays uncommitted on several streams.

        It is `SKIP_EVENT` or `DEAD_LETTER_QUEUE` if the annotations turn on Nakadi's dead-letter
        mode. With either, Nakadi commits the event without telling the consumer. None means that
        Nakadi sends the event again until it is committed.
        """
        # Nakadi refuses this annotation without that of the send count, and the other way round.
        return (self.annotations or {}).get(_UNPROCESSABLE_EVENT_POLICY)


class EventTypeDefinition(msgspec.Struct, frozen=True, kw_only=True):
    """The definition of an event type, as it is given to Nakadi and read from it.

    A field of None is left to Nakadi when the type is created, and stays as it is in an update.
    Nakadi sets `schema_version`, `created_at` and `updated_at`.
    """

    name: str
    """The event type's name, such as `shop.order-placed`."""
    owning_application: str | None = None
    """The application that owns it. For a new type the default is that of the settings."""
    category: Category | None = None
    """The kind of its events: `business`, which is the default, `data` or `undefined`.

    Events of the first two kinds must have `metadata`.
    """
    schema: Mapping[str, Any] | None = None
    """The JSON Schema of its events, or an Avro record's schema, as a dict.

    A new type without one takes any JSON object.
    """
    partition_strategy: str | None = None
    """How an event's partition is chosen: `random`, `hash` or `user_defined`.

    For a new type the default is `hash` if there are key fields, and otherwise `random`.
    """
    partition_key_fields: _Fields = default(None)
    """The paths of the fields from which the `hash` strategy chooses a partition."""
    compatibility_mode: str | None = None
    """Which changes of the schema Nakadi allows: `compatible`, `forward` or `none`."""
    cleanup_policy: str | None = None
    """How old events are removed: `delete`, `compact` or `compact_and_delete`."""
    retention: timedelta | None = None
    """How long Nakadi keeps an event."""
    audience: str | None = None
    """Whom the events are meant for, such as `company-internal`."""
    ordering_key_fields: _Fields = default(None)
    """The paths of the fields that tell consumers the events' order. Nakadi does not sort by them.
    """
    ordering_instance_ids: _Fields = default(None)
    """The paths of the fields that identify the entity within which that order holds."""
    authorization: Authorization | None = None
    """Who may change it, read it and publish to it. A new type's default is in the settings."""
    annotations: Mapping[str, str | None] | None = None
    """Free-form notes on it, by key."""
    labels: Mapping[str, str | None] | None = None
    """Short tags on it, by key."""
    schema_version: str | None = None
    """The version that Nakadi gave the current schema."""
    created_at: datetime | None = None
    """When it was created."""
    updated_at: datetime | None = None
    """When it was last changed."""


class SchemaVersion(msgspec.Struct, frozen=True):
    """One version of an event type's schema."""

    version: str
    """The number that Nakadi gave it, such as `1.2.0`. An event has it in `metadata.version`."""
    schema: Mapping[str, Any]
    """The JSON Schema, or the Avro record's schema, as a dict."""
    created_at: datetime | None = None
    """When it was added."""


class SchemaCheck(msgspec.Struct, frozen=True):
    """Nakadi's verdict on whether a schema could be an event type's next version."""

    compatible: bool
    """Whether Nakadi would take it."""
    compatibility_mode: str
    """The event type's mode, by which it was judged: `compatible`, `forward` or `none`."""
    validated_against_version: str
    """The version with which it was compared."""
    error: str | None = None
    """What Nakadi objects to, if it is not compatible."""


class PartitionRange(msgspec.Struct, frozen=True):
    """The range of offsets that Nakadi holds for one partition of an event type."""

    partition: Takes[PartitionId, str]
    """The partition's name."""
    oldest_available_offset: str
    """The offset of the oldest event. A cursor that is reset to it skips that event."""
    newest_available_offset: str
    """The offset of the newest event. After a reset to it, only later events are read."""


def is_compacted(definition: EventTypeDefinition) -> bool:
    """Whether the cleanup policy is `compact` or `compact_and_delete`."""
    return "compact" in (definition.cleanup_policy or "")
