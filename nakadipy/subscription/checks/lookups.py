"""The questions that a client's checks put to Nakadi, beyond what any connector can answer."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from nakadipy.connector import HttpConnector
from nakadipy.connector.admin.cursor_arithmetic import CursorArithmetic
from nakadipy.connector.http.api import path
from nakadipy.model import SubscriptionId
from nakadipy.resources import PartitionRange, Subscription
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.steering.assignment import Assignment
from nakadipy.support.text import first_few


class Lookups:
    """Reads a subscription's definition and positions, by partition. Any thread may use it.

    Every method but `definition` retries passing faults, within the thread's `RequestScope`.
    """

    def __init__(self, connector: HttpConnector) -> None:
        self.connector = connector
        self._arithmetic = CursorArithmetic(connector.api)
        self._definition: Subscription | None = None
        self._cleanup_policies: dict[str, str] = {}

    def definition(self, subscription_id: SubscriptionId) -> Subscription:
        """The subscription, which is read only once: its owner and event types cannot change.

        Every check begins with this. It gets one try, so that a Nakadi which answers nothing but
        streams and commits holds no stream up.
        """
        known = self._definition
        if known is None or known.id != subscription_id:
            target = path("subscriptions", subscription_id)
            known = self.connector.api.ask_once(
                Subscription, "GET", target, "read the subscription"
            )
            self._definition = known
        return known

    def cleanup_policy(self, event_type: str) -> str:
        """`delete`, `compact` or `compact_and_delete`. It is read only once."""
        if event_type not in self._cleanup_policies:
            policy = self.connector.event_types.get(event_type).cleanup_policy
            self._cleanup_policies[event_type] = policy or "delete"
        return self._cleanup_policies[event_type]

    def stored(self, subscription_id: SubscriptionId) -> dict[PartitionKey, str]:
        """The committed offset of each partition. There are none before the first stream."""
        cursors = self.connector.cursors.get(subscription_id)
        return {(cursor.event_type, cursor.partition): cursor.offset for cursor in cursors}

    def ranges(self, event_type: str) -> dict[PartitionKey, PartitionRange]:
        found = self.connector.event_types.partitions(event_type)
        return {(event_type, each.partition): each for each in found}

    def owners(self, subscription_id: SubscriptionId) -> dict[PartitionKey, str | None]:
        """The id of the stream that has each partition, if any has."""
        partitions = Assignment(self.connector.subscriptions.stats(subscription_id)).partitions
        return {key: info.stream_id for key, info in partitions.items()}

    def distances(self, spans: Mapping[PartitionKey, tuple[str, str]]) -> dict[PartitionKey, int]:
        """For each `(start, end)`, the positions after `start` and through `end`."""
        found = {key: 0 for key, (start, end) in spans.items() if start == end}
        for event_type, keys in by_event_type(spans.keys() - found.keys()):
            questions = [(key[1], *spans[key]) for key in keys]
            found.update(zip(keys, self._arithmetic.distances(event_type, questions), strict=True))
        return found

    def expired_after(
        self, offsets: Mapping[PartitionKey, str], ranges: Mapping[PartitionKey, PartitionRange]
    ) -> dict[PartitionKey, int]:
        """How many events have expired after each offset, for the partitions where any have."""
        spans = {
            key: (offset, ranges[key].oldest_available_offset)
            for key, offset in offsets.items()
            if key in ranges and offset != ranges[key].newest_available_offset
        }
        # The oldest event is at the end of the span, and has not expired.
        return {key: count - 1 for key, count in self.distances(spans).items() if count > 1}

    def next_offset(self, key: PartitionKey, offset: str) -> str:
        return self._arithmetic.shifted(key[0], [(key[1], offset, 1)])[0]


def by_event_type(keys: set[PartitionKey]) -> Iterator[tuple[str, list[PartitionKey]]]:
    for event_type, group in groupby(sorted(keys), key=lambda key: key[0]):
        yield event_type, list(group)


def partition_name(key: PartitionKey) -> str:
    """A partition as the settings and the commands spell it."""
    return ":".join(key)


def partition_names(keys: Iterable[PartitionKey]) -> str:
    """Partitions as a list for a message, which names only the first few."""
    return first_few([partition_name(key) for key in sorted(keys)])
