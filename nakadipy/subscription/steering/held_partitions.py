"""Explains the wait for partitions that a stream still has although its consumer has ended.

Nakadi cannot be told that a consumer has gone. If events were outstanding, it keeps the consumer's
stream, with its share of the partitions, until the commit timeout. The statistics list that stream
like any other, and the only sign is that it commits nothing. A consumer that is slow, or whose
batch has yet to fill, looks the same until its next commit. So this module only informs, and the
client acts on none of it.
"""

import math
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass

from nakadipy.subscription.checks.lookups import partition_names
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.steering.assignment import Assignment

_FIRST_LOOK_SECS = 1.0  # by then Nakadi has dropped most of the streams that it drops at once
_LOOK_SECS = 2.0
_TIMEOUT_MARGIN_SECS = 5.0


@dataclass
class _Suspect:
    """A stream that has not been seen to commit.

    Attributes:
        timeout_at: When its commit timeout passes at the latest, if that is as long as ours.
        stored: The subscription's offsets at the last look, or None before the first.
    """

    timeout_at: float
    stored: Mapping[PartitionKey, str] | None = None


class HeldPartitions:
    """Watches the streams that were there before this client's, until each commits or ends.

    It does no I/O and is told the time. One thread may `suspect` while another does the rest.

    Attributes:
        look_at: When `observe` should next be called. Infinite if no stream is being watched.
        explanation: Which partitions are held and for how much longer, or None if none are.
        leaves_us_none: Whether this client's streams had no partition at the last look.
    """

    def __init__(self, commit_timeout: float) -> None:
        self.look_at = math.inf
        self.explanation: str | None = None
        self.leaves_us_none = False
        self._commit_timeout = commit_timeout
        self._listed: Set[str] = set()
        self._suspects: dict[str, _Suspect] = {}

    def suspect(self, streams: Set[str], now: float) -> None:
        """Watch those of the streams that are new. Call this before opening a stream."""
        for stream_id in streams - self._listed:
            self._suspects[stream_id] = _Suspect(now + self._commit_timeout)
            self.look_at = min(self.look_at, now + _FIRST_LOOK_SECS)
        self._listed = streams

    def observe(
        self,
        assignment: Assignment | None,
        stored: Mapping[PartitionKey, str] | None,
        ours: Collection[str],
        now: float,
    ) -> None:
        """Judge the watched streams. An answer that Nakadi did not give is None."""
        held: list[PartitionKey] = []
        timeout_at = now
        for stream_id, suspect in self._suspects.copy().items():
            if stream_id in ours or now > suspect.timeout_at + _TIMEOUT_MARGIN_SECS:
                del self._suspects[stream_id]
            elif assignment is not None and stored is not None:
                owned, before = assignment.owned_by(stream_id), suspect.stored
                behind = [key for key in owned if assignment.lag(key)]
                has_committed = before and any(before.get(key) != stored.get(key) for key in owned)
                suspect.stored = stored
                if has_committed or not behind:
                    del self._suspects[stream_id]
                elif before is not None:
                    held += behind
                    timeout_at = max(timeout_at, suspect.timeout_at)
        self.leaves_us_none = assignment is not None and assignment.streams.isdisjoint(ours)
        self.explanation = _explain(held, timeout_at - now) if held else None
        self.look_at = now + _LOOK_SECS if self._suspects else math.inf


def _explain(held: list[PartitionKey], secs_left: float) -> str:
    return (
        f"another stream has {partition_names(held)} and commits nothing. If its consumer has "
        "ended, Nakadi frees the partitions at the commit timeout, within about "
        f"{max(1, round(secs_left))} s, and then sends the uncommitted events again"
    )
