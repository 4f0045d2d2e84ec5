"""The event types and their events, within the bounds of retention."""

import heapq
import itertools
from collections.abc import Iterable

from nakadipy.local.event_types import retention
from nakadipy.local.event_types.event_type import MAX_PARTITIONS, EventType
from nakadipy.local.event_types.log import PartitionKey, PartitionLog
from nakadipy.local.json_text import UNREADABLE
from nakadipy.local.problems import ProblemError


class Store:
    """All event types, by name. It has no lock of its own, because the broker's guards it."""

    def __init__(self, max_bytes: int) -> None:
        self.event_types: dict[str, EventType] = {}
        self._max_bytes = max_bytes
        self._serials = itertools.count()
        self._has_overflowed = False

    def event_type(self, name: str, *, status: int = 404) -> EventType:
        if name not in self.event_types:
            raise ProblemError(status, f'EventType "{name}" does not exist.')
        return self.event_types[name]

    def add(self, event_type: EventType) -> None:
        if self.event_types.setdefault(event_type.name, event_type) is not event_type:
            raise ProblemError(409, f"EventType {event_type.name} already exists.")

    def append(
        self, events: Iterable[tuple[PartitionLog, bytes]], now: float, reader: str | None
    ) -> None:
        for log, event in events:
            log.append(event, now, next(self._serials), reader)
        if retention.trim(self.event_types.values(), self._max_bytes) and not self._has_overflowed:
            self._has_overflowed = True
            _warn_of_overflow(self._max_bytes)

    def events(self, name: str) -> list[bytes]:
        entries = (log.entries() for log in self.event_type(name).logs.values())
        events = [event for _, event in heapq.merge(*entries) if event]  # a tombstone is empty
        if UNREADABLE in events:
            number = events.index(UNREADABLE) + 1
            raise ProblemError(500, f"Event {number} of {name} does not fit its Avro schema")
        return events

    def logs_for_subscription(self, names: list[str]) -> dict[PartitionKey, PartitionLog]:
        if missing := [f"'{name}'" for name in names if name not in self.event_types]:
            raise ProblemError(
                422, f"Failed to create subscription, event type(s) not found: {', '.join(missing)}"
            )
        logs = [log for name in names for log in self.event_types[name].logs.values()]
        if len(logs) > MAX_PARTITIONS:
            raise ProblemError(
                422,
                f"total partition count for subscription is {len(logs)}, "
                f"but the maximum partition count is {MAX_PARTITIONS}",
            )
        return {(log.event_type, log.partition): log for log in logs}


def _warn_of_overflow(max_bytes: int) -> None:
    # Imported late, as structlog would double the time that a start takes.
    from nakadipy.support.logs import Logger

    Logger("nakadipy.local").warning(
        "the embedded Nakadi is full, and from now on forgets its oldest events",
        max_bytes=max_bytes,
    )
