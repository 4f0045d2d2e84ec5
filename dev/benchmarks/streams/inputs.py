"""Fills the topics that the contenders read."""

import gzip
import itertools
import random
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from dev import ROOT
from dev.benchmarks.streams.contenders import PARTITIONS, TABLE_TOPIC
from nakadipy.streams.state.layouts import stamped

FLIGHTS_TOPIC = "bench-flights"
FLIGHTS = 4_000_000
HOT_KEYS = 1000
UPDATES = 800_000
RESTORER = "bench-restore"
RESTORED = 2_000_000
_COMPACTED = {"cleanup.policy": "compact"}

Pairs = Iterable[tuple[bytes, bytes]]


def counter_of(keys: int) -> str:
    """The id of the application whose changelog has that many keys."""
    return f"bench-{keys}-keys"


def changelog_of(application_id: str) -> str:
    return f"{application_id}-counts-changelog"


def keyed_flights() -> Iterator[tuple[bytes, bytes]]:
    """The example flights, over and over, each under a random one of the hot keys."""
    lines = gzip.decompress((ROOT / "examples/data/flights.jsonl.gz").read_bytes()).splitlines()
    chance = random.Random(1)
    return ((b"key-%d" % chance.randrange(HOT_KEYS), line) for line in itertools.cycle(lines))


def _scattered_key(number: int) -> bytes:
    """Keys in their sorted order would flatter RocksDB."""
    return b"key-%016x" % (number * 0x9E3779B97F4A7C15 % 2**64)


class Inputs:
    """Creates, fills and deletes the benchmark's topics on one broker.

    The `provide` methods leave a topic as it is if an earlier run has filled it.
    """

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
        self._delete([topic for topic in self._topics() if name in topic])

    @contextmanager
    def application(self, name: str) -> Iterator[None]:
        """Create an application's output topic, and afterwards delete what it has left."""
        self._forget(name)  # a run that was interrupted could not
        self.create(f"{name}-out")
        try:
            yield
        finally:
            self._forget(name)

    def size(self, topic: str) -> int:
        """The sum of the partitions' end offsets, which is 0 if there is no such topic."""
        if (found := self._topics().get(topic)) is None:
            return 0
        latest = {TopicPartition(topic, number): OffsetSpec.latest() for number in found.partitions}
        return sum(end.result().offset for end in self._admin.list_offsets(latest).values())

    def provide_flights(self) -> None:
        self._provide(FLIGHTS_TOPIC, FLIGHTS, keyed_flights())

    def provide_gates(self) -> None:
        """A row for each hot key. They are older than the flights, so that every flight joins."""
        rows = ((b"key-%d" % n, b'{"gate":"B%d","terminal":2}' % n) for n in range(HOT_KEYS))
        self._provide(TABLE_TOPIC, HOT_KEYS, rows, config=_COMPACTED, age_days=30)

    def provide_counts(self, keys: int) -> None:
        """A changelog in which that many keys have a count, and an input that picks among them."""
        name, chance, one = counter_of(keys), random.Random(1), stamped(b"1", 0)
        counts = ((_scattered_key(number), one) for number in range(keys))
        self._provide(changelog_of(name), keys, counts, partitions=1, config=_COMPACTED)
        updates = ((_scattered_key(chance.randrange(keys)), b"1") for _ in range(UPDATES))
        self._provide(f"{name}-in", UPDATES, updates, partitions=1)

    def provide_changelog(self) -> None:
        chance = random.Random(1)
        pairs = (
            (b"key-%016x" % chance.getrandbits(64), stamped(chance.randbytes(46).hex().encode(), 0))
            for _ in range(RESTORED)
        )
        self._provide(changelog_of(RESTORER), RESTORED, pairs, config=_COMPACTED)
        self._provide(f"{RESTORER}-in", 0, ())

    def fill(self, topic: str, pairs: Pairs, age_days: int = 1) -> None:
        """Write the pairs with timestamps that are a millisecond apart."""
        own = {"compression.type": "lz4", "linger.ms": 50, "partitioner": "murmur2_random"}
        producer = Producer(self._config | own | {"enable.idempotence": True, "max.in.flight": 1})
        began_ms = int(time.time() - 86_400 * age_days) * 1000
        for number, (key, value) in enumerate(pairs):
            producer.produce(topic, value, key, timestamp=began_ms + number)
            if number % 10_000 == 0:
                while len(producer) > 50_000:
                    producer.poll(0.01)
        if producer.flush(120):
            raise RuntimeError(f"{topic} could not be filled")

    def _provide(
        self,
        topic: str,
        records: int,
        pairs: Pairs,
        *,
        partitions: int = PARTITIONS,
        config: dict | None = None,
        age_days: int = 1,
    ) -> None:
        if topic in self._topics():
            if self.size(topic) >= records:
                return
            self._delete([topic])
        print(f"filling {topic} with {records:,} records", file=sys.stderr)
        self.create(topic, partitions, {"retention.ms": "-1"} | (config or {}))
        self.fill(topic, itertools.islice(pairs, records), age_days)

    def _forget(self, name: str) -> None:
        """Delete an application's offsets and topics, except those that were provided for it."""
        topics = {topic for topic in self._topics() if name in topic}
        if (source := f"{name}-in") in topics:
            topics -= {source, changelog_of(name)}
            self._delete_group(name)
        self._delete(list(topics))

    def _delete_group(self, name: str) -> None:
        """A member that was killed stays in its group for some seconds, which this waits out."""
        deadline = time.monotonic() + 30
        while error := self._admin.delete_consumer_groups([name])[name].exception():
            if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return
            if time.monotonic() > deadline:
                raise error
            time.sleep(0.2)

    def _topics(self) -> dict:
        return self._admin.list_topics(timeout=30).topics

    def _delete(self, topics: list[str]) -> None:
        for deletion in self._admin.delete_topics(topics).values() if topics else ():
            deletion.result()
