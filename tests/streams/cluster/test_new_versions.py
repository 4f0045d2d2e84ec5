"""A new version of a program meets, on Kafka, the state of an earlier one."""

import json
import operator
from contextlib import closing
from dataclasses import dataclass

import pytest
from confluent_kafka import Consumer, TopicPartition

from nakadipy.kafka.errors import TransactionLostError
from nakadipy.kafka.writer import Writer
from nakadipy.streams import StateError, StreamsAppSettings, StreamsBuilder
from nakadipy.streams.cluster.inspection import copies_of
from nakadipy.streams.runtime import progress
from tests.helpers.waiting import wait_until


@pytest.fixture
def topics(kafka):
    return kafka.topic("in"), kafka.topic("out")


def summing(topics, serde):
    builder = StreamsBuilder()
    sums = (
        builder.stream(topics[0]).group_by_key().reduce(operator.add, name="s", value_serde=serde)
    )
    sums.to_stream().to(topics[1], value_serde="json")
    return builder.build()


def in_cents(topics):
    topology = summing(topics, "double")
    return topology.migrate("s", lambda euros: 100 * euros, version=1, value_serde="long")


def run(kafka, launch, topics, topology, *records):
    """Runs an instance with a new state folder until it has dealt with these records."""
    expected = len(kafka.messages(topics[1])) + len(records)
    kafka.send(topics[0], records)
    app = launch(topology)
    results = kafka.await_records(topics[1], expected)
    assert app.close(40)
    return results


def as_the_first_release_left_it(kafka, topic):
    with closing(Consumer(kafka.config | {"group.id": kafka.name})) as consumer:
        (found,) = consumer.committed([TopicPartition(topic, 0)], 30)
        progress = json.dumps(json.loads(found.metadata) | {"marks": {}})
        older = TopicPartition(topic, 0, found.offset, progress)
        consumer.commit(offsets=[older], asynchronous=False)


def test_another_instance_refuses_another_serde_and_then_migrates(kafka, launch, topics):
    run(kafka, launch, topics, summing(topics, "long"), ("k", 15))
    with pytest.raises(StateError, match="was 'long', and is now 'double'"):
        launch(summing(topics, "double"), wait=False).join(60)
    with pytest.raises(StateError, match="half migrated"):
        launch(in_cents(topics), wait=False, processing_guarantee="at_least_once").join(60)
    assert run(kafka, launch, topics, in_cents(topics), ("k", 7))[-1] == ("k", 1507)
    with pytest.raises(StateError, match="has had migration 1"):
        launch(summing(topics, "double"), wait=False).join(60)
    settings = StreamsAppSettings(kafka_bootstrap_servers=kafka.address)
    with pytest.raises(StateError, match="has had migration 1"):
        next(copies_of(kafka.name, summing(topics, "double").plan(), settings, "s"))


def test_an_idle_task_lets_its_migrations_go_once_its_offset_was_moved(kafka, launch, topics):
    run(kafka, launch, topics, in_cents(topics), ("k", 7))
    assert launch(in_cents(topics), processing_guarantee="at_least_once").close(40)
    kafka.commit(kafka.name, topics[0], 1)
    assert run(kafka, launch, topics, summing(topics, "double"), ("k", 1))[-1] == ("k", 8)


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_store_of_the_first_release_is_migrated_once_although_the_commit_fails(
    kafka, launch, topics, monkeypatch, has_committed
):
    run(kafka, launch, topics, summing(topics, "long"), ("k", 15))
    as_the_first_release_left_it(kafka, topics[0])
    commit, failures = Writer.commit, [TransactionLostError("fenced")]

    def failing(*arguments):
        ends = commit(*arguments) if has_committed or not failures else None
        if failures:
            raise failures.pop()
        return ends

    monkeypatch.setattr(Writer, "commit", failing)
    run(kafka, launch, topics, in_cents(topics), ("k", 7))
    assert run(kafka, launch, topics, in_cents(topics), ("k", 1))[-1] == ("k", 1508)
    assert failures == []


def test_a_regrouping_can_be_added_once_this_release_has_run_without_it(kafka, launch, topics):
    def program(*, is_regrouped):
        builder = StreamsBuilder()
        rows = builder.table(topics[0], name="rows")
        rows.to_stream().to(topics[1])
        if is_regrouped:
            rows.group_by(lambda n: ("all", n)).reduce(operator.add, operator.sub, name="sum")
        return builder.build()

    run(kafka, launch, topics, program(is_regrouped=False), ("a", 3))
    as_the_first_release_left_it(kafka, topics[0])
    with pytest.raises(StateError, match="once without that step"):
        launch(program(is_regrouped=True), wait=False).join(60)
    run(kafka, launch, topics, program(is_regrouped=False), ("b", 2))
    kafka.send(topics[0], [("b", 4)])
    app = launch(program(is_regrouped=True))
    assert wait_until(lambda: app.kv_store("sum").get("all") == 7, timeout=60)


def test_a_global_store_whose_class_has_changed_is_loaded_anew(kafka, launch, topics):
    @dataclass
    class Row:
        name: str

    @dataclass
    class WiderRow:
        name: str
        city: str = "unknown"

    kafka.send(topics[0], [("k", {"name": "Ada", "city": "London"})])
    for kind, expected in ((Row, Row("Ada")), (WiderRow, WiderRow("Ada", "London"))):
        builder = StreamsBuilder()
        builder.global_table(topics[0], name="rows", value_serde=kind)
        app = launch(builder, folder="same")
        assert app.kv_store("rows").get("k") == expected
        assert app.close(40)


def test_a_task_with_too_many_stores_for_their_record_still_commits(kafka, launch, topics, logs):
    progress._warn_of_size.cache_clear()  # a process says it once, perhaps in an earlier test
    builder = StreamsBuilder()
    grouped = builder.stream(topics[0]).group_by_key()
    counts = [grouped.count(backend="memory", changelog=False) for _ in range(130)]
    counts[-1].to_stream().to(topics[1])
    assert run(kafka, launch, topics, builder.build(), ("k", 1)) == [("k", 1)]
    assert len(logs.saying("too many stores to record their serdes")) == 1


def test_a_table_from_confluent_kafka_s_default_partitioner_is_noticed(
    kafka, launch, builder, logs
):
    table, stream = kafka.topic("table", 4), kafka.topic("stream", 4)
    records = [(f"key-{number}", number) for number in range(100)]
    producer = kafka.producer(partitioner="consistent_random")
    for key, value in records:
        producer.produce(table, str(value), key)
    assert producer.flush(30) == 0
    kafka.send(stream, records)
    builder.stream(stream).join(builder.table(table), max)
    launch(builder)
    line = logs.wait_for("equal keys lie on different partitions")
    assert "crc32" in line["partitioners"][table]
