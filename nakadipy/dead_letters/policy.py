"""`ON_ERROR=skip` and `dead_letter`: what may be set aside, and making that durable."""

import functools
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nakadipy.dead_letters import DeadLetter, DeadLetterSink
from nakadipy.dead_letters.circuit_breaker import CircuitBreaker
from nakadipy.errors import DeadLetterError, NakadiError
from nakadipy.handlers.attempts import Attempts
from nakadipy.model import Cursor
from nakadipy.monitoring.tracebacks import error_fields, traceback_field
from nakadipy.monitoring.tracing import mark_span_failed
from nakadipy.service.waiting import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession

TOO_MANY_FAILURES = (
    "more than NAKADION_MAX_FAILURES_IN_A_ROW events have failed, which looks like an outage; "
    "retrying instead of setting them aside"
)


class Redeliver(Exception):  # noqa: N818
    """The batch cannot be settled on this stream. It is asked for again, on the next."""


@dataclass(frozen=True, eq=False)
class Failure:
    """An event or a whole line that failed. It keeps no frames: they would keep the batch."""

    letter: DeadLetter
    traceback: dict[str, str] = field(repr=False)

    @property
    def identity(self) -> Hashable:
        cursor = self.letter.cursor
        return (_key(cursor), cursor.offset, self.letter.index) if cursor else object()


def failure_of(
    error: NakadiError, session: StreamSession, cursor: Cursor | None, index: int | None, raw: bytes
) -> Failure:
    letter = DeadLetter(
        raw=raw,
        cursor=cursor,
        index=index,
        subscription_id=session.subscription_id,
        failed_at=datetime.now(UTC),
        **error_fields(error),
    )
    return Failure(letter, traceback_field(error))


class ErrorPolicy:
    """One for all of a client's threads. The sink gets one call at a time."""

    def __init__(self, context: ClientContext, sink: DeadLetterSink | None) -> None:
        self._context = context
        self._sink = sink
        self._breaker = CircuitBreaker(context.settings.max_failures_in_a_row)
        self._breaker_lock = threading.Lock()
        self._sink_lock = threading.Lock()

    def admit(self, failure: Failure) -> bool:
        with self._breaker_lock:
            return self._breaker.admit(_key(failure.letter.cursor), failure.identity)

    def withdraw(self, key: PartitionKey, failures: Sequence[Failure]) -> None:
        with self._breaker_lock:
            self._breaker.withdraw(key, (failure.identity for failure in failures))

    def succeeded(self, key: PartitionKey) -> None:
        if self._breaker.by_partition:
            with self._breaker_lock:
                self._breaker.succeeded(key)

    def settle(
        self,
        error: NakadiError,
        session: StreamSession,
        cursor: Cursor | None,
        index: int | None,
        raw: bytes,
    ) -> None:
        """`ON_ERROR` for what another try now would not cure. Returns if it has been set aside."""
        policy = self._context.settings.on_error
        if policy == "stop":
            raise error
        if policy == "retry":
            raise Redeliver(str(error))
        failure = failure_of(error, session, cursor, index, raw)
        if not self.admit(failure):
            raise Redeliver(f"{TOO_MANY_FAILURES}: {error.message}")
        self.store([failure], session)

    def store(self, failures: Sequence[Failure], session: StreamSession) -> None:
        """Returns only once the cursor may move past them."""
        if not failures:
            return
        if self._sink is not None:
            self._write(self._sink, [failure.letter for failure in failures], session)
        self._context.counters.count_set_aside(self._context.settings.on_error, len(failures))
        verb = "skipped" if self._sink is None else "dead-lettered"
        mark_span_failed(f"{len(failures)} {verb}: {failures[0].letter.error}")
        for failure in failures:
            letter = failure.letter
            session.log.warning(
                f"{verb} {'a line' if letter.index is None else 'an event'}",
                cursor=letter.cursor and str(letter.cursor),
                index=letter.index,
                error=letter.error,
                **failure.traceback,
            )

    def _write(
        self, sink: DeadLetterSink, letters: list[DeadLetter], session: StreamSession
    ) -> None:
        try:
            Attempts(self._context, session).while_stream_lasts(
                functools.partial(self._write_once, sink, letters),
                "dead letters could not be written; retrying",
                _may_pass,
            )
        except Exception as error:
            if not _may_pass(error):
                raise
            raise Redeliver(f"dead letters could not be written: {error}") from error

    def _write_once(self, sink: DeadLetterSink, letters: list[DeadLetter]) -> None:
        with self._sink_lock:
            self._context.calls.make("the dead-letter sink", sink.write, letters)


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, DeadLetterError | Stopped)


def _key(cursor: Cursor | None) -> PartitionKey | None:
    return (cursor.event_type, cursor.partition) if cursor else None
