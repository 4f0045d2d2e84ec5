"""The serdes on Kafka with a real registry, Apicurio, behind a proxy that can fail."""

import base64
import http.client
import json
import threading
from contextlib import closing, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaRegistryClient,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from dev.schema_registry import apicurio
from nakadipy.cli.streams.showing import print_entries
from nakadipy.streams import (
    AppState,
    Avro,
    DeadLetterTopic,
    JsonSchema,
    KafkaError,
    Protobuf,
    QueryError,
    SchemaRegistryError,
    StateError,
    StreamsBuilder,
)
from nakadipy.streams.cluster.check import check
from nakadipy.streams.cluster.inspection import copies_of
from tests.helpers.schemas import CUSTOMER, JSON_ORDER, ORDER, OrderMessage, RefundMessage, record
from tests.helpers.waiting import failure_of, wait_until

pytestmark = pytest.mark.timeout(300)

BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}
ADA = {"customer": "ada", "cents": 7}


class Proxy(ThreadingHTTPServer):
    """Passes requests on, unless `fault` is "close", "hang", or a status and a body."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.target = urlsplit(target)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault, self.failed, self.logins = None, [], set()
        self.rewrite = lambda path: path
        self.is_closed = threading.Event()


class Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, fault = self.server, self.server.fault
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.logins.add(self.headers.get("Authorization"))
        if fault is not None:
            proxy.failed.append(fault)
        if fault == "hang":
            proxy.is_closed.wait()
        if fault in ("hang", "close"):
            return
        status, answer = fault or self.forward(body)
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answer)

    def do_POST(self):
        self.do_GET()

    def forward(self, body):
        target, headers = self.server.target, {"Content-Type": "application/json"}
        path = self.server.rewrite(self.path)
        with closing(http.client.HTTPConnection(target.netloc, timeout=60)) as connection:
            connection.request(self.command, target.path + path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def registry_url(needs_java):
    with apicurio() as url:
        yield url


@pytest.fixture
def registry(registry_url):
    with SchemaRegistryClient({"url": registry_url}) as client:
        yield client


@pytest.fixture
def proxy(registry_url):
    with Proxy(registry_url) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.is_closed.set()
        server.shutdown()


@pytest.fixture
def run(proxy, launch):
    return lambda builder, **options: launch(builder, schema_registry_url=proxy.url, **options)


@pytest.fixture
def produce(kafka, registry):
    """Writes as any other producer would, with confluent-kafka's serializers."""

    def send(topic, pairs, schema=ORDER, key_schema=None):
        def writer(schema, field):
            serialize = AvroSerializer(registry, json.dumps(schema), conf=BY_TOPIC)
            return lambda it: serialize(it, SerializationContext(topic, field))

        keys = writer(key_schema, "key") if key_schema else str.encode
        values, producer = writer(schema, "value"), kafka.producer()
        for key, value in pairs:
            producer.produce(topic, value if type(value) is bytes else values(value), keys(key))
        assert producer.flush(30) == 0

    return send


@pytest.fixture
def consume(kafka, registry):
    def read(topic, count, deserialize=None):
        deserialize = deserialize or AvroDeserializer(registry, conf=BY_TOPIC)
        wait_until(lambda: len(kafka.messages(topic)) >= count, timeout=90)
        context = SerializationContext(topic, "value")
        return [deserialize(message.value(), context) for message in kafka.messages(topic)]

    return read


@pytest.fixture
def copying(kafka):
    """A topology whose policies would lose whatever they were given."""
    source, out, dead = (kafka.topic(name) for name in ("in", "out", "dead"))
    builder = StreamsBuilder(
        on_deserialization_error=DeadLetterTopic(dead), on_processing_error="skip"
    )
    builder.stream(source, value_serde=Avro(ORDER)).to(out)
    return builder, source, out, dead


def test_a_backlog_is_joined_summed_and_written_in_all_formats(
    kafka, run, registry, produce, consume, logs
):
    orders, tips = kafka.topic("orders", 3), kafka.topic("tips", 3)
    as_avro, as_json, as_protobuf = (kafka.topic(name) for name in ("avro", "json", "protobuf"))
    keys, builder = Avro(json.dumps(CUSTOMER)), StreamsBuilder()
    table = builder.table(tips, key_serde=keys, value_serde=Avro("int"))
    stream = builder.stream(orders, value_serde=Avro(ORDER))
    tipped = stream.select_key(lambda order: {"id": order["customer"]}).join(
        table, lambda it, tip: it | {"cents": it["cents"] + tip}, key_serde=keys, name="tip"
    )
    sums = tipped.group_by_key(value_serde=Avro(ORDER)).reduce(
        lambda one, other: one | {"cents": one["cents"] + other["cents"]}, name="sums"
    )
    sums.to_stream().to(as_avro)
    stream.to(as_json, value_serde=JsonSchema(JSON_ORDER))
    messages = stream.map_values(lambda order: OrderMessage(**order))
    messages.to(as_protobuf, value_serde=Protobuf(OrderMessage))
    produce(tips, [({"id": name}, 1) for name in "abcdef"], "int", CUSTOMER)
    sent = [(str(n), {"customer": "abcdef"[n % 6], "cents": 2}) for n in range(120)]

    produce(orders, sent[:60])
    first = run(builder)
    consume(as_avro, 60)
    assert first.close(60)
    produce(orders, sent[60:])
    second = run(builder)

    totals = sorted((it["customer"], it["cents"]) for it in consume(as_avro, 120))
    assert totals == [(name, cents) for name in "abcdef" for cents in range(3, 61, 3)]
    read_json = JSONDeserializer(None, schema_registry_client=registry, conf=BY_TOPIC)
    assert sum(it["cents"] for it in consume(as_json, 120, read_json)) == 240
    read_protobuf = ProtobufDeserializer(OrderMessage, BY_TOPIC)
    assert sum(it.cents for it in consume(as_protobuf, 120, read_protobuf)) == 240
    assert wait_until(lambda: second.kv_store("sums").get({"id": "a"})["cents"] == 60)
    internal = (f"{kafka.name}-{name}" for name in ("sums-changelog", "tip-repartition"))
    subjects = {f"{topic}-{role}" for topic in internal for role in ("key", "value")}
    assert subjects <= set(registry.get_subjects())
    assert logs.saying("schema id") + logs.saying("different partitions") == []


@pytest.mark.parametrize("side", ["reading", "writing"])
def test_outages_are_waited_out_and_no_record_is_set_aside(
    kafka, run, proxy, produce, consume, logs, side
):
    source, out, dead = (kafka.topic(name) for name in ("in", "out", "dead"))
    builder = StreamsBuilder(
        on_deserialization_error=DeadLetterTopic(dead), on_processing_error=DeadLetterTopic(dead)
    )
    builder.stream(source, value_serde=Avro(ORDER)).to(lambda key, _: f"{out}-{key}")
    app = run(
        builder,
        schema_registry={"basic.auth.user.info": "ada:hunter2", "timeout": 3},
        kafka_producer={"transaction.timeout.ms": 5000},
    )
    produce(source, [("a", ADA)])
    consume(f"{out}-a", 1)
    reading = ["close", (503, b""), (200, b"{}"), (404, b"no route"), (401, b"hunter2"), "hang"]
    writing = [(429, b""), (500, b"{}"), (200, b"<html>"), (403, b"hunter2"), "hang"]
    faults = reading if side == "reading" else writing
    proxy.fault = faults[0]
    # A new schema must be fetched, and a new topic needs its subject.
    key, schema = ("a", ORDER | {"doc": kafka.name}) if side == "reading" else ("b", ORDER)
    produce(source, [("a", ADA)])
    produce(source, [(key, ADA)], schema)
    details = set()
    for proxy.fault in faults:
        wait_until(lambda: details.add(app.health().detail) or proxy.fault in proxy.failed, 60)
    logs.wait_for("waiting for the Schema Registry")
    health = app.health()
    assert (health.live, health.state, proxy.url in health.detail) == (True, "retrying", True)
    proxy.fault = None
    counts = {"a": 3} if side == "reading" else {"b": 1, "a": 2}
    for name, count in counts.items():
        assert consume(f"{out}-{name}", count) == [ADA] * count
    assert (kafka.messages(dead), app.metrics().dropped) == ([], {})
    assert proxy.logins == {f"Basic {base64.b64encode(b'ada:hunter2').decode()}"}
    assert "hunter2" not in f"{details} {logs.lines}"


@pytest.mark.parametrize("fault", ["hang", (503, b"")], ids=["hang", "503"])
def test_a_stop_ends_the_wait_and_loses_nothing(run, proxy, produce, consume, copying, fault):
    builder, source, out, _ = copying
    produce(source, [("a", ADA)])
    proxy.fault = fault
    app = run(builder, wait=False, schema_registry={"timeout": 600})
    wait_until(lambda: app.health().state == "retrying", 60)
    assert app.close(60)
    assert "the last commit was given up" in str(failure_of(app, KafkaError))
    proxy.fault = None
    run(builder)
    assert consume(out, 1) == [ADA]


def test_an_unknown_id_is_the_records_fault(kafka, run, produce, consume, copying):
    builder, source, out, dead = copying
    produce(source, [("a", b"\x00\x7f\x00\x00\x00junk"), ("b", ADA)])
    run(builder)
    assert consume(out, 1) == [ADA]
    assert [message.key() for message in kafka.messages(dead)] == [b"a"]


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        ("login", "Check the credentials"),
        ("empty", "has not lost its data"),
        ("incompatible", "Make the schema compatible"),
        ("unregistered", "register=True"),
    ],
)
def test_a_refusal_ends_the_application_whatever_the_policy(
    kafka, run, proxy, registry, produce, cause, reason
):
    source, out = kafka.topic("in"), kafka.topic("out")
    builder = StreamsBuilder(on_deserialization_error="skip", on_processing_error="skip")
    serde = Avro(ORDER, register=cause != "unregistered")
    builder.stream(source, value_serde=serde).to(out)
    produce(source, [("a", ADA)])
    faults = {"login": (401, b"{}"), "empty": (404, b'{"error_code": 40403}')}
    proxy.fault = faults.get(cause)
    if cause == "incompatible":
        registry.register_schema(f"{out}-value", Schema('{"type": "string"}', "AVRO"))
        registry.set_compatibility(f"{out}-value", "BACKWARD")
    app = run(builder, wait=False)
    with pytest.raises(SchemaRegistryError, match=reason):
        app.join(90)
    assert kafka.committed(kafka.name, source) <= 0


def test_a_store_is_checked_queried_and_guarded_through_the_registry(
    kafka, run, proxy, registry, produce
):
    def program(schema):
        builder = StreamsBuilder()
        builder.table(source, key_serde=Avro(CUSTOMER), value_serde=Avro(schema), name="rows")
        return builder.build()

    source = kafka.topic("in")
    app = run(program(ORDER))
    proxy.fault = (503, b"")
    with pytest.raises(QueryError, match="Schema Registry") as caught:
        app.kv_store("rows").get({"id": "a"})
    assert caught.value.retry
    proxy.fault = None
    produce(source, [({"id": "a"}, ADA)], ORDER, CUSTOMER)
    wait_until(lambda: app.kv_store("rows").get({"id": "a"}) == ADA, 60)
    assert app.close(60)

    def refusals(schema):
        report = check(kafka.name, program(schema).plan(), app.settings, 1000)
        return [it.name for it in report.findings if it.verdict.value == "refused"]

    assert refusals(record("Order", customer="string")) == []
    assert len(refusals(record("Order", customer="int"))) == 1
    assert registry.get_versions(f"{kafka.name}-rows-changelog-value") == [1]

    proxy.rewrite = lambda path: path.replace("/ids/", "/ids/100")  # as if it had been rebuilt
    rebuilt = run(program(ORDER), wait=False)
    with pytest.raises(StateError, match="other schema ids"):
        rebuilt.join(90)
    assert rebuilt.state is AppState.ERROR


def test_versioned_and_global_stores_have_their_own_subjects_and_are_shown(
    kafka, run, registry, produce, capsys
):
    orders, tips, names, out = (kafka.topic(it, 2) for it in ("orders", "tips", "names", "out"))
    keys, builder = Avro(json.dumps(CUSTOMER)), StreamsBuilder()
    table = builder.table(
        tips, key_serde=keys, value_serde=Avro("int"), name="tips", history=timedelta(hours=1)
    )
    builder.global_table(names, key_serde=keys, value_serde=Avro("string"), name="names")
    stream = builder.stream(orders, key_serde=keys, value_serde=Avro(ORDER))
    joined = stream.join(table, lambda _, tip: tip, grace=timedelta(minutes=1), name="tip")
    joined.to(out, value_serde=Avro("int"))
    produce(tips, [({"id": "a"}, 1)], "int", CUSTOMER)
    produce(names, [({"id": "a"}, "Ada")], "string", CUSTOMER)
    produce(orders, [({"id": "a"}, ADA)], ORDER, CUSTOMER)
    app = run(builder)
    wait_until(lambda: kafka.messages(f"{kafka.name}-tip-waiting-changelog"), 60)
    assert app.close(60)
    assert registry.get_versions(f"{kafka.name}-tips-changelog-value") == [1]
    subjects, plan = set(registry.get_subjects()), builder.build().plan()
    for name, value in (("tips", 1), ("names", "Ada")):
        capsys.readouterr()
        print_entries(name, copies_of(kafka.name, plan, app.settings, name), '{"id": "a"}')
        assert json.loads(capsys.readouterr().out)["value"] == value
    assert set(registry.get_subjects()) == subjects


def test_a_join_ends_at_keys_with_another_id(kafka, run, produce):
    orders, tips = kafka.topic("orders", 3), kafka.topic("tips", 3)
    keys, builder = Avro(json.dumps(CUSTOMER)), StreamsBuilder(on_deserialization_error="skip")
    table = builder.table(tips, key_serde=keys, value_serde=Avro("int"))
    builder.stream(orders).select_key(lambda it: it).join(table, max, key_serde=keys)
    produce(tips, [({"id": "a"}, 1)], "int", CUSTOMER | {"doc": "theirs"})
    with pytest.raises(SchemaRegistryError, match=f"{tips}' has another schema id"):
        run(builder, wait=False).join(90)


def test_a_protobuf_message_of_another_type_goes_to_the_policy(kafka, run, registry, consume):
    source, out, dead = (kafka.topic(name) for name in ("in", "out", "dead"))
    builder = StreamsBuilder(on_deserialization_error=DeadLetterTopic(dead))
    builder.stream(source, value_serde=Protobuf(OrderMessage)).to(out)
    producer, context = kafka.producer(), SerializationContext(source, "value")
    for key, message in ((b"refund", RefundMessage(reason="late")), (b"a", OrderMessage(**ADA))):
        serialize = ProtobufSerializer(type(message), registry, BY_TOPIC)
        producer.produce(source, serialize(message, context), key)
    assert producer.flush(30) == 0
    run(builder)
    assert consume(out, 1, ProtobufDeserializer(OrderMessage, BY_TOPIC)) == [OrderMessage(**ADA)]
    assert [message.key() for message in kafka.messages(dead)] == [b"refund"]
