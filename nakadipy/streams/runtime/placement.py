"""Notices keys that lie on other partitions than the equal keys which they should meet.

A join or an aggregate sees one partition of each of its topics. Java's producer and librdkafka's
choose partitions by different hashes, so topics that they wrote do not line up, and nothing fails.
Any hash will do if all the topics share it, so one topic alone proves nothing. Two things do:

- The same key is seen on two partitions.
- One topic is known to follow a hash, which a key of another does not follow.
"""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from nakadipy.kafka.messages import Message
from nakadipy.service.logs import get_logger
from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.runtime.plan import Plan, Step
from nakadipy.streams.runtime.record_collector import RecordCollector, partition_of
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.streams.serdes.windowed import WindowedKeys

_FIRST_SAMPLES = 500
"""So many of a topic's records are all looked at. After them, it is one in `_INTERVAL`."""
_INTERVAL = 997
_KEYS_AS_PROOF = 24
"""So many keys do not follow a hash by chance, even among two partitions."""
_MOST_KEYS = 2000
_JAVA = "Java's (murmur2)"


def _fnv1a(key: bytes, partitions: int) -> int:
    state = 0x811C9DC5
    for byte in key:
        state = (state ^ byte) * 0x01000193 & 0xFFFFFFFF
    return min(state, 2**32 - state) % partitions  # the absolute value of a signed number


_HASHES: dict[str, Callable[[bytes, int], int]] = {
    _JAVA: partition_of,
    "librdkafka's default (crc32)": lambda key, partitions: zlib.crc32(key) % partitions,
    "Sarama's (fnv1a)": _fnv1a,
}


@dataclass
class _Topic:
    """What the samples of one topic have shown."""

    windows: WindowedKeys | None
    samples: int = 0
    hashes: set[str] = field(default_factory=lambda: set(_HASHES))
    """Those that all its keys have followed."""
    partitions: dict[int, int] = field(default_factory=dict)
    """The partition of some of its keys, by their `hash`."""


class Placement:
    """Samples the keys of the topics whose placement matters, for all tasks of a process."""

    def __init__(self, plan: Plan, collector: RecordCollector) -> None:
        self._collector = collector
        parts = plan.subtopologies
        sinks = (sink for part in parts for sink in part.sinks)
        self._ours = {sink.topic for sink in sinks if sink.is_internal and not sink.partitioner}
        """The topics whose keys this application places by its usual rule."""
        self._meetings = _meetings(plan)
        self._topics = {
            topic: _Topic(source.key_serde if isinstance(source.key_serde, WindowedKeys) else None)
            for part in parts
            for topic, source in part.sources.items()
            if topic in self._meetings and topic not in self._ours
        }

    def sample(self, topic: str, messages: Iterable[Message]) -> int:
        """Looks at the head of an input's queue, and returns the offset at which to look again."""
        seen = self._topics.get(topic)
        if seen is None or (count := self._collector.partition_count(topic)) == 1:
            return LAST_TIME
        for message in islice(messages, max(1, (_FIRST_SAMPLES - seen.samples) // 10)):
            seen.samples += 1
            if not message.key:  # librdkafka takes an empty key for none
                continue
            key = seen.windows.without_window(message.key) if seen.windows else message.key
            if other := self._contradicted_by(topic, key, message.partition, count):
                self._warn(topic, other, message)
                return LAST_TIME
        return message.offset + (1 if seen.samples < _FIRST_SAMPLES else _INTERVAL)

    def _contradicted_by(self, topic: str, key: bytes, partition: int, count: int) -> str | None:
        """Notes a key's partition, and returns a topic that would have it on another, if any."""
        seen = self._topics[topic]
        seen.hashes = {name for name in seen.hashes if _HASHES[name](key, count) == partition}
        if len(seen.partitions) < _MOST_KEYS:
            seen.partitions.setdefault(hash(key), partition)
        for name in self._meetings[topic]:
            if name in self._ours:
                if self._collector.partition_for(name, key) != partition:
                    return name
            elif (other := self._topics.get(name)) is not None:
                is_split = other.partitions.get(hash(key), partition) != partition
                if is_split or _rules_out(other, seen) or _rules_out(seen, other):
                    return name
        return None

    def _warn(self, topic: str, other: str, message: Message) -> None:
        get_logger().warning(
            "equal keys lie on different partitions, so joins and aggregates miss records",
            topic=topic,
            partition=message.partition,
            offset=message.offset,
            partitioners={name: self._partitioner_of(name) for name in (topic, other)},
            advice="write these topics with one partitioner, which for confluent-kafka means "
            "partitioner=murmur2_random; or call repartition() on each, and for a table read a "
            "stream and call repartition().to_table()",
        )
        self._topics.pop(topic)
        self._topics.pop(other, None)

    def _partitioner_of(self, topic: str) -> str:
        if topic in self._ours:
            return "this application's"
        hashes = self._topics[topic].hashes
        return " or ".join(name for name in _HASHES if name in hashes) or "unknown, or several"


def _rules_out(proven: _Topic, other: _Topic) -> bool:
    has_proof = bool(proven.hashes) and len(proven.partitions) >= _KEYS_AS_PROOF
    return has_proof and proven.hashes.isdisjoint(other.hashes)


def _meetings(plan: Plan) -> dict[str, list[str]]:
    """For each topic whose keys reach a store of the DSL, the topics whose keys reach it too.

    A processor is left out, because nothing says by what keys it uses its stores.
    """
    inputs_of = Flow(plan).inputs_of
    meetings: dict[str, set[str]] = {}
    for part in plan.subtopologies:
        steps = [node for node in part.nodes if isinstance(node, Step) and node.kind != "process"]
        for spec in part.stores:
            topics = {
                it for step in steps if spec.name in step.stores for it in inputs_of[step.name]
            }
            for topic in topics:
                meetings.setdefault(topic, set()).update(topics)
    return {topic: sorted(others) for topic, others in meetings.items()}
