"""Records as a topic holds them."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import msgspec

Headers: TypeAlias = tuple[tuple[str, bytes | None], ...]
HeadersLike: TypeAlias = Mapping[str, bytes | str | None] | Iterable[tuple[str, bytes | str | None]]
TopicPartition: TypeAlias = tuple[str, int]
"""A topic and one of its partitions."""


class Message(msgspec.Struct, frozen=True, gc=False):
    """A record as Kafka holds it, with its key and value as bytes.

    Interceptors get one for each record. It is frozen, so make a changed copy with
    `msgspec.structs.replace`.

    Attributes:
        key: The serialized key, or None if the record has no key.
        value: The serialized value, or None for a tombstone.
        timestamp_ms: The record's time, in milliseconds since the epoch.
        headers: Pairs of a name and a value, in order. A name can occur more than once.
        topic: The name of the topic.
        partition: The partition's number, or -1 while it has not been chosen.
        offset: The record's position in the partition, or -1 until the broker has given it one.
    """

    key: bytes | None
    value: bytes | None
    timestamp_ms: int
    headers: Headers
    topic: str
    partition: int
    offset: int


class End(msgspec.Struct, frozen=True, gc=False):
    """Marks that a partition has been read as far as it is committed. `offset` comes next."""

    topic: str
    partition: int
    offset: int


def as_headers(headers: HeadersLike) -> Headers:
    """Check and convert the headers that a user gives.

    All such headers must pass through here, because a name that is not UTF-8 crashes
    confluent_kafka.
    """
    checked = []
    for name, value in headers.items() if isinstance(headers, Mapping) else headers:
        if not isinstance(name, str) or not isinstance(value, bytes | str | None):
            raise TypeError(f"header {name!r} must have a str as name, and bytes or a str as value")
        try:
            name.encode()
            checked.append((name, value.encode() if isinstance(value, str) else value))
        except UnicodeError:
            raise ValueError(
                f"header {name!r} holds half of a surrogate pair, which UTF-8 cannot; "
                "leave that character out"
            ) from None
    return tuple(checked)
