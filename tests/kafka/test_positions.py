"""A reader of a log that has shrunk, and whose offsets are used again for new records."""

import os
from contextlib import closing

import pytest

from dev.kafka_broker import Broker
from nakadipy.kafka import readers
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.messages import Message
from nakadipy.streams import StreamsApp, StreamsAppSettings, StreamsBuilder
from tests.helpers.kafka import Kafka, numbered
from tests.helpers.waiting import wait_until


class Member:
    """The only reader of a topic's group, which keeps the values that it reads."""

    def __init__(self, kafka, topic):
        self.values, self.partitions = [], [(topic, 0)]
        clients = Clients(StreamsAppSettings(kafka_bootstrap_servers=kafka.address))
        self.reader = readers.GroupReader(clients, "client", kafka.name)
        self.reader.join([topic], self.reader.resume, list, list)
        self.close = self.reader.close

    def read_up_to(self, last):
        """Pauses afterwards, so that it does not see what is done to the log meanwhile."""

        def has_read():
            items = self.reader.read(200, 0.05)
            self.values += [int(it.value) for it in items if isinstance(it, Message)]
            return last in self.values

        if self.values:
            self.reader.resume(self.partitions)
        wait_until(has_read, 60)
        self.reader.pause(self.partitions)


def test_a_pause_does_not_bring_back_the_offset_of_a_topic_that_was_made_anew(kafka):
    kafka.send(topic := kafka.topic("in"), numbered(100))
    with closing(Member(kafka, topic)) as member:
        member.read_up_to(99)
        kafka.delete(topic)
        kafka.send(kafka.topic("in"), numbered(100, 105))
        member.read_up_to(104)
        kafka.send(topic, numbered(105, 300))
        member.read_up_to(299)
    assert member.values == list(range(300))


@pytest.mark.timeout(240)
def test_records_that_take_the_place_of_a_lost_tail_are_read(needs_java, logs):
    """As after an unclean election. The log is back at its old length when the reader looks."""
    with Broker(light=True) as broker:
        kafka = Kafka(broker.address)
        kafka.send(topic := kafka.topic("in"), numbered(2))
        (segment,) = broker.folder.glob(f"data/{topic}-0/*.log")
        kept_bytes = segment.stat().st_size
        kafka.send(topic, numbered(2, 4))
        with closing(Member(kafka, topic)) as member:
            member.read_up_to(3)
            broker.kill()
            os.truncate(segment, kept_bytes)
            broker.start()
            Kafka(broker.address).send(topic, numbered(4, 7))
            member.read_up_to(6)
    assert member.values == list(range(7))
    (line,) = logs.saying("a partition has shrunk")
    assert (line["expected_offset"], line["from_offset"]) == (4, 2)


@pytest.mark.timeout(240)
def test_a_tail_that_is_lost_and_replaced_while_an_application_is_stopped_is_read(needs_java, logs):
    def run_until(*lasts):
        builder = StreamsBuilder()
        for name in (topic, intact):
            builder.stream(name).foreach(lambda *record: seen.append(record[-1]))
        settings = StreamsAppSettings(kafka_bootstrap_servers=broker.address)
        with StreamsApp(kafka.name, builder.build(), settings=settings) as app:
            wait_until(lambda: app.join(0) or set(lasts) <= set(seen), 60)

    with Broker(light=True) as broker:
        kafka, seen = Kafka(broker.address), []
        kafka.send(topic := kafka.topic("in"), numbered(2))
        (segment,) = broker.folder.glob(f"data/{topic}-0/*.log")
        kept_bytes = segment.stat().st_size
        kafka.send(topic, numbered(2, 4))
        kafka.send(intact := kafka.topic("intact"), numbered(10, 12))
        run_until(3, 11)
        broker.kill()
        os.truncate(segment, kept_bytes)
        broker.start()
        Kafka(broker.address).send(topic, numbered(4, 7))
        Kafka(broker.address).send(intact, numbered(12, 14))
        run_until(6, 13)
    assert sorted(seen) == [*range(7), *range(10, 14)]
    assert len(logs.saying("a partition has shrunk")) == 1
