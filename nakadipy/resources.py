"""Subscriptions and event types, as Nakadi's administration API describes them."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

import msgspec

from nakadipy.model import EventType, PartitionId, SubscriptionId

Category: TypeAlias = Literal["business", "data", "undefined"]


class Principal(msgspec.Struct, frozen=True):
    """Who is let in, such as `Principal("service", "shop")`. Operators define the data types."""

    data_type: str
    value: str


class Authorization(msgspec.Struct, frozen=True, omit_defaults=True):
    """A subscription has no `writers`."""

    admins: tuple[Principal, ...]
    readers: tuple[Principal, ...]
    writers: tuple[Principal, ...] = ()


class Subscription(msgspec.Struct, frozen=True, kw_only=True):
    id: SubscriptionId
    owning_application: str
    event_types: tuple[EventType, ...]
    consumer_group: str = "default"
    read_from: str = "end"
    authorization: Authorization | None = None
    annotations: Mapping[str, str | None] | None = None
    labels: Mapping[str, str | None] | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None


class EventTypeDefinition(msgspec.Struct, frozen=True, kw_only=True):
    """`None` leaves a value to Nakadi, or as it is. The last three fields are Nakadi's to set."""

    name: str
    owning_application: str | None = None
    category: Category | None = None
    """A new event type is a `business` one, unless this says otherwise."""
    schema: Mapping[str, Any] | None = None
    """A new event type without one takes any object."""
    partition_strategy: str | None = None
    """Unset, it is `hash` if there are key fields, and otherwise `random`."""
    partition_key_fields: tuple[str, ...] | None = None
    compatibility_mode: str | None = None
    cleanup_policy: str | None = None
    retention: timedelta | None = None
    audience: str | None = None
    ordering_key_fields: tuple[str, ...] | None = None
    ordering_instance_ids: tuple[str, ...] | None = None
    authorization: Authorization | None = None
    annotations: Mapping[str, str | None] | None = None
    labels: Mapping[str, str | None] | None = None
    schema_version: str | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None


class PartitionRange(msgspec.Struct, frozen=True):
    """The oldest offset is that of an event, so a cursor set to it would skip that event."""

    partition: PartitionId
    oldest_available_offset: str
    newest_available_offset: str
