"""What internal topics carry besides plain values: MessagePack arrays that start with a version."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import msgspec

from nakadipy.streams.records import Change
from nakadipy.streams.serdes.plain import Serde

_FORMAT = 1


class Instruction(IntEnum):
    """What a left row wants of the partition that has its foreign key."""

    ANSWER_ALWAYS = 0
    ANSWER_IF_FOUND = 1
    FORGET = 2
    FORGET_AND_ANSWER = 3


class ForeignKeySubscription(msgspec.Struct, array_like=True, tag=_FORMAT):
    instruction: Instruction
    left_key: bytes
    digest: bytes | None
    partition: int


class ForeignKeyResponse(msgspec.Struct, array_like=True, tag=_FORMAT):
    right: bytes | None
    digest: bytes | None
    partition: int
    is_quiet: bool = False
    """Nothing was found, which is news only if the row has a result."""


class _Pair(msgspec.Struct, array_like=True, tag=_FORMAT):
    new: bytes | None
    old: bytes | None


class MessagePackSerde:
    def __init__(self, shape: type) -> None:
        self._decoder: Any = msgspec.msgpack.Decoder(shape)

    def serialize(self, value: object) -> bytes:
        return msgspec.msgpack.encode(value)

    def deserialize(self, data: bytes) -> Any:
        return self._decoder.decode(data)


_PAIRS = MessagePackSerde(_Pair)


@dataclass(frozen=True)
class ChangeSerde:
    _inner: Serde

    def serialize(self, change: Change) -> bytes:
        parts = (None if v is None else self._inner.serialize(v) for v in (change.new, change.old))
        return _PAIRS.serialize(_Pair(*parts))

    def deserialize(self, data: bytes) -> Change:
        pair = _PAIRS.deserialize(data)
        return Change(
            *(None if d is None else self._inner.deserialize(d) for d in (pair.new, pair.old))
        )
