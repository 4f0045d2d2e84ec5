"""Reads one stream's lines, and hands its batches to the dispatcher."""

from contextlib import suppress

from nakadipy.connector import Batch, ByteStream
from nakadipy.connector.stream.batches import read_batches
from nakadipy.connector.stream.body import HttpByteStream
from nakadipy.connector.stream.last_lines import LastLines
from nakadipy.errors import (
    ConnectionFailedError,
    StreamGoneError,
    StreamSilentError,
    UnparsableBatchError,
)
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.checks.watching import StreamChecks
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.dispatcher import Dispatcher
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.state import Ending
from nakadipy.subscription.steering.hand_overs import explain_missed_hand_over
from nakadipy.subscription.steering.inquiries import read_assignment

_READ_ON_AT_STOP_SECS = 0.6
_SECS_TO_EXPLAIN_SILENCE = 1.0


class StreamReader:
    """One stream's connection, which stays open until its `session` has made its last commit."""

    def __init__(
        self,
        context: ClientContext,
        dispatcher: Dispatcher,
        waiter: Waiter,
        stream: ByteStream,
        plan: StreamPlan,
    ) -> None:
        assert context.subscription_id is not None
        self.session = StreamSession(
            context, context.subscription_id, stream.stream_id, plan, self._on_discard, self.close
        )
        self._context = context
        self._dispatcher = dispatcher
        self._waiter = waiter
        self._stream = stream
        self._checks = StreamChecks(context, self.session)
        self._last_lines = LastLines(stream)
        self._is_waiting_for_a_line = False
        self._reads_on_at_stop: bool | None = None
        self._has_hung_up = False
        # A connector of the user's own does not show its connection.
        self._connection = stream.connection if isinstance(stream, HttpByteStream) else None
        if self._connection is not None:
            self._connection.end_with_reset(not plan.is_releasable)  # should the process be killed
        context.stop.listen(self._on_stop)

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
                self._checks.watching(self._stream),
                lambda: session.ledger.closing or stop.requested,
            ),
            decode=self._dispatcher.decode_line,
        )
        broken, classes = None, self._context.classes_at_risk
        while self._wants_line():
            try:
                line = next(lines)
                if classes and isinstance(line, Batch):
                    self._check_classes(line)
            except StopIteration:
                break
            except ConnectionFailedError as error:
                broken = error
                break
            self._is_waiting_for_a_line = False
            if isinstance(line, Batch):
                self._take(line)
            else:
                self._take_unparsable(line)
        # A stop interrupts the read, which looks like a broken connection. So does giving up.
        if not stop.requested:
            if session.ending is None:
                session.end_of_lines(None if broken is None else self._explain(broken))
            self._checks.end()
        if session.ending is None:
            raise Stopped

    def stop_reading(self) -> None:
        self._context.stop.forget(self._on_stop)
        self._stream.interrupt()
        self._waiter.await_stragglers()  # its thread may be in the middle of a read
        self._last_lines.close()

    def close(self) -> None:
        """Send the last commit and hang up. Any thread may call it, after `stop_reading`."""
        if self._has_hung_up:
            return
        with suppress(StreamGoneError):
            self.session.send_last_commit(self._hang_up, self._has_unread_bytes)
        self._context.fail_if_stopping(self.session.lost_commit)

    def _has_unread_bytes(self) -> bool:
        """Whether anything has come since the reading ended. True also if that cannot be told."""
        return self._connection is None or self._connection.has_unread_bytes()

    def _hang_up(self, resets: bool) -> None:
        if self._has_hung_up:
            return
        self._has_hung_up = True
        if self._connection is not None:
            self._connection.end_with_reset(resets)
            if not resets:
                self._connection.discard_unread_bytes()
        self._stream.close()

    def _wants_line(self) -> bool:
        """A stream that was given up is read on for a moment: its last line may tell of a reset."""
        self._is_waiting_for_a_line = True
        if self._context.stop.requested:
            return self._read_on_at_stop()
        return self.session.ending is None or self._last_lines.begin()

    def _read_on_at_stop(self) -> bool:
        """To part from a stream, the client must have seen it reach its uncommitted limit."""
        if self._reads_on_at_stop is None:
            self._reads_on_at_stop = self.session.begin_stop()
        if not self._reads_on_at_stop or self.session.is_at_limit:
            return False
        return not self._is_waiting_for_a_line or self._last_lines.begin(_READ_ON_AT_STOP_SECS)

    def _on_stop(self) -> None:
        if not self._read_on_at_stop():
            self._stream.interrupt()
        self._context.commit_wanted.set()

    def _on_discard(self) -> None:
        if self._is_waiting_for_a_line:  # otherwise that moment begins when the reader is back
            self._last_lines.begin()

    def _explain(self, error: ConnectionFailedError) -> Ending:
        if not isinstance(error, StreamSilentError):
            return Ending(EndReason.CONNECTION_LOST, str(error))
        session = self.session
        if session.ledger.received and not session.ledger.closing:
            assignment = read_assignment(self._context, _SECS_TO_EXPLAIN_SILENCE)
            if leaving := assignment and assignment.leaving(session.stream_id):
                return Ending(EndReason.HAND_OVER_MISSED, explain_missed_hand_over(leaving))
        return Ending(EndReason.SILENCE, str(error))

    def _check_classes(self, batch: Batch) -> None:
        """End the client at an Avro event that it would misread, out of `ON_ERROR`'s reach."""
        if isinstance(self._stream, HttpByteStream) and not self._context.stop.requested:
            classes, event_type = self._context.classes_at_risk, batch.cursor.event_type
            for event_class in classes.get(event_type, classes.get(None, ())):
                self._stream.check_class(event_class, event_type, batch.raw_events)

    def _take(self, batch: Batch) -> None:
        context, session, counters = self._context, self.session, self._context.counters
        self._waiter.tick_if_due()
        counters.received_bytes += batch.size
        # Worked out once, because with batches of one event these steps take much of the time.
        cursor, events = batch.cursor, len(batch.raw_events)
        key = (cursor.event_type, cursor.partition)
        if not session.take_line(batch, key, events):
            return
        batch = self._checks.take_line(batch, key, events)
        if session.ending or context.stop.requested:
            return
        if events:
            counters.batches += 1
            counters.events += events
            job = session.receive(batch, events)
            if context.is_paused:
                context.wait_while_paused(session, self._waiter.sleep)
            self._dispatcher.dispatch(job)
        else:
            counters.keep_alives += 1

    def _take_unparsable(self, line: UnparsableBatchError) -> None:
        session = self.session
        self._waiter.tick_if_due()
        self._context.counters.received_bytes += len(line.raw)
        session.take_unreadable_line()
        if session.ending or self._context.stop.requested:
            return
        if line.cursor is None:
            self._dispatcher.unparsable(line, session)
        else:
            batch = Batch(line.cursor, (), size=len(line.raw))
            self._dispatcher.dispatch(session.receive(batch, 1, line))
