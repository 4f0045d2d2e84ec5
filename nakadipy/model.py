"""The values that pass between Nakadi, the client and a handler."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NewType

import msgspec

from nakadipy.errors import InvalidTokenError

SubscriptionId = NewType("SubscriptionId", str)
StreamId = NewType("StreamId", str)
PartitionId = NewType("PartitionId", str)
EventType = NewType("EventType", str)


class Token:
    """A bearer token that does not show in logs, tracebacks or `repr`."""

    __slots__ = ("_secret",)

    def __init__(self, secret: str) -> None:
        self._secret = secret.strip()
        if not re.fullmatch(r"[!-~]+", self._secret):
            raise InvalidTokenError(
                "a token must be one word of printable ASCII, with no 'Bearer' before it"
            )

    def reveal(self) -> str:
        return self._secret

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Token) and self._secret == other._secret

    def __hash__(self) -> int:
        return hash(self._secret)

    def __repr__(self) -> str:
        return "Token(***)"


class Cursor(msgspec.Struct, frozen=True, gc=False):
    """The position of a batch's last event. Its fields are opaque, and go back unchanged."""

    event_type: EventType
    partition: PartitionId
    offset: str
    cursor_token: str

    def __str__(self) -> str:
        return f"event type {self.event_type}, partition {self.partition}, offset {self.offset}"


@dataclass(frozen=True, slots=True)
class CommitResult:
    """`outdated` means that Nakadi was already at or past the cursor, which is a success too."""

    cursor: Cursor
    outdated: bool = False


class PublishResult(msgspec.Struct, frozen=True):
    """What became of one event. `step` is how far it got, and `detail` Nakadi's reason."""

    status: Literal["submitted", "failed", "aborted"] = msgspec.field(name="publishing_status")
    step: str | None = None
    detail: str | None = None

    @property
    def is_submitted(self) -> bool:
        return self.status == "submitted"

    @property
    def is_rejected(self) -> bool:
        """Nakadi objects to the event itself, so another try would fail in the same way."""
        return self.status == "failed" and self.step in ("validating", "partitioning", "enriching")


@dataclass(frozen=True, slots=True)
class Rejection:
    """Event `index` of those given to `publish` can never be stored as it is."""

    index: int
    eid: str | None
    step: str
    reason: str

    def __str__(self) -> str:
        return f"The event at index {self.index} failed in {self.step}: {self.reason}"


class AfterBatchAction(Enum):
    """What a handler wants done once it has seen a batch."""

    CONTINUE = "continue"
    """Commit, then go on."""
    CONTINUE_NO_CHECKPOINT = "continue_no_checkpoint"
    """Go on without a commit. The handler's next commit on this partition covers the batch,
    so the handler must keep its events until they are stored, even if `handle` raises."""
    RECONNECT = "reconnect"
    """Do not commit. Open a new stream, on which the batch comes again."""
    STOP = "stop"
    """Commit, then end the client."""
    ABORT = "abort"
    """Do not commit. End the client with `AbortedError`."""


class BatchInfo:
    """Where a batch came from. `note` is Nakadi's remark on it, such as that events expired."""

    __slots__ = ("_commit", "cursor", "note", "stream_id", "subscription_id")

    def __init__(
        self,
        subscription_id: SubscriptionId,
        stream_id: StreamId,
        cursor: Cursor,
        commit: Callable[[], None],
        note: str | None = None,
    ) -> None:
        self.subscription_id = subscription_id
        self.stream_id = stream_id
        self.cursor = cursor
        self.note = note
        self._commit = commit

    def checkpoint(self) -> None:
        """Commit this batch and all before it on its partition, and wait for Nakadi's answer.

        Raises `StreamGoneError` once the batch's stream is over. Even then the commit may have been
        stored, or be made later, so call this only when the work is durable.
        """
        self._commit()

    async def checkpoint_async(self) -> None:
        """`checkpoint()` without blocking the event loop."""
        await asyncio.to_thread(self._commit)

    def __repr__(self) -> str:
        return (
            f"BatchInfo(subscription_id={self.subscription_id!r}, "
            f"stream_id={self.stream_id!r}, cursor={self.cursor!r}, note={self.note!r})"
        )


@dataclass(frozen=True, slots=True)
class StreamParameters:
    """What a stream is opened with, under Nakadi's names. `None` leaves it to the server."""

    batch_limit: int | None = None
    max_uncommitted_events: int | None = None
    batch_flush_timeout: int | None = None
    batch_timespan: int | None = None
    stream_limit: int | None = None
    stream_timeout: int | None = None
    stream_keep_alive_limit: int | None = None
    commit_timeout: int | None = None
    partitions: tuple[tuple[EventType, PartitionId], ...] = ()


class PartitionInfo(msgspec.Struct, frozen=True):
    """One partition of a subscription. A lag of `None` is unknown, which is not the same as 0."""

    partition: PartitionId
    state: str | None = None
    stream_id: StreamId | None = None
    assignment_type: str | None = None
    unconsumed_events: int | None = None
    consumer_lag_seconds: int | None = None

    def __post_init__(self) -> None:
        if self.stream_id == "":  # Nakadi's way to say that there is no owner
            msgspec.structs.force_setattr(self, "stream_id", None)


class EventTypeInfo(msgspec.Struct, frozen=True):
    event_type: EventType
    partitions: tuple[PartitionInfo, ...] = ()

    def num_partitions(self) -> int:
        return len(self.partitions)

    @property
    def unconsumed_events(self) -> int | None:
        return _total([partition.unconsumed_events for partition in self.partitions])


class StreamInfo(msgspec.Struct, frozen=True):
    """A subscription's statistics: who owns each partition, and how far behind it is."""

    event_types: tuple[EventTypeInfo, ...] = msgspec.field(name="items")

    def max_partitions(self) -> int:
        """The partition count of the widest event type."""
        return max((info.num_partitions() for info in self.event_types), default=0)

    @property
    def unconsumed_events(self) -> int | None:
        return _total([info.unconsumed_events for info in self.event_types])


def _total(lags: list[int | None]) -> int | None:
    return None if None in lags else sum(lag for lag in lags if lag)


def require_several(events: object) -> None:
    # A dict, a text and a pydantic model are iterable, but not over events.
    is_one = isinstance(events, Mapping | str | bytes) or hasattr(events, "model_dump")
    if is_one or not isinstance(events, Iterable):
        raise TypeError("give several events; for a single one, pass [event]")
