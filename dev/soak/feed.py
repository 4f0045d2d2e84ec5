"""Publishes numbered events, and has the broker forget those that are committed."""

from nakadipy.local import LocalNakadi

PARTITIONS = 8
BATCH_LIMIT = 100

_EVENT = b'{"n":%d,"note":"as long as a small business event, give or take a field or two"}'
_MAX_BACKLOG_EVENTS = 400_000


class Feed:
    """The soak's publisher. It appends to the broker's logs directly.

    Parsing each event would take CPU time from the consumers.
    """

    def __init__(self, nakadi: LocalNakadi, events: int) -> None:
        nakadi.create_event_type("soak", partitions=PARTITIONS)
        self.subscription_id = nakadi.subscribe("soak")
        self.per_partition = -(-events // (PARTITIONS * BATCH_LIMIT)) * BATCH_LIMIT
        self.total = self.per_partition * PARTITIONS
        self.peak_bytes = 0
        self._nakadi = nakadi
        self._broker = nakadi._broker
        self._logs = self._broker.event_type("soak").logs
        for log in self._logs.values():
            log.is_pinned = True
        self._published_each = 0
        self._moved_at: dict[str, float] = {}

    @property
    def backlog(self) -> int:
        return self._nakadi.lag(self.subscription_id)

    @property
    def committed(self) -> int:
        return self._published_each * PARTITIONS - self.backlog

    def publish_up_to(self, share: float) -> bool:
        """False if the consumers are too far behind for all of that."""
        wanted = int(share * self.per_partition) // BATCH_LIMIT * BATCH_LIMIT
        while self._published_each < wanted and self.backlog < _MAX_BACKLOG_EVENTS:
            self._publish_a_batch_each()
        self.peak_bytes = max(self.peak_bytes, sum(log.size_bytes for log in self._logs.values()))
        return self._published_each >= wanted

    def forget_committed(self, now: float) -> None:
        with self._broker.changed:
            for slot in self._broker.subscription(self.subscription_id).slots.values():
                if slot.committed >= min(slot.log.oldest, slot.log.newest):
                    self._moved_at[slot.log.partition] = now
                slot.log.forget_through(slot.committed)

    def standstill(self, now: float) -> float:
        """For how long the slowest partition has had events waiting and no commit."""
        return now - min(self._moved_at.values(), default=now)

    def _publish_a_batch_each(self) -> None:
        self._broker.append(
            (log, _EVENT % (int(partition) * self.per_partition + self._published_each + index))
            for partition, log in self._logs.items()
            for index in range(BATCH_LIMIT)
        )
        self._published_each += BATCH_LIMIT
