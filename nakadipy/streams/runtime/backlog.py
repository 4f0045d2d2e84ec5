"""Input that a test has sent, but that is not to reach the tasks yet."""

from collections import deque
from collections.abc import Callable, Collection, Mapping

from nakadipy.kafka.messages import Message, TopicPartition


class Backlog:
    """The records that wait on each held topic, by their origin.

    On a topic of Kafka's own an origin is a partition, whose records count as written but unread.
    On an endpoint's it is a partition of the system outside, whose records are yet to be copied.

    Args:
        written: How many records the tasks have been given on each partition.
    """

    def __init__(
        self, written: Mapping[TopicPartition, int], partition_count: Callable[[str], int]
    ) -> None:
        self._written = written
        self._partition_count = partition_count
        self._waiting: dict[str, dict[str, deque[Message]]] = {}
        self._in_kafka: set[str] = set()
        self._caught_up: dict[str, dict[str, int]] = {}

    @property
    def topics(self) -> Collection[str]:
        return self._waiting.keys()

    def hold(self, topic: str, *, is_in_kafka: bool) -> None:
        self._waiting.setdefault(topic, {})
        if is_in_kafka:
            self._in_kafka.add(topic)

    def release(self, topic: str) -> None:
        del self._waiting[topic]

    def add(self, message: Message, origin: str) -> None:
        self._waiting[message.topic].setdefault(origin, deque()).append(message)

    def origins(self, topic: str) -> list[str]:
        return sorted(self._waiting[topic], key=lambda name: (len(name), name))

    def take(self, topic: str, origin: str, most: int | None) -> list[Message]:
        queue = self._waiting[topic].get(origin, deque())
        return [
            queue.popleft() for _ in range(len(queue) if most is None else min(most, len(queue)))
        ]

    def waits_in_kafka(self, topic: str, partition: int) -> int:
        """How many records of a partition are written but unread."""
        waiting = self._waiting.get(topic, {}) if topic in self._in_kafka else {}
        return len(waiting.get(str(partition), ()))

    def ends(self, topic: str) -> list[int]:
        numbers = range(self._partition_count(topic))
        return [self._written[topic, it] + self.waits_in_kafka(topic, it) for it in numbers]

    def copied(self, topic: str, survey: int) -> dict[str, int]:
        """For each origin of an endpoint's topic, the last survey at which nothing of it waited."""
        caught_up, waiting = self._caught_up.setdefault(topic, {}), self._waiting.get(topic, {})
        for origin in {"0", *caught_up, *waiting}:
            caught_up[origin] = 0 if waiting.get(origin) else survey
        return dict(caught_up)
