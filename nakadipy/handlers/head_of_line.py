"""Warns of head-of-line blocking: a slow partition using up what all partitions share."""

import math
import time

from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.session import StreamSession
from nakadipy.support.clock import LogThrottle

_LASTING_SECS = 1.0
_USES_UP_THE_LIMIT = "uses up the uncommitted limit"


class HeadOfLineBlocking:
    """Notices when the uncommitted limit or full queues keep some partitions without work."""

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._since = math.inf
        self._throttle = LogThrottle()

    def check(self, session: StreamSession, *, queues_full: bool) -> None:
        plan, now = session.plan, time.monotonic()
        if session.partition_count == 1 or self._context.settings.max_events_per_sec:
            return
        if plan.is_releasable or len(self._context.sessions.current) > 1:
            return  # the partitions that wait are given streams of their own
        partitions = list(session.ledger.partitions.copy().values())
        busy = [progress for progress in partitions if progress.unfinished]
        is_at_limit = session.ledger.uncommitted > plan.uncommitted_limit - plan.batch_limit
        # With only one partition seen so far, the others may never have had their turn.
        others_wait = len(busy) == 1 or 0 < len(busy) < len(partitions)
        if not ((queues_full or is_at_limit) and others_wait):
            self._since = math.inf
            return
        self._since = min(self._since, now)
        if now - self._since < _LASTING_SECS or not self._throttle.due():
            return
        slowest = max(busy, key=lambda progress: progress.unfinished)
        limit = "WORKER_BUFFER_SIZE and _BYTES" if queues_full else "MAX_UNCOMMITTED_EVENTS"
        session.log.warning(
            f"a slow partition {'fills the queues' if queues_full else _USES_UP_THE_LIMIT}, "
            "which holds up any other partition",
            event_type=slowest.key[0],
            partition=slowest.key[1],
            waiting_events=slowest.unfinished,
            advice=f"make the handler faster, start more consumers, or raise NAKADION_{limit}",
        )
