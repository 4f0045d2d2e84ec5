"""What a deploy, an operator or an outsized record does to a running application."""

import json

import pytest
from confluent_kafka.admin import NewPartitions

from nakadipy.streams import (
    AppState,
    DeadLetterTopic,
    KafkaError,
    StateError,
    StreamsBuilder,
    TopicError,
    Tumbling,
)
from tests.helpers.streams import ms
from tests.helpers.waiting import failure_of, wait_until
from tests.streams.cluster.conftest import QUICK_FAILOVER

QUICK_METADATA = QUICK_FAILOVER | {"topic.metadata.refresh.interval.ms": 300}


@pytest.mark.parametrize("first_joins", [False, True], ids=["added", "removed"])
def test_a_version_with_another_join_waits_for_the_running_one(kafka, launch, first_joins):
    orders, prices, out = kafka.topic("orders", 2), kafka.topic("prices", 2), kafka.topic("out")

    def version(joins):
        builder = StreamsBuilder()
        stream = builder.stream(orders)
        if joins:
            stream = stream.left_join(builder.table(prices, name="prices"), lambda order, _: order)
        stream.map_values(lambda order: [order, joins]).to(out)
        return builder

    leaving, old = (launch(version(first_joins)) for _ in range(2))
    new = launch(version(not first_joins), wait=False)
    wait_until(lambda: f"only one of the two reads {prices}" in (new.health().detail or ""), 60)
    assert (new.health().ready, new.health().live) == (True, True)
    assert leaving.close(40)  # a rebalance, during which the group shows no topics
    kafka.send(orders, [("k", 1)])
    kafka.await_records(out, 1)
    assert old.state is AppState.RUNNING
    assert old.close(40)
    kafka.send(orders, [("k", 2)])
    assert kafka.await_records(out, 2) == [("k", [1, first_joins]), ("k", [2, not first_joins])]


def grow(kafka, topic):
    kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_until(lambda: kafka.partitions(topic) == 2)


def test_a_stateless_application_takes_a_new_partition(kafka, launch, builder):
    builder.stream(source := kafka.topic("in")).to(out := kafka.topic("out"))
    launch(builder, kafka_consumer=QUICK_METADATA)
    grow(kafka, source)
    wait_until(lambda: len(kafka.producer().list_topics(source).topics[source].partitions) == 2)
    (producer := kafka.producer()).produce(source, "1", "k", partition=1)
    assert producer.flush(30) == 0
    assert kafka.await_records(out, 1) == [("k", 1)]


def test_one_with_state_says_what_to_do(kafka, launch, builder):
    builder.stream(source := kafka.topic("in")).group_by_key().count()
    app = launch(builder, kafka_consumer=QUICK_METADATA)
    grow(kafka, source)
    assert "streams reset" in str(failure_of(app, TopicError))


def test_an_offset_that_another_tool_has_moved_is_honoured(kafka, launch, builder, logs):
    source, out = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).group_by_key().reduce(lambda a, b: a + b).to_stream().to(out)
    kafka.send(source, [("k", 1)])
    app = launch(builder)
    kafka.await_records(out, 1)
    assert app.close(40)
    kafka.send(source, [("k", 10), ("k", 100)])
    kafka.commit(kafka.name, source, 2)
    launch(builder)
    assert kafka.await_records(out, 2) == [("k", 1), ("k", 101)]
    assert logs.saying("offsets were set by another tool")


def test_but_not_silently_where_a_window_could_close_twice(kafka, launch, builder):
    source, out = kafka.topic("in"), kafka.topic("out")
    windowed = builder.stream(source).group_by_key().windowed_by(Tumbling(ms(10), grace=ms(0)))
    windowed.count().to_stream().select_key(lambda window, _: window.key).to(out)
    kafka.send(source, [("k", 1)])
    app = launch(builder)
    kafka.await_records(out, 1)
    assert app.close(40)
    kafka.commit(kafka.name, source, 0)
    assert "dropped its clocks" in str(failure_of(launch(builder, wait=False), StateError))


def test_a_large_record_still_becomes_a_dead_letter(kafka, launch):
    builder = StreamsBuilder(on_processing_error=DeadLetterTopic(dead := kafka.topic("dead")))
    builder.stream(source := kafka.topic("in")).map_values(lambda text: text / 2)
    kafka.send(source, [("k", text := "x" * 600_000)])
    launch(builder)
    assert kafka.await_records(dead, 1) == [("k", text)]
    header = dict(kafka.messages(dead)[0].headers())["nakadipy-record"]
    assert json.loads(header)["value"] == "(it is too large for a header)"


def test_an_output_topic_that_it_has_made_takes_a_time_in_the_future(kafka, launch, builder):
    source, out = kafka.topic("in"), f"{kafka.name}-out"
    builder.stream(source, timestamp=lambda at: at).to(out)
    kafka.send(source, [("k", later_ms := 4_000_000_000_000)])
    launch(builder)
    assert kafka.await_records(out, 1) == [("k", later_ms)]


def test_an_oversized_entry_is_named(kafka, launch, builder):
    builder.stream(source := kafka.topic("in")).group_by_key().reduce(lambda a, b: a + b)
    kafka.send(source, [("small", "x"), *[("big", "x" * 600_000)] * 2])
    error = failure_of(launch(builder, wait=False), KafkaError)
    assert "the key b'big' in partition 0 has 1,200,011 bytes" in str(error)


def test_a_task_can_have_more_windows_than_fit_beside_its_offsets_as_text(kafka, launch, builder):
    source, out = kafka.topic("in"), kafka.topic("out")
    grouped, now_ms = (
        builder.stream(source, timestamp=lambda at: at).group_by_key(),
        1_700_000_000_000,
    )
    for number in range(40):
        windowed = grouped.windowed_by(Tumbling(ms(10), grace=ms(0)), emit="final")
        counts = windowed.count(
            name=f"a-rather-long-name-{number}", backend="memory", changelog=False
        )
    counts.to_stream().map(lambda window, _: ("start", window.start_ms - now_ms)).to(out)
    for times in ([0, 10], [5, 20, 30]):
        kafka.send(source, [("k", now_ms + time_ms) for time_ms in times])
        app = launch(builder)
        kafka.await_records(out, len(times) - 1)
        assert app.close(40)
    assert kafka.read(out) == [("start", 0), ("start", 20)]
    assert app.metrics().dropped == {"late": 40}
