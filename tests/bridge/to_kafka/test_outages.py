from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry

from dev.kafka_broker import Broker, reserve_port
from nakadipy import State
from nakadipy.bridge import ReverseBridge
from nakadipy.kafka.writer import Writer
from tests.helpers.kafka import Kafka
from tests.helpers.refusing import RefusingRelay
from tests.helpers.waiting import wait_until


@pytest.fixture
def broker(needs_java):
    with Broker(light=True) as own:
        yield own


@pytest.mark.timeout(240)
def test_while_kafka_is_down_it_waits_in_bounded_memory_and_says_so(site, broker, logs):
    site.kafka = Kafka(broker.address)
    site.kafka.warm_up()
    site.create().number(0)
    bridge = site.start(registry=(registry := CollectorRegistry()), worker_buffer_bytes=50_000)
    site.await_drained(bridge)
    site.nakadi.create_event_type("back")
    back = site.start(ReverseBridge, topics={"back": site.name})
    wait_until(lambda: back.metrics().published_events, 60)
    broker.kill()
    site.publish([{"n": n, "text": "x" * 1000} for n in range(1, 500)])
    logs.wait_for("waiting for Kafka")
    assert bridge.metrics().events < 60
    logs.wait_for("stream ended")
    wait_until(lambda: bridge.health().state is back.health().state is State.WAITING_FOR_KAFKA, 40)
    labels = {"client": "0", "subscription": site.subscription_id, "state": "waiting_for_kafka"}
    assert registry.get_sample_value("nakadipy_state", labels) == 1
    assert (bridge.health().live, site.nakadi.lag(site.subscription_id)) == (True, 499)
    broker.start()
    site.await_drained(bridge)
    assert site.numbers() == list(range(500))
    assert registry.get_sample_value("nakadipy_bridge_records_total", {"client": "0"}) >= 499
    wait_until(lambda: len({event["n"] for event in site.nakadi.events("back")}) == 500, 90)
    broker.kill()
    for service in (bridge, back):
        service.stop()
        assert service.join(30)


def test_the_end_of_a_wait_for_kafka_is_logged(site, logs, monkeypatch):
    commit = Writer.commit

    def slow_commit(writer, *arguments):
        wait_until(lambda: writer._on_wait("no answer") or logs.saying("waiting for Kafka"))
        return commit(writer, *arguments)

    site.create().number(0)
    bridge = site.start()
    site.await_drained(bridge)
    logs.lines.clear()
    monkeypatch.setattr(Writer, "commit", slow_commit)
    site.number(1)
    logs.wait_for("the wait for Kafka is over")
    assert site.numbers() == [0, 1]


def test_no_stream_is_opened_before_kafka_answers_and_a_stop_ends_the_wait(site, logs):
    site.create().number(0)
    bridge = site.start(kafka_bootstrap_servers=f"127.0.0.1:{reserve_port()}")
    assert "Connection refused" in logs.wait_for("waiting for Kafka")["reason"]
    bridge.stop()
    assert bridge.join(10)
    assert logs.saying("stream opened") == []


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_a_first_batch_that_kafka_refuses_for_the_moment_is_not_lost(site, kafka, guarantee):
    site.create().number(*range(10))
    topic = kafka.topic("copy")
    with closing(RefusingRelay(kafka.address, topic)) as relay:
        site.copy(
            topics={site.name: topic},
            kafka_bootstrap_servers=relay.address,
            kafka_producer={"batch.num.messages": 2},
            processing_guarantee=guarantee,
        )
    assert relay.has_refused
    assert [value["n"] for _, value in kafka.read(topic)] == list(range(10))
