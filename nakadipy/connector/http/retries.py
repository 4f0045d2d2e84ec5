"""Which errors are worth another try, and how long to wait before it."""

import math
import random
from collections.abc import Callable

from tenacity import RetryCallState, wait_exponential
from tenacity.wait import wait_base

from nakadipy.errors import (
    CertificateError,
    ConflictError,
    ConnectionFailedError,
    InvalidResponseError,
    NakadiError,
    ServerError,
    TokenError,
    UnauthorizedError,
)

_PASSING = (ConnectionFailedError, ServerError, ConflictError)
_REFUSALS = (UnauthorizedError, TokenError)
_WRONG_SERVER = (CertificateError, InvalidResponseError)
_START_UP_PATIENCE_SECS = 3.0
_LONGEST_RETRY_AFTER_SECS = 300.0

# Not the shared generator: an application that seeds it would make all its replicas wait alike.
_random = random.SystemRandom()


def jittered(seconds: float) -> float:
    return _random.uniform(seconds / 2, seconds)


def last_error(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def retry_fields(state: RetryCallState) -> dict[str, float]:
    """For the log line that announces a wait."""
    return {"attempt": state.attempt_number, "wait_secs": round(state.upcoming_sleep, 2)}


class Backoff(wait_base):
    """Doubles up to a cap, with jitter, and waits longer if the server asks for that."""

    def __init__(self, *, first: float, cap: float) -> None:
        self._growth = wait_exponential(multiplier=first, max=cap)

    def __call__(self, retry_state: RetryCallState) -> float:
        wait = jittered(self._growth(retry_state))
        error = last_error(retry_state)
        if isinstance(error, NakadiError) and error.retry_after:
            asked = min(error.retry_after, _LONGEST_RETRY_AFTER_SECS)
            return max(wait, asked + jittered(min(asked / 10, 1.0)))
        return wait


class RetryPolicy:
    """Judges the errors of one kind of request.

    Before the first success, a refused token or a strange answer most likely means a wrong
    setting, and should be reported in seconds. After it, they most likely mean an outage.
    """

    def __init__(
        self, auth_retry_secs: float, clock: Callable[[], float], *, proven: bool = False
    ) -> None:
        self._auth_retry_secs = auth_retry_secs
        self._clock = clock
        self._proven = proven
        self._doubted_since: dict[bool, float] = {}

    def succeeded(self) -> None:
        self._proven = True
        self._doubted_since.clear()

    def allows_retry(self, error: BaseException) -> bool:
        if isinstance(error, _PASSING):
            self._doubted_since.clear()
            return True
        if not isinstance(error, _REFUSALS + _WRONG_SERVER):
            return False
        refused = isinstance(error, _REFUSALS)
        limit = self._auth_retry_secs if refused else math.inf
        if not self._proven:
            limit = min(limit, _START_UP_PATIENCE_SECS)
        now = self._clock()
        return now - self._doubted_since.setdefault(refused, now) < limit
