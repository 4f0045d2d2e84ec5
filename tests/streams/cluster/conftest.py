import itertools

import pytest

from nakadipy.streams import AppState, StreamsApp, StreamsAppSettings, StreamsBuilder
from tests.helpers.waiting import wait_until

QUICK_FAILOVER = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 200}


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
