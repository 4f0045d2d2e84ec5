"""A test's own corner of a real broker, seen through plain confluent_kafka."""

import json
import uuid
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

from tests.helpers.waiting import wait_until


class Kafka:
    """`name` is unique, for the application's id and the start of each topic's name."""

    def __init__(self, address):
        self.address = address
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.config)
        self._producer = self.producer()

    def producer(self, **config):
        own = {name.replace("_", "."): value for name, value in config.items()}
        # With more in flight, a first batch that a new topic refuses can pass for written.
        safe = {"enable.idempotence": True, "max.in.flight": 1}
        return Producer(self.config | {"partitioner": "murmur2_random"} | safe | own)

    def warm_up(self):
        """A new broker takes seconds over its first transaction, which a test's timeouts lack."""
        producer, topic = self.producer(transactional_id=self.name), self.topic("warm-up")
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(topic, "1")
        producer.commit_transaction(60)
        self.messages(topic)

    def topic(self, suffix, partitions=1, config=None):
        name = f"{self.name}-{suffix}"
        self.admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result()
        wait_until(lambda: self.partitions(name) == partitions)
        return name

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=20).topics.get(topic)
        return found and len(found.partitions)

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not self.partitions(topic))

    def settings_of(self, topic, *names):
        (asked,) = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return [asked.result()[name].value for name in names]

    def change(self, topic, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()
        wait_until(lambda: self.settings_of(topic, name) == [value])

    def end(self, topic):
        own = {"group.id": "reader", "isolation.level": "read_uncommitted"}
        with closing(Consumer(self.config | own)) as consumer:
            return consumer.get_watermark_offsets(TopicPartition(topic, 0), 30)[1]

    def has_no_open_transaction(self, topic):
        """Whether a marker, which takes an offset, follows the last record."""
        written = self.messages(topic, "read_uncommitted")
        return written and self.end(topic) > written[-1].offset() + 1

    def truncate(self, topic, offset, partition=0):
        (asked,) = self.admin.delete_records([TopicPartition(topic, partition, offset)]).values()
        return asked.result().low_watermark

    def commit(self, group, topic, offset):
        with closing(Consumer(self.config | {"group.id": group})) as consumer:
            consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)

    def committed(self, group, topic):
        with closing(Consumer(self.config | {"group.id": group})) as consumer:
            return consumer.committed([TopicPartition(topic, 0)], 30)[0].offset

    def send(self, topic, pairs, **options):
        for key, value in pairs:
            self._producer.produce(
                topic, None if value is None else json.dumps(value), key, **options
            )
        assert self._producer.flush(30) == 0

    def messages(self, topic, isolation="read_committed"):
        """All that can be read now."""
        if not (count := self.partitions(topic)):
            return []
        own = {
            "group.id": "reader",
            "enable.partition.eof": True,
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 10,
        }
        consumer = Consumer(self.config | own | {"isolation.level": isolation})
        consumer.assign([TopicPartition(topic, partition, -2) for partition in range(count)])
        found, ended = [], set()
        while len(ended) < count:
            message = consumer.poll(30)
            assert message is not None
            if message.error() is None:
                found.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                ended.add(message.partition())
        consumer.close()
        return found

    def read(self, topic):
        return [
            (m.key() and m.key().decode(), m.value() and json.loads(m.value()))
            for m in self.messages(topic)
        ]

    def await_records(self, topic, count):
        wait_until(lambda: len(self.messages(topic)) >= count, timeout=60, every=0.1)
        return self.read(topic)


def numbered(*bounds):
    return [("k", n) for n in range(*bounds)]
