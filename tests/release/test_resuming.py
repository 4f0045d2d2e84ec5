"""Resumes on a real Kafka what the first release began, and expects what that went on to write."""

import dataclasses
import json
import re
import tarfile
from collections import Counter, defaultdict
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewTopic

from nakadipy import EventTypeDefinition
from nakadipy.bridge import Bridge, BridgeSettings, ReverseBridge
from nakadipy.kafka import admin
from nakadipy.streams import AppState, StreamsApp, StreamsAppSettings
from nakadipy.testing import NakadiFixture
from tests.helpers.waiting import wait_until
from tests.release import programs
from tests.release.recordings import RECORDED, recording


@pytest.fixture
def load(kafka, monkeypatch):
    """Puts a recording's topics, with their records, and its groups' offsets into Kafka."""

    def load_snapshot(snapshot, inputs):
        """`inputs` are the topics that were written without transactions."""
        topics = snapshot["topics"]
        create_topics(kafka, topics)
        write_records(kafka, topics, inputs)
        for group, positions in snapshot["groups"].items():
            for topic, partition, offset, _ in positions:
                if not topics[topic]["records"]:  # the application had purged all that it had read
                    kafka.send(topic, [(None, None)] * offset, partition=partition)
                    kafka.truncate(topic, offset, partition)
            offsets = [TopicPartition(*at, metadata=text or "") for *at, text in positions]
            with closing(Consumer(kafka.config | {"group.id": group})) as consumer:
                consumer.commit(offsets=offsets, asynchronous=False)

        # Progress, stores and eids depend on the topics' ids, which Kafka lets nobody choose.
        def with_recorded_id(description):
            info = topic_info(description)
            recorded = topics.get(description.name)
            return dataclasses.replace(info, id=recorded["id"]) if recorded else info

        topic_info = admin._topic_info
        monkeypatch.setattr(admin, "_topic_info", with_recorded_id)

    return load_snapshot


def create_topics(kafka, topics):
    kept = {"retention.ms": "-1"}  # the records' timestamps are old
    new = [
        NewTopic(name, it["partitions"], config=kept | it["config"]) for name, it in topics.items()
    ]
    for created in kafka.admin.create_topics(new).values():
        created.result()
    for name, topic in topics.items():
        wait_until(lambda name=name, topic=topic: kafka.partitions(name) == topic["partitions"])


def write_records(kafka, topics, inputs):
    """Each gap in the offsets was a transaction's marker, so a transaction ends there again."""

    def raw(text):
        return None if text is None else text.encode("latin-1")

    def write(producer, topic, record):
        producer.produce(
            topic,
            raw(record["value"]),
            raw(record["key"]),
            record["partition"],
            # A changelog's records have the time of writing, and would have expired by now.
            timestamp=0 if topic.endswith("-changelog") else record["timestamp"],
            headers=[(header, raw(value)) for header, value in record["headers"]],
            on_delivery=lambda _, sent: sent_to.append((topic, sent.offset(), record["offset"])),
        )

    plain, producer = kafka.producer(), kafka.producer(transactional_id=f"{kafka.name}-loader")
    transactions, counts, sent_to = defaultdict(list), Counter(), []
    for name, topic in topics.items():
        for record in topic["records"]:
            if name.removeprefix(f"{kafka.name}-") in inputs:
                write(plain, name, record)
            else:
                markers_before = record["offset"] - counts[name, record["partition"]]
                transactions[markers_before].append((name, record))
            counts[name, record["partition"]] += 1
    producer.init_transactions(60)
    for _, records in sorted(transactions.items()):
        producer.begin_transaction()
        for name, record in records:
            write(producer, name, record)
        producer.commit_transaction(60)
    plain.flush(60)
    assert len(sent_to) == counts.total()
    # The state folder holds its changelogs' offsets.
    assert all(now == then for topic, now, then in sent_to if topic.endswith("-changelog"))


@pytest.mark.parametrize("has_folder", [True, False], ids=["state folder", "changelogs"])
def test_an_application_goes_on_exactly_where_it_was(kafka, load, tmp_path, logs, has_folder):
    recorded = recording("application.json.gz", name=kafka.name)
    load(recorded["kafka"], inputs={"orders", "tiers"})
    if has_folder:
        with tarfile.open(RECORDED / "state-folder.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # since 3.11.4
            archive.extractall(tmp_path / kafka.name)
    settings = StreamsAppSettings(kafka_bootstrap_servers=kafka.address, state_dir=tmp_path)
    with StreamsApp(kafka.name, programs.topology(kafka.name), settings=settings) as app:
        wait_until(lambda: app.join(0) or app.state is AppState.RUNNING, 60)
        assert programs.rows(app) == recorded["rows"]
        assert (app.metrics().restored_records == 0) is has_folder
        programs.send(kafka, "orders", programs.orders(50, 100))
        wait_until(lambda: app.join(0) or programs.rows(app) == recorded["final rows"], 60, 0.05)
    assert programs.outputs(kafka) == recorded["final outputs"]
    # A busy broker can add a warning that the restore is waiting for it.
    problems = [line for line in logs.problems if line["event"] != "waiting for Kafka"]
    assert {line.get("reason") for line in problems} == {"dead_lettered", "late"}


def test_both_bridges_go_on_exactly_where_they_were(kafka, load):
    source, sink = f"{kafka.name}-orders", f"{kafka.name}-totals"
    with NakadiFixture() as nakadi:
        for name, partitions in (source, 2), (sink, 1):
            definition = EventTypeDefinition(name=name, owning_application="shop")
            nakadi.connector().event_types.create(definition, partitions=partitions)
        subscription = nakadi.subscribe(source)
        recorded = recording("bridges.json.gz", name=kafka.name, subscription=subscription)
        load(recorded["kafka"], inputs={"results"})
        programs.publish_orders(nakadi, source, 0, 20)
        programs.send(kafka, "results", programs.orders(10, 20))
        # Nakadi has missed partition 1's commits, so only the cursor in Kafka prevents duplicates.
        nakadi.reset_cursors(subscription, {(source, "0"): recorded["cursors"]["0"]})
        settings = BridgeSettings(
            nakadi_host=nakadi.url,
            subscription_id=subscription,
            kafka_bootstrap_servers=kafka.address,
            batch_flush_timeout_secs=1,
            commit_timeout_secs=2,
        )
        with (
            Bridge(key="customer", settings=settings),
            ReverseBridge(topics={sink: f"{kafka.name}-results"}, settings=settings),
        ):
            wait_until(lambda: not nakadi.lag(subscription) and len(nakadi.events(sink)) >= 10, 60)
        assert programs.published(nakadi, sink) == recorded["later events"]
    assert comparable(programs.results(kafka, source)) == comparable(recorded["final records"])


def comparable(records):
    """By Nakadi partition, and without the time and the flow id that Nakadi gave each event."""
    text = re.sub(r'[0-9a-f]{32}|(?<=received_at\\":\\")[^\\]+', "", json.dumps(records))
    return sorted(json.loads(text), key=lambda record: dict(record["headers"])["nakadi-partition"])
