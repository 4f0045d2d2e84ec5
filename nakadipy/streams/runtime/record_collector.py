"""What a task needs of the log to which it writes, and Kafka's default partitioning."""

import functools
import struct
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from nakadipy.kafka.messages import Headers
from nakadipy.streams.runtime.code import Code

_SEED, _FACTOR, _MASK = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


class Outgoing(NamedTuple):
    """The arguments of `RecordCollector.send` after the topic, as variables of fused source."""

    partition: str | None
    key: str
    value: str
    time_ms: str
    headers: str

    def sent(self, code: Code, collector: "RecordCollector", topic: str) -> str:
        """Returns the statement that calls `send`, for the topic in this variable."""
        return f"{code.name_of('send', collector.send)}({topic}, {', '.join(map(str, self))})"


class RecordCollector(Protocol):
    """Takes the records that tasks write, for Kafka or for a log in memory.

    It raises its own failures as a `StreamsError` or `KafkaError`, which no error policy skips.
    """

    def computed_topic(self, name: str) -> str:
        """Returns what the other methods call the topic that a function of the user's has named.

        Raises:
            ValueError: It is one of the application's own.
        """

    def partition_count(self, topic: str) -> int: ...

    def send(
        self,
        topic: str,
        partition: int | None,
        key: bytes | None,
        value: bytes | None,
        timestamp_ms: int,
        headers: Headers,
    ) -> None:
        """Writes a record. Without a partition, it goes where `partition_for` puts its key."""

    def write_send(self, code: Code, topic: str, record: Outgoing) -> None:
        """Adds statements that do what `send` does, for as long as the task lasts."""

    def partition_for(self, topic: str, key: bytes) -> int: ...

    def send_changes(
        self, topic: str, partition: int, changes: Mapping[bytes, bytes | None], timestamp_ms: int
    ) -> None:
        """Writes a store's changes to its changelog. A value of None is a tombstone."""


@functools.lru_cache(maxsize=4096)
def partition_of(key: bytes, partitions: int) -> int:
    """Returns the partition in which Java's producer puts a key: MurmurHash2, with Kafka's seed."""
    whole = len(key) & ~3
    state = _SEED ^ len(key)
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        word = word * _FACTOR & _MASK
        state = (state * _FACTOR ^ (word ^ word >> 24) * _FACTOR) & _MASK
    if whole < len(key):
        state = (state ^ int.from_bytes(key[whole:], "little")) * _FACTOR & _MASK
    state = (state ^ state >> 13) * _FACTOR & _MASK
    return ((state ^ state >> 15) & 0x7FFFFFFF) % partitions
