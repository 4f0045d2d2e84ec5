import re

import pytest
from prometheus_client import CollectorRegistry

from dev.kafka_broker import reserve_port
from nakadipy import AfterBatchAction
from nakadipy.streams import ProcessingError
from tests.helpers.command import ROOT
from tests.helpers.waiting import failure_of, wait_until
from tests.monitoring.conftest import Port


@pytest.fixture
def port():
    return Port()


@pytest.fixture
def topic(kafka, builder):
    name = kafka.topic("in")
    builder.stream(name).map_values(lambda number: 1 / number).group_by_key().count(name="counts")
    return name


def test_it_shares_a_port_with_a_consumer(kafka, builder, topic, launch, port, start):
    start(lambda events, info: AfterBatchAction.CONTINUE, name="orders", **port.settings)
    kafka.send(topic, [("k", 1), (None, 1)])
    app = launch(builder, **port.settings)
    wait_until(lambda: port.samples("streams_processed_records_total") == {kafka.name: 2})
    wait_until(lambda: port.samples("streams_lag_offsets", by="topic") == {topic: 0})
    assert list(port.samples("streams_dropped_records_total").values()) == [1]
    assert port.samples("streams_state", by="state")["running"] == 1
    assert port.samples("consuming").keys() == {"orders", kafka.name}
    assert port.statuses == (200, 200)

    served = re.findall(r"^# TYPE (nakadipy_streams_\w+)", port.get("/metrics").text, re.MULTILINE)
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"`(nakadipy_streams_\w+)`", manual)) == set(served)
    assert [name for name in vars(app.metrics()) if f"`{name}`" not in manual] == []

    app.close()
    assert port.samples("consuming").keys() == {"orders"}


def test_a_registry_has_its_metrics_while_it_runs(kafka, builder, topic, launch):
    registry = CollectorRegistry()
    app = launch(builder, hooks={"registry": registry})
    assert registry.get_sample_value("nakadipy_streams_active_tasks", {"client": kafka.name}) == 1
    app.close()
    assert list(registry.collect()) == []


def test_a_failure_stays_on_show_until_a_successor_starts(kafka, builder, topic, launch, port):
    kafka.send(topic, [("k", 0)])
    topology = builder.build()
    failure_of(launch(topology, wait=False, **port.settings), ProcessingError)
    assert "division by zero" in port.wait_for_state("failed")
    assert port.statuses == (503, 503)
    launch(
        topology, wait=False, kafka_bootstrap_servers=f"127.0.0.1:{reserve_port()}", **port.settings
    )
    assert "refused" in port.wait_for_state("connecting")
    assert port.statuses == (200, 200)


def test_a_restore_shows_and_passes_the_probes(kafka, builder, topic, launch, port):
    kafka.send(topic, [("k", 1)])
    topology = builder.build()
    first = launch(topology)
    wait_until(lambda: first.kv_store("counts").get("k"))
    first.close()
    blocker = kafka.producer(transactional_id=kafka.name)  # a restore waits for its transaction
    blocker.init_transactions(20)
    blocker.begin_transaction()
    blocker.produce(f"{kafka.name}-counts-changelog", None, "other")
    blocker.flush(20)
    launch(topology, wait=False, **port.settings)
    assert "offsets to go" in port.wait_for_state("restoring")
    wait_until(lambda: port.samples("streams_restore_remaining")[kafka.name])
    assert port.statuses == (200, 200)
    blocker.abort_transaction(20)
    port.wait_for_state("consuming")
    assert port.samples("streams_restored_records_total") == {kafka.name: 1}
