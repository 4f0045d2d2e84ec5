"""The bridge's input, which is a copy of the stream application's orders, and its check."""

from collections import defaultdict

from dev.soak.streams.expected import KEYS, Verdict, by_key, records_of
from dev.soak.streams.topics import PARTITIONS, Topics
from nakadipy.local import LocalNakadi

BRIDGED = "bridged"
"""The name of the event type, and so of the bridge's topic."""


class Orders:
    """An event type of orders, and a subscription to it."""

    def __init__(self, nakadi: LocalNakadi) -> None:
        nakadi.create_event_type(BRIDGED, partitions=PARTITIONS)
        self.subscription_id = nakadi.subscribe(BRIDGED)
        self._nakadi = nakadi

    def publish(self, numbers: range) -> None:
        """Each key has one partition, so its orders must stay in sequence."""
        batches = defaultdict(list)
        for n in numbers:
            batches[partition_of(n)].append({"key": _key_of(n), "n": n})
        for partition, events in batches.items():
            self._nakadi.publish(BRIDGED, events, partition=str(partition))

    def are_committed(self) -> bool:
        return not self._nakadi.lag(self.subscription_id)


def check_copy(topics: Topics, verdict: Verdict) -> int:
    """Compare the bridge's topic with the orders, and return how many records it has."""
    expected = by_key((_key_of(n), [n]) for n in range(topics.orders))
    found = by_key((key, [event["n"]]) for key, event in topics.read(BRIDGED))
    verdict.check_output(BRIDGED, expected, found)
    return sum(map(len, found.values()))


def partition_of(n: int) -> int:
    """The nth order's partition in Nakadi."""
    return n % KEYS % PARTITIONS


def _key_of(n: int) -> str:
    _, key, _, _ = next(records_of(n))
    return key
