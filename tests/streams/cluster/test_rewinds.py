"""Offsets that come again: repeats when librdkafka goes back, but new in a log that has shrunk."""

import os
from contextlib import closing

import confluent_kafka
import pytest

from dev.kafka_broker import Broker
from nakadipy.kafka import readers
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.messages import Message
from nakadipy.streams import StreamsAppSettings
from tests.helpers.kafka import Kafka
from tests.helpers.waiting import wait_until


class Rewinding(confluent_kafka.Consumer):
    """Does on demand what a leftover timer does by chance."""

    topics_to_rewind = None
    offsets_read = None

    def consume(self, most, wait_secs):
        for partition in self.assignment():
            if partition.topic in self.topics_to_rewind:
                try:
                    self.seek(confluent_kafka.TopicPartition(partition.topic, 0, 0))
                except confluent_kafka.KafkaException:  # it has no position yet
                    return []
                self.topics_to_rewind.clear()
        found = super().consume(min(most, 10), wait_secs)
        self.offsets_read.extend(raw.offset() for raw in found if raw.error() is None)
        return found


@pytest.fixture(autouse=True)
def _rewinding(monkeypatch):
    monkeypatch.setattr(readers, "Consumer", Rewinding)
    monkeypatch.setattr(Rewinding, "topics_to_rewind", set())
    monkeypatch.setattr(Rewinding, "offsets_read", [])


@pytest.mark.parametrize("restarts", [False, True], ids=["while it runs", "before it reads"])
def test_no_record_counts_twice_and_the_topic_is_not_read_again(kafka, launch, builder, restarts):
    source, sink = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).group_by_key().count(name="counts").to_stream().to(sink)
    topology = builder.build()
    kafka.send(source, [("old", 1)] * 500)
    app = launch(topology)
    wait_until(lambda: ("old", 500) in kafka.read(sink))
    if restarts:
        assert app.close(40)
    Rewinding.offsets_read.clear()
    Rewinding.topics_to_rewind.add(source)
    if restarts:
        launch(topology)
    wait_until(lambda: not Rewinding.topics_to_rewind and 0 in Rewinding.offsets_read)
    kafka.send(source, [("new", 1)])
    wait_until(lambda: ("new", 1) in kafka.read(sink))
    assert dict(kafka.read(sink)) == {"old": 500, "new": 1}
    assert 499 not in Rewinding.offsets_read


def test_offsets_beyond_a_log_that_has_shrunk_hide_none_of_its_records(
    kafka, launch, builder, logs
):
    source, sink = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).to(sink)
    kafka.send(source, [("a", 1), ("b", 2)])
    kafka.commit(kafka.name, source, 100)
    launch(builder)
    assert kafka.await_records(sink, 2) == [("a", 1), ("b", 2)]
    (line,) = logs.saying("a partition has shrunk")
    assert (line["topic"], line["expected_offset"]) == (source, 100)


def test_a_log_that_has_shrunk_to_nothing_and_grows_again_is_read_whole(
    kafka, launch, builder, logs
):
    source, sink = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).to(sink)
    kafka.commit(kafka.name, source, 100)
    launch(builder)
    logs.wait_for("a partition has shrunk")
    wait_until(lambda: kafka.committed(kafka.name, source) == 0)  # or a restart would skip them
    kafka.send(source, numbered(150))
    assert kafka.await_records(sink, 150) == numbered(150)


class Member:
    """The only reader of a topic's group, which keeps the values that it reads."""

    def __init__(self, kafka, topic):
        self.values, self.places = [], [(topic, 0)]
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
            self.reader.resume(self.places)
        wait_until(has_read, 60)
        self.reader.pause(self.places)


def numbered(*bounds):
    return [("k", n) for n in range(*bounds)]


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
