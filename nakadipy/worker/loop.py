"""The session loop: open a stream, pass its batches on, and open the next when it ends."""

import time
from collections.abc import Callable
from typing import NoReturn, Protocol

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, stop_never

from nakadipy.connector import Batch
from nakadipy.connector.batches import read_batches
from nakadipy.connector.notes import reports_expired_events
from nakadipy.connector.retries import Backoff, Patience, jittered, last_error, retry_fields
from nakadipy.errors import (
    ConnectionFailedError,
    NakadiError,
    RetryLimitError,
    StreamSilentError,
    UnparsableBatchError,
)
from nakadipy.worker.context import Context
from nakadipy.worker.endings import BOUNDS, ROUTINE, Ending, Reason, StreamHistory
from nakadipy.worker.ledger import Receipt
from nakadipy.worker.opening import Opener
from nakadipy.worker.session import Session
from nakadipy.worker.waiting import Stopped, Waiter
from nakadipy.worker.watchdog import Watchdog

_FIRST_BACKOFF_SECS = 0.2


class Dispatcher(Protocol):
    """Takes the loop's batches. Every method is called on the loop's thread.

    It answers through the session, at once or later and from any thread. What it raises ends
    the client.
    """

    def start(self) -> Callable[[], None] | None:
        """May return a function, to be called about every second between batches."""

    def dispatch(self, batch: Batch, receipt: Receipt, session: Session) -> None:
        """No further line is read until this returns."""

    def unparsable(self, error: UnparsableBatchError, session: Session) -> None:
        """Raise, or discard the session: nothing after that line has been read."""

    def stream_ended(self, session: Session) -> None:
        """The next stream is not opened until this returns."""

    def close(self) -> None:
        """After a requested stop, the last session takes commits until this returns."""


class _UnhealthyStreamError(NakadiError):
    """A stream ended without having proved itself, which counts as a failure to connect."""


class SessionLoop:
    def __init__(self, context: Context, dispatcher: Dispatcher) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._waiter = Waiter(context.stop)
        self._watchdog = Watchdog(context, lambda: self.session)
        self.opener = Opener(context, self._waiter)
        self.session: Session | None = None
        self._commit_patience = Patience(
            context.settings.auth_retry_secs, time.monotonic, proven=True
        )
        self._undelivered_notes: dict[tuple[str, str], str | None] = {}
        context.stop.listen(self._interrupt_reading)

    def run(self) -> None:
        """Returns after a stop, and raises whatever else ends the client."""
        self._watchdog.start()
        self._waiter.start(self._dispatcher.start())
        try:
            while True:
                self._until_healthy()(self._run_stream)
        except Stopped:
            pass
        except BaseException:
            self._close_after_failure()
            raise
        self._close_after_stop()

    def close(self) -> None:
        """End the threads that `run` started."""
        self._waiter.close()
        self._watchdog.close()

    def _until_healthy(self) -> Retrying:
        """One run of backoff. It lasts until a stream has proved healthy."""
        settings = self._context.settings
        limit = settings.connect_max_attempts
        return Retrying(
            retry=retry_if_exception(self._worth_reconnecting),
            wait=Backoff(first=_FIRST_BACKOFF_SECS, cap=settings.max_backoff_secs),
            stop=stop_after_attempt(limit) if limit else stop_never,
            sleep=self._waiter.sleep,
            before_sleep=self._log_backoff,
            retry_error_callback=_raise_retry_limit,
        )

    def _worth_reconnecting(self, error: BaseException) -> bool:
        if isinstance(error, _UnhealthyStreamError):
            return True
        # With a session still in place, the error came from using a stream, not from opening one.
        return self.session is None and self.opener.patience.allows_retry(error)

    def _run_stream(self) -> None:
        context = self._context
        session = Session(context, *self.opener.open(), self._commit_patience)
        self.session = session
        session.log.info("stream opened")
        history = StreamHistory(context.settings.stream_parameters(), time.monotonic())
        ending = self._read(session, history)
        self._raise_commit_failure(session)
        self._end_session(session)
        self._raise_commit_failure(session)
        finished = ending.reason in BOUNDS and session.lost_commit is None
        if context.stop.requested or (finished and context.settings.stop_at_stream_end):
            raise Stopped
        asked_wait = session.lost_commit.retry_after if session.lost_commit else None
        healthy = history.proved_healthy(committed=session.ledger.committed, now=time.monotonic())
        if asked_wait or not healthy:
            message = f"the stream ended early ({ending.reason})"
            raise _UnhealthyStreamError(message, retry_after=asked_wait)
        if ending.reason not in BOUNDS:  # it may have hit many consumers at once
            self._waiter.sleep(jittered(_FIRST_BACKOFF_SECS))

    def _read(self, session: Session, history: StreamHistory) -> Ending:
        """Raises `Stopped` if a stop leaves the session open for the last commits."""
        stop = self._context.stop
        batches = read_batches(session.stream, self._context.settings.line_limit, session.log)
        batches = self._waiter.relay(batches)
        ending = None
        while not (ending or session.ending or stop.requested):
            try:
                batch = next(batches)
            except StopIteration:
                ending = history.explain_end()
            except ConnectionFailedError as error:
                silent = isinstance(error, StreamSilentError)
                ending = Ending(Reason.SILENCE if silent else Reason.CONNECTION_LOST, str(error))
            except UnparsableBatchError as error:
                self._dispatcher.unparsable(error, session)
            else:
                history.record(batch)
                if not (session.ending or stop.requested):
                    self._pass_on(batch, session)
        # A stop interrupts the read, which then looks like a broken connection.
        if ending and not stop.requested:
            session.end(ending)
        if session.ending is None:
            raise Stopped
        return session.ending

    def _pass_on(self, batch: Batch, session: Session) -> None:
        tally = self._context.tally
        key = (batch.cursor.event_type, batch.cursor.partition)
        if not batch.raw_events:
            tally.keep_alives += 1
            # Keep-alives stop here, but the application must hear of expired events.
            if reports_expired_events(batch.note):
                self._undelivered_notes[key] = batch.note
            return
        if earlier := self._undelivered_notes.pop(key, None):
            batch = Batch(
                batch.cursor, batch.raw_events, "; ".join(filter(None, (earlier, batch.note)))
            )
        tally.batches += 1
        tally.events += len(batch.raw_events)
        self._dispatcher.dispatch(batch, session.receive(batch), session)

    def _raise_commit_failure(self, session: Session) -> None:
        if session.fatal_error is not None:
            raise session.fatal_error
        # No new stream will make up for it, and a clean end promises that work is committed.
        if session.lost_commit is not None and self._context.stop.requested:
            raise session.lost_commit

    def _end_session(self, session: Session) -> None:
        try:
            self._dispatcher.stream_ended(session)
        finally:
            self._release(session)

    def _release(self, session: Session) -> None:
        self.session = None
        session.discard(Reason.STOPPING)
        self._waiter.await_stragglers()
        session.close()
        assert session.ending is not None
        reason, detail = session.ending.reason, session.ending.detail
        self._context.tally.count_disconnect(reason.value)
        log = session.log.bind(detail=detail) if detail else session.log
        (log.info if reason in ROUTINE else log.warning)(
            "stream ended",
            reason=reason.value,
            committed_events=session.ledger.committed,
            uncommitted_events=session.ledger.uncommitted,
        )

    def _close_after_stop(self) -> None:
        session = self.session
        try:
            self._dispatcher.close()
        finally:
            if session is not None:
                self._release(session)
        if session is not None:
            self._raise_commit_failure(session)

    def _close_after_failure(self) -> None:
        # The session goes first, so that no hook can commit the batch that failed.
        if (session := self.session) is not None:
            session.discard(Reason.CLIENT_FAILED)
            self._despite_failure(lambda: self._end_session(session))
        self._despite_failure(self._dispatcher.close)

    def _despite_failure(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self._context.log.error("cleaning up failed too", error=str(error))

    def _interrupt_reading(self) -> None:
        if (session := self.session) is not None:
            session.stream.interrupt()

    def _log_backoff(self, state: RetryCallState) -> None:
        error = last_error(state)
        log = self._context.log.bind(**retry_fields(state))
        if isinstance(error, _UnhealthyStreamError):
            log.info("reconnecting after a wait")
        else:
            log.warning("connecting failed; retrying", error=str(error))


def _raise_retry_limit(state: RetryCallState) -> NoReturn:
    error = last_error(state)
    assert isinstance(error, NakadiError)
    raise RetryLimitError(
        f"gave up after {state.attempt_number} attempts (NAKADION_CONNECT_MAX_ATTEMPTS): "
        f"{error.message}",
        status=error.status,
        detail=error.detail,
        flow_id=error.flow_id,
    ) from error
