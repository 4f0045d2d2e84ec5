"""Offsets that come again: repeats when librdkafka goes back, but new in a log that has shrunk."""

import confluent_kafka
import pytest

from nakadipy.kafka import readers
from tests.helpers.kafka import numbered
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
