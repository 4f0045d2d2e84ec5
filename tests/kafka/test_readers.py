import threading

import pytest
from confluent_kafka import Consumer

from nakadipy import KafkaSettings
from nakadipy.kafka import readers
from nakadipy.kafka.clients import Clients
from tests.helpers.waiting import wait_until


def members(kafka):
    return kafka.admin.describe_consumer_groups([kafka.name])[kafka.name].result().members


@pytest.mark.parametrize("is_expelled", [True, False])
def test_no_rebalance_is_left_for_librdkafkas_close(kafka, monkeypatch, is_expelled):
    """A callback within it now and then deadlocks the process, which no test can bring about."""
    is_closing, callbacks = threading.Event(), []

    class Watched(Consumer):
        def subscribe(self, topics, on_assign, on_revoke, on_lost):
            def note(name):
                return lambda *_: callbacks.append((name, is_closing.is_set()))

            super().subscribe(topics, on_assign, note("revoked"), note("lost"))

        def close(self):
            is_closing.set()
            super().close()

    monkeypatch.setattr(readers, "Consumer", Watched)
    brief = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 200}
    brief["max.poll.interval.ms"] = 2000 if is_expelled else 60_000
    settings = KafkaSettings(kafka_bootstrap_servers=kafka.address, kafka_consumer=brief)
    reader = readers.GroupReader(Clients(settings), "test", kafka.name)
    reader.join([kafka.topic("in")], reader.resume, list, list)
    wait_until(lambda: reader.read(1, 0.1))

    if is_expelled:
        wait_until(lambda: not members(kafka), every=0.1)
    reader.close()
    assert (callbacks, members(kafka)) == ([("lost" if is_expelled else "revoked", False)], [])


def test_a_static_member_keeps_its_place_in_the_group_when_it_closes(kafka):
    static = {"group.instance.id": "one"}
    settings = KafkaSettings(kafka_bootstrap_servers=kafka.address, kafka_consumer=static)
    reader = readers.GroupReader(Clients(settings), "test", kafka.name)
    reader.join([kafka.topic("in")], reader.resume, list, list)
    wait_until(lambda: reader.read(1, 0.1))
    reader.close()
    assert [member.group_instance_id for member in members(kafka)] == ["one"]
