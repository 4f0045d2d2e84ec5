import pytest

from nakadipy.streams import JoinWindow, StreamsBuilder, TopicError, TopologyError, Tumbling
from nakadipy.testing import TopologyTestDriver
from tests.helpers.streams import ms
from tests.helpers.waiting import wait_until

DAY_MS = 86_400_000


def test_internal_topics_get_their_partitions_and_policies(kafka, launch, builder):
    source = builder.stream(kafka.topic("in", 3))
    source.group_by(str).count(name="counts", changelog={"min.compaction.lag.ms": 5})
    source.group_by_key().windowed_by(Tumbling(ms(10), grace=ms(5))).count(name="windows")
    source.left_join(
        source.repartition(name="again"), max, window=JoinWindow(ms(1), grace=ms(0)), name="j"
    )
    source.group_by_key().count(name="unlogged", changelog=False)
    launch(
        builder,
        kafka_topic={"min.compaction.lag.ms": 7, "retention.ms": 1000, "replication.factor": 1},
    )
    found = {
        name: kafka.partitions(topic)
        and [
            kafka.partitions(topic),
            *kafka.settings_of(topic, "cleanup.policy", "retention.ms", "min.compaction.lag.ms"),
        ]
        for name in (
            "counts-repartition",
            "counts-changelog",
            "windows-changelog",
            "j-left-unmatched-changelog",
            "unlogged-changelog",
        )
        for topic in [f"{kafka.name}-{name}"]
    }
    assert found == {
        "counts-repartition": [3, "delete", "-1", "7"],
        "counts-changelog": [3, "compact", "1000", "5"],
        "windows-changelog": [3, "compact,delete", str(DAY_MS + 15), "7"],
        "j-left-unmatched-changelog": [3, "compact", "1000", "7"],
        "unlogged-changelog": None,
    }


@pytest.mark.parametrize(
    ("name", "partitions", "config", "message"),
    [
        ("counts-changelog", 3, {"cleanup.policy": "compact"}, "has 3 partitions.*streams reset"),
        ("counts-changelog", 2, {}, "cleanup.policy=compact"),
        ("counts-changelog", 2, {"cleanup.policy": "compact,delete"}, "retention.ms=-1"),
        ("counts-repartition", 2, {}, "retention.ms=-1"),
        (
            "counts-repartition",
            2,
            {"retention.ms": -1, "message.timestamp.type": "LogAppendTime"},
            "CreateTime",
        ),
    ],
)
def test_an_internal_topic_that_would_lose_records_is_refused(
    kafka, launch, builder, name, partitions, config, message
):
    kafka.topic(name, partitions, config)
    builder.stream(kafka.topic("in", 2)).group_by(str).count(name="counts")
    with pytest.raises(TopicError, match=message):
        launch(builder)


def test_a_missing_source_is_named_and_not_created(kafka, launch, builder):
    builder.stream(f"{kafka.name}-typo").print()
    with pytest.raises(TopicError, match="-typo', which Kafka does not have"):
        launch(builder)
    assert not kafka.partitions(f"{kafka.name}-typo")


def test_sources_that_are_not_co_partitioned_are_refused(kafka, launch, builder):
    builder.stream(kafka.topic("a", 2)).join(builder.table(kafka.topic("b", 3)), max)
    with pytest.raises(TopologyError, match=r"repartition\(partitions=3\)"):
        launch(builder)


def test_a_source_that_is_deleted_ends_it(kafka, launch, builder):
    builder.stream(source := kafka.topic("in")).print()
    quick = {"topic.metadata.refresh.interval.ms": 500, "topic.metadata.propagation.max.ms": 500}
    app = launch(builder, kafka=quick)
    kafka.delete(source)
    with pytest.raises(TopicError, match="was deleted"):
        app.join(60)


def test_what_has_been_processed_is_purged_from_a_repartition_topic(kafka, launch, builder):
    source, sink = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).repartition(name="hop").to(sink)
    app = launch(builder)
    kafka.send(source, [("a", 1)])
    kafka.await_records(sink, 1)
    app.close()
    assert kafka.messages(f"{kafka.name}-hop-repartition") == []


def test_keys_land_where_the_test_driver_puts_them(kafka, launch):
    """The driver's partitions are compared with those of Java's producer elsewhere."""
    source, sink = kafka.topic("in"), kafka.topic("out", 7)
    builder = StreamsBuilder()
    builder.stream(source).to(sink)
    keys = ["", "é", *("k" * n for n in range(1, 40))]
    with TopologyTestDriver(builder.build(), partitions={sink: 7}) as driver:
        for key in keys:
            driver.send(source, key, 1)
        expected = {message.key: message.partition for message in driver.read_raw(sink)}
    kafka.send(source, [(key, 1) for key in keys])
    launch(builder)
    wait_until(lambda: {m.key(): m.partition() for m in kafka.messages(sink)} == expected)
