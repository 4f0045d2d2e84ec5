"""Fills the topics that the contenders read."""

import random
import time
from collections.abc import Iterable, Iterator

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from dev.benchmarks.consumer import tape
from nakadipy.streams.state.layouts import stamped

PARTITIONS = 4
ORDERS = 2_000_000
HOT_KEYS = 1000
UPDATES = 400_000
RESTORED = 2_000_000


class Inputs:
    """Creates, fills and deletes the benchmark's topics on one broker."""

    def __init__(self, address: str) -> None:
        self._config = {"bootstrap.servers": address, "log_level": 0}
        self._admin = AdminClient(self._config)

    def create(self, topic: str, partitions: int = PARTITIONS, config: dict | None = None) -> str:
        self._admin.create_topics([NewTopic(topic, partitions, config=config or {})])[
            topic
        ].result()
        return topic

    def delete_all_of(self, name: str) -> None:
        """Delete the topics named with `name`, or their compaction would disturb the next run."""
        topics = [topic for topic in self._admin.list_topics(timeout=30).topics if name in topic]
        for deletion in self._admin.delete_topics(topics).values() if topics else ():
            deletion.result()

    def orders(self, topic: str) -> None:
        chance = random.Random(1)
        orders = [tape.order(number, chance) for number in range(2000)]
        pairs = (
            (b"customer-%d" % chance.randrange(HOT_KEYS), orders[n % 2000]) for n in range(ORDERS)
        )
        self.fill(self.create(topic), pairs)

    def growing_keys(self, topic: str, sizes: Iterable[int]) -> list[tuple[int, int]]:
        """Fill a topic with new keys up to each size, each time followed by random updates.

        Return the span of records to time within each run of updates.
        """
        spans: list[tuple[int, int]] = []

        def numbers() -> Iterator[int]:
            chance, known = random.Random(1), 0
            for size in sizes:
                yield from range(known, size)
                start = size + UPDATES * len(spans)
                spans.append((start + UPDATES // 10, start + UPDATES))
                yield from (chance.randrange(size) for _ in range(UPDATES))
                known = size

        # Scattered, because keys in their sorted order would flatter RocksDB.
        pairs = ((b"key-%016x" % (n * 0x9E3779B97F4A7C15 % 2**64), b"1") for n in numbers())
        self.fill(self.create(topic, 1), pairs)
        return spans

    def changelog(self, topic: str) -> None:
        chance = random.Random(1)
        pairs = (
            (b"key-%016x" % chance.getrandbits(64), stamped(chance.randbytes(46).hex().encode(), 0))
            for _ in range(RESTORED)
        )
        self.fill(self.create(topic, config={"cleanup.policy": "compact"}), pairs)

    def fill(self, topic: str, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        own = {"compression.type": "lz4", "linger.ms": 50, "partitioner": "murmur2_random"}
        producer = Producer(self._config | own | {"enable.idempotence": True, "max.in.flight": 1})
        began_ms = int(time.time() - 86_400) * 1000
        for number, (key, value) in enumerate(pairs):
            producer.produce(topic, value, key, timestamp=began_ms + number)
            if number % 10_000 == 0:
                while len(producer) > 50_000:
                    producer.poll(0.01)
        if producer.flush(120):
            raise RuntimeError(f"{topic} could not be filled")
