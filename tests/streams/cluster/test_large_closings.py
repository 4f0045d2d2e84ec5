"""One record makes more work due than one transaction can hold."""

import itertools
import time
from datetime import timedelta

import pytest

from nakadipy.streams import (
    JoinWindow,
    ProcessingError,
    Session,
    StreamsBuilder,
    Tumbling,
    transducers,
)
from tests.helpers.waiting import wait_until

MINUTE = timedelta(minutes=1)
KEYS = [f"k{number:04}" for number in range(2500)]


def by_minute(stream, **options):
    return stream.group_by_key().windowed_by(Tumbling(MINUTE, grace=MINUTE), **options)


def cogrouped(stream, other):
    both = other.group_by_key().cogroup(lambda _, n: n).cogroup(stream.group_by_key(), max)
    return (
        both.windowed_by(Tumbling(MINUTE, grace=MINUTE), emit="final")
        .aggregate(lambda: 0)
        .to_stream()
    )


CLOSINGS = {
    "cogroup": cogrouped,
    "sessions": lambda stream, _: (
        stream.group_by_key()
        .windowed_by(Session(MINUTE, grace=MINUTE), emit="final")
        .count()
        .to_stream()
    ),
    "collect": lambda stream, _: by_minute(stream).collect().to_stream(),
    "suppress": lambda stream, _: by_minute(stream).count().suppress().to_stream(),
    "transducer": lambda stream, _: by_minute(stream).transduce(transducers.partition_all(2)),
    "outer join": lambda stream, other: stream.outer_join(
        other, lambda *_: 1, window=JoinWindow(MINUTE, grace=MINUTE)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CLOSINGS)
def test_a_closing_is_committed_in_parts_and_resumed_after_a_crash(kafka, launch, name):
    source, other, sink = kafka.topic("in"), kafka.topic("other"), kafka.topic("out")
    calls = itertools.count(1)

    def slow_step(key, _):
        time.sleep(0.001)  # the step's cost
        if next(calls) == 2000:
            raise OSError("the process dies")
        return getattr(key, "key", key), 1

    def topology():
        builder = StreamsBuilder()
        CLOSINGS[name](builder.stream(source), builder.stream(other)).map(slow_step).to(sink)
        return builder

    now_ms = time.time_ns() // 1_000_000
    kafka.send(source, [(key, 1) for key in KEYS], timestamp=now_ms - 3_600_000)
    kafka.send(source, [("closer", 1)], timestamp=now_ms)
    first = launch(topology(), wait=False)
    with pytest.raises(ProcessingError, match="the process dies"):
        first.join(90)
    assert 0 < len(kafka.read(sink)) < 2000
    second = launch(topology())
    wait_until(lambda: second.join(0) or len(kafka.read(sink)) >= len(KEYS), timeout=90, every=0.2)
    assert second.close(40)
    assert kafka.read(sink) == [(key, 1) for key in KEYS]
