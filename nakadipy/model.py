"""The values that pass between Nakadi, the client and a handler."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NewType

import msgspec

from nakadipy.errors import InvalidTokenError
from nakadipy.support.field_types import Takes, default

SubscriptionId = NewType("SubscriptionId", str)
"""A subscription's id: a UUID as text."""
StreamId = NewType("StreamId", str)
"""The id that Nakadi gives a stream when it is opened. A commit must name it."""
PartitionId = NewType("PartitionId", str)
"""A partition's name within its event type, such as `"0"`."""
EventType = NewType("EventType", str)
"""An event type's name."""


class Token:
    """A bearer token that does not show in logs, tracebacks or `repr`.

    Args:
        secret: The token's text, without `Bearer`. White space around it is dropped.

    Raises:
        InvalidTokenError: The text is not one word of printable ASCII.
    """

    __slots__ = ("_secret",)

    def __init__(self, secret: str) -> None:
        self._secret = secret.strip()
        if not re.fullmatch(r"[!-~]+", self._secret):
            raise InvalidTokenError(
                "a token must be one word of printable ASCII, with no 'Bearer' before it"
            )

    def reveal(self) -> str:
        """Return the token's text. Keep it out of logs."""
        return self._secret

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Token) and self._secret == other._secret

    def __hash__(self) -> int:
        return hash(self._secret)

    def __repr__(self) -> str:
        return "Token(***)"


class Cursor(msgspec.Struct, frozen=True, gc=False):
    """The position of a batch's last event in its partition.

    Committing a cursor commits everything up to it. Its fields are opaque, and go back to Nakadi
    unchanged.
    """

    event_type: Takes[EventType, str]
    """The event type to which the partition belongs."""
    partition: Takes[PartitionId, str]
    """The partition's name."""
    offset: str
    """The position in the partition. Do not compare offsets, or calculate with them."""
    cursor_token: str
    """A value that Nakadi sends with the cursor, and wants back in the commit."""

    def __str__(self) -> str:
        return f"event type {self.event_type}, partition {self.partition}, offset {self.offset}"


@dataclass(frozen=True, slots=True)
class CommitResult:
    """Nakadi's answer to the commit of one cursor."""

    cursor: Cursor
    """The cursor that was committed."""
    outdated: bool = False
    """Whether Nakadi was already at or past the cursor, which is a success too."""


class PublishResult(msgspec.Struct, frozen=True):
    """What became of one event of a request to publish."""

    status: Literal["submitted", "failed", "aborted"] = msgspec.field(name="publishing_status")
    """`submitted` if the event is stored, `failed` if it is not, `aborted` if another failed first.
    """
    step: str | None = None
    """How far the event got in Nakadi, such as `validating` or `publishing`."""
    detail: str | None = None
    """Nakadi's reason for a failure."""

    @property
    def is_submitted(self) -> bool:
        """Whether Nakadi has stored the event."""
        return self.status == "submitted"

    @property
    def is_rejected(self) -> bool:
        """Whether Nakadi objects to the event itself, so that another try would fail too."""
        return self.status == "failed" and self.step in ("validating", "partitioning", "enriching")


@dataclass(frozen=True, slots=True)
class Rejection:
    """The report of an event that was given to `publish`, and can never be stored as it is."""

    index: int
    """The event's position among those given to `publish`, from 0."""
    eid: str | None
    """The event's `metadata.eid`. None if it could not be encoded, or its type needs no metadata.
    """
    step: str
    """Where it failed: `encoding`, `parsing`, `validating`, `partitioning` or `enriching`."""
    reason: str
    """What is wrong with the event, in the words of Nakadi or of the encoder."""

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
    """The origin of a batch, and the means to commit it. A handler gets one with each batch.

    Attributes:
        subscription_id: The subscription that is being read.
        stream_id: The stream on which the batch came.
        cursor: The position of the batch's last event, with its event type and partition.
        note: Nakadi's remark on the batch, such as that events have expired, or None.
    """

    __slots__ = ("_commit", "_wait_for_stop", "cursor", "note", "stream_id", "subscription_id")

    def __init__(
        self,
        subscription_id: str,
        stream_id: str,
        cursor: Cursor,
        commit: Callable[[], None],
        note: str | None = None,
        _wait_for_stop: Callable[[float], bool] = lambda timeout: False,
    ) -> None:
        self.subscription_id = SubscriptionId(subscription_id)
        self.stream_id = StreamId(stream_id)
        self.cursor = cursor
        self.note = note
        self._commit = commit
        self._wait_for_stop = _wait_for_stop

    def checkpoint(self) -> None:
        """Commit this batch and all before it on its partition, and wait for Nakadi's answer.

        Raises:
            StreamGoneError: The batch's stream is over. Even then the commit may have been stored,
                or be made later, so call this only when the work is durable.
        """
        self._commit()

    async def checkpoint_async(self) -> None:
        """Commit as `checkpoint` does, without blocking the event loop.

        Raises:
            StreamGoneError: The batch's stream is over.
        """
        await asyncio.to_thread(self._commit)

    def wait_for_stop(self, timeout: float = 0) -> bool:
        """Whether the client has been asked to stop, by a signal, by `stop()` or by a failure.

        A handler that waits for something calls this in place of `time.sleep`, so that a stop does
        not have to wait for it. If it then leaves its batch undone, it returns `RECONNECT`, and the
        batch comes again. An async handler gives no timeout, and asks between its own waits.

        Args:
            timeout: The most seconds to wait for a stop. By default it returns at once.
        """
        return self._wait_for_stop(timeout)

    def __repr__(self) -> str:
        return (
            f"BatchInfo(subscription_id={self.subscription_id!r}, "
            f"stream_id={self.stream_id!r}, cursor={self.cursor!r}, note={self.note!r})"
        )


@dataclass(frozen=True, slots=True)
class StreamParameters:
    """The parameters with which a stream is opened, under Nakadi's names.

    A value of None leaves that parameter to Nakadi.
    """

    batch_limit: int | None = None
    """The most events in one batch."""
    max_uncommitted_events: int | None = None
    """How many events Nakadi may send ahead of the commits."""
    batch_flush_timeout: int | None = None
    """The seconds after which a batch that is not full, or else a keep-alive, is sent."""
    batch_timespan: int | None = None
    """The span, in seconds of Nakadi's receiving time, by which batches are also cut."""
    stream_limit: int | None = None
    """The number of events after which the stream ends."""
    stream_timeout: int | None = None
    """The seconds after which the stream ends."""
    stream_keep_alive_limit: int | None = None
    """The number of keep-alives in a row after which the stream ends."""
    commit_timeout: int | None = None
    """The seconds that Nakadi waits for a commit before it ends the stream."""
    partitions: Takes[tuple[tuple[EventType, PartitionId], ...], Sequence[tuple[str, str]]] = (
        default(())
    )
    """The partitions to read, each with its event type. If empty, Nakadi picks a share."""


class PartitionInfo(msgspec.Struct, frozen=True):
    """The owner and the lag of one partition of a subscription.

    A lag of None is unknown, which is not the same as 0.
    """

    partition: Takes[PartitionId, str]
    """The partition's name."""
    state: str | None = None
    """`assigned`, `unassigned`, or `reassigning` while it moves to another stream."""
    stream_id: Takes[StreamId | None, str | None] = default(None)
    """The stream that owns the partition, or None."""
    assignment_type: str | None = None
    """`direct` if the owner asked for the partition by name, and `auto` if Nakadi chose."""
    unconsumed_events: int | None = None
    """How many events are not committed yet."""
    consumer_lag_seconds: int | None = None
    """The age of the oldest event not committed yet. It is only known with `time_lag=True`."""

    def __post_init__(self) -> None:
        if self.stream_id == "":  # Nakadi's way to say that there is no owner
            msgspec.structs.force_setattr(self, "stream_id", None)


class EventTypeInfo(msgspec.Struct, frozen=True):
    """The statistics of one event type of a subscription."""

    event_type: Takes[EventType, str]
    """The event type's name."""
    partitions: Takes[tuple[PartitionInfo, ...], Sequence[PartitionInfo]] = default(())
    """The owner and the lag of each partition."""

    def num_partitions(self) -> int:
        """Return how many partitions the event type has."""
        return len(self.partitions)

    @property
    def unconsumed_events(self) -> int | None:
        """The events not committed yet on all partitions, or None if any count is unknown."""
        return _total([partition.unconsumed_events for partition in self.partitions])


class StreamInfo(msgspec.Struct, frozen=True):
    """A subscription's statistics: who owns each partition, and how far behind it is."""

    event_types: Takes[tuple[EventTypeInfo, ...], Sequence[EventTypeInfo]] = msgspec.field(
        name="items"
    )
    """The statistics of each event type that the subscription reads."""

    def max_partitions(self) -> int:
        """Return the partition count of the event type that has the most, or 0 if there is none."""
        return max((info.num_partitions() for info in self.event_types), default=0)

    @property
    def unconsumed_events(self) -> int | None:
        """The events not committed yet in all event types, or None if any count is unknown."""
        return _total([info.unconsumed_events for info in self.event_types])


def _total(lags: list[int | None]) -> int | None:
    return None if None in lags else sum(lag for lag in lags if lag)


def require_several(events: object) -> None:
    """Raise `TypeError` if one event was passed where an iterable of events is expected."""
    # A dict, a text and a pydantic model are iterable, but not over events.
    is_one = isinstance(events, Mapping | str | bytes) or hasattr(events, "model_dump")
    if is_one or not isinstance(events, Iterable):
        raise TypeError("give several events; for a single one, pass [event]")
