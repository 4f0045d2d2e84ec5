"""Gets a stream, standing by for as long as there is none to be had."""

import functools
import time
from collections.abc import Callable

from nakadipy.connector import ByteStream
from nakadipy.connector.http.retries import RetryPolicy
from nakadipy.connector.http_connector import resolve_subscription
from nakadipy.connector.stream.notes import closing_reason
from nakadipy.errors import ConflictError, NoSubscriptionError
from nakadipy.model import SubscriptionId
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.retries import Backoff, FailedAttempt, retry
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.context import ClientContext
from nakadipy.support.clock import LogThrottle

Prepare = Callable[[SubscriptionId, Waiter], None]
"""Called before each request for a stream. Its errors are judged as that request's are."""

_STANDBY_CAP_SECS = 3.0
_REQUEST = "the token provider or the request for a stream"


class Opener:
    """Finds the subscription, and opens a stream on it."""

    def __init__(self, context: ClientContext, waiter: Waiter, prepare: Prepare | None) -> None:
        self.retry_policy = RetryPolicy(context.settings.auth_retry_secs, time.monotonic)
        self._context = context
        self._waiter = waiter
        self._prepare = prepare

    def open(self) -> tuple[SubscriptionId, ByteStream]:
        """Waiting for a free slot is no failure, so it has a backoff apart from the reconnects'."""
        settings = self._context.settings
        missing = (NoSubscriptionError,) if settings.wait_for_subscription else ()
        return retry(
            self._open_once,
            on=(ConflictError, *missing),
            backoff=Backoff(first=0.1, cap=min(_STANDBY_CAP_SECS, settings.max_backoff_secs)),
            sleep=self._waiter.sleep,
            before_wait=functools.partial(self._stand_by, LogThrottle()),
        )

    def _open_once(self) -> tuple[SubscriptionId, ByteStream]:
        context, connector = self._context, self._context.connector
        if context.subscription_id is None:
            resolve = functools.partial(resolve_subscription, connector, context.settings)
            context.subscription_id = self._waiter.call(resolve, _REQUEST)
            context.log = context.log.bind(subscription_id=context.subscription_id)
        subscription_id = context.subscription_id
        if self._prepare is not None:
            self._prepare(subscription_id, self._waiter)
        parameters = context.settings.stream_parameters()
        read = functools.partial(connector.read, subscription_id, parameters)
        read = functools.partial(context.checks.open, subscription_id, read)
        stream = self._waiter.call(read, _REQUEST, discard=lambda late: late.close())
        self.retry_policy.succeeded()
        return subscription_id, stream

    def _stand_by(self, throttle: LogThrottle, failed: FailedAttempt) -> None:
        context = self._context
        self.retry_policy.succeeded()  # to get this answer, we had to be let in
        detail = getattr(failed.error, "detail", None)
        if closing_reason(detail) == EndReason.CURSORS_RESET:  # the refusal uses the same words
            context.cursor_doubts += 1
        if isinstance(failed.error, NoSubscriptionError):
            context.subscription_id = None  # one that was found by its description gets a new id
            state, wanted = State.WAITING_FOR_SUBSCRIPTION, "the subscription"
        else:
            state, wanted = State.WAITING_FOR_SLOT, "a free slot"
        context.phase = state, detail
        if throttle.due():
            seconds = round(time.monotonic() - failed.first_began_at)
            context.log.info(f"waiting for {wanted}", detail=detail, seconds=seconds)
