"""`ON_ERROR`: what becomes of an event that cannot be handled, copied or published."""

import functools
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol, Self

from structlog.typing import FilteringBoundLogger

from nakadipy.dead_letters.circuit_breaker import CircuitBreaker
from nakadipy.dead_letters.letter import DeadLetter, traceback_of
from nakadipy.dead_letters.sinks import DeadLetterSink
from nakadipy.errors import DeadLetterError, NakadiError, UnparsableBatchError
from nakadipy.model import Cursor
from nakadipy.monitoring.counters import Counters
from nakadipy.monitoring.health import State
from nakadipy.monitoring.tracebacks import error_fields, traceback_field
from nakadipy.monitoring.tracing import mark_span_failed
from nakadipy.service.context import ServiceContext
from nakadipy.service.deadlines import RequestScope
from nakadipy.service.retries import Backoff, FailedAttempt, retry
from nakadipy.service.stop import GRACE_SECS
from nakadipy.settings.client import ConsumerSettings
from nakadipy.support.text import printable

TOO_MANY_FAILURES = (
    "more than NAKADION_MAX_FAILURES_IN_A_ROW events have failed, which looks like an outage; "
    "retrying instead of setting them aside"
)
_RETRY_CAP_SECS = 10.0
_FIRST_WAIT_SECS = 0.7


class Redeliver(Exception):  # noqa: N818
    """The event is neither done nor set aside, so it must be delivered again.

    A reader of a subscription gives its stream up for that. The reverse bridge sends it once more.
    """


class Origin(Protocol):
    """Where a failed event was read: a subscription's stream, or a Kafka topic."""

    @property
    def log(self) -> FilteringBoundLogger: ...

    def has_expired(self) -> bool:
        """Whether the event may be another consumer's by now, so that retrying it here must end."""


@dataclass(frozen=True, eq=False)
class FailedEvent:
    """An event, line or record that failed. It keeps no frames, which would keep its batch."""

    letter: DeadLetter
    noun: str
    """What the log calls it, such as "an event"."""
    partition: Hashable
    """Its key in the circuit breaker, or None if its partition is not known."""
    identity: Hashable
    """The same whenever it comes again, so that the circuit breaker counts it once."""
    log_fields: Mapping[str, object] = field(repr=False)

    @classmethod
    def of_event(
        cls,
        error: NakadiError,
        subscription_id: str,
        cursor: Cursor | None,
        index: int | None,
        raw: bytes,
    ) -> Self:
        """The event at `index` in the batch at `cursor`, or with no index the whole line."""
        letter = DeadLetter(
            raw=raw,
            cursor=cursor,
            index=index,
            subscription_id=subscription_id,
            failed_at=datetime.now(UTC),
            traceback=traceback_of(error),
            **error_fields(error),
        )
        partition = (cursor.event_type, cursor.partition) if cursor else None
        return cls(
            letter,
            "a line" if index is None else "an event",
            partition,
            (partition, cursor.offset, index) if cursor else object(),
            {"cursor": cursor and str(cursor), "index": index, "error": letter.error}
            | traceback_field(error),
        )

    @classmethod
    def of_line(cls, error: UnparsableBatchError, subscription_id: str) -> Self:
        return cls.of_event(error, subscription_id, error.cursor, None, error.raw)


class ErrorPolicy:
    """The only reader of `ON_ERROR`. One serves all the threads of a client or a bridge.

    Under `stop` a failure ends the service, and under `retry` it is tried for ever. `skip` and
    `dead_letter` set the event aside, unless so many have failed in a row that the circuit breaker
    takes it for an outage.

    Attributes:
        retries_for_ever: Whether it is `retry`.
        sets_aside: Whether it is `skip` or `dead_letter`.
        backoff: The waits between a handler's attempts.
    """

    def __init__(
        self,
        context: ServiceContext,
        settings: ConsumerSettings,
        sink: DeadLetterSink | None,
        counters: Counters,
    ) -> None:
        self.retries_for_ever = settings.on_error == "retry"
        self.sets_aside = settings.on_error in ("skip", "dead_letter")
        self._context = context
        self._on_error = settings.on_error
        self._sink = sink
        self._counters = counters
        cap = min(settings.max_backoff_secs, _RETRY_CAP_SECS)
        self._sink_backoff = Backoff(first=0.5, cap=cap)
        chosen_first = settings.handler_backoff_secs
        cap = settings.handler_max_backoff_secs or max(cap, chosen_first or 0)
        self.backoff = Backoff(first=chosen_first or _FIRST_WAIT_SECS, cap=cap)
        self._breaker = CircuitBreaker(settings.max_failures_in_a_row)
        self._breaker_lock = threading.Lock()
        self._sink_lock = threading.Lock()  # the sink is promised one call at a time

    def settle(self, error: NakadiError, failure: FailedEvent, origin: Origin) -> None:
        """Apply the policy to a failure that another try at once would not cure.

        Returns if the event has been set aside. Otherwise it raises `Redeliver`, or `error` if that
        is to end the service.
        """
        if self.retries_for_ever:
            raise Redeliver(str(error))
        if not self.sets_aside:
            raise error
        if not self.admit(failure.partition, failure.identity):
            raise Redeliver(f"{TOO_MANY_FAILURES}: {error.message}")
        self.set_aside([failure], origin)

    def admit(self, partition: Hashable, identity: Hashable) -> bool:
        """Count a failure in the circuit breaker, and say whether it may be set aside."""
        with self._breaker_lock:
            return self._breaker.admit(partition, identity)

    def withdraw(self, partition: Hashable, failures: Sequence[FailedEvent]) -> None:
        """These were admitted, but will be tried again after all."""
        with self._breaker_lock:
            self._breaker.withdraw(partition, (failure.identity for failure in failures))

    def succeeded(self, partition: Hashable) -> None:
        """An event of the partition has gone through, which ends its run of failures."""
        if self._breaker.by_partition:
            with self._breaker_lock:
                self._breaker.succeeded(partition)

    def set_aside(self, failures: Sequence[FailedEvent], origin: Origin) -> None:
        """Skip or dead-letter admitted failures. Returns only once a commit may pass them."""
        if not failures:
            return
        if self._sink is not None:
            self._write(self._sink, [failure.letter for failure in failures], origin)
        self._counters.count_set_aside(self._on_error, len(failures))
        verb = "skipped" if self._sink is None else "dead-lettered"
        mark_span_failed(f"{len(failures)} {verb}: {failures[0].letter.error}")
        for failure in failures:
            origin.log.warning(f"{verb} {failure.noun}", **failure.log_fields)

    def _write(self, sink: DeadLetterSink, letters: list[DeadLetter], origin: Origin) -> None:
        """Retry until the origin expires, and show that in the log and the health."""
        attempt = functools.partial(self._write_once, sink, letters)

        def announce(failed: FailedAttempt) -> None:
            # The traceback comes with the first line, since there may never be a last.
            fields = traceback_field(failed.error) if failed.number == 1 else {}
            announcement = "dead letters could not be written; retrying"
            report_retry(self._context, attempt, origin, announcement, failed, fields)

        try:
            retry(
                attempt,
                on=_is_transient,
                backoff=self._sink_backoff,
                sleep=self._context.stop.sleep,
                give_up=lambda _: origin.has_expired(),
                before_wait=announce,
            )
        except Exception as error:
            if not _is_transient(error):
                raise
            raise Redeliver(f"dead letters could not be written: {error}") from error
        finally:
            self._context.troubles.pop(attempt, None)

    def _write_once(self, sink: DeadLetterSink, letters: list[DeadLetter]) -> None:
        name = "the dead-letter sink"
        with self._sink_lock, RequestScope(self._context, name, grace_secs=GRACE_SECS):
            sink.write(letters)


def report_retry(
    context: ServiceContext,
    key: object,
    origin: Origin,
    announcement: str,
    failed: FailedAttempt,
    fields: Mapping[str, str],
) -> None:
    """Log a retry, and show it in the health until the caller removes `key` from the troubles."""
    error = str(failed.error)
    context.troubles[key] = State.RETRYING, f"{announcement}: {printable(error)}"
    origin.log.warning(announcement, error=error, **failed.log_fields, **fields)


def _is_transient(error: BaseException) -> bool:
    return not isinstance(error, DeadLetterError)
