import traceback
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from kafka_broker import Broker, free_port
from nakadipy import KafkaSettings, SettingsError, StreamsAppSettings
from nakadipy.kafka.clients import Clients
from nakadipy.streams import StreamsApp
from tests.support.kafka import Kafka
from tests.support.waiting import wait_until

NOWHERE = {"kafka_bootstrap_servers": "127.0.0.1:1"}  # never connected to
PASSWORD = "shop-hunter2"


def config_of(role, **settings):
    return Clients(KafkaSettings(**NOWHERE, **settings)).create(dict, role, {})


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
    given = {"request.required.acks": -1, "enable.idempotence": "True"}
    assert config_of("producer", kafka=given)["acks"] == "all"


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


def secured_broker(folder, port):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "broker.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    plain, controller = free_port(), free_port()
    ports = {"PLAINTEXT": plain, "SASL_SSL": port, "CONTROLLER": controller}
    settings = {
        "listeners": ",".join(f"{name}://127.0.0.1:{number}" for name, number in ports.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,"
        "CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            "org.apache.kafka.common.security.plain.PlainLoginModule "
            f'required user_shop="{PASSWORD}";'
        ),
    }
    return Broker(plain, settings)


@pytest.mark.timeout(240)
@pytest.mark.usefixtures("needs_java")
def test_sasl_over_tls_works_by_variables_and_a_wrong_password_ends_it(command, tmp_path):
    command.write(
        "app.py",
        """
        from nakadipy.streams import StreamsBuilder
        topology = StreamsBuilder()
        topology.stream("in").group_by_key().count(name="counts").to_stream().to("out")
        """,
    )
    port = free_port()
    variables = {
        "application_id": "secured",
        "kafka_bootstrap_servers": f"127.0.0.1:{port}",
        "kafka_security_protocol": "SASL_SSL",
        "kafka_ssl_ca_location": "ca.pem",
        "kafka_sasl_mechanism": "PLAIN",
        "kafka_sasl_username": "shop",
        "kafka_debug": "security,conf",
    }

    def run(password):
        arguments = ["streams", "run", "app:topology", "--log-level", "debug"]
        return command.start(*arguments, kafka_sasl_password=password, **variables)

    with secured_broker(tmp_path, port) as broker:
        kafka = Kafka(broker.address)
        kafka.send("in", [("k", 1)])
        right = run(PASSWORD)
        wait_until(lambda: right.popen.poll() is not None or kafka.read("out"), 60, every=0.2)
        right.popen.terminate()
        assert (right.code, kafka.read("out")) == (0, [("k", 1)]), right.err
        wrong = run("wrong-hunter2")
        assert wrong.code == 1
    (failure,) = [line for line in wrong.logs if line["level"] == "error"]
    assert "Invalid username or password" in failure["error"]
    assert "hunter2" not in right.out + right.err + wrong.out + wrong.err
