"""What a subscription had left to read at one moment, and how much of that still is."""

from collections.abc import Mapping
from typing import Self

from nakadipy.model import SubscriptionId
from nakadipy.resources import PartitionRange
from nakadipy.subscription.catch_up.tombstones import without_events
from nakadipy.subscription.checks.lookups import Lookups, by_event_type, partition_name
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.ledger import PartitionKey


class Backlog:
    """The offset that each partition has to reach. One thread at a time may use it.

    That is the partition's newest offset at the start. It is lowered if what lies before it turns
    out to have expired, or to be only tombstones.
    """

    def __init__(
        self,
        context: ClientContext,
        lookups: Lookups,
        subscription_id: SubscriptionId,
        ranges: Mapping[PartitionKey, PartitionRange],
    ) -> None:
        self.subscription_id = subscription_id
        self._context = context
        self._lookups = lookups
        self._ranges = dict(ranges)
        self._ends = {key: span.newest_available_offset for key, span in ranges.items()}
        self._distances: dict[tuple[PartitionKey, str, str], int] = {}
        self._followed_by_event: dict[PartitionKey, str] = {}

    @classmethod
    def of(cls, context: ClientContext, lookups: Lookups, subscription_id: SubscriptionId) -> Self:
        """The backlog now, on the partitions that the settings name, or else on all."""
        chosen = context.settings.partitions
        ranges = {
            key: span
            for event_type in lookups.definition(subscription_id).event_types
            for key, span in lookups.ranges(event_type).items()
            if not chosen or partition_name(key) in chosen
        }
        return cls(context, lookups, subscription_id, ranges)

    @property
    def partitions(self) -> set[PartitionKey]:
        return set(self._ends)

    def left_after(self, offsets: Mapping[PartitionKey, str]) -> dict[PartitionKey, int]:
        """The positions from each offset to its partition's end, for those that have any left."""
        asked = {key: (key, offsets[key], self._ends[key]) for key in offsets.keys() & self._ends}
        known = self._distances
        new = {key: question[1:] for key, question in asked.items() if question not in known}
        known = known | {asked[key]: left for key, left in self._lookups.distances(new).items()}
        self._distances = {
            question: left
            for question, left in known.items()
            if question[0] not in asked or question == asked[question[0]]
        }
        return {key: known[question] for key, question in asked.items() if known[question] > 0}

    def drop_expired(self, offsets: Mapping[PartitionKey, str]) -> set[PartitionKey]:
        """End the partitions at their offset whose remaining events have all expired.

        Returns the others on which events after the offset have expired since the last call.
        """
        lookups, ranges = self._lookups, self._ranges.copy()
        for event_type, _ in by_event_type(set(offsets)):
            ranges |= lookups.ranges(event_type)
        left, overtaken = self.left_after(offsets), set()
        for key, expired in lookups.expired_after(offsets, ranges).items():
            if expired >= left.get(key, 0):
                self._end_at(key, offsets[key], expired)
            elif self._ranges[key].oldest_available_offset != ranges[key].oldest_available_offset:
                overtaken.add(key)
        self._ranges = ranges  # last, so that a request that fails hides nothing from the next call
        return overtaken

    def drop_tombstones(self, offsets: Mapping[PartitionKey, str]) -> None:
        """End the partitions at their offset that have only tombstones after it.

        That takes a few seconds if there are any.
        """
        lookups, left = self._lookups, self.left_after(offsets)
        unknown = {key for key in left if self._followed_by_event.get(key) != offsets[key]}
        for event_type, keys in by_event_type(unknown):
            if lookups.cleanup_policy(event_type) == "delete":
                continue
            expired = lookups.expired_after({key: offsets[key] for key in keys}, self._ranges)
            starts = {key[1]: "BEGIN" if key in expired else offsets[key] for key in keys}
            positions = sum(left[key] - expired.get(key, 0) for key in keys)
            ended = without_events(lookups.connector, event_type, starts, positions)
            for key in keys:
                if key[1] in ended:
                    self._end_at(key, offsets[key], expired.get(key, 0))
                else:
                    self._followed_by_event[key] = offsets[key]

    def _end_at(self, key: PartitionKey, offset: str, expired: int) -> None:
        self._ends[key] = offset
        if expired:  # the run may be over before a stream has a line of this partition
            self._context.checks.expiry.report(key, expired, offset)
