"""Holds one stream from when it is opened until it is left."""

from contextlib import suppress

from nakadipy.connector import ByteStream
from nakadipy.errors import StreamGoneError
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.dispatcher import Dispatcher
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.reader import StreamReader
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.state import Ending


class StreamSlot:
    """One of a subscription's places for a stream, as the thread that fills it sees it."""

    def __init__(self, context: ClientContext, dispatcher: Dispatcher, waiter: Waiter) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._waiter = waiter
        self._reader: StreamReader | None = None

    @property
    def is_filled(self) -> bool:
        return self._reader is not None

    def fill(self, stream: ByteStream, plan: StreamPlan) -> None:
        context = self._context
        self._reader = reader = StreamReader(context, self._dispatcher, self._waiter, stream, plan)
        context.sessions.add(reader.session)
        if plan.is_extra:
            ((event_type, partition),) = plan.parameters.partitions
            reader.session.log.info("stream opened", event_type=event_type, partition=partition)
        else:
            context.phase = State.CONSUMING, None
            reader.session.log.info("stream opened")

    def read(self) -> StreamSession:
        """Read the stream to its end, and vacate the slot.

        If a stop comes first, it raises `Stopped` and leaves the stream open for the last commits.
        """
        context, reader = self._context, self._reader
        assert reader is not None
        reader.read()
        context.fail_if_stopping(reader.session.lost_commit)
        self._wind_down(reader)
        if context.stop.requested:
            raise Stopped
        return reader.session

    def abort(self) -> None:
        """End the stream that is left open, if any, because the client has failed."""
        if self._reader is not None:
            self._reader.session.discard(EndReason.CLIENT_FAILED)
            self._wind_down(self._reader)

    def vacate(self) -> None:
        """Leave the stream, if there is one. Its connection is closed after its last commit."""
        if (reader := self._reader) is None:
            return
        context, session = self._context, reader.session
        self._reader = None
        reader.stop_reading()
        if session.is_retained and session.state.takes_commits and session.ledger.uncommitted:
            with suppress(StreamGoneError):
                session.flush(only_due=True)
        else:
            reader.close()
        context.sessions.remove(session)
        session.end(Ending(EndReason.STOPPING))
        session.release()
        context.fail_if_stopping(session.lost_commit)
        self._report_end(session)

    def _wind_down(self, reader: StreamReader) -> None:
        try:
            self._dispatcher.stream_ended(reader.session)
        finally:
            self.vacate()

    def _report_end(self, session: StreamSession) -> None:
        context, ending = self._context, session.ending
        assert ending is not None
        context.counters.count_disconnect(ending.reason.value)
        if not session.plan.is_extra:
            because = f"the last stream ended ({ending.reason})"
            detail = f"{because}: {ending.detail}" if ending.detail else because
            context.phase = State.CONNECTING, detail
        log = session.log.bind(detail=ending.detail) if ending.detail else session.log
        (log.info if ending.is_routine else log.warning)(
            "stream ended",
            reason=ending.reason.value,
            committed_events=session.ledger.committed,
            uncommitted_events=session.ledger.uncommitted,
        )
