"""Tells a few bad events from an outage, by how many fail with no success in between."""

from collections.abc import Hashable, Iterable


class CircuitBreaker:
    """Refuses to let events be set aside once `limit` of them have failed in a row.

    It follows one run of failures for each partition and one for all together, and either can reach
    the limit. A run holds events rather than a count, so that an event that comes again is not
    counted again. A limit of 0 turns the breaker off.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._overall: set[Hashable] = set()
        self.by_partition: dict[Hashable, set[Hashable]] = {}

    def admit(self, partition: Hashable, event: Hashable) -> bool:
        """Count a failed event, and say whether it may be set aside."""
        if not self._limit:
            return True
        streaks = (self._overall, self.by_partition.setdefault(partition, set()))
        if any(len(streak) >= self._limit and event not in streak for streak in streaks):
            return False
        for streak in streaks:
            streak.add(event)
        return True

    def withdraw(self, partition: Hashable, events: Iterable[Hashable]) -> None:
        """These were admitted, but will be tried again after all."""
        for event in events:
            self._overall.discard(event)
            self.by_partition.get(partition, set()).discard(event)

    def succeeded(self, partition: Hashable) -> None:
        self._overall.clear()
        self.by_partition.pop(partition, None)
        self.by_partition.pop(None, None)  # lines of no known partition
