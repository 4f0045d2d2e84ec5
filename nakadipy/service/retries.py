"""The one retry loop: tenacity, with exponential backoff and jitter."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception

from nakadipy.errors import HandlerError, NakadiError

T = TypeVar("T")
Retryable: TypeAlias = tuple[type[Exception], ...] | Callable[[BaseException], bool]

_LONGEST_RETRY_AFTER_SECS = 300.0
_SHORTEST_WAIT_SECS = 0.01
_MOST_DOUBLINGS = 64

# Not the shared generator: an application that seeds it would make all its replicas wait alike.
_random = random.SystemRandom()


def jittered(seconds: float) -> float:
    """A random time between half of `seconds` and all of it."""
    return _random.uniform(seconds / 2, seconds)


@dataclass(frozen=True)
class Backoff:
    """Waits that double from `first` to `cap` seconds, or as long as a `Retry-After` asks.

    The wait that a handler names with `Retry` is kept to exactly.
    """

    first: float
    cap: float

    def __call__(self, state: RetryCallState) -> float:
        return self.secs(state.attempt_number, _error_of(state))

    def secs(self, failures: int, error: BaseException) -> float:
        """The wait after that many failed attempts, of which the last has raised `error`."""
        if isinstance(error, HandlerError) and error.retry_after is not None:
            return min(max(error.retry_after, _SHORTEST_WAIT_SECS), threading.TIMEOUT_MAX)
        wait = jittered(min(self.first * 2 ** min(failures - 1, _MOST_DOUBLINGS), self.cap))
        if isinstance(error, NakadiError) and error.retry_after:
            asked = min(error.retry_after, _LONGEST_RETRY_AFTER_SECS)
            return max(wait, asked + jittered(min(asked / 10, 1.0)))
        return wait


@dataclass(frozen=True)
class FailedAttempt:
    """An attempt that raised, with the wait that would follow it."""

    error: BaseException
    number: int
    """1 for the first attempt."""
    wait_secs: float
    first_began_at: float
    """When the first attempt began, by `time.monotonic`."""

    @property
    def log_fields(self) -> dict[str, float]:
        return {"attempt": self.number, "wait_secs": round(self.wait_secs, 2)}


def retry(
    attempt: Callable[[], T],
    *,
    on: Retryable,
    backoff: Backoff,
    sleep: Callable[[float], object],
    give_up: Callable[[FailedAttempt], bool] = lambda failed: False,
    before_wait: Callable[[FailedAttempt], object] = lambda failed: None,
    first_error: BaseException | None = None,
) -> T:
    """Call `attempt` until it returns, and raise its last error if that is given up.

    Args:
        on: The classes of the errors that are worth another attempt, or a function that tells.
        sleep: Does the waiting. `StopToken.sleep` lets a stop end the retries.
        give_up: Asked after each failure that is worth another attempt. By default, never.
        before_wait: Hears of each failure that will be retried, to log it or show it in health.
        first_error: What the first attempt raised, if the caller has already made that one.
    """
    began_at = time.monotonic()
    errors = [] if first_error is None else [first_error]
    if not errors:
        # Setting tenacity up costs more than many a first attempt, which nearly always succeeds.
        try:
            return attempt()
        except Exception as error:
            errors.append(error)

    def next_attempt() -> T:
        if errors:
            raise errors.pop()
        return attempt()

    def is_retryable(error: BaseException) -> bool:
        if not isinstance(error, Exception):  # a stop, or the end of the process
            return False
        return isinstance(error, on) if isinstance(on, tuple) else on(error)

    def failed(state: RetryCallState) -> FailedAttempt:
        return FailedAttempt(_error_of(state), state.attempt_number, state.upcoming_sleep, began_at)

    return Retrying(
        retry=retry_if_exception(is_retryable),
        wait=backoff,
        stop=lambda state: give_up(failed(state)),
        before_sleep=lambda state: before_wait(failed(state)),  # type: ignore[arg-type]
        sleep=sleep,  # type: ignore[arg-type]
        reraise=True,
    )(next_attempt)


def _error_of(state: RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None
    return error
