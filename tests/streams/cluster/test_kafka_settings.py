import traceback
from pathlib import Path

import pytest

from nakadipy import KafkaSettings, SettingsError, StreamsAppSettings
from nakadipy.streams import StreamsApp

NOWHERE = {"kafka_bootstrap_servers": "127.0.0.1:1"}  # never connected to
PASSWORD = "shop-hunter2"


def test_code_wins_over_the_environment_and_that_over_the_file(monkeypatch):
    lines = ["LINGER_MS=1", "RETRIES=1", "DEBUG=all", "LOG__LEVEL=1", "TOPIC_SEGMENT_MS=1"]
    lines += ["CONSUMER_FETCH_MIN_BYTES=1", "PRODUCER_BATCH_SIZE=1", "BOOTSTRAP_SERVERS=b:1"]
    Path(".env").write_text("".join(f"NAKADION_KAFKA_{line}\n" for line in lines))
    for name, value in {"LINGER_MS": "2", "RETRIES": "2", "DEBUG": ""}.items():
        monkeypatch.setenv(f"NAKADION_KAFKA_{name}", value)
    settings = KafkaSettings(kafka={"retries": 3}, kafka_topic={"preallocate": True})
    assert settings.kafka_bootstrap_servers == "b:1"
    assert settings.kafka == {"linger.ms": "2", "retries": "3", "log_level": "1"}
    assert settings.kafka_consumer == {"fetch.min.bytes": "1"}
    assert settings.kafka_producer == {"batch.size": "1"}
    assert settings.kafka_topic == {"segment.ms": "1", "preallocate": "true"}


def test_a_commit_that_would_come_after_its_transactions_timeout_draws_a_warning(logs):
    slow = {**NOWHERE, "commit_interval_ms": 30_000}
    StreamsAppSettings(**slow, kafka_producer={"transaction.timeout.ms": 60_000})
    StreamsAppSettings(**slow, processing_guarantee="at_least_once")
    assert logs.lines == []
    StreamsAppSettings(**slow)
    assert len(logs.saying("transactions time out after 30000 ms")) == 1


def test_the_topic_scope_reaches_created_topics(kafka, builder, launch, monkeypatch):
    monkeypatch.setenv("NAKADION_KAFKA_TOPIC_SEGMENT_MS", "123456")
    monkeypatch.setenv("NAKADION_KAFKA_TOPIC_REPLICATION_FACTOR", "1")
    counts = builder.stream(kafka.topic("in")).group_by_key().count(name="counts")
    counts.to_stream().to(f"{kafka.name}-out")
    launch(builder)
    for suffix in ("out", "counts-changelog"):
        assert kafka.settings_of(f"{kafka.name}-{suffix}", "segment.ms") == ["123456"]


def test_an_advertised_host_needs_its_port():
    for half in ({"advertised_host": "here"}, {"advertised_port": 80}):
        with pytest.raises(SettingsError, match="set both"):
            StreamsAppSettings(**NOWHERE, **half)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"kafka": {"sasl.pasword": PASSWORD}}, 'property: "sasl.pasword"'),
        ({"kafka": {"sasl.username": "shop", "enable.sparse.connections": "x"}}, "Expected bool"),
        ({"kafka": {"sasl.username": "shop", "sasl.oauthbearer.method": PASSWORD}}, '"***" for'),
        ({"kafka": PASSWORD}, "expected a dict"),
        ({"kafka": {"sasl.password": f"{PASSWORD}\udce9"}}, "'sasl.password' is not UTF-8"),
        ({"kafka": {"caf\udce9": "1"}}, "is not UTF-8"),
        ({"kafka_consumer": {"fetch.min.bytes": "many"}}, "the consumer's"),
        ({"kafka_producer": {"compression.type": "zip"}}, 'Invalid value "zip"'),
        ({"kafka_topic": {"replication.factor": "three"}}, "must be a whole number"),
        ({"partitioner": "no_such_module:choose"}, "give an importable MODULE:NAME"),
        ({"interceptors": "json:JSONDecoder"}, "has none of on_produce"),
    ],
)
def test_a_bad_setting_is_refused_at_the_start_without_a_secret(kafka, builder, settings, reason):
    builder.stream("in").to("out")
    given = {"kafka_bootstrap_servers": kafka.address, **settings}
    with pytest.raises(SettingsError) as caught:
        StreamsApp(kafka.name, builder.build(), settings=KafkaSettings(**given)).start()
    assert reason in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_only_harmless_values_are_shown():
    hidden = ["sasl.password", "ssl.key.pem", "sasl.oauthbearer.client.secret", "something.new"]
    settings = KafkaSettings(**NOWHERE, kafka=dict.fromkeys(hidden, PASSWORD) | {"linger.ms": 77})
    for text in (repr(settings), str(settings), str(settings.model_dump()), str(dict(settings))):
        assert "'linger.ms': '77'" in text
        assert "hunter2" not in text
