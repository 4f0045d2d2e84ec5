"""Under a produce quota, a backlog gets through in transactions that fit, and they say why."""

import os
import subprocess
from pathlib import Path

import pytest

from dev import kafka_broker, maven
from nakadipy.streams import StreamsBuilder
from tests.helpers.kafka import Kafka
from tests.helpers.waiting import wait_until

BYTES_PER_SEC = 1_000_000
COUNT = 800
"""Of 10 kB each. In one transaction, they would outlast its timeout of 3 s."""


@pytest.fixture(scope="module")
def limited_broker(request):
    request.getfixturevalue("needs_java")
    with kafka_broker.Broker(settings={"quota.window.num": "2"}, light=True) as broker:
        Kafka(broker.address).warm_up()
        jars = maven.class_path(Path(kafka_broker.__file__).parent)
        command = ["java", "-cp", jars, "kafka.admin.ConfigCommand", "--alter"]
        command += ["--bootstrap-server", broker.address, "--entity-type", "clients"]
        command += ["--entity-default", "--add-config", f"producer_byte_rate={BYTES_PER_SEC}"]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
        yield broker


@pytest.fixture
def kafka(limited_broker):
    return Kafka(limited_broker.address)


def text():
    return os.urandom(5000).hex()


@pytest.mark.timeout(300)
def test_a_bridge(site, logs):
    site.create(2).publish([{"n": n, "text": text()} for n in range(COUNT)])
    bridge = site.start(
        batch_limit=10,
        commit_timeout_secs=60,
        kafka_producer={"transaction.timeout.ms": 3000, "compression.type": "none"},
    )
    logs.wait_for("Kafka throttles its writes")
    wait_until(lambda: "quota" in (bridge.health().detail or ""), 60)
    site.await_drained(bridge)
    assert sorted(site.numbers()) == list(range(COUNT))


@pytest.mark.timeout(300)
def test_a_stream_application(kafka, launch, logs, tmp_path):
    topic, out = kafka.topic("in"), kafka.topic("out")
    kafka.send(topic, [("k", n) for n in range(COUNT)])
    builder = StreamsBuilder()
    builder.stream(topic).map_values(lambda n: {"n": n, "text": text()}).to(out)
    app = launch(builder, state_dir=tmp_path, kafka_transaction_timeout_ms=3000)
    wait_until(lambda: app.join(0) or "quota" in (app.health().detail or ""), 60)
    wait_until(lambda: app.join(0) or len(kafka.messages(out)) >= COUNT, 120, every=0.5)
    assert [value["n"] for _, value in kafka.read(out)] == list(range(COUNT))
