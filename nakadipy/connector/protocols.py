"""What the client needs from Nakadi. Failures are raised as kinds of `ClientError`."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

from nakadipy.model import (
    CommitResult,
    Cursor,
    PublishResult,
    StreamId,
    StreamInfo,
    StreamParameters,
    SubscriptionId,
)


class ByteStream(Protocol):
    """The body of an open stream, uncompressed, in pieces of any size."""

    @property
    def stream_id(self) -> StreamId: ...

    def __iter__(self) -> Iterator[bytes]:
        """Yield bytes as they arrive. Raise `ConnectionFailedError` if the connection breaks."""

    def interrupt(self) -> None:
        """Make the iteration end or raise now, even if blocked. Called from another thread."""

    def close(self) -> None:
        """Free the connection. Called once reading is over."""


@runtime_checkable
class ReadsStream(Protocol):
    def read(self, subscription_id: SubscriptionId, parameters: StreamParameters) -> ByteStream:
        """Try once to open a stream."""


@runtime_checkable
class Checkpoints(Protocol):
    def checkpoint(
        self, stream_id: StreamId, subscription_id: SubscriptionId, cursors: Sequence[Cursor]
    ) -> list[CommitResult]:
        """Try once to commit. Raise `CursorUnprocessableError` if the stream may not."""


@runtime_checkable
class ProvidesStreamInfo(Protocol):
    def stream_info(self, subscription_id: SubscriptionId) -> StreamInfo: ...


@runtime_checkable
class NakadiConnector(ReadsStream, Checkpoints, ProvidesStreamInfo, Protocol):
    """Implement this to give a client another transport, or a test double."""


@runtime_checkable
class ProvidesCursors(Protocol):
    """Without it, work that outlasts the commit timeout cannot be committed later."""

    def get_cursors(self, subscription_id: SubscriptionId) -> Sequence[Cursor]:
        """What the subscription has stored."""


@runtime_checkable
class PublishesEvents(Protocol):
    """Needed only for dead letters that go to an event type."""

    def publish_once(self, event_type: str, events: Sequence[bytes]) -> list[PublishResult]:
        """Try once, and give a result for each event, in order."""


@runtime_checkable
class FindsSubscription(Protocol):
    """Needed only by a connector that is used without a subscription id."""

    def find_or_create_subscription(
        self,
        owning_application: str,
        event_types: Sequence[str],
        *,
        consumer_group: str | None = None,
        read_from: str | None = None,
    ) -> SubscriptionId:
        """Try once."""
