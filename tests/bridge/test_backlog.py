"""Watermarks on a real Kafka, with Nakadi and without."""

import pytest
from prometheus_client import CollectorRegistry

from nakadipy import EventTypeDefinition, State
from nakadipy.bridge import NakadiSource
from nakadipy.streams import ClockReading, StreamsApp, StreamsBuilder, Tumbling
from tests.helpers.streams import ms
from tests.helpers.waiting import wait_until

TENS = Tumbling(ms(10), grace=ms(0))


@pytest.fixture
def run(site, monkeypatch, tmp_path):
    site.create(partitions=2, partition_strategy="user_defined")

    def start(builder, registry=None):
        for name, value in site.values(subscription_id="", state_dir=tmp_path).items():
            monkeypatch.setenv(f"NAKADION_{name.upper()}", str(value))
        site.services.append(app := StreamsApp(site.kafka.name, builder.build(), registry=registry))
        app.start()
        return app

    return start


def count_by_tens(builder, source, out):
    events = builder.stream(source, timestamp=lambda event: event["n"])
    counts = events.group_by(lambda event: "all").windowed_by(TENS, emit="final").count(name="tens")
    counts.to_stream().select_key(lambda window, _: str(window.start_ms)).to(out)
    return builder


@pytest.mark.parametrize("kind", ["table", "global_table"])
def test_rows_that_wait_in_nakadi_are_all_found(site, run, kind):
    rows = site.nakadi.connector().event_types.create(
        EventTypeDefinition(name="rows", owning_application="shop"), partitions=2
    )
    site.nakadi.publish(rows.name, [{"id": n} for n in range(20_000)])
    orders, out = site.kafka.topic("lookups", 2), site.kafka.topic("out")
    site.kafka.send(orders, [(str(n), n) for n in range(19, 20_000, 20)])
    builder = StreamsBuilder()
    table = getattr(builder, kind)(NakadiSource("rows", key="id"))
    builder.stream(orders).left_join(table, lambda n, row: row and row["id"] == n).to(out)
    run(builder)
    assert [found for _, found in site.kafka.await_records(out, 1000)] == [True] * 1000


def test_a_versioned_table_that_is_loaded_from_nakadi_keeps_its_history(site, run):
    for partition in range(2):
        site.number(*range(10 * partition, 10_000, 20), partition=str(partition))
    orders = site.kafka.topic("lookups", 2)
    out = site.kafka.topic("out", config={"retention.ms": "-1"})  # the results are of 1970
    site.kafka.send(orders, [(str(n), n) for n in range(5, 10_000, 10)])
    builder = StreamsBuilder()
    source = NakadiSource(site.name, key=lambda _: "k")
    rows = builder.table(source, timestamp=lambda row: row["n"], history=ms(50))
    lookups = builder.stream(orders, timestamp=int).select_key(lambda _: "k")
    lookups.left_join(rows, lambda n, row: row and n - row["n"]).to(out)
    app = run(builder)
    assert [age for _, age in site.kafka.await_records(out, 1000)] == [5] * 1000
    assert app.metrics().dropped == {}


def test_the_metrics_name_the_partition_that_holds_a_clock(site, run):
    out, registry = site.kafka.topic("out"), CollectorRegistry()
    builder = StreamsBuilder()
    events = builder.stream(
        NakadiSource(site.name, key=lambda _: "k"), timestamp=lambda it: it["n"]
    )
    counts = events.group_by_key().windowed_by(TENS, emit="final").count(name="tens")
    counts.to_stream().select_key(lambda window, _: str(window.start_ms)).to(out)
    site.number(1, 15, 35, partition="0")
    site.number(2, 12, partition="1")
    app = run(builder, registry)
    site.kafka.await_records(out, 2)
    # Nakadi takes no more commits, so both partitions count as behind.
    site.nakadi.faults.fail_commits(503, times=None)
    site.number(36, partition="1")
    site.number(55, partition="0")

    def held():
        clocks = app.metrics().clocks.items()
        return [(task, it) for (task, step), it in clocks if step == "tens" and it.latest_ms == 55]

    wait_until(lambda: [it.time_ms for _, it in held()] == [36], 60)
    ((task, reading),) = held()
    assert reading == ClockReading(36, 55, f"{site.name}:1")
    labels = {"client": app.application_id, "task": task, "step": "tens"}
    assert registry.get_sample_value("nakadipy_streams_clock_seconds", labels) == 0.036
    labels["held_by"] = reading.held_by
    assert registry.get_sample_value("nakadipy_streams_clock_held", labels) == 1
    site.nakadi.faults.clear()
    assert site.kafka.await_records(out, 3) == [("0", 2), ("10", 2), ("30", 2)]


def test_lookups_wait_for_nakadi_and_say_so(site, run):
    orders, out = site.kafka.topic("lookups", 2), site.kafka.topic("out")
    site.number(1, partition="0")
    site.kafka.send(orders, [("1", "wanted")])
    site.nakadi.faults.fail_connects(503, times=None)
    builder = StreamsBuilder()
    rows = builder.table(NakadiSource(site.name, key="n"))
    builder.stream(orders).left_join(rows, lambda _, row: row and row["n"]).to(out)
    app = run(builder)
    wait_until(lambda: "wait until their table is loaded" in (app.health().detail or ""), 60)
    assert (app.health().state, site.kafka.read(out)) == (State.RESTORING, [])
    site.nakadi.faults.clear()
    assert site.kafka.await_records(out, 1) == [("1", 1)]


def test_a_repartition_on_kafka_alone_drops_nothing(site, run):
    events, out = site.kafka.topic("in", 4), site.kafka.topic("out")
    for partition in range(4):
        site.kafka.send(events, [(None, {"n": n}) for n in range(5001)], partition=partition)
    app = run(count_by_tens(StreamsBuilder(watermarks=True), events, out))
    assert site.kafka.await_records(out, 500) == [(str(n), 40) for n in range(0, 5000, 10)]
    assert app.metrics().dropped == {}


def test_a_partition_that_the_settings_leave_out_holds_nothing_back(site, run, monkeypatch):
    monkeypatch.setenv("NAKADION_PARTITIONS", f"{site.name}:0")
    site.number(1, 11, partition="0")
    site.number(2, partition="1")
    run(count_by_tens(StreamsBuilder(), NakadiSource(site.name), out := site.kafka.topic("out")))
    assert site.kafka.await_records(out, 1) == [("0", 1)]
