"""The session loop: open a stream, pass its batches on, and open the next when it ends."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, Protocol

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, stop_never

from nakadipy.connector import Batch
from nakadipy.connector.http.retries import Backoff, RetryPolicy, jittered, last_error, retry_fields
from nakadipy.connector.stream.batches import read_batches
from nakadipy.connector.stream.decoding import DecodeLine
from nakadipy.connector.stream.notes import reports_expired_events
from nakadipy.errors import (
    ConnectionFailedError,
    NakadiError,
    RetryLimitError,
    StreamGoneError,
    StreamSilentError,
    UnparsableBatchError,
)
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.waiting import Stopped, Waiter
from nakadipy.subscription.committer import Committer
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.opening import Opener, Prepare
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.state import BOUNDS, ROUTINE, Ending, StreamHistory
from nakadipy.subscription.watchdog import Watchdog

_FIRST_BACKOFF_SECS = 0.2


class Dispatcher(Protocol):
    """Takes the loop's batches. All but `inspect` is called on the loop's thread.

    It answers through the session, at once or later and from any thread. What it raises ends
    the client.
    """

    @property
    def decode_line(self) -> DecodeLine | None:
        """For a dispatcher that uses each batch's events at once. Read after `start`."""

    def start(self) -> Callable[[], None] | None:
        """May return a function, to be called about every second between batches."""

    def dispatch(self, job: Job) -> None:
        """No further line is read until this returns."""

    def unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        """A line with no readable cursor. Reading goes on, unless the session is discarded."""

    def inspect(self, session: StreamSession) -> None:
        """Called about every second by the watchdog, to log what holds the stream up."""

    def stream_ended(self, session: StreamSession) -> None:
        """When this returns, the next stream is opened. `retain` the session to commit later."""

    def close(self) -> None:
        """After a requested stop, the last session takes commits until this returns."""


class _UnhealthyStreamError(NakadiError):
    """A stream ended without having proved itself, which counts as a failure to connect."""


class SessionLoop:
    def __init__(
        self, context: ClientContext, dispatcher: Dispatcher, prepare: Prepare | None = None
    ) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._waiter = Waiter(context.stop)
        self._watchdog = Watchdog(context, self._live_sessions, dispatcher.inspect)
        self._committer = Committer(context, lambda: self.session)
        self.opener = Opener(context, self._waiter, prepare)
        self.session: StreamSession | None = None
        self._recent_sessions: list[StreamSession] = []
        self._commit_patience = RetryPolicy(
            context.settings.auth_retry_secs, time.monotonic, proven=True
        )
        self._undelivered_notes: dict[PartitionKey, str | None] = {}
        context.stop.listen(self._interrupt_reading)

    def run(self) -> None:
        """Returns after a stop, and raises whatever else ends the client."""
        context = self._context
        self._watchdog.start()
        self._committer.start()
        self._waiter.start(self._dispatcher.start())
        context.phase = State.CONNECTING, None
        with context.failing_on_error(), suppress(Stopped):
            while True:
                self._until_healthy()(self._run_stream)
        if context.failure is not None and (session := self.session) is not None:
            session.discard(EndReason.CLIENT_FAILED)
            with context.failing_on_error():
                self._end_session(session)
        with context.failing_on_error():
            self._dispatcher.close()
        if (session := self.session) is not None:
            with context.failing_on_error():
                self._release(session)
        if context.failure is not None:
            raise context.failure

    def close(self) -> None:
        """End the threads that `run` started."""
        self._waiter.close()
        self._committer.close()
        self._watchdog.close()

    def _live_sessions(self) -> list[StreamSession]:
        """An ended stream's session lives on for as long as a thread still works on it."""
        return [session for session in self._recent_sessions if session.takes_commits]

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
        session = StreamSession(context, *self.opener.open(), self._commit_patience)
        self.session = session
        self._recent_sessions = [*self._live_sessions(), session]
        context.phase = State.CONSUMING, None
        session.log.info("stream opened")
        history = StreamHistory(context.settings.stream_parameters(), time.monotonic())
        ending = self._read(session, history)
        self._fail_if_last_commit_is_lost(session)
        self._end_session(session)
        finished = ending.reason in BOUNDS and session.starts_batches
        if context.stop.requested or (finished and context.settings.stop_at_stream_end):
            raise Stopped
        asked_wait = session.lost_commit.retry_after if session.lost_commit else None
        committed = session.ledger.committed > 0 or session.caught_up
        if asked_wait or not history.proved_healthy(committed=committed, now=time.monotonic()):
            message = f"the stream ended early ({ending.reason})"
            raise _UnhealthyStreamError(message, retry_after=asked_wait)
        if ending.reason not in BOUNDS:  # it may have hit many consumers at once
            self._waiter.sleep(jittered(_FIRST_BACKOFF_SECS))

    def _read(self, session: StreamSession, history: StreamHistory) -> Ending:
        """Raises `Stopped` if a stop leaves the session open for the last commits."""
        stop = self._context.stop
        lines = read_batches(
            session.stream,
            self._context.settings.line_limit,
            session.log,
            # A tick could use up the moment in which batches may follow the closing line.
            pieces=self._waiter.relay(iter(session.stream), lambda: bool(history.closing_note)),
            decode=self._dispatcher.decode_line,
        )
        ending = None
        while not (ending or stop.requested) and session.wants_line():
            try:
                line = next(lines)
            except StopIteration:
                ending = history.explain_end()
            except ConnectionFailedError as error:
                silent = isinstance(error, StreamSilentError)
                ending = Ending(
                    EndReason.SILENCE if silent else EndReason.CONNECTION_LOST, str(error)
                )
            else:
                session.last_lines.reader_waits = False
                session.has_sent_a_line = True
                self._waiter.tick_if_due()
                if isinstance(line, Batch):
                    self._take(line, session, history)
                else:
                    self._take_unparsable(line, session)
        # A stop interrupts the read, which then looks like a broken connection.
        if history.closing_note:
            ending = history.explain_end()
        if ending and not stop.requested:
            session.end(ending)
        if session.ending is None:
            raise Stopped
        return session.ending

    def _take(self, batch: Batch, session: StreamSession, history: StreamHistory) -> None:
        counters = self._context.counters
        counters.received_bytes += batch.size
        history.record(batch, events := len(batch.raw_events))
        if history.closing_note:
            session.hear_closing(history.explain_end())
        if session.ending or self._context.stop.requested:
            return
        if batch.note or self._undelivered_notes:
            batch = self._carry_note(batch)
        if events:
            counters.batches += 1
            counters.events += events
            self._dispatcher.dispatch(session.receive(batch))
        else:
            counters.keep_alives += 1

    def _take_unparsable(self, line: UnparsableBatchError, session: StreamSession) -> None:
        self._context.counters.received_bytes += len(line.raw)
        if session.ending or self._context.stop.requested:
            return
        if line.cursor is None:
            self._dispatcher.unparsable(line, session)
        else:
            batch = Batch(line.cursor, (), size=len(line.raw))
            self._dispatcher.dispatch(session.receive(batch, line))

    def _carry_note(self, batch: Batch) -> Batch:
        """Keep-alives reach no handler, but the application must hear of expired events."""
        key = (batch.cursor.event_type, batch.cursor.partition)
        if not batch.raw_events:
            if reports_expired_events(batch.note):
                self._undelivered_notes[key] = batch.note
        elif earlier := self._undelivered_notes.pop(key, None):
            note = "; ".join(filter(None, (earlier, batch.note)))
            return Batch(batch.cursor, batch.raw_events, note, batch.size)
        return batch

    def _fail_if_last_commit_is_lost(self, session: StreamSession) -> None:
        if session.lost_commit is not None:
            self._context.fail_if_stopping(session.lost_commit)

    def _end_session(self, session: StreamSession) -> None:
        try:
            self._dispatcher.stream_ended(session)
        finally:
            self._release(session)

    def _release(self, session: StreamSession) -> None:
        with suppress(StreamGoneError):
            session.flush()
        self.session = None
        session.end(Ending(EndReason.STOPPING))
        session.stream.interrupt()
        self._waiter.await_stragglers()
        session.hang_up()
        session.release()
        self._fail_if_last_commit_is_lost(session)
        assert session.ending is not None
        reason, detail = session.ending.reason, session.ending.detail
        self._context.counters.count_disconnect(reason.value)
        because = f"the last stream ended ({reason})"
        self._context.phase = State.CONNECTING, f"{because}: {detail}" if detail else because
        log = session.log.bind(detail=detail) if detail else session.log
        (log.info if reason in ROUTINE else log.warning)(
            "stream ended",
            reason=reason.value,
            committed_events=session.ledger.committed,
            uncommitted_events=session.ledger.uncommitted,
        )

    def _interrupt_reading(self) -> None:
        if (session := self.session) is not None:
            session.stream.interrupt()

    def _log_backoff(self, state: RetryCallState) -> None:
        error = last_error(state)
        log = self._context.log.bind(**retry_fields(state))
        if isinstance(error, _UnhealthyStreamError):
            log.info("reconnecting after a wait")
        else:
            self._context.phase = State.CONNECTING, str(error)
            if isinstance(error, ConnectionFailedError) and not self._recent_sessions:
                log = log.bind(advice="check NAKADION_NAKADI_HOST, or run `nakadipy check`")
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
