"""The librdkafka properties that each kind of client is given."""

import pytest

from nakadipy import KafkaSettings, SettingsError
from nakadipy.kafka.clients import Clients

NOWHERE = {"kafka_bootstrap_servers": "127.0.0.1:1"}  # never connected to


def config_of(role, **settings):
    return Clients(KafkaSettings(**NOWHERE, **settings)).create(dict, role, {})


def test_a_property_of_librdkafka_that_starts_with_topic_is_not_a_topics(monkeypatch):
    monkeypatch.setenv("NAKADION_KAFKA_TOPIC_METADATA_REFRESH_INTERVAL_MS", "9")
    assert config_of("admin")["topic.metadata.refresh.interval.ms"] == "9"


def test_a_narrow_scope_wins_under_either_name_and_only_for_its_clients():
    given = {"kafka": {"compression.codec": "gzip"}, "kafka_producer": {"compression.type": "zstd"}}
    assert [
        [value for name, value in config_of(role, **given).items() if "compression" in name]
        for role in ("producer", "consumer")
    ] == [["zstd"], ["gzip"]]


@pytest.mark.parametrize("scope", ["kafka", "kafka_consumer", "kafka_producer"])
@pytest.mark.parametrize(
    "override",
    [
        "acks=1",
        "request.required.acks=0",
        "topic.acks=1",
        "topic.partitioner=random",
        "enable.idempotence=false",
        "max.in.flight=5",
        "max.in.flight.requests.per.connection=2",
        "auto.commit.enable=true",
        "topic.auto.offset.reset=latest",
        "isolation.level=read_uncommitted",
        "transactional.id=mine",
        "metadata.broker.list=127.0.0.1:2",
    ],
)
def test_what_a_guarantee_rests_on_cannot_be_changed(scope, override):
    with pytest.raises(SettingsError, match="a guarantee rests on"):
        config_of("producer", **{scope: dict([override.split("=")])})


def test_saying_what_holds_anyway_is_allowed():
    given = {"request.required.acks": -1, "enable.idempotence": "True", "max.in.flight": 1}
    assert config_of("producer", kafka=given)["acks"] == "all"
