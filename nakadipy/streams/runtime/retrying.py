"""Waits out an outage of what a step depends on, and then calls the step's function again.

The task waits in the middle of its record, so nothing before or after the call is done twice. It
cannot commit there, and its owner is called at short intervals instead: to stay in the consumer
group, to show the wait in the health, and to end it.
"""

import time
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from nakadipy.errors import Reject, Retry
from nakadipy.kafka.errors import KafkaError
from nakadipy.service.logs import get_logger
from nakadipy.service.retries import Backoff, FailedAttempt, retry
from nakadipy.service.stop import Stopped
from nakadipy.streams.errors import ProcessingError, StreamsError
from nakadipy.support.clock import LogThrottle
from nakadipy.support.text import without_credentials

T = TypeVar("T")

WhileWaiting: TypeAlias = Callable[[str], None]
"""Is given the reason of a wait, on the processing thread. It may raise `WaitEnded`."""

ROUND_SECS = 0.05
_SHORTEST_WAIT_SECS = 0.01
_REPEAT_SECS = 30
_MOST_ATTEMPTS_WITHOUT_WAITS = 100


class WaitEnded(Stopped):
    """Unwinds a task from the middle of a record. What is not committed must then be dropped."""


class _StepBackoff(Backoff):
    """Keeps to the wait that a `Retry` names."""

    def secs(self, failures: int, error: BaseException) -> float:
        named = [it.after for it in _leaves(error) if isinstance(it, Retry)]
        longest = max((secs for secs in named if secs is not None), default=None)
        if longest is None:
            return super().secs(failures, error)
        return max(longest, _SHORTEST_WAIT_SECS)


_BACKOFF = _StepBackoff(first=0.7, cap=10.0)  # a handler's defaults


class Retries:
    """Tells outages from other errors, and retries the calls of one task. Any thread may use it.

    Args:
        retry_on: The classes of errors that count as `Retry`.
        while_waiting: None in the test driver, where no time passes. Attempts then follow each
            other at once, and their number is limited, so that a test cannot hang.
    """

    def __init__(
        self, retry_on: tuple[type[Exception], ...], while_waiting: WhileWaiting | None
    ) -> None:
        self.while_waiting = while_waiting
        self._retried: tuple[type[Exception], ...] = (Retry, *retry_on)
        self._throttle = LogThrottle(_REPEAT_SECS)

    def covers(self, error: BaseException) -> bool:
        """Whether the error, or any in its group, stands for an outage."""
        return any(
            isinstance(it, self._retried)
            and not isinstance(it, Reject | StreamsError | KafkaError | MemoryError)
            for it in _leaves(error)
        )

    def repeat(
        self,
        attempt: Callable[[], T],
        error: Exception,
        describe: Callable[[BaseException], str],
        wait: Callable[[float, str], None] | None = None,
    ) -> T:
        """Calls `attempt`, which has just raised `error`, for as long as its errors are outages.

        Args:
            describe: Says which step has failed with an error, and on what.
            wait: Takes the seconds and the reason. Only the processing thread may leave it out.
        """
        reason = ""

        def report(failed: FailedAttempt) -> None:
            nonlocal reason
            reason = without_credentials(describe(failed.error))
            if self.while_waiting is None and failed.number >= _MOST_ATTEMPTS_WITHOUT_WAITS:
                raise ProcessingError(
                    f"{reason}. The test driver gives up after {failed.number} attempts, "
                    "where an application would go on waiting"
                ) from failed.error
            if self.while_waiting is not None and self._throttle.due():
                get_logger().warning("a step will be retried", reason=reason, **failed.log_fields)

        return retry(
            attempt,
            on=self.covers,
            backoff=_BACKOFF,
            sleep=lambda secs: (wait or self._wait)(secs, reason),
            before_wait=report,
            first_error=error,
        )

    def _wait(self, secs: float, reason: str) -> None:
        until = time.monotonic() + secs
        while self.while_waiting is not None:
            self.while_waiting(reason)
            if (left_secs := until - time.monotonic()) <= 0:
                return
            time.sleep(min(left_secs, ROUND_SECS))


def _leaves(error: BaseException) -> list[BaseException]:
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [leaf for member in error.exceptions for leaf in _leaves(member)]
