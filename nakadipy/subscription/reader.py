"""Reads one stream's lines, and hands its batches to the dispatcher."""

from nakadipy.connector import Batch, ByteStream
from nakadipy.connector.stream.batches import read_batches
from nakadipy.connector.stream.last_lines import LastLines
from nakadipy.errors import ConnectionFailedError, StreamSilentError, UnparsableBatchError
from nakadipy.model import SubscriptionId
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.checks import StreamChecks
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.dispatcher import Dispatcher
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.state import Ending


class StreamReader:
    """One stream's connection. Its `session` lives on after the connection is closed."""

    def __init__(
        self,
        context: ClientContext,
        dispatcher: Dispatcher,
        waiter: Waiter,
        subscription_id: SubscriptionId,
        stream: ByteStream,
    ) -> None:
        self.session = StreamSession(context, subscription_id, stream.stream_id, self._on_discard)
        self._context = context
        self._dispatcher = dispatcher
        self._waiter = waiter
        self._stream = stream
        self._checks = StreamChecks(context, self.session)
        self._last_lines = LastLines(stream)
        self._is_waiting_for_a_line = False

    def read(self) -> None:
        """Read until the stream ends.

        Raises `Stopped` if a stop comes first, which leaves the session open for the last commits.
        """
        session, stop = self.session, self._context.stop
        lines = read_batches(
            self._stream,
            self._context.settings.line_limit,
            None,  # the checks report expired events
            # A tick could use up the moment in which batches may follow the closing line.
            pieces=self._waiter.relay(
                self._checks.watching(self._stream), lambda: session.ledger.closing
            ),
            decode=self._dispatcher.decode_line,
        )
        broken = None
        while not stop.requested and self._wants_line():
            try:
                line = next(lines)
            except StopIteration:
                break
            except ConnectionFailedError as error:
                is_silent = isinstance(error, StreamSilentError)
                reason = EndReason.SILENCE if is_silent else EndReason.CONNECTION_LOST
                broken = Ending(reason, str(error))
                break
            self._is_waiting_for_a_line = False
            if isinstance(line, Batch):
                self._take(line)
            else:
                self._take_unparsable(line)
        if not stop.requested:  # a stop interrupts the read, which looks like a broken connection
            session.end_of_lines(broken)
            self._checks.end()
        if session.ending is None:
            raise Stopped

    def interrupt(self) -> None:
        """End the wait for a line, from any thread."""
        self._stream.interrupt()

    def close(self) -> None:
        self._stream.interrupt()
        self._waiter.await_stragglers()  # its thread may be in the middle of a read
        self._last_lines.close()
        self._stream.close()

    def _wants_line(self) -> bool:
        """A stream that was given up is read on for a moment: its last line may tell of a reset."""
        self._is_waiting_for_a_line = True
        return self.session.ending is None or self._last_lines.begin()

    def _on_discard(self) -> None:
        if self._is_waiting_for_a_line:  # otherwise that moment begins when the reader is back
            self._last_lines.begin()

    def _take(self, batch: Batch) -> None:
        context, session, counters = self._context, self.session, self._context.counters
        self._waiter.tick_if_due()
        counters.received_bytes += batch.size
        session.take_line(batch)
        batch = self._checks.take_line(batch)
        if session.ending or context.stop.requested:
            return
        if events := len(batch.raw_events):
            counters.batches += 1
            counters.events += events
            self._dispatcher.dispatch(session.receive(batch))
        else:
            counters.keep_alives += 1

    def _take_unparsable(self, line: UnparsableBatchError) -> None:
        session = self.session
        self._waiter.tick_if_due()
        self._context.counters.received_bytes += len(line.raw)
        session.take_line(None)
        if session.ending or self._context.stop.requested:
            return
        if line.cursor is None:
            self._dispatcher.unparsable(line, session)
        else:
            batch = Batch(line.cursor, (), size=len(line.raw))
            self._dispatcher.dispatch(session.receive(batch, line))
