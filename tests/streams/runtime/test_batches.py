"""`foreach_batch` and `Processor.before_commit`."""

from datetime import timedelta

import pytest

from nakadipy import Retry
from nakadipy.streams import (
    ProcessingError,
    Processor,
    Record,
    StreamsBuilder,
    TopologyError,
    key_value_store,
)
from nakadipy.testing import TopologyTestDriver
from tests.helpers.buffering import Buffering


def values_of(batches):
    return [[record.value for record in batch] for batch in batches]


def test_full_lists_come_at_once_and_the_rest_before_the_commit():
    builder, batches = StreamsBuilder(), []
    builder.stream("in").foreach_batch(batches.append, max_records=2)
    with TopologyTestDriver(builder.build(), auto_commit=False) as driver:
        for number in range(5):
            driver.send("in", "k", number, timestamp_ms=number, headers={"h": b"1"})
        assert values_of(batches) == [[0, 1], [2, 3]]
        driver.commit()
        driver.commit()
    assert batches[2:] == [[Record("k", 4, 4, (("h", b"1"),))]]


def test_what_before_commit_forwards_passes_later_buffers_and_caches_in_that_commit():
    builder, batches = StreamsBuilder(), []
    stream = builder.stream("in").process(Buffering).process(Buffering)
    stream.foreach_batch(batches.append)
    table = builder.table("rows", cache=True)
    table.to_stream().process(Buffering).foreach_batch(batches.append)
    with TopologyTestDriver(builder.build(), auto_commit=False) as driver:
        for topic, value in [("in", 1), ("in", 2), ("rows", 3), ("rows", 4)]:
            driver.send(topic, "k", value)
        assert batches == []
        driver.commit()
    assert values_of(batches) == [[1, 2], [4]]


def test_the_commit_covers_what_before_commit_stores():
    class Summing(Processor):
        stores = (key_value_store("sums"),)
        total = 0

        def process(self, key, value):
            self.total += value

        def before_commit(self):
            sums = self.context.store("sums")
            sums.put("all", (sums.get("all") or 0) + self.total)
            self.context.forward("all", self.context.offset)
            self.total = 0

    builder = StreamsBuilder()
    builder.stream("in").process(Summing).to("out")
    with TopologyTestDriver(builder.build(), auto_commit=False) as driver:
        driver.send("in", "k", 5, timestamp_ms=9)
        driver.send("in", "k", 7, timestamp_ms=3)
        driver.restart(keep_folder=False)
        assert driver.kv_store("sums").get("all") == 12
        assert driver.read("out")[0] == Record("all", None, 9)


def test_a_processor_gives_up_its_records_before_idleness_moves_the_clocks():
    builder = StreamsBuilder(advance_on_idle=timedelta(seconds=5))
    builder.stream("in").process(Buffering).to("out")
    with TopologyTestDriver(builder.build(), auto_commit=False) as driver:
        driver.send("in", "k", 1, timestamp_ms=10)
        assert driver.read("out") == []
        driver.advance_wall_clock(timedelta(minutes=1))
        assert driver.read("out") == [Record("k", 1, 10)]


class Failing(Buffering):
    def before_commit(self):
        if self.held:
            raise OSError("the disk is full")


def fail(records):
    raise OSError("the disk is full")


@pytest.mark.parametrize(
    "add",
    [
        lambda stream: stream.process(Failing),
        lambda stream: stream.foreach_batch(fail),
        lambda stream: stream.peek(id).foreach_batch(fail, max_records=1),
    ],
)
def test_no_policy_skips_a_failed_flush(add):
    builder = StreamsBuilder(on_processing_error="skip")
    add(builder.stream("in"))
    driver = TopologyTestDriver(builder.build())
    with driver, pytest.raises(ProcessingError, match="the disk is full"):
        driver.send("in", "k", 1)


def test_a_retried_batch_comes_as_it_first_was():
    builder, seen = StreamsBuilder(), []

    def write(records):
        seen.append(records.pop().value.pop("n"))
        if len(seen) < 3:
            raise Retry

    builder.stream("in").foreach_batch(write)
    with TopologyTestDriver(builder.build()) as driver:
        driver.send("in", "k", {"n": 7})
    assert seen == [7, 7, 7]


class Awaiting(Buffering):
    async def before_commit(self):
        pass


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda s: s.foreach_batch(lambda key, value: None), r"function of \(records\)"),
        (lambda s: s.foreach_batch(fail, max_records=0), "max_records is 0"),
        (lambda s: s.process(Awaiting), "before_commit cannot await"),
    ],
)
def test_bad_use_is_refused(add, message):
    with pytest.raises(TopologyError, match=message):
        add(StreamsBuilder().stream("in"))


class Passing(Processor):
    def process(self, key, value):
        self.context.forward(key, value)


def test_process_values_passes_on_what_an_earlier_step_gives_up_at_the_commit(builder, drive):
    builder.stream("in").process(Buffering).process_values(Passing).to("out")
    driver = drive(builder)
    driver.send("in", "k", 1, timestamp_ms=5)
    assert driver.read("out") == [Record("k", 1, 5)]


def test_process_values_cannot_forward_in_before_commit(builder, drive):
    builder.stream("in").process_values(Buffering).to("out")
    with pytest.raises(TopologyError, match="use process in place of process_values"):
        drive(builder).send("in", None, 1)
