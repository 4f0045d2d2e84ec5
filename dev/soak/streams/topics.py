"""Writes the input and reads what is committed, with plain confluent_kafka."""

import json
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from dev.soak.streams.expected import APPLICATION, INPUTS, OUTPUTS, records_of

PARTITIONS = 4
_TIMEOUT_SECS = 60
_READING = {
    "group.id": "reader",
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "fetch.wait.max.ms": 20,
    "fetch.queue.backoff.ms": 10,
}


class Topics:
    """The soak's input and output topics, which are created with this object.

    Args:
        tuning: Further properties of the producer.
        on_send: Gets the numbers of the orders that are being sent.
    """

    def __init__(
        self,
        address: str,
        tuning: Mapping[str, object] | None = None,
        on_send: Callable[[range], None] = lambda _: None,
    ) -> None:
        self.orders = 0
        self._on_send = on_send
        self._config = {
            "bootstrap.servers": address,
            "reconnect.backoff.max.ms": 500,
            "log_level": 0,
        }
        # With more in flight, a first batch that a new topic refuses can pass for written.
        safe = {"enable.idempotence": True, "max.in.flight": 1}
        self._producer = Producer(
            {**self._config, **(tuning or {}), **safe, "partitioner": "murmur2_random"}
        )
        self._failures: list[object] = []
        self._enough = threading.Event()
        self._feeder: threading.Thread | None = None
        _create(self._config, [*INPUTS, *OUTPUTS])

    def send(self, orders: int) -> None:
        numbers = range(self.orders, self.orders + orders)
        self._on_send(numbers)
        for n in numbers:
            for topic, key, value, time_ms in records_of(n):
                self._producer.produce(
                    topic, str(value), key, timestamp=time_ms, on_delivery=self._on_delivery
                )
        self.orders += orders
        self._producer.poll(0)

    def start_feeding(self, per_second: int) -> None:
        def feed() -> None:
            began, before = time.monotonic(), self.orders
            while not self._enough.wait(0.02):
                self.send(before + int((time.monotonic() - began) * per_second) - self.orders)

        self._feeder = threading.Thread(target=feed, daemon=True)
        self._feeder.start()

    def stop_feeding(self) -> None:
        self._enough.set()
        if self._feeder is not None:
            self._feeder.join()

    def flush(self) -> None:
        if self._producer.flush(_TIMEOUT_SECS) or self._failures:
            raise RuntimeError(f"Kafka did not take all of the input: {self._failures[:1]}")
        held = sum(sum(self._ends(topic).values()) for topic in INPUTS)
        if held != (sent := len(INPUTS) * self.orders):
            raise RuntimeError(f"Kafka holds {held:,} input records, but {sent:,} were sent")

    def is_input_committed(self) -> bool:
        consumer = Consumer(self._config | {"group.id": APPLICATION, "enable.auto.commit": False})
        try:
            committed = consumer.committed(_partitions(INPUTS), timeout=5)
        except KafkaException:
            return False
        finally:
            consumer.close()
        return sum(max(0, it.offset) for it in committed) == len(INPUTS) * self.orders

    def read(self, topic: str) -> Iterator[tuple[str, Any]]:
        """All that is committed. An open transaction could hide some, so it is waited out."""
        ends, deadline = self._ends(topic), time.monotonic() + _TIMEOUT_SECS
        consumer = Consumer(self._config | _READING | {"enable.partition.eof": True})
        try:
            consumer.assign([TopicPartition(topic, number, 0) for number in ends])
            while ends:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"stuck: a transaction on {topic} stays open")
                for message in consumer.consume(10_000, 0.05):
                    if (error := message.error()) is None:
                        yield message.key().decode(), json.loads(message.value())
                    elif error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    elif message.offset() >= ends.get(message.partition(), 0):
                        ends.pop(message.partition(), None)
        finally:
            consumer.close()

    def _ends(self, topic: str) -> dict[int, int]:
        admin = AdminClient(self._config)
        asked = admin.list_offsets(
            {it: OffsetSpec.latest() for it in _partitions([topic])},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
        )
        return {it.partition: answer.result().offset for it, answer in asked.items()}

    def _on_delivery(self, error: object, _: object) -> None:
        if error is not None:
            self._failures.append(error)


class Output:
    """Topics that are read as they are being written. Missing ones are created.

    Args:
        tuning: Further properties of the consumer.
    """

    def __init__(
        self, address: str, topics: Collection[str], tuning: Mapping[str, object] | None = None
    ) -> None:
        config = {"bootstrap.servers": address, "log_level": 0}
        _create(config, topics)
        self._consumer = Consumer({**config, **_READING, **(tuning or {})})
        self._consumer.assign(
            [TopicPartition(it.topic, it.partition, 0) for it in _partitions(topics)]
        )

    def poll(self) -> list[Message]:
        """The records and errors that arrive within a tenth of a second."""
        return self._consumer.consume(10_000, 0.1)

    def news(self) -> Iterator[tuple[str, str, Any]]:
        """The topic, key and value of each record that has been committed since the last call."""
        while messages := self.poll():
            for message in messages:
                if error := message.error():
                    raise KafkaException(error)
                yield message.topic(), message.key().decode(), json.loads(message.value())

    def close(self) -> None:
        self._consumer.close()


def _create(config: dict[str, Any], topics: Collection[str]) -> None:
    admin = AdminClient(config)
    # Kafka expires records by their timestamps, and would delete old flights before they are read.
    wanted = [NewTopic(name, PARTITIONS, config={"retention.ms": "-1"}) for name in topics]
    for created in admin.create_topics(wanted).values():
        error = created.exception()
        if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise error


def _partitions(topics: Collection[str]) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for topic in topics for number in range(PARTITIONS)]
