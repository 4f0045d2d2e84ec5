"""Tries failed work again. There are no ticks meanwhile: one might commit what has just failed."""

import functools
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from nakadipy.connector.http.retries import Backoff, last_error, retry_fields
from nakadipy.errors import EventDecodeError, HandlerError
from nakadipy.handlers.calling import is_exit, lost_its_stream
from nakadipy.monitoring.health import State
from nakadipy.monitoring.tracebacks import traceback_field
from nakadipy.service.waiting import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.session import StreamSession
from nakadipy.support.text import printable

T = TypeVar("T")

_ALL_ATTEMPTS_SECS = 2.0
_ALL_ATTEMPTS_OF_AN_EVENT_SECS = 0.2
_RETRY_CAP_SECS = 10.0


def is_excused(error: BaseException, session: StreamSession) -> bool:
    """After a refused `checkpoint()`, whatever the handler raises may be due to that.

    An event that does not fit, or an answer that ends the client, has no cause and no such excuse.
    """
    return session.refused_checkpoint and isinstance(error.__cause__, Exception)


class Attempts:
    """Each method raises the last error, or `Stopped` if a stop comes between two tries."""

    def __init__(self, context: ClientContext, session: StreamSession) -> None:
        self._context = context
        self._session = session

    def worth_retrying(self, error: BaseException) -> bool:
        excused = is_excused(error, self._session)
        return isinstance(error, HandlerError) and not (is_exit(error) or excused)

    def blames_the_events(self, error: BaseException) -> bool:
        return self.worth_retrying(error) and not lost_its_stream(error)

    def of_batch(self, attempt: Callable[[], T]) -> T:
        retrying = self._a_few(_ALL_ATTEMPTS_SECS)
        announce = functools.partial(self._announce, "the batch failed; retrying", False)
        return self._announcing(retrying.copy(before_sleep=announce), attempt)

    def of_event(self, attempt: Callable[[], T]) -> T:
        """Brisk, since its batch has had its time, and may hold many more such events."""
        return self._a_few(_ALL_ATTEMPTS_OF_AN_EVENT_SECS)(attempt)

    def while_stream_lasts(
        self,
        attempt: Callable[[], T],
        announcement: str,
        worth_retrying: Callable[[BaseException], bool],
    ) -> T:
        """Past the commit timeout the partition may be another consumer's, so ask for it anew."""
        session, context = self._session, self._context
        retrying = Retrying(
            retry=retry_if_exception(worth_retrying),
            wait=Backoff(first=0.5, cap=min(context.settings.max_backoff_secs, _RETRY_CAP_SECS)),
            stop=lambda _: not session.takes_commits or context.clock() > session.ledger.deadline,
            sleep=self._pause,
            before_sleep=functools.partial(self._announce, announcement, True),
            reraise=True,
        )
        return self._announcing(retrying, attempt)

    def _announcing(self, retrying: Retrying, attempt: Callable[[], T]) -> T:
        try:
            return retrying(attempt)
        finally:
            self._context.troubles.pop(self, None)

    def _a_few(self, seconds: float) -> Retrying:
        limit = self._context.settings.handler_max_attempts
        doublings = min(max(limit - 1, 1), 30)
        return Retrying(
            retry=retry_if_exception(
                lambda error: self.worth_retrying(error) and not isinstance(error, EventDecodeError)
            ),
            wait=Backoff(first=seconds / (2**doublings - 1), cap=seconds),
            stop=stop_after_attempt(limit),
            sleep=self._pause,
            reraise=True,
        )

    def _pause(self, seconds: float) -> None:
        if self._context.stop.wait(seconds):
            raise Stopped

    def _announce(self, announcement: str, with_traceback: bool, state: RetryCallState) -> None:
        error = last_error(state)
        self._context.troubles[self] = State.RETRYING, f"{announcement}: {printable(str(error))}"
        log = self._session.log.bind(error=str(error), **retry_fields(state))
        # Where tries are limited, the traceback comes with what follows the last one.
        if with_traceback and state.attempt_number == 1:
            log = log.bind(**traceback_field(error))
        log.warning(announcement)
