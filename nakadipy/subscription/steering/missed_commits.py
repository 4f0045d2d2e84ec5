"""Notices a stream that has missed a commit.

Now and then Nakadi stores a commit, but the part of it that serves the stream never hears of it, or
of any later one on that partition. That part believes that the uncommitted limit is reached, and
sends no more events until the commit timeout. Committing again does not help. A new stream does.

The sign is a stream that has delivered at least as many events as its limit, has had them all
committed, and then sends none, although the statistics twice show more on its partitions.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.checks.lookups import partition_name
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.steering.assignment import Assignment

_LOOK_SECS = 3.0
_LOOKS_PER_LULL = 3
_ADVICE = "This is a fault of the server's, and no event is lost or repeated"


@dataclass
class _Watch:
    received: deque[tuple[float, int]]
    """How many events the stream had delivered by which time, back to a commit timeout ago."""
    quiet_since: float = math.inf
    look_at: float = math.inf
    looks: int = 0
    suspects: set[PartitionKey] = field(default_factory=set)


class MissedCommits:
    """Watches one client's streams for the sign of a missed commit.

    Args:
        is_compacted: Says whether an event type may have tombstones. They count in the lag for
            ever, but are never sent.
    """

    def __init__(self, is_compacted: Callable[[str], bool]) -> None:
        self._is_compacted = is_compacted
        self._watches: dict[StreamSession, _Watch] = {}

    @property
    def look_at(self) -> float:
        """When the statistics are next needed."""
        return min((watch.look_at for watch in self._watches.values()), default=math.inf)

    def watch(self, sessions: list[StreamSession], *, is_reading: bool) -> None:
        """Note how long each stream has been quiet, and when to ask for the statistics.

        Quiet counts only while the client `is_reading`. Otherwise events may wait in the socket.
        """
        now = time.monotonic()
        for session in sessions:
            if session not in self._watches:
                self._watches[session] = _Watch(deque([(now, 0)]))
        for session, watch in list(self._watches.items()):
            received, plan = watch.received, session.plan
            if received[-1][1] != session.ledger.received:
                received.append((now, session.ledger.received))
            while len(received) > 1 and received[1][0] < now - plan.commit_timeout:
                received.popleft()
            could_be_at_limit = received[-1][1] - received[0][1] >= plan.uncommitted_limit
            if session.ending is not None:
                if could_be_at_limit and session.has_run_dry:
                    watch.look_at = min(watch.look_at, now)
                else:
                    del self._watches[session]
            elif (since := session.quiet_since if is_reading else math.inf) != watch.quiet_since:
                watch.quiet_since, watch.looks, watch.suspects = since, 0, set()
                watch.look_at = since + _LOOK_SECS if could_be_at_limit else math.inf

    def observe(self, assignment: Assignment | None) -> None:
        """Take the statistics, or None if they could not be read."""
        now = time.monotonic()
        for session, watch in list(self._watches.items()):
            if now < watch.look_at:
                continue
            if session.ending is not None:
                del self._watches[session]
                if assignment is not None:
                    self._explain_end(session, assignment)
                continue
            watch.looks += 1
            watch.look_at = now + _LOOK_SECS if watch.looks < _LOOKS_PER_LULL else math.inf
            if assignment is None or session.quiet_since != watch.quiet_since:
                continue
            owned = assignment.owned_by(session.stream_id)
            behind = {key for key in owned if self._has_events(key, session, assignment)}
            if confirmed := behind & watch.suspects:
                detail = _explanation(min(confirmed), assignment)
                session.discard(EndReason.COMMIT_MISSED, detail)
            elif not any(map(assignment.lag, owned)):
                watch.look_at = math.inf
            watch.suspects = behind

    def _explain_end(self, session: StreamSession, assignment: Assignment) -> None:
        """Log a missed commit of a releasable stream, which Nakadi has closed for being quiet."""
        key = session.last_partition
        if key is not None and self._has_events(key, session, assignment):
            session.log.warning("the stream had stalled", detail=_explanation(key, assignment))

    def _has_events(self, key: PartitionKey, session: StreamSession, lags: Assignment) -> bool:
        # Less than a batch may rightly wait for the flush timeout.
        lag, plan = lags.lag(key), session.plan
        if lag < max(2, plan.batch_limit):
            return False
        return lag > plan.uncommitted_limit or not self._is_compacted(key[0])


def _explanation(key: PartitionKey, assignment: Assignment) -> str:
    return (
        f"Nakadi has missed a commit: it sent no more events, although all were committed and "
        f"{assignment.lag(key):,} more wait on {partition_name(key)}. {_ADVICE}"
    )
