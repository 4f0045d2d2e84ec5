"""Three brokers, which these tests share because they take long to start."""

import pytest
from confluent_kafka.admin import NewTopic

from dev.kafka_broker import Cluster
from nakadipy.streams import AppState, StreamsApp, StreamsAppSettings, StreamsBuilder
from tests.helpers.kafka import Kafka, numbered
from tests.helpers.waiting import wait_until

pytestmark = [pytest.mark.soak, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def cluster(needs_java):
    kafkas_defaults = {"default.replication.factor": "1", "min.insync.replicas": "1"}
    with Cluster(settings=kafkas_defaults, light=True) as cluster:
        kafka = Kafka(cluster.address)
        wait_until(lambda: len(kafka.admin.list_topics(timeout=20).brokers) == 3, 60)
        yield cluster


def replicas_of(kafka, topic):
    return len(kafka.admin.list_topics(topic, timeout=20).topics[topic].partitions[0].replicas)


def test_new_topics_outlive_a_broker_and_one_that_would_not_draws_a_warning(cluster, logs):
    kafka, builder = Kafka(cluster.address), StreamsBuilder()
    old = kafka.topic("old-changelog", config={"cleanup.policy": "compact"})
    grouped = builder.stream(kafka.topic("in")).group_by_key()
    grouped.count(name="old")
    grouped.count(name="new")
    settings = StreamsAppSettings(kafka_bootstrap_servers=cluster.address)
    with StreamsApp(kafka.name, builder.build(), settings=settings) as app:
        wait_until(lambda: app.join(0) or app.state is AppState.RUNNING, 120)
    new = f"{kafka.name}-new-changelog"
    assert (replicas_of(kafka, new), kafka.settings_of(new, "min.insync.replicas")) == (3, ["2"])
    assert [line["topics"] for line in logs.saying("topics have one replica")] == [[old]]


def test_records_are_written_once_though_the_coordinator_is_frozen_and_then_killed(cluster):
    kafka, builder = Kafka(cluster.address), StreamsBuilder()
    wanted = [NewTopic(f"{kafka.name}-{name}", 1, 3) for name in ("in", "out")]
    for created in kafka.admin.create_topics(wanted).values():
        created.result()
    source, sink = (topic.topic for topic in wanted)
    wait_until(lambda: kafka.partitions(source) and kafka.partitions(sink))
    builder.stream(source).to(sink)
    settings = StreamsAppSettings(kafka_bootstrap_servers=cluster.address)
    with StreamsApp(kafka.name, builder.build(), settings=settings) as app:
        kafka.send(source, numbered(10))
        kafka.await_records(sink, 10)
        commits, coordinator = app.metrics().commits, cluster.coordinator(kafka.name)
        coordinator.freeze()
        wait_until(lambda: cluster.coordinator(kafka.name) is not coordinator, 120)
        coordinator.kill()
        kafka.send(source, numbered(10, 20))
        wait_until(lambda: app.join(0) or app.metrics().commits > commits, 120)
        coordinator.start()
        assert kafka.await_records(sink, 20) == numbered(20)


def test_the_cluster_names_its_leaders_and_its_controller(cluster):
    kafka = Kafka(cluster.address)
    topic = kafka.topic("led", partitions=3)
    wait_until(cluster.restore_balance, 120)
    assert {cluster.leader(topic, number) for number in range(3)} == set(cluster.brokers)
    first = cluster.controller()
    first.freeze()
    assert wait_until(lambda: cluster.controller() is not first, 120)
    first.thaw()
