"""Holds one stream at a time: opens it, has it read, and opens the next when it ends."""

from contextlib import suppress

from nakadipy.errors import ConnectionFailedError, NakadiError, RetryLimitError, StreamGoneError
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.retries import Backoff, FailedAttempt, jittered, retry
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.dispatcher import Dispatcher
from nakadipy.subscription.opening import Opener, Prepare
from nakadipy.subscription.reader import StreamReader
from nakadipy.subscription.state import Ending, NextStep

_FIRST_BACKOFF_SECS = 0.2


class _UnhealthyStreamError(NakadiError):
    """A stream ended without having proved itself, which counts as a failure to connect."""


class StreamSlot:
    """One of a subscription's places for a stream, as the client that fills it sees it."""

    def __init__(
        self,
        context: ClientContext,
        dispatcher: Dispatcher,
        waiter: Waiter,
        prepare: Prepare | None,
    ) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._waiter = waiter
        self._opener = Opener(context, waiter, prepare)
        self._reader: StreamReader | None = None
        context.stop.listen(self._interrupt)

    def run(self) -> None:
        """Read stream after stream, until a stop or an error. The last may be left open."""
        backoff = Backoff(first=_FIRST_BACKOFF_SECS, cap=self._context.settings.max_backoff_secs)
        with suppress(Stopped):
            while True:  # a healthy stream returns from `retry`, so the waits start small again
                retry(
                    self._run_stream,
                    on=self._is_worth_reconnecting,
                    backoff=backoff,
                    sleep=self._waiter.sleep,
                    give_up=self._raise_at_attempt_limit,
                    before_wait=self._report_backoff,
                )

    def abort(self) -> None:
        """End the stream that is left open, if any, because the client has failed."""
        if self._reader is not None:
            self._reader.session.discard(EndReason.CLIENT_FAILED)
            self._wind_down(self._reader)

    def close(self) -> None:
        """Send the last commit of the stream that is left open, if any, and hang up."""
        if (reader := self._reader) is None:
            return
        context, session = self._context, reader.session
        with suppress(StreamGoneError):
            session.flush()
        self._reader = None
        context.sessions.remove(session)
        session.end(Ending(EndReason.STOPPING))
        reader.close()
        session.release()
        context.fail_if_stopping(session.lost_commit)
        ending = session.ending
        assert ending is not None
        context.counters.count_disconnect(ending.reason.value)
        because = f"the last stream ended ({ending.reason})"
        context.phase = (
            State.CONNECTING,
            f"{because}: {ending.detail}" if ending.detail else because,
        )
        log = session.log.bind(detail=ending.detail) if ending.detail else session.log
        (log.info if ending.is_routine else log.warning)(
            "stream ended",
            reason=ending.reason.value,
            committed_events=session.ledger.committed,
            uncommitted_events=session.ledger.uncommitted,
        )

    def _run_stream(self) -> None:
        context = self._context
        reader = StreamReader(context, self._dispatcher, self._waiter, *self._opener.open())
        self._reader, session = reader, reader.session
        context.sessions.add(session)
        context.phase = State.CONSUMING, None
        session.log.info("stream opened")
        reader.read()
        context.fail_if_stopping(session.lost_commit)
        self._wind_down(reader)
        step = session.next_step()
        if context.stop.requested or step is NextStep.FINISH:
            raise Stopped
        if step is NextStep.BACK_OFF:
            assert session.ending is not None
            asked_wait = session.lost_commit.retry_after if session.lost_commit else None
            message = f"the stream ended early ({session.ending.reason})"
            raise _UnhealthyStreamError(message, retry_after=asked_wait)
        if step is NextStep.RECONNECT_AFTER_JITTER:
            self._waiter.sleep(jittered(_FIRST_BACKOFF_SECS))

    def _wind_down(self, reader: StreamReader) -> None:
        try:
            self._dispatcher.stream_ended(reader.session)
        finally:
            self.close()

    def _interrupt(self) -> None:
        if (reader := self._reader) is not None:
            reader.interrupt()

    def _is_worth_reconnecting(self, error: BaseException) -> bool:
        if isinstance(error, _UnhealthyStreamError):
            return True
        # With a reader still in place, the error came from using a stream, not from opening one.
        return self._reader is None and self._opener.retry_policy.allows_retry(error)

    def _raise_at_attempt_limit(self, failed: FailedAttempt) -> bool:
        limit, error = self._context.settings.connect_max_attempts, failed.error
        if not limit or failed.number < limit:
            return False
        assert isinstance(error, NakadiError)
        raise RetryLimitError(
            f"gave up after {failed.number} attempts (NAKADION_CONNECT_MAX_ATTEMPTS): "
            f"{error.message}",
            status=error.status,
            detail=error.detail,
            flow_id=error.flow_id,
        ) from error

    def _report_backoff(self, failed: FailedAttempt) -> None:
        context, error = self._context, failed.error
        log = context.log.bind(**failed.log_fields)
        if isinstance(error, _UnhealthyStreamError):
            log.info("reconnecting after a wait")
            return
        context.phase = State.CONNECTING, str(error)
        if isinstance(error, ConnectionFailedError) and not context.sessions.has_had_any:
            log = log.bind(advice="check NAKADION_NAKADI_HOST, or run `nakadipy check`")
        log.warning("connecting failed; retrying", error=str(error))
