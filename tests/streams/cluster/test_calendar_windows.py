"""Local days on Kafka, whose keys get their ends back behind a topic."""

from datetime import datetime, timedelta

from nakadipy.streams import Tumbling

HOUR_MS = 3_600_000
START_MS = int(datetime.fromisoformat("2024-10-26T00:00+02:00").timestamp()) * 1000


def test_a_backlog_is_counted_in_local_days(kafka, launch, builder):
    source, sink = kafka.topic("in", 3), kafka.topic("out")
    days = Tumbling("day", zone="Europe/Berlin", grace=timedelta(0))
    hours = builder.stream(source, timestamp=lambda hour: START_MS + hour * HOUR_MS)
    counts = hours.group_by_key().windowed_by(days, emit="final").count().to_stream().repartition()
    counts.map(lambda day, n: (day.key, [(day.end_ms - day.start_ms) // HOUR_MS, n])).to(sink)
    keys = "abcdef"
    kafka.send(source, [(key, hour) for hour in range(74) for key in keys])
    launch(builder)
    expected = [(key, [length, length]) for key in keys for length in (24, 24, 25)]
    assert sorted(kafka.await_records(sink, len(expected))) == expected
