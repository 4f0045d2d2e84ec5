"""Which of a batch handler's failures are retried, how often, and with what waits.

`on_tick` is not called between attempts, because it might commit the batch that has just failed.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from nakadipy.dead_letters.policy import Redeliver, report_retry
from nakadipy.errors import HandlerError
from nakadipy.handlers.failures import is_exit, lost_its_stream
from nakadipy.handlers.rate_limit import RateLimit
from nakadipy.monitoring.tracebacks import traceback_field
from nakadipy.service.retries import Backoff, FailedAttempt, retry
from nakadipy.service.stop import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job

T = TypeVar("T")

BATCH_FAILED = "the batch failed; retrying"
_EVENT_BACKOFF = Backoff(first=0.07, cap=0.14)
_MOST_ATTEMPTS_OF_AN_EVENT = 3


class Attempts:
    """Judges and retries the failures of one batch.

    Each way of retrying raises the last error when it gives up, or `Stopped` if a stop comes
    between two attempts. `on_retry` is called whenever a retry is logged.
    """

    def __init__(
        self,
        context: ClientContext,
        job: Job,
        backoff: Backoff,
        rate_limit: RateLimit | None,
        on_retry: Callable[[], object],
    ) -> None:
        self._context = context
        self._session = job.session
        self._event_type = job.batch.cursor.event_type
        self._backoff = backoff
        self._rate_limit = rate_limit
        self._on_retry = on_retry

    def may_follow_refusal(self, error: BaseException) -> bool:
        """Whether the error may be due to a refused `checkpoint()`, and not to the batch.

        That holds for whatever the handler itself raises after a refusal. It does not hold for an
        event that does not fit its class, or for an answer that ends the client: those errors have
        no cause.
        """
        return self._session.has_refused_checkpoint and isinstance(error.__cause__, Exception)

    def is_worth_retrying(self, error: BaseException) -> bool:
        if not isinstance(error, HandlerError):
            return False
        return not (is_exit(error) or self.may_follow_refusal(error))

    def blames_the_events(self, error: BaseException) -> bool:
        return self.is_worth_retrying(error) and not lost_its_stream(error)

    def await_turn(self, events: int) -> None:
        """Wait until the rate limit allows a call with that many events, and no pause is on."""
        context = self._context
        if self._rate_limit is not None:
            now = time.monotonic()
            context.stop.sleep(max(0, self._rate_limit.reserve(events, now) - now))
        if context.is_paused:
            context.wait_while_paused(self._session, context.stop.wait)
            if context.stop.requested:
                raise Stopped
            if context.is_paused:
                raise Redeliver("the client is paused")

    def one(self, call: Callable[[], T], events: int, first_error: HandlerError | None = None) -> T:
        """Make one attempt that counts. Those that end in `Retry` do not, however many they are."""

        def attempt() -> T:
            self.await_turn(events)
            return call()

        def sleep(seconds: float) -> None:
            # All of it, since the next stream would bring the batch back too soon.
            self._context.stop.sleep(seconds)
            if self._session.has_expired() or not self._session.state.starts_batches:
                raise Redeliver("the handler had asked for a retry")

        return self._retry(
            attempt, BATCH_FAILED, self._asks_for_retry, first_error=first_error, sleep=sleep
        )

    def of_batch(self, attempt: Callable[[], T]) -> T:
        """Make `HANDLER_MAX_ATTEMPTS` attempts in all."""
        limit = self._context.settings.handler_max_attempts
        return self._retry(attempt, BATCH_FAILED, self._may_be_cured, lambda n: n >= limit)

    def of_event(self, attempt: Callable[[], T]) -> T:
        """Retry a single event of a batch that has failed.

        The attempts are fewer and quicker than a batch's, and are not logged, because the batch has
        had its own attempts and may hold many failing events.
        """
        limit = min(self._context.settings.handler_max_attempts, _MOST_ATTEMPTS_OF_AN_EVENT)
        return retry(
            attempt,
            on=self._may_be_cured,
            backoff=_EVENT_BACKOFF,
            sleep=self._context.stop.sleep,
            give_up=lambda failed: failed.number >= limit,
            before_wait=self._count,
        )

    def until_expiry(
        self, attempt: Callable[[], T], announcement: str, on: Callable[[BaseException], bool]
    ) -> T:
        """Retry for as long as the batch can still be committed."""
        has_expired = self._session.has_expired
        return self._retry(attempt, announcement, on, lambda _: has_expired(), shows_traceback=True)

    def _asks_for_retry(self, error: BaseException) -> bool:
        return self.is_worth_retrying(error) and _kind_of(error) == "retry"

    def _may_be_cured(self, error: BaseException) -> bool:
        return self.is_worth_retrying(error) and _kind_of(error) == "error"

    def _count(self, failed: FailedAttempt) -> None:
        self._context.counters.count_handler_retry(self._event_type, _kind_of(failed.error))

    def _retry(
        self,
        attempt: Callable[[], T],
        announcement: str,
        on: Callable[[BaseException], bool],
        is_last: Callable[[int], bool] = lambda number: False,
        *,
        first_error: HandlerError | None = None,
        sleep: Callable[[float], None] | None = None,
        shows_traceback: bool = False,
    ) -> T:
        """Retry, and show that in the log, the health and the metrics.

        The traceback is shown, with the first line, only where there may never be a last.
        """
        context, key = self._context, object()

        def announce(failed: FailedAttempt) -> None:
            self._count(failed)
            self._on_retry()
            fields = traceback_field(failed.error) if shows_traceback and failed.number == 1 else {}
            report_retry(context, key, self._session, announcement, failed, fields)

        try:
            return retry(
                attempt,
                on=on,
                backoff=self._backoff,
                sleep=sleep or context.stop.sleep,
                give_up=lambda failed: is_last(failed.number),
                before_wait=announce,
                first_error=first_error,
            )
        finally:
            context.troubles.pop(key, None)


def _kind_of(error: BaseException) -> str:
    assert isinstance(error, HandlerError)
    return error.kind
