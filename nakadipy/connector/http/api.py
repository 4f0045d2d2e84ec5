"""Requests that are retried a few times, for callers with no retry loop of their own."""

import functools
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from nakadipy.connector.http.retries import RetryPolicy
from nakadipy.connector.http.transport import Reply, Transport
from nakadipy.errors import (
    ClientError,
    ConflictError,
    ForbiddenError,
    InvalidResponseError,
    NoEventTypeError,
    NoSubscriptionError,
    RequestError,
)
from nakadipy.service import deadlines
from nakadipy.service.logs import get_logger
from nakadipy.service.retries import Backoff, FailedAttempt, retry
from nakadipy.settings import ConnectorSettings
from nakadipy.support.clock import LogThrottle

log = get_logger()

T = TypeVar("T")

_TRIES = 6
# These errors' usual remedies speak of a consumer's settings, which would mislead here.
_REMEDIES: Mapping[type[ClientError], str] = {
    RequestError: "Correct what Nakadi objects to.",
    ForbiddenError: "Have this application added to the resource's authorization.",
}


@functools.lru_cache(maxsize=64)
def path(*segments: str) -> str:
    """A URL's path, with each segment quoted."""
    if bad := [segment for segment in map(str, segments) if not segment.strip(".")]:
        # Quoting leaves these as they are, and they would lead to another resource.
        raise ValueError(f"{bad[0]!r} is neither an id nor a name")
    return "".join(f"/{quote(str(segment), safe='')}" for segment in segments)


class Api:
    """Sends the requests of administration and publishing, and retries them."""

    def __init__(self, settings: ConnectorSettings, transport: Transport) -> None:
        self.settings = settings
        self.transport = transport
        self._closed = threading.Event()
        self._throttle = LogThrottle()

    def ask(self, shape: type[T], method: str, target: str, action: str, **options: Any) -> T:
        """The reply's body as `shape`. `options` are those of `Transport.send`."""
        return self.retry(lambda: self.ask_once(shape, method, target, action, **options))

    def ask_once(self, shape: type[T], method: str, target: str, action: str, **options: Any) -> T:
        return self._send(method, target, action, **options).decode(shape)

    def change(self, method: str, target: str, action: str, **options: Any) -> None:
        """For a request whose reply is of no use, and to which a 409 is a final answer."""
        tries = 0

        def attempt() -> None:
            nonlocal tries
            tries += 1
            try:
                reply = self._send(method, target, action, **options)
            except (NoSubscriptionError, NoEventTypeError):
                # An earlier try may have deleted it, and lost only its answer.
                if method != "DELETE" or tries == 1:
                    raise
                return
            # Operators can have Nakadi echo an event type. Any other body is a gateway's page.
            if reply.read(0).lstrip()[:1] not in (b"", b"{"):
                raise reply.error(InvalidResponseError, "the reply is not JSON")

        self.retry(attempt, final=(ConflictError,))

    def retry(
        self,
        request: Callable[[], T],
        final: tuple[type[ClientError], ...] = (),
        *,
        give_up: Callable[[FailedAttempt], bool] = lambda failed: failed.number >= _TRIES,
        before_wait: Callable[[FailedAttempt], object] | None = None,
    ) -> T:
        """Make the request, and retry its transient errors that are not `final`.

        Closing the connector ends the retries, and so does the thread's `RequestScope`.
        `before_wait` takes the place of the warning that a request is being retried.
        """
        proven = self.transport.has_succeeded
        policy = RetryPolicy(self.settings.auth_retry_secs, time.monotonic, proven=proven)
        return retry(
            request,
            on=lambda error: not isinstance(error, final) and policy.allows_retry(error),
            backoff=Backoff(first=0.2, cap=self.settings.max_backoff_secs),
            sleep=self._sleep,
            give_up=lambda failed: give_up(failed) or not deadlines.allows_retry(failed.wait_secs),
            before_wait=before_wait or self._warn_of_retry,
        )

    def close(self) -> None:
        self._closed.set()
        self.transport.close()

    def _send(self, method: str, target: str, action: str, **options: Any) -> Reply:
        options.setdefault("timeout", self.settings.request_timeout_secs)
        try:
            return self.transport.send(method, target, action=action, **options)
        except ClientError as error:
            error.remedy = _REMEDIES.get(type(error), error.remedy)
            raise

    def _warn_of_retry(self, failed: FailedAttempt) -> None:
        """Log the first error of each kind at once, and its repeats only now and again."""
        # A service that opens a scope knows if the request matters, and reports its failure itself.
        if deadlines.is_in_scope() or self._closed.is_set():
            return
        if self._throttle.due(type(failed.error).__name__):
            log.warning("a request failed; retrying", error=str(failed.error))

    def _sleep(self, seconds: float) -> None:
        if deadlines.wait_for(self._closed, seconds):
            raise ClientError("the connector was closed")
