"""What the session loop needs from whoever takes its batches."""

from collections.abc import Hashable
from typing import Protocol

from nakadipy.connector.stream.decoding import DecodeLine
from nakadipy.errors import UnparsableBatchError
from nakadipy.service.waiting import Ticker
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession


class Handlers(Protocol):
    """What the planning of streams needs to know about a worker."""

    @property
    def threads(self) -> int:
        """How many threads it needs different partitions for. Read after `start`."""

    @property
    def may_buffer(self) -> bool:
        """Whether the handler has the hooks of one that holds batches back. Read after `start`."""

    def thread_of(self, key: PartitionKey) -> Hashable:
        """The thread that runs the partition's batches."""


class Dispatcher(Protocol):
    """Takes the batches of a client's streams: a sequential or concurrent worker, or the bridge.

    Every method but `inspect` is called on the thread that reads the stream. Only a dispatcher with
    several `Handlers.threads` gets several streams at once. It says what has become of a batch
    through its job's session, at once or later and from any thread. Whatever it raises ends the
    client.
    """

    @property
    def decode_line(self) -> DecodeLine | None:
        """Decodes a line together with its events, for a dispatcher that uses them at once.

        It is read after `start`.
        """

    def start(self) -> Ticker | None:
        """Get ready. May return a ticker, which gets its ticks between batches."""

    def dispatch(self, job: Job) -> None:
        """Take a batch. No further line is read until this returns."""

    def unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        """Take a line with no readable cursor. Reading goes on, unless the session is discarded."""

    def inspect(self, session: StreamSession) -> None:
        """Log what holds the stream up. The watchdog calls this about every second."""

    def stream_ended(self, session: StreamSession) -> None:
        """Wind the stream down. When this returns, the next one is opened.

        To commit after that, `retain` the session.
        """

    def close(self) -> None:
        """Wind down for good. After a stop, the last session takes commits until this returns."""
