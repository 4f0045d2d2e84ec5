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
from nakadipy.service.retries import Backoff, FailedAttempt, jittered, retry
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.steering.inquiries import read_assignment
from nakadipy.subscription.steering.planner import OPENING_CALL, Planner
from nakadipy.support.clock import LogThrottle

Prepare = Callable[[SubscriptionId, Waiter], None]
"""Called before each request for a stream. Its errors are judged as that request's are."""

_QUESTION_SECS = 2.0
_STANDBY_CAP_SECS = 3.0
_EAGER_CAP_SECS = 1.0
_EAGER_SECS = 120.0


def open_stream(context: ClientContext, waiter: Waiter, plan: StreamPlan) -> ByteStream:
    """Ask once for a stream on the client's subscription."""
    if (subscription_id := context.subscription_id) is None:
        raise NoSubscriptionError("the subscription is gone")
    read = functools.partial(context.connector.read, subscription_id, plan.parameters)
    read = functools.partial(context.checks.open, subscription_id, read)
    context.sessions.requests.append(plan)
    try:
        return waiter.call(read, OPENING_CALL, discard=lambda late: late.close())
    finally:
        context.sessions.requests.remove(plan)


class Opener:
    """Finds the subscription, and opens the main stream on it."""

    def __init__(
        self, context: ClientContext, waiter: Waiter, planner: Planner, prepare: Prepare | None
    ) -> None:
        self.retry_policy = RetryPolicy(context.settings.auth_retry_secs, time.monotonic)
        self._context = context
        self._waiter = waiter
        self._planner = planner
        self._prepare = prepare

    def open(self) -> tuple[ByteStream, StreamPlan]:
        """Open a stream. Waiting for a free slot is no failure, so it has a backoff of its own."""
        settings = self._context.settings
        missing = (NoSubscriptionError,) if settings.wait_for_subscription else ()
        return retry(
            self._open_once,
            on=(ConflictError, *missing),
            backoff=Backoff(first=0.1, cap=min(_STANDBY_CAP_SECS, settings.max_backoff_secs)),
            sleep=functools.partial(self._sleep, time.monotonic() + _EAGER_SECS),
            before_wait=functools.partial(self._stand_by, LogThrottle()),
        )

    def _open_once(self) -> tuple[ByteStream, StreamPlan]:
        context, connector = self._context, self._context.connector
        context.wait_while_paused(None, self._waiter.sleep)
        if context.subscription_id is None:
            resolve = functools.partial(resolve_subscription, connector, context.settings)
            context.subscription_id = self._waiter.call(resolve, OPENING_CALL)
            context.log = context.log.bind(subscription_id=context.subscription_id)
        subscription_id = context.subscription_id
        if self._prepare is not None:
            self._prepare(subscription_id, self._waiter)
        plan = self._planner.plan_main(subscription_id, self._waiter)
        stream = open_stream(context, self._waiter, plan)
        self.retry_policy.succeeded()
        return stream, plan

    def _sleep(self, eager_until: float, seconds: float) -> None:
        """At first the waits are short, so as not to miss a slot that another client offers."""
        is_eager = time.monotonic() < eager_until and seconds <= _STANDBY_CAP_SECS
        self._waiter.sleep(min(seconds, jittered(_EAGER_CAP_SECS)) if is_eager else seconds)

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
            self._see_who_has_the_slots()
        context.phase = state, detail
        if throttle.due():
            seconds = round(time.monotonic() - failed.first_began_at)
            context.log.info(f"waiting for {wanted}", detail=detail, seconds=seconds)

    def _see_who_has_the_slots(self) -> None:
        """Read the statistics, to learn whether another consumer may be repeating our events."""
        context = self._context
        if context.sessions.watches_for_others:
            self._waiter.call(lambda: read_assignment(context, _QUESTION_SECS), OPENING_CALL)
