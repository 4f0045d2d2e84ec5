import pytest
import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives import serialization

from dev.kafka_broker import Broker, reserve_port
from nakadipy import EventTypeDefinition
from nakadipy.bridge import Bridge, BridgeSettings
from nakadipy.testing import NakadiFixture
from tests.helpers.kafka import Kafka
from tests.helpers.waiting import wait_until

PASSWORD = "shop-hunter2"
ACLS_OF_THE_MANUAL = [
    ("TOPIC", "in", "READ"),
    ("TOPIC", "out", "WRITE CREATE"),
    ("TOPIC", "secured-", "CREATE READ WRITE DELETE DESCRIBE_CONFIGS"),
    ("TOPIC", "nakadipy-", "CREATE READ WRITE DESCRIBE_CONFIGS"),
    ("GROUP", "secured", "READ"),
    ("GROUP", "nakadipy-", "READ"),
    ("TRANSACTIONAL_ID", "secured", "WRITE"),
    ("TRANSACTIONAL_ID", "nakadipy-", "WRITE"),
]


def allow(kafka, acls):
    bindings = [
        AclBinding(
            ResourceType[kind],
            prefix,
            ResourcePatternType.PREFIXED,
            "User:shop",
            "*",
            AclOperation[operation],
            AclPermissionType.ALLOW,
        )
        for kind, prefix, operations in acls
        for operation in operations.split()
    ]
    for asked in kafka.admin.create_acls(bindings).values():
        asked.result()


def secured_broker(folder, port):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "broker.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    plain, controller = reserve_port(), reserve_port()
    ports = {"PLAINTEXT": plain, "SASL_SSL": port, "CONTROLLER": controller}
    settings = {
        "listeners": ",".join(f"{name}://127.0.0.1:{number}" for name, number in ports.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,"
        "CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            "org.apache.kafka.common.security.plain.PlainLoginModule "
            f'required user_shop="{PASSWORD}";'
        ),
    }
    return Broker(plain, settings, light=True)


@pytest.mark.timeout(240)
@pytest.mark.usefixtures("needs_java")
def test_sasl_over_tls_and_acls_work_and_a_refusal_ends_it_with_its_cause(command, tmp_path):
    command.write(
        "app.py",
        """
        from nakadipy.bridge import NakadiSink, NakadiSource
        from nakadipy.streams import StreamsBuilder
        topology = StreamsBuilder()
        topology.stream("in").group_by_key().count(name="counts").to_stream().to("out")
        topology.stream(NakadiSource("orders")).to(NakadiSink("copies"))
        """,
    )
    port = reserve_port()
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

    with secured_broker(tmp_path, port) as broker, NakadiFixture() as nakadi:
        without_acls = command.start(
            "check", nakadi_host="", kafka_sasl_password=PASSWORD, **variables
        )
        assert (without_acls.code, "answers" in without_acls.out) == (0, True), without_acls.out
        # The run that fails may leave a stream behind, which Nakadi keeps for a commit timeout.
        variables |= {"nakadi_host": nakadi.url, "commit_timeout_secs": 10}
        for name in ("orders", "copies"):
            definition = EventTypeDefinition(name=name, owning_application="shop")
            nakadi.connector().event_types.create(definition)
        kafka = Kafka(broker.address)
        allow(kafka, [acl for acl in ACLS_OF_THE_MANUAL if acl[0] != "GROUP"])
        kafka.warm_up()
        kafka.send("in", [("k", 1)])
        forbidden = run(PASSWORD)
        assert forbidden.code == 1
        allow(kafka, ACLS_OF_THE_MANUAL)
        nakadi.publish("orders", [{"n": 1}])
        right = run(PASSWORD)
        wait_until(
            lambda: (
                right.popen.poll() is not None or (nakadi.events("copies") and kafka.read("out"))
            ),
            120,
            every=0.2,
        )
        right.popen.terminate()
        assert (right.code, kafka.read("out")) == (0, [("k", 1)]), right.err
        assert nakadi.events("copies")[0]["n"] == 1
        wrong = run("wrong-hunter2")
        assert wrong.code == 1
    assert "Allow this user to read the groups" in errors_of(forbidden)[0]
    assert all("Invalid username or password" in error for error in errors_of(wrong))
    assert errors_of(wrong)
    assert "hunter2" not in "".join(it.out + it.err for it in (without_acls, right, wrong))


def errors_of(process):
    return [line["error"] for line in process.logs if line["level"] == "error"]


@pytest.mark.timeout(240)
@pytest.mark.usefixtures("needs_java")
def test_a_bridge_that_may_not_read_its_compacted_topic_keeps_the_partition_key(tmp_path, logs):
    port = reserve_port()
    with secured_broker(tmp_path, port) as broker, NakadiFixture() as nakadi:
        kafka = Kafka(broker.address)
        topic = kafka.topic("orders", config={"cleanup.policy": "compact"})
        allow(kafka, [*ACLS_OF_THE_MANUAL, ("TOPIC", topic, "WRITE DESCRIBE_CONFIGS")])
        kafka.warm_up()
        keys = {"partition_key_fields": ("customer",), "cleanup_policy": "compact"}
        definition = EventTypeDefinition(name=topic, owning_application="shop", **keys)
        nakadi.connector().event_types.create(definition)
        nakadi.publish(topic, [{"customer": "ada", "metadata": {"partition_compaction_key": "1"}}])
        login = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(tmp_path / "ca.pem")}
        login |= {"sasl.mechanism": "PLAIN", "sasl.username": "shop", "sasl.password": PASSWORD}
        settings = BridgeSettings(
            nakadi_host=nakadi.url,
            subscription_id=nakadi.subscribe(topic),
            kafka_bootstrap_servers=f"127.0.0.1:{port}",
            kafka=login,
        )
        with Bridge(settings=settings):
            assert [key for key, _ in kafka.await_records(topic, 1)] == ["ada"]
    assert len(logs.saying("its records could not be checked")) == 1
