"""Gets a stream, standing by for as long as there is none to be had."""

import functools
import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from nakadipy.connector import ByteStream
from nakadipy.connector.http.retries import Backoff, RetryPolicy, last_error
from nakadipy.connector.http_connector import resolve_subscription
from nakadipy.connector.stream.notes import closing_reason
from nakadipy.errors import ConflictError, NoSubscriptionError
from nakadipy.model import SubscriptionId
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.context import ClientContext
from nakadipy.support.clock import LogThrottle

T = TypeVar("T")
Prepare = Callable[[SubscriptionId, Waiter], None]
"""Called before each request for a stream. Its errors are judged as that request's are."""

_STANDBY_CAP_SECS = 3.0


class Opener:
    def __init__(self, context: ClientContext, waiter: Waiter, prepare: Prepare | None) -> None:
        self.subscription_id: SubscriptionId | None = None
        self.patience = RetryPolicy(context.settings.auth_retry_secs, time.monotonic)
        self._context = context
        self._waiter = waiter
        self._prepare = prepare

    def open(self) -> tuple[SubscriptionId, ByteStream]:
        """Standing by is no failure, so it keeps its own backoff, apart from the loop's."""
        settings = self._context.settings
        missing = (NoSubscriptionError,) if settings.wait_for_subscription else ()
        standing_by = Retrying(
            retry=retry_if_exception_type((ConflictError, *missing)),
            wait=Backoff(first=0.1, cap=min(_STANDBY_CAP_SECS, settings.max_backoff_secs)),
            sleep=self._waiter.sleep,
            before_sleep=functools.partial(self._stand_by, LogThrottle()),
        )
        return standing_by(self._open_once)

    def _open_once(self) -> tuple[SubscriptionId, ByteStream]:
        context = self._context
        if self.subscription_id is None:
            self.subscription_id = self._request(
                functools.partial(resolve_subscription, context.connector, context.settings)
            )
            context.log = context.log.bind(subscription_id=self.subscription_id)
        if self._prepare is not None:
            self._prepare(self.subscription_id, self._waiter)
        parameters = context.settings.stream_parameters()
        read = functools.partial(context.connector.read, self.subscription_id, parameters)
        stream = self._request(read, discard=lambda late: late.close())
        self.patience.succeeded()
        return self.subscription_id, stream

    def _request(self, request: Callable[[], T], discard: Callable[[T], None] | None = None) -> T:
        name = "the token provider or the request for a stream"
        return self._waiter.call(lambda: self._context.calls.make(name, request), discard)

    def _stand_by(self, throttle: LogThrottle, state: RetryCallState) -> None:
        self.patience.succeeded()  # to get this answer, we had to be let in
        error = last_error(state)
        detail = getattr(error, "detail", None)
        if closing_reason(detail) == EndReason.CURSORS_RESET:  # the refusal uses the same words
            self._context.resets_seen += 1
        if isinstance(error, NoSubscriptionError):
            self.subscription_id = None  # one that was found by its description gets a new id
        for_slot = isinstance(error, ConflictError)
        waiting = State.WAITING_FOR_SLOT if for_slot else State.WAITING_FOR_SUBSCRIPTION
        self._context.phase = waiting, detail
        if throttle.due():
            wanted = "a free slot" if for_slot else "the subscription"
            self._context.log.info(
                f"waiting for {wanted}",
                detail=detail,
                seconds=round(state.seconds_since_start or 0),
            )
