"""Which of librdkafka's complaints are given as the cause of a wait."""

import pytest
from confluent_kafka import KafkaError

from nakadipy.kafka.clients import Clients
from nakadipy.settings.kafka import KafkaSettings


@pytest.fixture
def clients():
    return Clients(KafkaSettings(kafka_bootstrap_servers="127.0.0.1:1"))


def complain(clients, text):
    clients.create(dict, "producer", {})["error_cb"](KafkaError(KafkaError._TRANSPORT, text))


def test_a_complaint_expires(clients, monkeypatch):
    complain(clients, "b/1: Connection refused")
    assert (
        clients.explained("late") == "late (the client's last complaint: b/1: Connection refused)"
    )
    monkeypatch.setattr("nakadipy.kafka.clients._COMPLAINT_SECS", 0)
    assert clients.explained("late") == "late"


def test_a_broker_that_closes_a_working_connection_is_not_blamed(clients):
    complain(clients, "b/2: Disconnected: connection closed by peer (after 600000ms in state UP)")
    assert clients.explained("late") == "late"
