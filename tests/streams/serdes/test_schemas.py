"""Avro, Protobuf, JSON Schema and other serdes with a context, without Kafka."""

import json
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pydantic
import pytest
from google.protobuf.struct_pb2 import Struct

from nakadipy import SettingsError
from nakadipy.bridge import NakadiSink
from nakadipy.streams import (
    Avro,
    ContextSerde,
    JoinWindow,
    JsonSchema,
    ProcessingError,
    Protobuf,
    SchemaRegistryError,
    SerdeContext,
    StateError,
    StreamsApp,
    StreamsAppSettings,
    StreamsBuilder,
    TopologyError,
    Tumbling,
)
from tests.helpers.command import ROOT
from tests.helpers.schemas import CUSTOMER, JSON_ORDER, ORDER, OrderMessage, record
from tests.helpers.streams import ms


@dataclass
class Order:
    customer: str
    cents: int


class OrderModel(pydantic.BaseModel):
    customer: str
    cents: int


FORMATS = {
    "avro": (Avro(ORDER), dict, b"\x06ada\x0e"),
    "avro dataclass": (Avro(json.dumps(ORDER), Order), Order, b"\x06ada\x0e"),
    "avro model": (Avro(ORDER, OrderModel, subject="record"), OrderModel, b"\x06ada\x0e"),
    "protobuf": (Protobuf(OrderMessage), OrderMessage, b"\x00\n\x03ada\x10\x07"),
    "json": (JsonSchema(JSON_ORDER, Order), Order, b'{"customer":"ada","cents":7}'),
}


def pairs(records):
    return [(each.key, each.value) for each in records]


@pytest.mark.parametrize(("serde", "make", "payload"), FORMATS.values(), ids=FORMATS)
def test_a_value_passes_a_topic_a_store_and_a_restart(builder, drive, logs, serde, make, payload):
    orders = builder.stream("in", value_serde=serde).select_key(lambda _: "all").group_by_key()
    orders.reduce(lambda first, _: first, name="first").to_stream().to("out")
    driver = drive(builder, partitions=3)
    driver.send("in", "a", make(customer="ada", cents=7))
    (written,) = driver.read_raw("out")
    assert (written.value[0], written.value[5:]) == (0, payload)
    driver.restart()
    driver.send("in", "b", make(customer="bob", cents=8))
    assert pairs(driver.read("out")) == [("all", make(customer="ada", cents=7))]
    assert logs.problems == []


def test_avros_logical_types_come_back(builder, drive):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = record("Paid", at={"type": "long", "logicalType": "timestamp-millis"}, sum=money)

    @dataclass
    class Paid:
        at: datetime
        sum: Decimal

    builder.table("in", value_serde=Avro(schema, Paid), name="paid")
    driver, paid = drive(builder), Paid(datetime(2030, 1, 1, tzinfo=UTC), Decimal("1.50"))
    driver.send("in", "a", paid)
    assert driver.kv_store("paid").get("a") == paid


@pytest.mark.parametrize(
    ("serde", "value", "reason"),
    [
        (Avro(ORDER), {"customer": "secret", "cents": 2**40}, "`Order.cents` does not fit"),
        (Avro(ORDER), {"customer": "secret", "cents": 1, "tip": 1}, "more fields .* tip"),
        (Avro("boolean"), "secret", "does not fit"),
        (JsonSchema(JSON_ORDER), {"customer": "a", "cents": "secret"}, r"`\$.cents` fails"),
        (Protobuf(OrderMessage), {"customer": "secret"}, "must be of type"),
    ],
)
def test_an_unfit_value_is_refused_and_not_quoted(builder, drive, serde, value, reason):
    builder.stream("in").to("out", value_serde=serde)
    with pytest.raises(ProcessingError, match=reason) as caught:
        drive(builder).send("in", "a", value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("data", [b"", b"{}", b"\x00\x00\x00\x00\x01\xff", b"\x07abcdefgh"])
@pytest.mark.parametrize("name", ["avro", "protobuf", "json"])
def test_bytes_of_another_kind_go_to_the_policy(drive, name, data):
    builder = StreamsBuilder(on_deserialization_error="skip")
    builder.stream("in", value_serde=FORMATS[name][0]).to("out")
    driver = drive(builder)
    driver.send("in", "a", data, value_serde="bytes")
    assert (driver.read("out"), driver.dropped) == ([], {"skipped": 1})


def test_without_a_schema_a_record_is_read_as_it_was_written(builder, drive):
    builder.stream("in", value_serde=Avro()).to("out", value_serde="json")
    driver = drive(builder)
    driver.send("in", "a", {"id": "ada"}, value_serde=Avro(CUSTOMER))
    assert pairs(driver.read("out")) == [("a", {"id": "ada"})]


def test_an_id_in_a_header_is_read_and_not_passed_on(builder, drive):
    builder.stream("in", value_serde=Avro(CUSTOMER)).repartition().to("out")
    driver = drive(builder)
    driver.send("in", "a", {"id": "ada"})
    data = driver.read_raw("out")[0].value
    headers = {"__value_schema_id": data[:5], "other": b"1"}
    driver.send("in", "a", data[5:], value_serde="bytes", headers=headers)
    assert [(it.value, it.headers) for it in driver.read_raw("out")] == [(data, (("other", b"1"),))]


def test_keys_with_a_schema_meet_in_every_kind_of_join(builder, drive, logs):
    keys, values = Avro(CUSTOMER), Avro(ORDER)
    orders = builder.stream("orders", value_serde=values)
    rekeyed = orders.select_key(lambda order: {"id": order["customer"]})
    names = builder.table("names", key_serde=keys, value_serde=Avro("string"), cache=True)
    clicks = builder.stream("clicks", key_serde=Avro(CUSTOMER))
    rekeyed.join(names, lambda _, name: name, key_serde=keys).to("by-table")
    window = JoinWindow(ms(10), grace=ms(0))
    rekeyed.join(clicks, lambda _, click: click, window=window, key_serde=keys).to("by-stream")
    joined = orders.to_table().join(
        names, lambda _, name: name, foreign_key=lambda order: {"id": order["customer"]}
    )
    joined.to_stream().to("by-foreign-key")
    driver, customers = drive(builder, partitions=4), list("abcdef")
    for name in customers:
        driver.send("names", {"id": name}, name)
        driver.send("clicks", {"id": name}, name)
        driver.send("orders", name, {"customer": name, "cents": 1})
    for topic in ("by-table", "by-stream", "by-foreign-key"):
        assert [each.value for each in driver.read(topic)] == customers
    assert logs.problems == []


def test_windows_suppression_and_regrouping_take_these_serdes(builder, drive):
    rows = builder.table("in", key_serde=Avro(CUSTOMER), value_serde=Avro("long"))
    windows = rows.to_stream().group_by_key().windowed_by(Tumbling(ms(10), grace=ms(0)))
    windows.reduce(max).suppress().to_stream().to("largest")
    groups = rows.group_by(lambda n: ("all", n), key_serde=Avro("string"), value_serde=Avro("int"))
    groups.count().to_stream().to("rows")
    driver = drive(builder, partitions=2)
    for number in (5, 9):
        driver.send("in", {"id": "a"}, number)
    driver.close_windows()
    assert [(it.key.key, it.value) for it in driver.read("largest")] == [({"id": "a"}, 9)]
    assert pairs(driver.read("rows"))[-1] == ("all", 1)


@pytest.mark.parametrize("serde", [Avro({"type": "map", "values": "int"}), JsonSchema({})])
def test_equal_keys_get_the_same_bytes(builder, drive, serde):
    builder.stream("in", key_serde=serde).group_by_key().count().to_stream().to("out")
    driver = drive(builder)
    driver.send("in", {"a": 1, "b": 2}, "x")
    driver.send("in", {"b": 2, "a": 1}, "x")
    assert [each.value for each in driver.read("out")] == [1, 2]


def test_keys_with_another_id_are_reported_once(builder, drive, logs):
    builder.stream("in", key_serde=Avro(CUSTOMER)).to("out")
    driver = drive(builder)
    for _ in range(2):
        driver.send("in", {"id": "a"}, 1, key_serde=Avro(CUSTOMER | {"doc": "newer"}))
    assert [line["topic"] for line in logs.saying("another schema id")] == ["in"]


def table_of(value_serde, key_serde="string"):
    builder = StreamsBuilder()
    builder.table("in", key_serde=key_serde, value_serde=value_serde, name="rows")
    return builder.build()


def with_sum(**options):
    total = {"name": "sum", "type": "int", "default": 0, **options}
    return Avro(record("Order", total, customer="string"))


@pytest.fixture
def stored(drive):
    driver = drive(table_of(Avro(ORDER)))
    driver.send("in", "a", {"customer": "ada", "cents": 7})
    return driver


def test_a_store_takes_a_new_field_and_an_alias(stored):
    tip = {"name": "tip", "type": "int", "default": 0}
    stored.restart(table_of(Avro(record("Order", tip, customer="string", cents="int"))))
    assert stored.kv_store("rows").get("a") == {"customer": "ada", "cents": 7, "tip": 0}
    stored.restart(table_of(with_sum(aliases=["cents"])))
    assert stored.kv_store("rows").get("a") == {"customer": "ada", "sum": 7}


@pytest.mark.parametrize(
    ("serde", "reason"),
    [
        (with_sum(), "`cents`, which seems to have been renamed"),
        (Avro(record("Order", customer="int")), "does not fit"),
        (JsonSchema(JSON_ORDER), "was 'avro', and is now 'json schema'"),
    ],
)
def test_a_store_refuses_a_schema_that_would_misread_it(stored, serde, reason):
    with pytest.raises(StateError, match=reason):
        stored.restart(table_of(serde))


def test_a_store_is_migrated_to_a_new_schema(stored):
    def convert(old):
        return {"customer": old["customer"], "sum": old["cents"]}

    stored.restart(table_of(with_sum()).migrate("rows", convert, version=1, value_serde=Avro()))
    assert stored.kv_store("rows").get("a") == {"customer": "ada", "sum": 7}


def test_a_store_refuses_a_key_schema_with_another_id(drive):
    driver = drive(table_of("json", Avro(CUSTOMER)))
    driver.send("in", {"id": "a"}, 1)
    with pytest.raises(StateError, match="other bytes"):
        driver.restart(table_of("json", Avro(CUSTOMER | {"doc": "newer"})))


def joined_on(builder, left, right):
    table = builder.table("b", key_serde=right)
    return builder.stream("a", key_serde=left).join(table, lambda one, _: one)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda _: Avro("{"), "cannot use this schema"),
        (lambda _: Avro(record("Order", of="Unknown")), "cannot use this schema"),
        (lambda _: JsonSchema({"type": "text"}), "cannot use this schema"),
        (lambda _: Protobuf(dict), "protoc"),
        (lambda _: Avro(ORDER, subject="records"), "record"),
        (lambda _: Avro("long", subject="record"), "needs a schema with a name"),
        (lambda b: b.stream("in", value_serde=Avro()).to("out"), "of out, has no schema"),
        (lambda b: b.table("in", value_serde=JsonSchema(), name="t"), "has no schema"),
        (lambda b: b.stream("in").to("out", key_serde=Protobuf(Struct)), "map field"),
        (lambda b: b.stream("in", value_serde=Avro(ORDER)).to(NakadiSink("o")), "plain JSON"),
        (lambda b: joined_on(b, Avro(CUSTOMER), Avro("string")), "same key serde"),
    ],
)
def test_bad_use_is_refused_when_the_topology_is_built(builder, build, reason):
    def attempt():
        build(builder)
        builder.build()

    with pytest.raises(TopologyError, match=reason):
        attempt()


def test_outside_a_topology_no_id_is_made_up():
    with pytest.raises(SchemaRegistryError, match="only within a topology"):
        Avro("string").serialize("a", SerdeContext("out", is_key=False))


class Noting(ContextSerde):
    def __init__(self):
        self.seen = set()

    def serialize(self, value, context):
        self.seen.add((context.topic, context.is_key))
        context.headers.append(("to", context.topic))
        return value.encode()

    def deserialize(self, data, context):
        self.seen.add((context.topic, context.is_key))
        return data.decode() + (dict(context.headers).get("suffix") or b"").decode()


def test_a_serde_is_told_each_topic_and_its_role(builder, drive):
    serde = Noting()
    stream = builder.stream(["one", "two"], key_serde=serde).repartition(name="again")
    stream.group_by_key().count(name="n").to_stream().to("out")
    stream.to(lambda value: value, key_serde="string", value_serde=serde)
    drive(builder).send("two", "a", "chosen", key_serde="string")
    topics = ("two", "again-repartition", "n-changelog", "out")
    assert serde.seen == {("chosen", False), *((topic, True) for topic in topics)}


def test_a_serde_reads_and_changes_the_headers_of_its_own_record_only(builder, drive):
    stream = builder.stream("in", value_serde=Noting())
    stream.to("marked")
    stream.to("plain", value_serde="string")
    driver = drive(builder)
    driver.send("in", "a", "hi", value_serde="string", headers={"suffix": "!"})
    assert [(it.value, it.headers) for it in driver.read_raw("marked")] == [
        (b"hi!", (("suffix", b"!"), ("to", b"marked")))
    ]
    assert driver.read("plain")[0].headers == (("suffix", b"!"),)


def test_an_application_needs_fit_settings_and_shows_no_password(monkeypatch):
    def app(**values):
        settings = StreamsAppSettings(kafka_bootstrap_servers="127.0.0.1:1", **values)
        return StreamsApp("app", table_of(Avro(ORDER)), settings=settings)

    with pytest.raises(SettingsError, match="NAKADION_SCHEMA_REGISTRY_URL is not set"):
        app()
    with pytest.raises(SettingsError, match="BASIC_AUTH_USER_INFO") as caught:
        app(schema_registry_url="http://ada:hunter2@127.0.0.1:1")
    monkeypatch.setenv("NAKADION_SCHEMA_REGISTRY_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("NAKADION_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO", "ada:hunter2")
    settings = app().settings
    assert dict(settings.schema_registry) == {"basic.auth.user.info": "ada:hunter2"}
    assert "hunter2" not in f"{settings!r} {caught.value}"
    with pytest.raises(SettingsError, match="Unrecognized properties: colour"):
        app(schema_registry={"colour": "red"})
    # The error repeats the name "hunter2", which is one secret and begins with the other.
    with pytest.raises(SettingsError, match=r"b\.secret, \*\*\*$"):
        app(schema_registry={"a.secret": "hunt", "b.secret": "hunter2", "hunter2": "x"})


@pytest.mark.parametrize(
    "serde", ["Avro(ORDER)", "Protobuf(OrderMessage)", "JsonSchema(JSON_ORDER)"]
)
def test_a_local_run_converts_its_events_and_asks_no_registry(command, serde):
    program = f"""
        from nakadipy.streams import *
        from tests.helpers.schemas import *
        builder = StreamsBuilder()
        builder.stream("in", value_serde={serde}).to("out")
    """
    command.write("app.py", program)
    command.write("in.jsonl", '{"customer": "ada", "cents": 7, "metadata": {}}\n')
    process = command.run(
        *("streams", "run", "app:builder", "--local", "in.jsonl"),
        env={"PYTHONPATH": str(ROOT)},
        schema_registry_url="http://127.0.0.1:1",
    )
    assert process.code == 0, process.err
    assert json.loads(process.out)["value"].items() >= {"customer": "ada", "cents": 7}.items()


def test_other_programs_load_none_of_the_libraries(command):
    program = """
        import sys
        from nakadipy import NakadiClient
        from nakadipy.streams import Avro, StreamsBuilder
        from nakadipy.testing import TopologyTestDriver
        builder = StreamsBuilder()
        builder.table("in", name="rows")
        with TopologyTestDriver(builder.build()) as driver:
            driver.send("in", "a", {"n": 1.5})
        print(sys.modules.keys() & {"confluent_kafka", "fastavro", "google.protobuf", "numpy"})
    """
    command.write("app.py", program)
    assert command.run("app.py", program=sys.executable).out == "set()\n"
