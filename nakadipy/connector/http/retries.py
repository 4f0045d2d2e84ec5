"""Which errors of a request are worth another try."""

import math
from collections.abc import Callable

from nakadipy.errors import (
    CertificateError,
    ConflictError,
    ConnectionFailedError,
    InvalidResponseError,
    ServerError,
    TokenError,
    UnauthorizedError,
)

_TRANSIENT = (ConnectionFailedError, ServerError, ConflictError)
_REFUSALS = (UnauthorizedError, TokenError)
_WRONG_SERVER = (CertificateError, InvalidResponseError)
_START_UP_RETRY_SECS = 3.0


class RetryPolicy:
    """Decides which errors of one kind of request are retried, and for how long.

    A broken connection, a 5xx and a 409 are always retried. A refused token is retried for
    `auth_retry_secs`. `proven` says that such a request has already succeeded.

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
        if isinstance(error, _TRANSIENT):
            self._doubted_since.clear()
            return True
        if not isinstance(error, _REFUSALS + _WRONG_SERVER):
            return False
        refused = isinstance(error, _REFUSALS)
        limit = self._auth_retry_secs if refused else math.inf
        if not self._proven:
            limit = min(limit, _START_UP_RETRY_SECS)
        now = self._clock()
        return now - self._doubted_since.setdefault(refused, now) < limit
