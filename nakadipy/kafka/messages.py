"""Records as a topic holds them."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import msgspec

Headers: TypeAlias = tuple[tuple[str, bytes | None], ...]
HeadersLike: TypeAlias = Mapping[str, bytes | str | None] | Iterable[tuple[str, bytes | str | None]]
TopicPartition: TypeAlias = tuple[str, int]
"""A topic and one of its partitions."""


class Message(msgspec.Struct, frozen=True, gc=False):
    """Its partition and offset are -1 while they are not known."""

    key: bytes | None
    value: bytes | None
    timestamp_ms: int
    headers: Headers
    topic: str
    partition: int
    offset: int


class End(msgspec.Struct, frozen=True, gc=False):
    """A partition has been read as far as is committed. `offset` is the next to come."""

    topic: str
    partition: int
    offset: int


def as_headers(headers: HeadersLike) -> Headers:
    """All that users give passes here: a name that is not UTF-8 crashes confluent_kafka."""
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
