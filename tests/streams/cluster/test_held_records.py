"""Steps that hold records until the commit, ahead of steps that go by event time."""

import random
from collections import defaultdict
from datetime import timedelta

import pytest

from nakadipy.streams import Processor, StreamsBuilder, Tumbling
from tests.helpers.buffering import Buffering
from tests.helpers.waiting import wait_until

HOUR_MS = 3_600_000
START_MS = 1_700_002_800_000  # a midnight in Berlin
HOURS = 240
KEYS = ["EUR", "PLN", "CHF", "SEK"]


def buffered(stream):
    return stream.process(Buffering).repartition(partitions=3).process(Buffering)


def concurrent(stream):
    first = stream.map_values(int, concurrency=4).repartition(partitions=3)
    return first.map_values(int, concurrency=4)


def time_of(hour):
    return START_MS + hour * HOUR_MS


@pytest.mark.parametrize("hold", [buffered, concurrent])
def test_an_uneven_backlog_makes_no_held_record_late(kafka, launch, hold):
    payments, rates = kafka.topic("payments", 3), kafka.topic("rates", 3)
    joined, days = kafka.topic("joined"), kafka.topic("days")
    builder = StreamsBuilder(on_late_record="fail")
    held = hold(builder.stream(payments, timestamp=time_of))
    table = builder.table(rates, name="rates", history=timedelta(hours=3), timestamp=time_of)
    pairs = held.join(table, lambda *both: list(both), name="join", grace=timedelta(hours=1))
    pairs.to(joined)
    windows = Tumbling("day", zone="Europe/Berlin", grace=timedelta(0))
    lists = held.group_by_key().windowed_by(windows).collect(name="days")
    lists.to_stream().map(lambda window, hours: (window.key, sorted(hours))).to(days)

    chance, by_partition = random.Random(1), defaultdict(list)
    for hour in range(HOURS):
        for key in KEYS:
            by_partition[chance.choices(range(3), [20, 4, 1])[0]].append((key, hour))
    for partition, records in by_partition.items():
        kafka.send(payments, records + [(it, 2 * HOURS) for it in KEYS], partition=partition)
    kafka.send(rates, [(key, hour) for hour in range(0, HOURS, 2) for key in KEYS])

    app = launch(builder)
    wanted = {
        joined: [(key, [hour, hour - hour % 2]) for hour in range(HOURS) for key in KEYS],
        days: [(key, list(range(it, it + 24))) for it in range(0, HOURS, 24) for key in KEYS],
    }
    for topic, records in wanted.items():
        count = len(records)
        wait_until(
            lambda t=topic, n=count: app.join(0) or len(kafka.read(t)) >= n, timeout=60, every=0.2
        )
        assert sorted(kafka.read(topic)) == sorted(records)


def test_a_watermark_does_not_overtake_a_buffer_in_its_own_task(kafka, launch):
    class Checking(Processor):
        now_ms = 0

        def init(self, context):
            context.schedule(timedelta(hours=1), lambda now_ms: setattr(self, "now_ms", now_ms))

        def process(self, key, value):
            self.context.forward(key, self.context.timestamp_ms >= self.now_ms)

    source, sink = kafka.topic("in", 3), kafka.topic("out")
    builder = StreamsBuilder(watermarks=True)
    mixed = builder.stream(source, timestamp=time_of).repartition(partitions=1)
    mixed.process(Buffering).process(Checking).to(sink)
    for partition, step in enumerate([1, 4, 20]):
        kafka.send(source, [("k", hour) for hour in range(0, 2000, step)], partition=partition)
    launch(builder)
    assert kafka.await_records(sink, 2600) == [("k", True)] * 2600
