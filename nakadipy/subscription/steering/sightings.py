"""What successive readings of the statistics tell of the partitions that others have."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.steering.assignment import Assignment

_JUST_NOW_SECS = 6.0


@dataclass
class _Sighting:
    owner: str | None
    lag: int
    still_since: float
    ours_at: float = -math.inf


class Sightings:
    """Finds the partitions that wait their turn on another consumer's stream.

    The statistics do not say which partition a stream is sending. One whose lag stands still while
    a neighbour's falls is not being sent, and nor is one that this client has only just let go.
    """

    def __init__(self) -> None:
        self._seen: dict[PartitionKey, _Sighting] = {}

    def observe(self, assignment: Assignment, ours: Collection[str], now: float) -> None:
        for key, info in assignment.partitions.items():
            lag = assignment.lag(key)
            seen = self._seen.setdefault(key, _Sighting(info.stream_id, lag, now))
            if info.stream_id in ours:
                seen.ours_at = -math.inf if info.state == "reassigning" else now
            elif info.stream_id == seen.owner and lag < seen.lag:
                seen.ours_at = -math.inf
            if info.stream_id != seen.owner or lag < seen.lag:
                seen.still_since = now
            seen.owner, seen.lag = info.stream_id, lag

    def waiting_with(
        self, streams: Collection[str], still_secs: float, now: float
    ) -> list[PartitionKey]:
        by_stream: dict[str, dict[PartitionKey, _Sighting]] = defaultdict(dict)
        for key, seen in self._seen.items():
            if seen.owner is not None and seen.owner in streams:
                by_stream[seen.owner][key] = seen
        waiting = []
        for partitions in by_stream.values():
            moved_at = max(seen.still_since for seen in partitions.values())
            waiting += [
                key
                for key, seen in partitions.items()
                if moved_at - seen.still_since >= still_secs
                or (len(partitions) > 1 and now - seen.ours_at <= _JUST_NOW_SECS)
            ]
        return waiting
