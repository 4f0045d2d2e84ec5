"""Records as a topic holds them."""

from typing import TypeAlias

import msgspec

Headers: TypeAlias = tuple[tuple[str, bytes | None], ...]
Place: TypeAlias = tuple[str, int]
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
