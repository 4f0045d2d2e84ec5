"""`start=` and `streams reset --to`: where an application without offsets begins to read."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka.admin import NewPartitions

from nakadipy.bridge import NakadiSource
from nakadipy.streams import (
    ProcessingError,
    Processor,
    StreamsAppSettings,
    StreamsBuilder,
    Topology,
    TopologyError,
    Tumbling,
)
from nakadipy.streams.cluster.check import check
from nakadipy.testing import TopologyTestDriver
from tests.helpers.streams import ms, values
from tests.helpers.waiting import wait_until

APP = """
    import os
    from nakadipy.streams import StreamsBuilder

    name = os.environ["NAME"]
    topology = StreamsBuilder()
    orders = topology.stream(f"{name}-in", start=os.environ["START"])
    orders.join(topology.table(f"{name}-names"), lambda n, who: [n, who]).to(f"{name}-out")
"""
THEN = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
THEN_MS = int(THEN.timestamp()) * 1000


class Crash(Processor):
    def init(self, context):
        raise OSError("before the first commit")

    def process(self, key, value):
        pass


def copying(source, out, start):
    builder = StreamsBuilder()
    builder.stream(source, start=start).to(out)
    return builder


def await_values(kafka, topic, count):
    return sorted(value for _, value in kafka.await_records(topic, count))


def test_latest_is_the_end_at_the_first_start_even_if_that_commits_nothing(kafka, launch, builder):
    source, out = kafka.topic("in", 3), kafka.topic("out")
    for partition in (0, 1):
        kafka.send(source, [("old", -1)] * 5000, partition=partition)
    builder.stream(source, start="latest").process(Crash)
    with pytest.raises(ProcessingError):
        launch(builder, wait=False).join(60)
    assert kafka.committed(kafka.name, source) < 0
    kafka.admin.create_partitions([NewPartitions(source, 4)])[source].result()
    wait_until(lambda: kafka.partitions(source) == 4)
    producer = kafka.producer()  # one that knows of the new partition
    for partition in range(4):
        producer.produce(source, str(partition), "new", partition)
    assert producer.flush(30) == 0
    launch(copying(source, out, "latest"))
    assert await_values(kafka, out, 4) == [0, 1, 2, 3]


def test_expired_offsets_skip_nothing(kafka, launch):
    source, out = kafka.topic("in"), kafka.topic("out")
    kafka.send(source, [("k", 1)])
    assert launch(copying(source, out, "latest")).close(40)
    kafka.send(source, [("k", 2)])
    kafka.admin.delete_consumer_groups([kafka.name])[kafka.name].result()
    launch(copying(source, out, "latest"))
    assert await_values(kafka, out, 1) == [2]


def test_latest_includes_a_transaction_that_was_open_at_the_start(kafka, launch):
    source, out = kafka.topic("in"), kafka.topic("out")
    kafka.send(source, [("k", 1)])
    producer = kafka.producer(transactional_id=f"{kafka.name}-upstream")
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(source, "2", "k")
    assert producer.flush(30) == 0
    launch(copying(source, out, "latest"))
    producer.commit_transaction(60)
    assert await_values(kafka, out, 1) == [2]


def test_a_start_applies_to_a_new_source_but_not_to_one_with_offsets(kafka, launch):
    old, new, out = kafka.topic("old"), kafka.topic("new"), kafka.topic("out")
    kafka.send(old, [("k", 1)])
    first = launch(copying(old, out, "earliest"))
    kafka.await_records(out, 1)
    assert first.close(40)
    kafka.send(old, [("k", 2)])
    kafka.send(new, [("k", -1)] * 5000)
    second = copying([old, new], out, "latest")
    settings = StreamsAppSettings(kafka_bootstrap_servers=kafka.address)
    findings = check(kafka.name, second.build().plan(), settings, 100).findings
    assert {it.name: it.detail for it in findings} == {old: "", new: "it is read from its end"}
    launch(second)
    assert await_values(kafka, out, 2) == [1, 2]  # so the quiet input holds nothing up
    kafka.send(new, [("k", 3)])
    assert await_values(kafka, out, 3) == [1, 2, 3]


def test_two_instances_start_at_a_time_and_close_windows_under_watermarks(kafka, launch):
    source, out = kafka.topic("in", 3), kafka.topic("out")
    for partition, offsets_ms in enumerate([(-1, 0, 5, 20), (-9, 1), (-5,)]):
        for offset_ms in offsets_ms:
            kafka.send(source, [("k", 1)], partition=partition, timestamp=THEN_MS + offset_ms)
    builder = StreamsBuilder(watermarks=True)
    grouped = builder.stream(source, start=THEN).group_by(lambda _: "all")
    counts = grouped.windowed_by(Tumbling(ms(10), grace=ms(0)), emit="final").count()
    counts.to_stream().select_key(lambda key, _: str(key.start_ms - THEN_MS)).to(
        out, value_serde="json"
    )
    topology = builder.build()
    launch(topology, wait=False)
    launch(topology)
    assert kafka.await_records(out, 1) == [("0", 3)]


@pytest.mark.parametrize(
    ("start", "to", "expected"),
    [
        ("earliest", THEN.isoformat(), [2, 3]),
        ("earliest", "end", [3]),
        ("latest", "begin", [1, 2, 3]),
    ],
    ids=["a time", "end", "begin"],
)
def test_a_reset_moves_the_streams_and_leaves_the_tables_whole(kafka, command, start, to, expected):
    def streams(verb, *more):
        where = {"kafka_bootstrap_servers": kafka.address, "application_id": kafka.name}
        variables = {"NAME": kafka.name, "START": start}
        return command.start("streams", verb, "app:topology", *more, env=variables, **where)

    command.write("app.py", APP)
    source, names, out = kafka.topic("in"), kafka.topic("names"), kafka.topic("out")
    kafka.send(names, [("k", "ada")], timestamp=THEN_MS - 2)
    kafka.send(source, [("k", 1)], timestamp=THEN_MS - 1)
    kafka.send(source, [("k", 2)], timestamp=THEN_MS)
    kafka.commit(kafka.name, source, 2)
    if to == "begin":
        assert streams("reset", "--to", "end", "--yes").code == 0
    done = streams("reset", "--to", to, "--yes", "--json")
    assert done.code == 0, done.err
    assert json.loads(done.out)["starts"] == {source: [] if to == "begin" else [expected[0] - 1]}
    kafka.send(source, [("k", 3)])
    running = streams("run")
    assert await_values(kafka, out, len(expected)) == [[n, "ada"] for n in expected]
    running.popen.terminate()
    assert running.code == 0
    if to == "begin":
        plain = streams("reset", "--yes")
        assert plain.code == 0
        assert f"{source} from the end that it has at the next start" in plain.out
        wait_until(lambda: not kafka.partitions(f"{kafka.name}-nakadipy-starts"))


TABLES = """
    import os
    from datetime import timedelta
    from nakadipy.streams import StreamsBuilder

    name, before, after = os.environ["NAME"], StreamsBuilder(), StreamsBuilder()
    for builder in (before, after):
        rows = builder.stream(f"{name}-rates").map(lambda _, row: (row[0], row[1]))
        rates = rows.to_table(history=timedelta(seconds=1))
        orders = builder.stream(f"{name}-in").left_join(rates, lambda n, rate: [n, rate])
    before.stream(f"{name}-names").print()
    orders.left_join(after.table(f"{name}-names"), lambda it, who: [*it, who]).to(f"{name}-out")
"""


def test_a_reset_cuts_no_table_that_is_made_from_a_stream_or_was_one(kafka, command):
    def streams(*arguments):
        where = {"kafka_bootstrap_servers": kafka.address, "application_id": kafka.name}
        return command.start("streams", *arguments, env={"NAME": kafka.name}, **where)

    command.write("app.py", TABLES)
    source, rates, names, out = (kafka.topic(it) for it in ("in", "rates", "names", "out"))
    kafka.send(names, [("k", "ada")], timestamp=THEN_MS - 9000)
    for rate, offset_ms in enumerate((-9000, -5000, 5000, 60_000)):
        kafka.send(rates, [("any", ["k", rate])], timestamp=THEN_MS + offset_ms)
    for order, offset_ms in enumerate((-1, 0, 6000)):
        kafka.send(source, [("k", order)], timestamp=THEN_MS + offset_ms)
    done = streams("reset", "app:before", "--to", THEN.isoformat(), "--yes", "--json")
    assert done.code == 0, done.err
    assert json.loads(done.out)["starts"] == {source: [1], names: [1]}
    streams("run", "app:after")
    assert await_values(kafka, out, 2) == [[1, 1, "ada"], [2, 2, "ada"]]


def test_a_reset_refuses_what_is_no_time(command):
    process = command.run("streams", "reset", "app:topology", "--to", "41")
    assert (process.code, "expected begin, end, a time" in process.err) == (2, True)


@pytest.mark.parametrize(
    ("topic", "start", "advice"),
    [
        ("in", "end", "make it 'earliest', 'latest' or a datetime"),
        ("in", 1_700_000_000_000, "make it 'earliest', 'latest' or a datetime"),
        ("in", datetime(2020, 1, 1), "has no time zone"),
        ("in", datetime(9000, 1, 1, tzinfo=UTC), "is in the future"),
        (NakadiSource("orders"), "latest", "NAKADION_READ_FROM=end"),
    ],
)
def test_an_unfit_start_is_refused(topic, start, advice):
    with pytest.raises(TopologyError, match=advice):
        StreamsBuilder().stream(topic, start=start)
    with pytest.raises(TopologyError, match=advice):
        Topology().add_source("read", topic, start=start)


@pytest.mark.parametrize("start", ["latest", THEN], ids=["latest", "a time"])
def test_in_the_test_driver_every_record_comes_after_the_start(start):
    with TopologyTestDriver(copying("in", "out", start).build()) as driver:
        driver.send("in", "k", 1, timestamp_ms=5)
        assert values(driver) == [1]
