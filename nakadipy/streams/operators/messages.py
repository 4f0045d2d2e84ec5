"""What internal topics carry besides plain values: MessagePack arrays that start with a version."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import msgspec

from nakadipy.streams.records import Change
from nakadipy.streams.serdes.plain import Serde, Wrapping

_FORMAT = 1


class Instruction(IntEnum):
    """What a subscription asks of the task that has the right row."""

    ANSWER_ALWAYS = 0
    ANSWER_IF_FOUND = 1
    FORGET = 2
    FORGET_AND_ANSWER = 3


class ForeignKeySubscription(msgspec.Struct, array_like=True, tag=_FORMAT):
    """A left row's request for the right row. `partition` is where the response must go."""

    instruction: Instruction
    left_key: bytes
    digest: bytes | None
    partition: int


class ForeignKeyResponse(msgspec.Struct, array_like=True, tag=_FORMAT):
    """The right row's value, if any, for the left row that had this digest."""

    right: bytes | None
    digest: bytes | None
    partition: int
    is_quiet: bool = False
    """Whether to ignore it unless the left row has a result, which must then be deleted."""


class _Pair(msgspec.Struct, array_like=True, tag=_FORMAT):
    new: bytes | None
    old: bytes | None


class MessagePackSerde:
    """The serde of one of the Structs above."""

    def __init__(self, shape: type) -> None:
        self._decoder: Any = msgspec.msgpack.Decoder(shape)

    def serialize(self, value: object) -> bytes:
        return msgspec.msgpack.encode(value)

    def deserialize(self, data: bytes) -> Any:
        return self._decoder.decode(data)


_PAIRS = MessagePackSerde(_Pair)


@dataclass(frozen=True)
class ChangeSerde(Wrapping):
    """The serde of a regrouped table's repartition topic: a `Change`, with both of its values."""

    inner: Serde

    def serialize(self, change: Change) -> bytes:
        parts = (None if v is None else self.inner.serialize(v) for v in (change.new, change.old))
        return _PAIRS.serialize(_Pair(*parts))

    def deserialize(self, data: bytes) -> Change:
        pair = _PAIRS.deserialize(data)
        return Change(
            *(None if d is None else self.inner.deserialize(d) for d in (pair.new, pair.old))
        )
