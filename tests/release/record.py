"""Fills `recorded/` from a checkout of the first release, which is commit f724126.

    git worktree add ../first-release f724126
    PYTHONPATH=../first-release .venv/bin/python tests/release/record.py 127.0.0.1:9092

The argument is a Kafka broker, such as that of `make kafka`. Here `nakadipy` and `tests` are the
first release's. Record again only to add a case, and never to make a failing test pass.
"""

import gzip
import json
import shutil
import sys
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import programs
from confluent_kafka import Consumer, TopicCollection, TopicPartition
from confluent_kafka.admin import ConfigResource
from tests.support.command import ROOT, Command
from tests.support.kafka import Kafka
from tests.support.waiting import wait_until
from tests.test_docs import BLOCKS, PROGRAM_OUTPUT

import nakadipy
from nakadipy import AfterBatchAction, EventTypeDefinition, Handler, NakadiClient, Settings
from nakadipy.bridge import Bridge, BridgeSettings, ReverseBridge
from nakadipy.streams import AppState, StreamsApp, StreamsAppSettings
from nakadipy.testing import NakadiFixture

RECORDED = Path(__file__).parent / "recorded"
FROZEN = [
    "examples/**/*.py",
    "tests/test_examples.py",
    "tests/streams/test_examples.py",
    "tests/support/command.py",
    "tests/support/waiting.py",
]


def save(name, value):
    data = json.dumps(value, indent=1).encode() + b"\n"
    (RECORDED / name).write_bytes(gzip.compress(data, mtime=0) if name.endswith(".gz") else data)


def freeze_programs():
    for path in (path for pattern in FROZEN for path in ROOT.glob(pattern)):
        copy = RECORDED / "checkout" / f"{path.relative_to(ROOT)}.txt"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    save("manual.json", {"blocks": BLOCKS, "output": PROGRAM_OUTPUT})


def positions(kafka, group):
    """What a group has committed for the topics of this recording."""
    places = [
        TopicPartition(topic, n) for topic in topics(kafka) for n in range(kafka.partitions(topic))
    ]
    with closing(Consumer(kafka.config | {"group.id": group})) as consumer:
        found = consumer.committed(places, 30)
    return [[at.topic, at.partition, at.offset, at.metadata] for at in found if at.offset >= 0]


def topics(kafka):
    return sorted(name for name in kafka.admin.list_topics(timeout=20).topics if kafka.name in name)


def snapshot(kafka, groups, more_topics=()):
    """Everything that Kafka holds for this recording, in the form that the tests load."""
    found = {}
    for topic in [*topics(kafka), *more_topics]:
        (asked,) = kafka.admin.describe_configs([ConfigResource("topic", topic)]).values()
        description = kafka.admin.describe_topics(TopicCollection([topic]))[topic].result()
        found[topic] = {
            "id": str(description.topic_id),
            "partitions": len(description.partitions),
            "config": {it.name: it.value for it in asked.result().values() if it.source == 1},
            "records": programs.records(kafka, topic),
        }
    return {"topics": found, "groups": {group: positions(kafka, group) for group in groups}}


def run_application(kafka, folder):
    """Runs it until it has committed all input and all internal messages. Returns its rows."""

    def has_caught_up():
        ends = {
            (topic, message.partition()): message.offset()
            for topic in topics(kafka)
            if not topic.endswith(("-changelog", "-tiers")) and "-out-" not in topic
            for message in kafka.messages(topic)
        }
        done = {(topic, n): offset for topic, n, offset, _ in positions(kafka, kafka.name)}
        return app.join(0) or all(done.get(place, 0) > end for place, end in ends.items())

    settings = StreamsAppSettings(kafka_bootstrap_servers=kafka.address, state_dir=folder)
    with StreamsApp(kafka.name, programs.topology(kafka.name), settings=settings) as app:
        wait_until(lambda: app.join(0) or app.state is AppState.RUNNING, 60)
        for _ in range(4):  # a message can lead to another, three times over
            wait_until(has_caught_up, 60)
        return programs.rows(app)


def record_application(kafka, folder):
    kafka.topic("orders", 2, {"retention.ms": "-1"})
    kafka.topic("tiers", config={"cleanup.policy": "compact"})
    programs.send(kafka, "tiers", [(who, who.upper(), 1) for who in programs.CUSTOMERS])
    programs.send(kafka, "orders", programs.orders(0, 50))
    recording = {"name": kafka.name, "rows": run_application(kafka, folder)}
    recording["kafka"] = snapshot(kafka, [kafka.name])

    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        is_log = Path(entry.name).name.startswith("LOG")  # RocksDB's, which names local paths
        return None if is_log else entry

    with tarfile.open(RECORDED / "state-folder.tar.xz", "w:xz") as archive:
        archive.add(folder / kafka.name, ".", filter=anonymous)
    programs.send(kafka, "orders", programs.orders(50, 100))
    recording["final rows"] = run_application(kafka, folder)
    recording["final outputs"] = programs.outputs(kafka)
    save("application.json.gz", recording)


def create(nakadi, name, partitions=1, **definition):
    definition = EventTypeDefinition(name=name, owning_application="shop", **definition)
    nakadi.connector().event_types.create(definition, partitions=partitions)


def record_bridges(kafka, nakadi):
    source, sink, topic = f"{kafka.name}-orders", f"{kafka.name}-totals", kafka.topic("results")
    create(nakadi, source, 2)
    create(nakadi, sink)
    subscription = nakadi.subscribe(source)
    settings = BridgeSettings(
        nakadi_host=nakadi.url,
        subscription_id=subscription,
        kafka_bootstrap_servers=kafka.address,
        batch_flush_timeout_secs=1,
    )

    def run(first, last):
        programs.publish_orders(nakadi, source, first, last)
        programs.send(kafka, "results", programs.orders(first, last))
        with (
            Bridge(key="customer", settings=settings),
            ReverseBridge(topics={sink: topic}, settings=settings),
        ):
            wait_until(
                lambda: not nakadi.lag(subscription) and len(nakadi.events(sink)) == last, 60
            )

    run(0, 10)
    recording = {
        "name": kafka.name,
        "subscription": subscription,
        "cursors": {n: offset for (_, n), offset in nakadi.cursors(subscription).items()},
        "kafka": snapshot(kafka, [f"nakadipy-to-{sink}"], [f"nakadipy-cursors-{subscription}"]),
    }
    run(10, 20)
    recording["final records"] = programs.results(kafka, source)
    recording["later events"] = programs.published(nakadi, sink)[10:]
    save("bridges.json.gz", recording)


def record_cursors(nakadi, command):
    create(nakadi, "orders", 3)
    programs.publish_orders(nakadi, "orders", 0, 9)
    where = {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe("orders")}
    offsets = {("orders", "0"): f"001-0001-{3:018}", ("orders", "1"): f"001-0001-{1:018}"}
    nakadi.reset_cursors(where["subscription_id"], offsets)
    (RECORDED / "cursors.json").write_text(command.run("cursors", "export", **where).out)


def record_dead_letters(nakadi):
    """Keeps the events of a dead-letter event type. The large letter is divided into pieces."""

    class Failing(Handler):
        def handle(self, events, info) -> AfterBatchAction:
            raise ValueError("no such customer")

    nakadi.create_event_type("payments")
    nakadi.create_event_type("dead")
    nakadi.publish("payments", [{"n": 0, "note": "é"}, {"n": 1, "note": "x" * 950_000}, {"n": 2}])
    subscription = nakadi.subscribe("payments")
    settings = Settings(
        nakadi_host=nakadi.url,
        subscription_id=subscription,
        on_error="dead_letter",
        dead_letter_event_type="dead",
        handler_max_attempts=1,
    )
    with NakadiClient(Failing(), settings=settings):
        wait_until(lambda: not nakadi.lag(subscription))
    save(
        "dead-letters.json.gz",
        {"failed": nakadi.events("payments"), "letters": nakadi.events("dead")},
    )


def main(address):
    if Path(nakadipy.__file__).parents[1] != ROOT:
        sys.exit("nakadipy is not the first release's; put its checkout on PYTHONPATH")
    with suppress(FileNotFoundError):
        shutil.rmtree(RECORDED)
    freeze_programs()
    with tempfile.TemporaryDirectory() as folder, NakadiFixture() as nakadi:
        record_application(Kafka(address), Path(folder))
        record_bridges(Kafka(address), nakadi)
        record_dead_letters(nakadi)
        with Command(Path(folder)) as command:
            record_cursors(nakadi, command)


if __name__ == "__main__":
    main(*sys.argv[1:])
