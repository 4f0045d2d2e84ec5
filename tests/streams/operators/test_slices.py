"""One record makes more results due than a slice holds."""

import pytest

from nakadipy.streams import JoinWindow, Processor, Tumbling, key_value_store, transducers
from nakadipy.streams.runtime import slices
from tests.helpers.streams import ms

KEYS = [f"k{number:02}" for number in range(25)]


@pytest.fixture(autouse=True)
def _small_slices(monkeypatch):
    monkeypatch.setattr(slices, "_MOST_RESULTS", 10)


def collected(stream):
    results = []
    stream.foreach(lambda key, value: results.append((key, value)))
    return results


def send_all(driver, topic, timestamp_ms):
    for key in KEYS:
        driver.send(topic, key, 1, timestamp_ms=timestamp_ms)


def test_a_match_comes_after_the_unmatched_records_of_its_key(builder, drive):
    left, right = builder.stream("left"), builder.stream("right")
    window = JoinWindow(ms(10), grace=ms(0))
    results = collected(left.left_join(right, lambda x, y: [x, y], window=window))
    driver = drive(builder)
    send_all(driver, "left", 100)
    driver.send("right", "k24", 2, timestamp_ms=110)
    driver.send("left", "k23", 3, timestamp_ms=105)
    driver.send("right", "k23", 4, timestamp_ms=112)
    assert [value for key, value in results if key == "k23"] == [[1, None], [3, 4]]
    assert sorted(key for key, value in results if value == [1, None]) == KEYS[:24]


def test_a_transducers_output_comes_after_the_closed_windows_of_its_key(builder, drive):
    windowed = builder.stream("in").group_by_key().windowed_by(Tumbling(ms(10), grace=ms(5)))
    results = collected(windowed.transduce(transducers.partition_all(2)))
    driver = drive(builder)
    send_all(driver, "in", 100)
    driver.send("in", "k24", 2, timestamp_ms=111)
    driver.send("in", "k24", 3, timestamp_ms=119)
    assert [value for key, value in results if key.key == "k24"] == [[1], [2, 3]]
    assert sorted(key.key for key, value in results if value == [1]) == KEYS


def test_the_record_does_not_make_the_rest_late_for_a_later_step(builder, drive):
    left, right = builder.stream("left"), builder.stream("right")
    pairs = left.left_join(right, lambda x, y: 1, window=JoinWindow(ms(10), grace=ms(0)))
    windowed = (
        pairs.merge(left).group_by_key().windowed_by(Tumbling(ms(50), grace=ms(0)), emit="final")
    )
    results = collected(windowed.count().to_stream())
    driver = drive(builder)
    send_all(driver, "left", 100)
    driver.send("left", "late", 1, timestamp_ms=1000)
    assert [(key.key, count) for key, count in results] == [(key, 2) for key in KEYS]
    assert driver.dropped == {}


class Totals(Processor):
    stores = (key_value_store("totals"),)

    def init(self, context):
        self.totals = context.store("totals")
        context.schedule(ms(500), lambda _: context.forward("all", self.totals.get("all")))

    def process(self, key, value):
        self.totals.put("all", (self.totals.get("all") or 0) + value)


def test_a_punctuator_runs_once_all_has_closed(builder, drive):
    windowed = (
        builder.stream("in").group_by_key().windowed_by(Tumbling(ms(10), grace=ms(0)), emit="final")
    )
    results = collected(windowed.count().to_stream().process(Totals))
    driver = drive(builder)
    send_all(driver, "in", 100)
    driver.send("in", "late", 1, timestamp_ms=1000)
    assert results[-1] == ("all", 25)


def test_a_later_suppress_step_is_not_full_because_its_clock_stands_still(builder, drive):
    table = builder.table("in").suppress(time_limit=ms(100))
    table = table.suppress(time_limit=ms(1), max_records=3, when_full="fail")
    results = collected(table.to_stream())
    driver = drive(builder)
    for number, key in enumerate(KEYS):
        driver.send("in", key, 1, timestamp_ms=number)
    driver.send("in", "late", 1, timestamp_ms=1000)
    assert results == [(key, 1) for key in KEYS[:24]]
