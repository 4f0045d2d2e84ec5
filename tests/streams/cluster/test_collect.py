"""Windows that are larger than a Kafka record."""

from datetime import timedelta

import pytest

from nakadipy.streams import ProcessingError, Session, StreamsBuilder, Tumbling
from tests.helpers.waiting import wait_until

HOUR = timedelta(hours=1)
START_MS = 1_700_000_000_000
PADDING = "x" * 1000
ROWS, KEYS = 1500, "abc"


def send(kafka, topic, numbers, time_ms):
    """Sends a third of each key's rows to each partition."""
    for partition in range(3):
        rows = [("any", [key, n, PADDING]) for n in numbers[partition::3] for key in KEYS]
        kafka.send(topic, rows, partition=partition, timestamp=time_ms)


@pytest.mark.parametrize(
    "window", [Tumbling(HOUR, grace=HOUR), Session(HOUR, grace=HOUR)], ids=["tumbling", "session"]
)
def test_a_backlog_is_collected_across_a_restore(kafka, launch, window):
    builder = StreamsBuilder(watermarks=True)
    source, sink = kafka.topic("in", 3), kafka.topic("out")
    windowed = builder.stream(source).group_by(lambda row: row[0]).windowed_by(window)
    lists = windowed.collect(name="rows").to_stream()
    lists.map(lambda window, rows: (window.key, sorted(row[1] for row in rows))).to(sink)
    send(kafka, source, range(ROWS - 30), START_MS)
    first, changelog = launch(builder), f"{kafka.name}-rows-changelog"
    stored = (ROWS - 30) * len(KEYS)
    wait_until(lambda: len(kafka.messages(changelog)) >= stored, timeout=90, every=0.2)
    assert first.close(40)
    assert kafka.settings_of(changelog, "cleanup.policy") == ["compact"]

    send(kafka, source, range(ROWS - 30, ROWS), START_MS + 1)
    send(kafka, source, range(3), START_MS + 10**8)  # each partition's rows close the windows
    second = launch(builder)
    wait_until(lambda: second.join(0) or len(kafka.read(sink)) >= len(KEYS), timeout=90, every=0.2)
    assert sorted(kafka.read(sink)) == [(key, list(range(ROWS))) for key in KEYS]


def test_a_list_that_is_too_large_for_its_topic_is_an_error_of_that_step(kafka, launch, builder):
    source = kafka.topic("in")
    windowed = builder.stream(source).group_by_key().windowed_by(Tumbling(HOUR, grace=HOUR))
    windowed.collect().to_stream().to(kafka.topic("out"))
    kafka.send(source, [("k", PADDING)] * ROWS, timestamp=START_MS)
    kafka.send(source, [("k", "closer")], timestamp=START_MS + 10**8)
    with pytest.raises(ProcessingError, match="is too large; raise NAKADION_KAFKA_MESSAGE_MAX"):
        launch(builder, wait=False).join(90)
