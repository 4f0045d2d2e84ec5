"""Fusing steps, and taking a batch at a time, must not show in anything that a user can observe."""

import json
import random
import traceback
from collections import Counter

import pytest

from nakadipy.streams import (
    DeadLetterTopic,
    ProcessingError,
    Processor,
    Record,
    StreamsBuilder,
    Tumbling,
    Windowed,
)
from tests.helpers.streams import ms, pairs, values


def send_batch(driver, records, **options):
    """Has pairs of a key and a value, or triples with a time, processed as one batch."""
    driver.hold("in")
    for key, value, *time_ms in records:
        driver.send("in", key, value, timestamp_ms=max(time_ms, default=0), **options)
    driver.deliver("in")


def test_a_record_passes_all_its_steps_before_the_next_is_read(builder, drive):
    calls = []

    def noting(step):
        return lambda value: calls.append((step, value)) or value

    source = builder.stream("in").map_values(noting("a")).filter(noting("b"))
    source.peek(noting("c")).to("out")
    source.peek(noting("d"))
    send_batch(drive(builder), [("k", 1), ("k", 0), ("k", 2)])
    assert calls == [
        *[(step, 1) for step in "abcd"],
        *[(step, 0) for step in "ab"],
        *[(step, 2) for step in "abcd"],
    ]


def test_an_error_in_a_batch_names_its_step_and_record_and_ends_the_batch(builder, drive):
    seen = []
    inverses = builder.stream("in").peek(seen.append).map_values(lambda value: 1 / value)
    inverses.filter(bool).to("out")
    driver = drive(builder)
    with pytest.raises(ProcessingError, match=r"map-values-\d failed on topic in.*offset 2") as it:
        send_batch(driver, [("k", 1), ("k", 2), ("k", 0), ("k", 4)])
    assert (seen, values(driver, "out")) == ([1, 2, 0], [1, 0.5])
    assert "test_engine.py" in "".join(traceback.format_exception(it.value.__cause__))


@pytest.mark.parametrize("failing", [0, 11, 12, 150])
def test_a_chain_of_any_length_skips_a_record_at_the_step_that_fails(drive, failing):
    builder = StreamsBuilder(on_processing_error="skip")
    stream = builder.stream("in")
    for number in range(151):
        stream = stream.map_values(
            (lambda it: it + it // it) if number == failing else (lambda it: it + 1)
        )
    stream.to("out")
    driver = drive(builder)
    send_batch(driver, [("k", 1), ("k", -failing), ("k", 2)])
    assert values(driver, "out") == [152, 153]


def test_a_topic_name_or_a_label_is_never_taken_for_source(builder, drive):
    builder.stream("in").map_values(str.upper).to("1-0.x")
    driver = drive(builder)
    driver.send("in", "{key}'\n", "value")
    assert pairs(driver, "1-0.x") == [("{key}'\n", "VALUE")]


UNREADABLE = [b"{oops", b'{"a":1}x', b'{"a":"\xff"}', b"", b'{"a":"\\x"}', b'{"a":01}']


@pytest.mark.parametrize("data", UNREADABLE)
def test_a_value_that_no_step_reads_still_goes_to_the_policy_if_it_is_no_json(drive, data):
    builder = StreamsBuilder(on_deserialization_error=DeadLetterTopic("letters"))
    builder.stream("in").group_by_key().count().to_stream().to("out")
    driver = drive(builder)
    good = [b'{"a":1}', '["é"]'.encode(), b'{"a":"\\ud800"}']
    send_batch(driver, [("k", it) for it in (data, b"null", None, *good)], value_serde="bytes")
    assert values(driver, "out") == [1, 2, 3]
    assert values(driver, "letters") == [data]
    assert driver.dropped["null_value"] == 2


@pytest.mark.parametrize("data", UNREADABLE)
def test_bad_json_has_the_same_error_whether_or_not_a_step_reads_it(drive, data):
    errors = []
    for reads in True, False:
        builder = StreamsBuilder(
            on_deserialization_error=lambda failure: errors.append(str(failure.error)) or "skip"
        )
        stream = builder.stream("in")
        (stream.filter(bool) if reads else stream).group_by_key().count()
        drive(builder).send("in", "k", data, value_serde="bytes")
    assert errors[0] == errors[1]


def test_a_policy_gets_the_value_that_no_step_has_read(drive):
    late = []
    builder = StreamsBuilder(on_late_record=lambda failure: late.append(failure.record) or "skip")
    builder.stream("in").group_by_key().windowed_by(Tumbling(ms(10), grace=ms(0))).count()
    send_batch(drive(builder), [("k", {"n": 1}, 50), ("k", {"n": 2}, 1)])
    assert late == [Record("k", {"n": 2}, 1)]


def test_a_processor_and_a_query_see_counts_that_are_not_committed(builder, drive):
    seen = []

    class Reader(Processor):
        def init(self, context):
            self.counts = context.store("counts")

        def process(self, key, value):
            seen.append((value, self.counts.get(key)))

    counts = builder.stream("in").group_by_key().count(name="counts")
    counts.to_stream().filter(lambda count: count % 2).process(Reader, stores=["counts"])
    driver = drive(builder, auto_commit=False, rocksdb=True)
    send_batch(driver, [("k", "x")] * 6)
    assert seen == [(1, 1), (3, 3), (5, 5)]
    assert driver.kv_store("counts").get("k") == 6


def test_a_sum_that_its_serde_refuses_fails_with_the_record_that_made_it(drive):
    builder = StreamsBuilder(on_processing_error="skip")
    sums = builder.stream("in").group_by_key().reduce(int.__add__, value_serde="long")
    sums.to_stream().to("out")
    driver = drive(builder)
    send_batch(driver, [("k", 2**62), ("k", 1), ("k", 2**62), ("k", 1)])
    assert values(driver, "out") == [2**62, 2**62 + 1, 2**62 + 2]


def test_an_aggregate_that_is_changed_in_place_by_a_failing_call_is_as_before(drive):
    def add(value, items):
        items.append(value)
        1 / value
        return items

    builder = StreamsBuilder(on_processing_error="skip")
    builder.stream("in").group_by_key().aggregate(list, add).to_stream().to("out")
    driver = drive(builder)
    send_batch(driver, [("k", 1), ("k", 0), ("k", 2)])
    assert values(driver, "out") == [[1], [1, 2]]


@pytest.mark.parametrize("seed", range(6))
def test_sums_are_exact_however_batches_commits_and_restarts_fall(builder, drive, seed):
    chance, window = random.Random(seed), Tumbling(ms(100), grace=ms(10_000))
    groups = builder.stream("in").group_by_key()
    groups.reduce(lambda so_far, value: so_far + value).to_stream().to("sums")
    groups.windowed_by(window).reduce(lambda so_far, value: so_far + value).to_stream().to("by")
    driver = drive(builder, auto_commit=False, rocksdb=True)
    sums, now_ms = {}, 1000
    for _ in range(25):
        batch, expected = [], {"sums": [], "by": []}
        for _ in range(chance.choice([1, 5, 60])):
            now_ms += chance.randrange(10)
            key, time_ms = f"k{chance.randrange(40)}", now_ms - chance.choice([0, 0, 0, 300])
            value = chance.choices([1, -7, 0.5, 2**63], [20, 5, 2, 1])[0]
            batch.append((key, value, time_ms))
            start_ms = time_ms - time_ms % 100
            for topic, place in ("sums", key), ("by", Windowed(key, start_ms, start_ms + 100)):
                sums[place] = sums.get(place, 0) + value
                expected[topic].append((place, json.dumps(sums[place])))
        send_batch(driver, batch)
        for topic, results in expected.items():
            assert [(it.key, json.dumps(it.value)) for it in driver.read(topic)] == results
        chance.choice([list, list, driver.commit, driver.restart])()


def test_counts_are_exact_when_many_keys_are_read_ahead(builder, drive):
    chance, counts = random.Random(1), Counter()
    builder.stream("in").group_by_key().count().to_stream().to("out")
    driver = drive(builder, auto_commit=False, rocksdb=True)
    for _ in range(8):
        keys, expected = [f"k{chance.randrange(3000)}" for _ in range(2500)], []
        for key in keys:
            counts[key] += 1
            expected.append((key, counts[key]))
        send_batch(driver, [(key, "x") for key in keys])
        assert pairs(driver) == expected
        chance.choice([list, driver.commit, driver.commit])()
