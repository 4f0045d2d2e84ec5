import itertools
import os

import pytest

from benchmarks import maven
from kafka_broker import Broker
from nakadipy.streams import AppState, StreamsApp, StreamsAppSettings, StreamsBuilder
from tests.support.kafka import Kafka
from tests.support.waiting import wait_until

QUICK_FAILOVER = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 200}


@pytest.fixture(scope="session")
def needs_java():
    if not maven.is_available():
        reason = "a Kafka broker needs java and mvn on the PATH, or NAKADIPY_TEST_KAFKA=host:port"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def broker_address(request):
    if given := os.environ.get("NAKADIPY_TEST_KAFKA"):
        yield given
        return
    request.getfixturevalue("needs_java")
    with Broker(light=True) as broker:
        yield broker.address


@pytest.fixture
def kafka(broker_address):
    return Kafka(broker_address)


@pytest.fixture
def builder():
    return StreamsBuilder()


@pytest.fixture
def launch(kafka, tmp_path):
    """Starts an instance, in a new state folder unless one is named, and closes it afterwards."""
    apps, numbers = [], itertools.count()

    def start(source, *, folder=None, wait=True, hooks=None, **settings):
        usual = {"kafka_bootstrap_servers": kafka.address, "kafka_consumer": QUICK_FAILOVER}
        chosen = StreamsAppSettings(
            state_dir=tmp_path / (folder or f"state-{next(numbers)}"), **usual | settings
        )
        topology = source.build() if isinstance(source, StreamsBuilder) else source
        apps.append(app := StreamsApp(kafka.name, topology, settings=chosen, **hooks or {}))
        app.start()
        if wait:
            wait_until(lambda: app.join(0) or app.state is AppState.RUNNING, timeout=60)
        return app

    yield start
    for app in apps:
        app.stop()
    assert all([app.close(40) for app in apps])  # noqa: C419
