"""The protocols through which the client reaches Nakadi.

`HttpConnector` implements them all. A connector of your own needs `NakadiConnector`, and the others
only for the features that they name. It tries each call once and raises a kind of `ClientError`,
and the client does the retrying. An exception of another kind ends the client.
"""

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
    """The body of an open stream, uncompressed, in pieces of any size.

    Iterating over it yields bytes as they arrive. The client splits them into lines.
    """

    @property
    def stream_id(self) -> StreamId:
        """The id that Nakadi gave the stream, which commits must name."""

    def __iter__(self) -> Iterator[bytes]:
        """Yield bytes as they arrive. Raise `ConnectionFailedError` if the connection breaks."""

    def interrupt(self) -> None:
        """Make the iteration end or raise now, even if it is blocked. Another thread calls this."""

    def close(self) -> None:
        """Free the connection. The client calls this once reading is over."""


@runtime_checkable
class ReadsStream(Protocol):
    """The part of a connector that opens streams."""

    def read(self, subscription_id: SubscriptionId, parameters: StreamParameters) -> ByteStream:
        """Try once to open a stream.

        Args:
            subscription_id: The subscription to read.
            parameters: The batch size, uncommitted limit, timeouts and partitions to ask for.

        Raises:
            ConflictError: No slot is free, or the cursors are being reset.
            NoSubscriptionError: The subscription does not exist.
            ClientError: The request failed in another way.
        """


@runtime_checkable
class Checkpoints(Protocol):
    """The part of a connector that commits cursors."""

    def checkpoint(
        self, stream_id: StreamId, subscription_id: SubscriptionId, cursors: Sequence[Cursor]
    ) -> list[CommitResult]:
        """Try once to commit cursors, and return a result for each.

        Args:
            stream_id: The stream on which the cursors came.
            subscription_id: That stream's subscription.
            cursors: The positions to commit.

        Raises:
            CursorUnprocessableError: The stream is over, or no longer owns one of the partitions.
            ClientError: The request failed in another way.
        """


@runtime_checkable
class ProvidesStreamInfo(Protocol):
    """The part of a connector that reads a subscription's statistics."""

    def stream_info(self, subscription_id: SubscriptionId) -> StreamInfo:
        """Return the owner and the lag of each of the subscription's partitions.

        Raises:
            ClientError: The request failed.
        """


@runtime_checkable
class NakadiConnector(ReadsStream, Checkpoints, ProvidesStreamInfo, Protocol):
    """The protocol of a connector: it opens streams, commits cursors and reads statistics.

    Implement it to give a client another transport, or a test double. Try each call once and raise
    a kind of `ClientError`, since the client does the retrying.
    """


@runtime_checkable
class ProvidesCursors(Protocol):
    """The optional part of a connector that reads a subscription's stored cursors.

    Without it, work that outlasts the commit timeout cannot be committed later.
    """

    def get_cursors(self, subscription_id: SubscriptionId) -> Sequence[Cursor]:
        """Return the cursor that the subscription has stored for each partition.

        Raises:
            ClientError: The request failed.
        """


@runtime_checkable
class PublishesEvents(Protocol):
    """The optional part of a connector that publishes, as dead letters in an event type need."""

    def publish_once(self, event_type: str, events: Sequence[bytes]) -> list[PublishResult]:
        """Try once to publish events, and return a result for each, in order.

        Args:
            event_type: The event type's name.
            events: Each event as the bytes of a JSON object.

        Raises:
            ClientError: The request as a whole failed.
        """


@runtime_checkable
class FindsSubscription(Protocol):
    """The optional part of a connector that a client with no subscription id needs."""

    def find_or_create_subscription(
        self,
        owning_application: str,
        event_types: Sequence[str],
        *,
        consumer_group: str | None = None,
        read_from: str | None = None,
    ) -> SubscriptionId:
        """Try once to find the subscription so described, or to create it, and return its id.

        Args:
            owning_application: The application that owns it.
            event_types: The event types that it reads.
            consumer_group: Its consumer group. None means Nakadi's default.
            read_from: Where a new one starts: `begin` or `end`. None means Nakadi's default.

        Raises:
            ClientError: The request failed.
        """
