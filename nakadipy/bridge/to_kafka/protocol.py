"""What the cursor topic holds, in cursor format 1, and what a writer concludes from it."""

from enum import Enum, auto

import msgspec

from nakadipy.errors import NakadiError
from nakadipy.model import Cursor
from nakadipy.subscription.ledger import PartitionKey

FORMAT = 1


class Stored(msgspec.Struct, frozen=True):
    """One partition's position in Kafka. It is written in the transaction of its events."""

    format: int = FORMAT
    cursor: Cursor | None = None
    confirmed: Cursor | None = None
    """What Nakadi was known to have reached. Only a reset puts it behind that."""
    stream_id: str | None = None
    replaying: bool = False
    """A replay has begun, and nothing may be written until it ends."""


class _Version(msgspec.Struct):
    format: int


class Step(Enum):
    CLAIM = auto()
    """Nakadi must say whether this stream owns the partition, and starts after the cursor."""
    WRITE = auto()
    ACKNOWLEDGE = auto()
    """The transaction whose fate was unknown has been committed."""
    WAIT = auto()


def next_step(found: Stored, continues: Stored | None, in_doubt: Stored | None) -> Step:
    """For a writer that has fenced all others. Its batches follow `continues`, if it knows that."""
    if found.replaying:
        return Step.WAIT
    if found == in_doubt:
        return Step.ACKNOWLEDGE
    return Step.WRITE if found == continues else Step.CLAIM


def cursor_topic(subscription_id: str) -> str:
    return f"nakadipy-cursors-{subscription_id}"


def record_key(key: PartitionKey) -> bytes:
    return ":".join(key).encode()


def transactional_id(subscription_id: str, key: PartitionKey) -> str:
    return f"nakadipy-bridge-{subscription_id}-{':'.join(key)}"


def encoded(stored: Stored) -> bytes:
    return msgspec.json.encode(stored)


def decoded(data: bytes | None) -> Stored:
    if data is None:
        return Stored()
    try:
        if msgspec.json.decode(data, type=_Version).format == FORMAT:
            return msgspec.json.decode(data, type=Stored)
    except (msgspec.MsgspecError, UnicodeError):
        pass
    raise NakadiError(
        f"a stored cursor is not in cursor format {FORMAT}. If a later nakadipy wrote it, upgrade"
    )
