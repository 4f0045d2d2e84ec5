"""Times how long each partition gives a plain read_committed reader nothing."""

import json
import threading
import time
from typing import Any, NamedTuple, Self

from dev.soak.cluster.orders import BRIDGED, partition_of
from dev.soak.streams.expected import GROUPS, INPUTS, OUTPUTS
from dev.soak.streams.topics import PARTITIONS, Output

IMPATIENT = {
    "socket.timeout.ms": 1500,
    "socket.connection.setup.timeout.ms": 1500,
    "topic.metadata.refresh.interval.ms": 500,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.max.ms": 200,
}
"""For the soak's own clients, which must find a new leader sooner than those that they time."""
_TOPICS = (*INPUTS, *OUTPUTS, BRIDGED)
_NAKADI = "nakadi"
"""Stands for the partitions that the bridge reads. Its topic mixes them, which would hide one."""


class Standstill(NamedTuple):
    """The longest silences during one fault, in seconds.

    Attributes:
        kafka: Of any input partition. A plain producer writes those, so this is Kafka's own share.
        bridge: Of any partition of the bridge's topic, or of the event type that it reads.
        streams: Of any partition of the stream application's outputs.
        least: Of the one among those that was held up least. It shows whether all tasks paused.
    """

    kafka: float
    bridge: float
    streams: float
    least: float


class Silences:
    """Each partition's longest silence, and the newest order that it has told of."""

    def __init__(self, now: float) -> None:
        partitions = [
            (topic, number) for topic in (*_TOPICS, _NAKADI) for number in range(PARTITIONS)
        ]
        self._heard_at = dict.fromkeys(partitions, now)
        self._longest = dict.fromkeys(partitions, 0.0)
        self._newest = dict.fromkeys(partitions, -1)

    def note(self, partition: tuple[str, int], order: int, now: float) -> None:
        self._longest[partition] = max(self._longest[partition], now - self._heard_at[partition])
        self._heard_at[partition] = now
        self._newest[partition] = max(self._newest[partition], order)

    def behind(self, order: int) -> list[tuple[str, int]]:
        """The partitions that have told of neither this order nor a later one."""
        return [partition for partition, newest in self._newest.items() if newest < order]

    def slowest(self) -> tuple[str, int]:
        """The partition with the longest silence that has ended since `take`."""
        return max(self._longest, key=self._longest.__getitem__)

    def take(self, now: float) -> Standstill:
        """The standstill since the last call. A silence that still lasts counts up to now."""
        longest = {it: max(secs, now - self._heard_at[it]) for it, secs in self._longest.items()}
        self._longest = dict.fromkeys(longest, 0.0)

        def of(*topics: str) -> list[float]:
            return [secs for (topic, _), secs in longest.items() if topic in topics]

        outputs = of(*OUTPUTS)
        return Standstill(max(of(*INPUTS)), max(of(BRIDGED, _NAKADI)), max(outputs), min(outputs))


class Meter:
    """Reads all topics on a thread of its own, within a `with` block."""

    def __init__(self, address: str) -> None:
        self._output = Output(address, _TOPICS, {**IMPATIENT, "fetch.error.backoff.ms": 100})
        self._silences = Silences(time.monotonic())
        self._lock = threading.Lock()
        self._enough = threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)

    def behind(self, order: int) -> list[tuple[str, int]]:
        with self._lock:
            return self._silences.behind(order)

    def slowest(self) -> tuple[str, int]:
        with self._lock:
            return self._silences.slowest()

    def take(self) -> Standstill:
        with self._lock:
            return self._silences.take(time.monotonic())

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._enough.set()
        self._thread.join()
        self._output.close()

    def _read(self) -> None:
        while not self._enough.is_set():
            records = [it for it in self._output.poll() if it.error() is None]
            with self._lock:
                for it in records:
                    order = _order_of(it.topic(), json.loads(it.value()))
                    self._silences.note((it.topic(), it.partition()), order, time.monotonic())
                    if it.topic() == BRIDGED:
                        self._silences.note((_NAKADI, partition_of(order)), order, time.monotonic())


def _order_of(topic: str, value: Any) -> int:
    """The number of the order that caused a record. For a count it is a lower bound."""
    if topic in INPUTS:
        return abs(value)
    if topic == BRIDGED:
        return value["n"]
    return (value - 1) * GROUPS if topic == "counts" else value[-1]
