"""Replays what Kafka Streams was given, and expects what it gave. `make record-streams` asks it."""

import base64
import gzip
import itertools
import json
import random
import re

import pytest

from nakadipy.streams import StreamsBuilder, Windowed, WindowedKeys, serde
from nakadipy.testing import TopologyTestDriver
from tests.streams.differential.record import HERE, RECORDING, input_topics
from tests.streams.differential.topologies import TOPOLOGIES, build, window

pytestmark = pytest.mark.slow

KAFKA = json.loads(gzip.decompress(RECORDING.read_bytes()))
RUNS = range(len(KAFKA["runs"]))
DIFFERENCES = (HERE.parents[2] / "docs" / "streams-differences.md").read_text()
# A schedule starts anew with its task, as it does in Kafka, whose recording has no restarts.
RESTARTABLE = [name for name in TOPOLOGIES if name != "punctuation"]


def replay(name, run, *, restart_every=None, rocksdb=False):
    topology = build(name)
    topics = input_topics(topology)
    steps = zip(KAFKA["runs"][run], KAFKA["outputs"][name][run], strict=True)
    with TopologyTestDriver(topology, rocksdb=rocksdb) as driver:
        for number, (given, expected) in enumerate(steps, 1):
            topic = topics[given["side"] % len(topics)]
            driver.send(topic, given["key"], given["value"], timestamp_ms=given["time"])
            output = [[out.key, out.value, out.timestamp_ms] for out in driver.read("out")]
            assert output == expected, f"run {run}, input {number}, to {topic}: {given}"
            if restart_every and number % restart_every == 0:
                driver.restart()


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_each_input_gives_kafkas_records(name):
    for run in RUNS:
        replay(name, run)


def in_batches(name, run, topics):
    """Cuts a run into batches of random sizes, each for one topic, with Kafka's records for it."""
    chance = random.Random(f"{name} {run}")
    steps = zip(KAFKA["runs"][run], KAFKA["outputs"][name][run], strict=True)
    for topic, rest in itertools.groupby(steps, lambda it: topics[it[0]["side"] % len(topics)]):
        while batch := list(itertools.islice(rest, chance.choice([1, 2, 3, 7, 20, 50]))):
            yield topic, [given for given, _ in batch], [out for _, outs in batch for out in outs]


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_batches_of_random_sizes_give_kafkas_records(name):
    # A cache and a foreign-key join leave out updates that a later one in the batch has overtaken.
    compared = as_table if name.startswith("cached-") or "foreign-key" in name else list
    # On a backlog, watermarks would hold a history back, and keep rows that Kafka drops as too old.
    topology = build(name, watermarks=False if name.startswith("versioned-foreign-key") else None)
    for run in (0, 2, 3):
        output, expected = [], []
        with TopologyTestDriver(topology, rocksdb=run == 0) as driver:
            for topic, inputs, records in in_batches(name, run, input_topics(topology)):
                driver.hold(topic)
                for given in inputs:
                    driver.send(topic, given["key"], given["value"], timestamp_ms=given["time"])
                driver.deliver(topic)
                output += [[out.key, out.value, out.timestamp_ms] for out in driver.read("out")]
                expected += records
                assert compared(output) == compared(expected), f"run {run}, to {topic}: {inputs}"


def as_table(records):
    rows = {key: value for key, value, _ in records}
    return {key: value for key, value in rows.items() if value is not None}


@pytest.mark.parametrize("name", RESTARTABLE)
def test_restarts_change_nothing(name, thorough):
    for run in (0, 3) if thorough else (3,):
        replay(name, run, restart_every=7)


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_rocksdb_changes_nothing(name):
    replay(name, 0, rocksdb=True)


def test_the_recording_is_of_these_topologies_and_of_the_pinned_kafka():
    assert KAFKA["topics"] == {name: input_topics(build(name)) for name in TOPOLOGIES}
    assert f"<version>{KAFKA['kafka']}</version>" in (HERE / "pom.xml").read_text()
    assert f"{len(TOPOLOGIES)} topologies" in DIFFERENCES
    assert f"Kafka Streams {KAFKA['kafka']}" in DIFFERENCES


def test_every_topology_has_results_to_compare():
    for name, runs in KAFKA["outputs"].items():
        records = itertools.chain.from_iterable(itertools.chain.from_iterable(runs))
        assert sum(value is not None for _, value, _ in records) >= 30, name


@pytest.mark.parametrize("row", KAFKA["allowances"])
def test_an_allowance_is_documented_and_kafka_differs_without_it(row):
    assert row in re.findall(r"^\| (.+?) \|", DIFFERENCES, re.MULTILINE)
    assert any(KAFKA["allowances"][row].values())


@pytest.mark.parametrize("name", KAFKA["numbers_and_text"])
def test_a_serde_has_javas_bytes(name):
    parse = {"string": str, "float": float, "double": float}.get(name, int)
    for text, data in KAFKA["numbers_and_text"][name]:
        assert serde(name).serialize(parse(text)).hex() == data
        # By repr, which tells -0.0 from 0.0 and takes NaN as equal to itself.
        assert repr(serde(name).deserialize(bytes.fromhex(data))) == repr(parse(text))


@pytest.mark.parametrize("kind", ["tumbling", "hopping", "sliding", "session"])
def test_a_windowed_key_has_javas_bytes(kind):
    keys = WindowedKeys(window(kind))
    for key, start_ms, in_time_window, in_session in KAFKA["windowed_keys"]:
        windowed = Windowed(key, start_ms, start_ms + 10)
        data = bytes.fromhex(in_session if kind == "session" else in_time_window)
        assert (keys.serialize(windowed), keys.deserialize(data)) == (data, windowed)


@pytest.mark.parametrize("count", KAFKA["partitions"])
def test_a_key_goes_to_the_partition_that_java_picks(count):
    builder = StreamsBuilder()
    builder.stream("in", key_serde="bytes").to("out")
    with TopologyTestDriver(builder.build(), partitions={"out": int(count)}) as driver:
        for key in KAFKA["keys"]:
            driver.send("in", base64.b64decode(key), 0)
        assert [out.partition for out in driver.read_raw("out")] == KAFKA["partitions"][count]
