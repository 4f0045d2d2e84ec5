"""Times records from their sending until a consumer of committed output has their results."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from dev.benchmarks.streams import inputs
from dev.benchmarks.streams.contenders import PARTITIONS
from dev.benchmarks.traffic import sending

RATE = 1000
_WARM_UP_SECS, _SPAN_SECS, _PATIENCE_SECS = 1, 6, 30


@contextmanager
def steady_input(address: str, topic: str) -> Iterator[None]:
    """Send `RATE` flights a second, each stamped with the time of its sending."""

    def send(stop: threading.Event) -> None:
        own = {"linger.ms": 1, "partitioner": "murmur2_random", "enable.idempotence": True}
        producer, began = Producer({"bootstrap.servers": address} | own), time.monotonic()
        for number, (key, value) in enumerate(inputs.keyed_flights()):
            if stop.wait(began + number / RATE - time.monotonic()):
                break
            producer.produce(topic, value, key)
            producer.poll(0)
        producer.flush(_PATIENCE_SECS)

    with sending(send):
        yield


def p99_ms(address: str, output: str) -> float:
    """Of the records sent in a span that begins shortly. A result has its input's timestamp."""
    first_ms = (time.time() + _WARM_UP_SECS) * 1000
    last_ms = first_ms + _SPAN_SECS * 1000
    config = {"bootstrap.servers": address, "group.id": output, "enable.auto.commit": False}
    own = {"isolation.level": "read_committed", "fetch.wait.max.ms": 10}
    delays, waiting = [], set(range(PARTITIONS))
    with closing(Consumer(config | own)) as consumer:
        consumer.assign([TopicPartition(output, number, OFFSET_BEGINNING) for number in waiting])
        for message in map(consumer.poll, itertools.repeat(_PATIENCE_SECS)):
            if message is None or message.error():
                raise RuntimeError(f"no committed output: {message and message.error()}")
            _, sent_ms = message.timestamp()
            if sent_ms >= last_ms:
                waiting.discard(message.partition())
            elif sent_ms >= first_ms:
                delays.append(time.time() * 1000 - sent_ms)
            if not waiting:
                break
    if len(delays) < 0.95 * RATE * _SPAN_SECS:
        raise RuntimeError(f"only {len(delays)} results came for {_SPAN_SECS} s of input")
    return sorted(delays)[len(delays) * 99 // 100]
