"""Which of a handler's failures are retried, and the few quick attempts that come before ON_ERROR.

`on_tick` is not called between attempts, because it might commit the batch that has just failed.
"""

from collections.abc import Callable
from typing import TypeVar

from nakadipy.dead_letters.policy import Redeliver, report_retry
from nakadipy.errors import EventDecodeError, HandlerError
from nakadipy.handlers.calling import is_exit, lost_its_stream
from nakadipy.service.retries import Backoff, FailedAttempt, retry
from nakadipy.service.stop import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.session import StreamSession

T = TypeVar("T")

BATCH_FAILED = "the batch failed; retrying"
_ALL_ATTEMPTS_SECS = 2.0
_ALL_ATTEMPTS_OF_AN_EVENT_SECS = 0.2


class Attempts:
    """Judges and retries the handler's failures on one stream.

    `of_batch` and `of_event` make `HANDLER_MAX_ATTEMPTS` attempts in all. They raise the last
    error, or `Stopped` if a stop comes between two attempts.
    """

    def __init__(self, context: ClientContext, session: StreamSession) -> None:
        self._context = context
        self._session = session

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

    def unless_paused(self, attempt: Callable[[], T]) -> T:
        """Make a further attempt, but not before a paused client has been resumed."""
        context = self._context
        if context.is_paused:
            context.wait_while_paused(self._session, context.stop.wait)
            if context.stop.requested:
                raise Stopped
            if context.is_paused:
                raise Redeliver("the client is paused")
        return attempt()

    def of_batch(self, attempt: Callable[[], T], first_error: HandlerError) -> T:
        def announce(failed: FailedAttempt) -> None:
            # With no traceback, which comes with whatever follows the last attempt.
            report_retry(self._context, self, self._session, BATCH_FAILED, failed, {})

        try:
            return self._a_few(attempt, _ALL_ATTEMPTS_SECS, announce, first_error)
        finally:
            self._context.troubles.pop(self, None)

    def of_event(self, attempt: Callable[[], T]) -> T:
        """Quicker and silent, because its batch has had its time and may hold many such events."""
        return self._a_few(attempt, _ALL_ATTEMPTS_OF_AN_EVENT_SECS, lambda _: None, None)

    def _a_few(
        self,
        attempt: Callable[[], T],
        total_wait_secs: float,
        before_wait: Callable[[FailedAttempt], None],
        first_error: HandlerError | None,
    ) -> T:
        limit = self._context.settings.handler_max_attempts
        waits = min(max(limit - 1, 1), 30)
        return retry(
            attempt,
            on=lambda e: self.is_worth_retrying(e) and not isinstance(e, EventDecodeError),
            backoff=Backoff(first=total_wait_secs / (2**waits - 1), cap=total_wait_secs),
            sleep=self._context.stop.sleep,
            give_up=lambda failed: failed.number >= limit,
            before_wait=before_wait,
            first_error=first_error,
        )
