"""Fills the topics that the contenders read."""

import gzip
import itertools
import random
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from dev import ROOT
from dev.benchmarks.streams.contenders import PARTITIONS, TABLE_TOPIC, restored_value, scattered_key
from nakadipy.kafka.retries import QUICK_BACKOFF
from nakadipy.service.retries import retry
from nakadipy.streams.state.layouts import stamped

FLIGHTS_TOPIC = "bench-flights"
FLIGHTS = 4_000_000
HOT_KEYS = 1000
UPDATES = 800_000
RESTORER = "bench-restore"
RESTORED = 2_000_000
# The lag keeps the broker's cleaner from working during a measurement.
_COMPACTED = {"cleanup.policy": "compact", "min.compaction.lag.ms": str(365 * 86_400_000)}

Pairs = Iterable[tuple[bytes, bytes]]


def changelog_of(application_id: str) -> str:
    return f"{application_id}-counts-changelog"


def example_flights() -> list[bytes]:
    return gzip.decompress((ROOT / "examples/data/flights.jsonl.gz").read_bytes()).splitlines()


def keyed_flights() -> Iterator[tuple[bytes, bytes]]:
    """The example flights, over and over, each under a random one of the hot keys."""
    chance, lines = random.Random(1), itertools.cycle(example_flights())
    return ((b"key-%d" % chance.randrange(HOT_KEYS), line) for line in lines)


def gate_of(key: bytes) -> dict:
    return {"gate": key.decode().replace("key-", "B"), "terminal": 2}


class Inputs:
    """Creates, fills and deletes the benchmark's topics on one broker.

    The `provide` methods leave a topic as it is if an earlier run has filled it.
    """

    def __init__(self, address: str) -> None:
        self._config = {"bootstrap.servers": address, "log_level": 0}
        self._admin = AdminClient(self._config)

    def create(self, topic: str, partitions: int = PARTITIONS, config: dict | None = None) -> str:
        new = NewTopic(topic, partitions, config=config or {})
        self._admin.create_topics([new])[topic].result()
        retry(  # until its partitions have their leaders
            lambda: self.ends(topic),
            on=(KafkaException, KeyError),
            backoff=QUICK_BACKOFF,
            sleep=time.sleep,
            give_up=lambda failed: failed.number > 20,
        )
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

    def ends(self, topic: str) -> dict[int, int]:
        """The end offset of each partition."""
        numbers = self._topics()[topic].partitions
        latest = {TopicPartition(topic, number): OffsetSpec.latest() for number in numbers}
        found = self._admin.list_offsets(latest)
        return {where.partition: end.result().offset for where, end in found.items()}

    def provide_flights(self) -> None:
        self._provide(FLIGHTS_TOPIC, FLIGHTS, keyed_flights())

    def provide_gates(self) -> None:
        """A row for each hot key. They are older than the flights, so that every flight joins."""
        keys = (b"key-%d" % number for number in range(HOT_KEYS))
        rows = ((key, msgspec.json.encode(gate_of(key))) for key in keys)
        self._provide(TABLE_TOPIC, HOT_KEYS, rows, config=_COMPACTED, age_days=30)

    def provide_counts(self, name: str, keys: int) -> str:
        """Give that many keys a count of 1, and return a topic whose records pick among them.

        Each application gets its own changelog. In one that another had added to, the keys about
        to be counted would be the last restored, and so the quickest to read.
        """
        chance, one = random.Random(1), stamped(b"1", 0)
        counts = ((scattered_key(number), one) for number in range(keys))
        self._provide(changelog_of(name), keys, counts, partitions=1, config=_COMPACTED)
        updates = ((scattered_key(chance.randrange(keys)), b"1") for _ in range(UPDATES))
        self._provide(topic := f"{name}-updates", UPDATES, updates, partitions=1)
        return topic

    def provide_changelog(self) -> None:
        keys = map(scattered_key, range(RESTORED))
        pairs = ((key, stamped(msgspec.json.encode(restored_value(key)), 0)) for key in keys)
        self._provide(changelog_of(RESTORER), RESTORED, pairs, config=_COMPACTED)
        self._provide(f"{RESTORER}-in", 0, ())

    def fill(self, topic: str, pairs: Pairs, age_days: int = 1) -> None:
        """Write the pairs with timestamps a millisecond apart, from the start of a minute."""
        own = {"compression.type": "lz4", "linger.ms": 50, "partitioner": "murmur2_random"}
        producer = Producer(self._config | own | {"enable.idempotence": True, "max.in.flight": 1})
        began_ms = int(time.time() - 86_400 * age_days) // 60 * 60_000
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
            if sum(self.ends(topic).values()) >= records:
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
