"""Finds out from Nakadi what the plans of a client's streams depend on.

Nothing here is needed to consume. Each question is asked once and briefly, and without an answer
the stream is opened as the settings say.
"""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from nakadipy.model import SubscriptionId
from nakadipy.resources import Subscription
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.checks.lookups import Lookups
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.dispatcher import Handlers
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.steering.assignment import Assignment
from nakadipy.subscription.steering.held_partitions import HeldPartitions
from nakadipy.subscription.steering.inquiries import inquire, read_assignment
from nakadipy.subscription.steering.pace import Pace
from nakadipy.subscription.steering.sizing import Sizing

T = TypeVar("T")

OPENING_CALL = "the token provider or the request for a stream"
"""What the log and the health call the requests that open a stream, if they are slow."""

_QUESTION_SECS = 2.0
_FRESH_SECS = 3.0
_SECS_BETWEEN_TRIES = 30.0


class Planner:
    """Plans the main stream of one client or bridge. A bridge has no `handlers`."""

    def __init__(self, context: ClientContext, handlers: Handlers | None) -> None:
        self.pace = Pace()
        self.sizing = Sizing(context.settings, self.pace)
        self.held_partitions = HeldPartitions(context.settings.commit_timeout)
        self._context = context
        self._handlers = handlers
        self._lookups = context.checks.lookups
        self._checked_id: SubscriptionId | None = None
        self._backlog = self._partitions = 0
        self._known_at = self._ask_at = -math.inf
        self._last_stream_was_empty = False

    def start(self) -> None:
        """Call this once the handlers have started."""
        if self._handlers is not None:
            self.sizing.threads = self._handlers.threads

    def plan_main(self, subscription_id: SubscriptionId, waiter: Waiter) -> StreamPlan:
        now = time.monotonic()
        if (lookups := self._lookups) is not None and now >= self._ask_at:
            self._ask_at = now + _SECS_BETWEEN_TRIES
            waiter.call(lambda: self._ask_before_opening(lookups, subscription_id), OPENING_CALL)
        may_buffer = self._handlers is not None and self._handlers.may_buffer
        backlog = self._backlog if self.expects_backlog else 0
        return self.sizing.main(backlog, self._partitions, may_buffer=may_buffer)

    @property
    def expects_backlog(self) -> bool:
        """Whether the next main stream will probably have a backlog to read.

        If the last one got no events, the lag is on the partitions of other consumers.
        """
        is_known = time.monotonic() - self._known_at <= _SECS_BETWEEN_TRIES + _QUESTION_SECS
        return (
            is_known and not self._last_stream_was_empty and self.sizing.is_backlog(self._backlog)
        )

    def stream_ended(self, session: StreamSession) -> None:
        self.pace.sample_calls(self._context.counters.batch_time())
        self.sizing.has_held |= session.ledger.has_held
        has_had_partitions = session.silent_since is None
        self.sizing.awaits_hand_over = not has_had_partitions
        is_empty = has_had_partitions and not session.ledger.received
        self._last_stream_was_empty = session.plan.is_releasable and is_empty
        self._ask_at = -math.inf

    def look(self, secs: float) -> Assignment | None:
        """The subscription's statistics, or None if they are not to be had within `secs`."""
        assignment = read_assignment(self._context, secs)
        if assignment is not None:
            self._backlog, self._partitions = assignment.shared_lag, len(assignment.partitions)
            self._known_at = time.monotonic()
        return assignment

    def stored_offsets(self) -> dict[PartitionKey, str] | None:
        """The committed offset of each partition, or None if Nakadi does not say promptly."""
        lookups, subscription_id = self._lookups, self._context.subscription_id
        if lookups is None or subscription_id is None:
            return None
        return self._try(lambda: lookups.stored(subscription_id))

    def is_compacted(self, event_type: str) -> bool:
        """Whether the event type may have tombstones. True also if that cannot be found out."""
        lookups = self._lookups
        return lookups is None or self._try(lambda: lookups.cleanup_policy(event_type)) != "delete"

    def _ask_before_opening(self, lookups: Lookups, subscription_id: SubscriptionId) -> None:
        subscription = self._try(lambda: lookups.definition(subscription_id))
        if subscription is None:
            return
        if subscription.id != self._checked_id:
            self._checked_id = subscription.id
            self._check_dead_letter_mode(subscription)
        is_fresh = time.monotonic() - self._known_at < _FRESH_SECS
        if is_fresh or not self._context.settings.lag_interval_secs:
            return
        assignment = self.look(_QUESTION_SECS)
        if assignment is None:
            return
        self.held_partitions.suspect(assignment.streams, time.monotonic())
        if not assignment.has_lags and subscription.read_from != "end":
            self._backlog = self._try(lambda: _events_held(lookups, subscription)) or 0

    def _check_dead_letter_mode(self, subscription: Subscription) -> None:
        policy = subscription.unprocessable_event_policy
        self.sizing.server_counts_failures = policy is not None and self._handlers is not None
        if policy is None:
            return
        has_own_limit = bool(self._context.settings.max_uncommitted_events)
        effect = (
            "The client reads only one batch at a time, which is slower, so that healthy events "
            "are rarely among them"
            if self._handlers is not None and not has_own_limit
            else "Events that were only read ahead count too, so healthy ones can be lost"
        )
        self._context.log.warning(
            "Nakadi's dead-letter mode is on for this subscription, so Nakadi skips events that "
            f"are uncommitted when several streams end. {effect}",
            policy=policy,
            advice="remove the subscription's annotations, and set NAKADION_ON_ERROR=dead_letter",
        )

    def _try(self, request: Callable[[], T]) -> T | None:
        return inquire(self._context, request, _QUESTION_SECS)


def _events_held(lookups: Lookups, subscription: Subscription) -> int:
    spans = {
        key: ("BEGIN", span.newest_available_offset)
        for name in subscription.event_types
        for key, span in lookups.ranges(name).items()
    }
    return sum(max(0, count) for count in lookups.distances(spans).values())
