"""What the cursor topic holds, in cursor format 1, and what a writer concludes from it."""

from enum import Enum, auto

import msgspec

from nakadipy.errors import NakadiError
from nakadipy.model import Cursor
from nakadipy.subscription.ledger import PartitionKey

FORMAT = 1


class StoredCursor(msgspec.Struct, frozen=True):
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


class WriterStep(Enum):
    """What a writer does next, once it has started a producer and read the stored cursor."""

    CLAIM = auto()
    """Nakadi must say whether this stream owns the partition, and starts after the cursor."""
    WRITE = auto()
    ACKNOWLEDGE = auto()
    """The transaction whose fate was unknown has been committed."""
    WAIT = auto()


def next_step(
    found: StoredCursor, continues: StoredCursor | None, in_doubt: StoredCursor | None
) -> WriterStep:
    """Decide for a writer that has fenced all others, and `found` this in the cursor topic.

    `continues` is the stored cursor that the writer's batches are known to follow. `in_doubt` is
    the one in its last transaction, if it does not know whether that was committed.
    """
    if found.replaying:
        return WriterStep.WAIT
    if found == in_doubt:
        return WriterStep.ACKNOWLEDGE
    return WriterStep.WRITE if found == continues else WriterStep.CLAIM


def cursor_topic(subscription_id: str) -> str:
    return f"nakadipy-cursors-{subscription_id}"


def record_key(key: PartitionKey) -> bytes:
    return ":".join(key).encode()


def transactional_id(subscription_id: str, key: PartitionKey) -> str:
    return f"nakadipy-bridge-{subscription_id}-{':'.join(key)}"


def encoded(stored: StoredCursor) -> bytes:
    return msgspec.json.encode(stored)


def decoded(data: bytes | None) -> StoredCursor:
    if data is None:
        return StoredCursor()
    try:
        if msgspec.json.decode(data, type=_Version).format == FORMAT:
            return msgspec.json.decode(data, type=StoredCursor)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        pass
    raise NakadiError(
        f"a stored cursor is not in cursor format {FORMAT}. If a later nakadipy wrote it, upgrade"
    )
