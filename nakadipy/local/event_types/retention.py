"""Which events the broker forgets: those past their time, and the oldest when it is too full."""

import heapq
from collections import Counter
from collections.abc import Iterable
from itertools import repeat

from nakadipy.local.event_types.event_type import EventType
from nakadipy.local.event_types.log import PartitionLog

DEFAULT_MAX_BYTES = 256 * 1024 * 1024

_OVERHEAD_BYTES = 64
"""What keeping an event costs beyond its text. Uncounted, tiny events would outgrow any limit."""


def expire(event_types: Iterable[EventType], now: float) -> None:
    for event_type in event_types:
        for log in _bounded([event_type]):
            log.forget_through(log.last_before(now - event_type.retention_secs))


def trim(event_types: Iterable[EventType], max_bytes: int) -> int:
    """Forget the oldest events until all fit into `max_bytes`, and return how many that took."""
    logs = _bounded(event_types)
    excess = sum(log.size_bytes + log.count * _OVERHEAD_BYTES for log in logs) - max_bytes
    if excess <= 0:
        return 0
    dropped = Counter[PartitionLog]()
    in_order = (zip(log.entries(), repeat(log)) for log in logs)
    for (_, event), log in heapq.merge(*in_order, key=lambda pair: pair[0][0]):
        dropped[log] += 1
        excess -= len(event) + _OVERHEAD_BYTES
        if excess <= 0:
            break
    for log, count in dropped.items():
        log.forget_through(log.oldest + count - 1)
    return dropped.total()


def _bounded(event_types: Iterable[EventType]) -> list[PartitionLog]:
    return [log for each in event_types for log in each.logs.values() if not log.is_pinned]
