"""The order in which a stream gets the events of several partitions.

Nakadi reads through a Kafka consumer. That fetches a long run of each partition that has events,
and then hands the runs out one after another, a poll at a time. A backlog therefore comes one
partition at a time, while live traffic, whose runs are short, comes from all partitions.
"""

from collections import deque
from collections.abc import Mapping
from typing import TypeAlias

from nakadipy.local.event_types.log import PartitionLog

_EVENTS_PER_POLL = 500
_EVENTS_PER_RUN = 5000
"""Kafka fetches 1 MiB of compressed events, which for typical events is some thousands."""

Polled: TypeAlias = list[tuple[PartitionLog, int]]
"""The partitions that a poll has read, each with the last position that it read."""


class Fetcher:
    """One stream's reader of partitions. It deals in positions, and leaves events in their logs."""

    def __init__(self) -> None:
        self._runs: deque[tuple[PartitionLog, int]] = deque()
        """What is fetched and not yet polled: the partitions, and where each one's run ends."""

    def poll(self, read_through: Mapping[PartitionLog, int]) -> Polled:
        """Read on in these partitions, each from the position after the one that is given."""
        if polled := self._take(read_through):
            return polled
        self._runs.extend(
            (log, min(log.newest, position + _EVENTS_PER_RUN))
            for log, position in read_through.items()
            if position < log.newest
        )
        return self._take(read_through)

    def _take(self, read_through: Mapping[PartitionLog, int]) -> Polled:
        polled: Polled = []
        room = _EVENTS_PER_POLL
        while self._runs and room:
            log, end = self._runs[0]
            start = read_through.get(log, end)  # a partition that was taken away loses its run
            last = min(end, start + room)
            if last > start:
                polled.append((log, last))
                room -= last - start
            if last == end:
                self._runs.popleft()
        return polled
