"""Sees to it that a partition which Nakadi wants to move does leave this client in time.

Nakadi moves a partition once all that it has sent of it is committed, and goes on sending what it
had already fetched. If that takes a commit timeout, it closes the whole stream without a word. The
only sign of a hand-over is in the subscription's statistics.
"""

import time

from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.checks.lookups import partition_names
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.steering.assignment import Assignment
from nakadipy.subscription.steering.pace import Pace
from nakadipy.support.clock import LogThrottle

_EVENTS_FETCHED_AHEAD = 500  # by Nakadi, from Kafka
_SHARE_OF_TIMEOUT_TO_WAIT = 0.25
_HAND_OVER_WAIT_SECS = 1.0
_WAIT_FOR_NAKADI_SECS = 6.0


def explain_missed_hand_over(leaving: list[PartitionKey]) -> str:
    names = partition_names(leaving)
    return (
        f"Nakadi wanted to hand {names} to another consumer, but what it had sent was not all "
        "committed within the commit timeout, so it closed the stream. Commit held batches sooner, "
        "or lower NAKADION_MAX_UNCOMMITTED_EVENTS"
    )


def is_overdue(session: StreamSession, now: float) -> bool:
    """Whether a stream that was opened for a backlog has sent no line, not even a keep-alive."""
    since = session.silent_since
    return (
        session.plan.is_releasable
        and since is not None
        and now - since > 2 * session.plan.release_secs
    )


def _allowed_wait_secs(session: StreamSession, leaving: list[PartitionKey]) -> float:
    """How long to let a hand-over wait. It is longer if Nakadi seems to be the slow side."""
    is_held_up_here = any(key in leaving for key in session.partitions_at_work())
    secs = _HAND_OVER_WAIT_SECS if is_held_up_here else _WAIT_FOR_NAKADI_SECS
    return min(secs, session.plan.commit_timeout * _SHARE_OF_TIMEOUT_TO_WAIT)


class HandOvers:
    """Watches the hand-overs of one client's streams."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._throttle = LogThrottle()
        self._since: dict[StreamSession, float] = {}

    def could_be_slow(self, plan: StreamPlan) -> bool:
        return self._is_too_much(plan.uncommitted_limit + _EVENTS_FETCHED_AHEAD, plan)

    def observe(
        self, assignment: Assignment, sessions: list[StreamSession], *, has_held: bool
    ) -> None:
        now = time.monotonic()
        self._since = {
            session: self._since.get(session, now)
            for session in sessions
            if assignment.leaving(session.stream_id)
        }
        for session in sessions:
            self._report_if_unserved(session, assignment, now)
        for session, since in self._since.items():
            plan, leaving = session.plan, assignment.leaving(session.stream_id)
            if now - since >= plan.commit_timeout:
                session.discard(EndReason.HAND_OVER_MISSED, explain_missed_hand_over(leaving))
            elif session.is_leaving or now - since < _allowed_wait_secs(session, leaving):
                continue
            elif plan.is_releasable:
                session.give_back("another stream waits for one of its partitions")
            elif not has_held:  # giving up the stream would repeat the held batches
                most = plan.uncommitted_limit + _EVENTS_FETCHED_AHEAD
                if self._is_too_much(min(most, max(map(assignment.lag, leaving))), plan):
                    session.part()

    def _report_if_unserved(
        self, session: StreamSession, assignment: Assignment, now: float
    ) -> None:
        owned = assignment.owned_by(session.stream_id)
        if owned and is_overdue(session, now) and self._throttle.due():
            session.log.warning(
                "Nakadi has handed partitions to the stream, but sends nothing of them. It has "
                "missed the hand-over, and will find that out within the commit timeout",
                partitions=partition_names(owned),
            )

    def _is_too_much(self, events: int, plan: StreamPlan) -> bool:
        secs = events / plan.batch_limit * (self._pace.batch_secs or 0)
        return secs > plan.commit_timeout * _SHARE_OF_TIMEOUT_TO_WAIT
