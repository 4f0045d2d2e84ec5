"""The Schema Registry's serdes in the steps that keep state, and with other producers' records."""

import json
from datetime import UTC, timedelta

import pytest
from confluent_kafka.schema_registry import Schema

from nakadipy.kafka.schema_registry import IN_MEMORY
from nakadipy.streams import (
    Avro,
    ContextSerde,
    JoinWindow,
    JsonSchema,
    Protobuf,
    SchemaRegistryError,
    Session,
    StateError,
    StreamsBuilder,
    Tumbling,
    key_value_store,
)
from tests.helpers.schemas import CUSTOMER, JSON_ORDER, ORDER, OrderMessage, RefundMessage, record
from tests.helpers.streams import ms

KEYS, THEIRS = Avro(CUSTOMER), Avro(CUSTOMER | {"doc": "theirs"})
FORMATS = pytest.mark.parametrize(
    ("serde", "make"),
    [(Avro(ORDER), dict), (JsonSchema(JSON_ORDER), dict), (Protobuf(OrderMessage), OrderMessage)],
    ids=["avro", "json", "protobuf"],
)


def values(driver, topic="out"):
    return [each.value for each in driver.read(topic)]


def prefix_of(text, kind):
    return b"\x00" + IN_MEMORY.register_schema("", Schema(text, kind)).to_bytes(4)


@FORMATS
def test_a_versioned_table_and_a_grace_last_through_a_restart(builder, drive, logs, serde, make):
    table = builder.table("rows", key_serde=KEYS, value_serde=serde, history=ms(100))
    stream = builder.stream("in", key_serde=KEYS, value_serde=serde)
    stream.join(table, lambda _, row: row, grace=ms(10)).to("out", value_serde=serde)
    driver, rows = drive(builder), [make(customer="ada", cents=n) for n in (1, 2)]
    driver.send("in", {"id": "a"}, rows[1], timestamp_ms=15)
    driver.send("rows", {"id": "a"}, rows[1], timestamp_ms=20)
    driver.send("rows", {"id": "a"}, rows[0], timestamp_ms=10)
    driver.restart()
    driver.send("in", {"id": "b"}, rows[1], timestamp_ms=40)
    assert (values(driver), logs.problems) == ([rows[0]], [])


def test_a_waiting_record_is_written_for_the_joins_own_changelog(builder, drive):
    topics = set()

    class Noting(ContextSerde):
        def serialize(self, value, context):
            topics.add(context.topic)
            return value.encode()

        def deserialize(self, data, context):
            return data.decode()

    table = builder.table("rows", history=ms(100))
    builder.stream("in", value_serde=Noting()).join(table, max, grace=ms(10), name="j")
    drive(builder).send("in", "a", "x", timestamp_ms=15, value_serde="string")
    assert topics == {"j-waiting-changelog"}


@FORMATS
@pytest.mark.parametrize(
    "window",
    [Session(ms(10), grace=ms(0)), Tumbling(timedelta(days=1), grace=ms(0), zone=UTC)],
    ids=["session", "calendar"],
)
def test_values_are_collected(builder, drive, logs, serde, make, window):
    groups = builder.stream("in", key_serde=KEYS, value_serde=serde).group_by_key()
    lists = groups.windowed_by(window).collect().to_stream()
    lists.flat_map_values(lambda orders: orders).to("out", value_serde=serde)
    driver, orders = drive(builder, partitions=2), [make(customer="a", cents=n) for n in (1, 2)]
    for order in orders:
        driver.send("in", {"id": "a"}, order, timestamp_ms=5)
        driver.restart()
    driver.close_windows()
    assert [(it.key.key, it.value) for it in driver.read("out")] == [
        ({"id": "a"}, order) for order in orders
    ]
    assert logs.problems == []


@FORMATS
def test_a_global_store_is_filled(builder, drive, serde, make):
    builder.add_global_store(key_value_store("all", key_serde=KEYS, value_serde=serde), "rows")
    builder.stream("in").to("out")
    driver, order = drive(builder), make(customer="ada", cents=1)
    driver.send("rows", {"id": "a"}, order, key_serde=THEIRS)
    driver.restart()
    assert driver.kv_store("all").get({"id": "a"}) == order


def rekeyed(builder):
    return builder.stream("in").select_key(lambda name: {"id": name})


MEETINGS = {
    "table": lambda b: rekeyed(b).join(b.table("rows", key_serde=KEYS), max),
    "versioned": lambda b: rekeyed(b).join(b.table("rows", key_serde=KEYS, history=ms(9)), max),
    "streams": lambda b: rekeyed(b).join(
        b.stream("rows", key_serde=KEYS), max, window=JoinWindow(ms(1), grace=ms(0))
    ),
    "tables": lambda b: b.table("in", key_serde=KEYS).join(b.table("rows", key_serde=KEYS), max),
    "foreign key": lambda b: b.table("in").join(
        b.table("rows", key_serde=KEYS), max, foreign_key=lambda name: {"id": name}
    ),
    "merged": lambda b: b.stream(["in", "rows"], key_serde=KEYS).group_by_key().count(),
}


@pytest.mark.parametrize("build", MEETINGS.values(), ids=MEETINGS)
def test_keys_with_another_id_end_a_join_whatever_the_policy(drive, build):
    builder = StreamsBuilder(on_deserialization_error="skip", on_processing_error="skip")
    build(builder)
    driver = drive(builder, partitions=4)
    driver.send("rows", {"id": "a"}, 1)
    with pytest.raises(SchemaRegistryError, match=r"'rows' has another schema id.*repartition\(\)"):
        driver.send("rows", {"id": "a"}, 1, key_serde=THEIRS)


def test_a_repartition_makes_keys_with_another_id_meet(builder, drive):
    table = builder.stream("rows", key_serde=KEYS).repartition().to_table()
    rekeyed(builder).join(table, max).to("out")
    driver = drive(builder, partitions=4)
    for name in "abcdef":
        driver.send("rows", {"id": name}, name, key_serde=THEIRS)
        driver.send("in", "any", name)
    assert values(driver) == list("abcdef")


@pytest.mark.parametrize("fault", ["order", "header"])
def test_keys_with_the_same_id_but_other_bytes_end_a_join(builder, drive, fault):
    rekeyed(builder).join(builder.table("rows", key_serde=JsonSchema("{}")), max)
    key, headers = prefix_of("{}", "JSON") + b'{"b":1,"a":2}', {}
    if fault == "header":
        key, headers = b'{"a":2,"b":1}', {"__key_schema_id": key[:5]}
    with pytest.raises(SchemaRegistryError, match=fault):
        drive(builder).send("rows", key, 1, key_serde="bytes", headers=headers)


PROTO = """
syntax = "proto3"; // message Comment {
option java_package = "message Text {";
enum Kind { A = 0; }
message Refund { map<string, int32> parts = 1; message Order { string message = 1; } }
/* message Old {} */ message Order { oneof it { string customer = 1; } }
"""


@pytest.mark.parametrize(
    ("indexes", "is_order"),
    [(b"\x00", False), (b"\x02\x02", True), (b"\x04\x00\x00", True), (b"\x04\x00\x02", True)],
)
def test_a_message_is_named_by_a_schema_that_is_text(drive, indexes, is_order):
    builder = StreamsBuilder(on_deserialization_error="skip")
    builder.stream("in", value_serde=Protobuf(OrderMessage)).to("out")
    driver, data = drive(builder), prefix_of(PROTO, "PROTOBUF") + indexes + b"\n\x03ada"
    driver.send("in", "a", data, value_serde="bytes")
    assert values(driver) == ([OrderMessage(customer="ada")] if is_order else [])


def test_a_store_of_another_message_is_refused(drive):
    def program(message_type):
        builder = StreamsBuilder()
        builder.table("in", value_serde=Protobuf(message_type), name="rows")
        return builder.build()

    driver = drive(program(RefundMessage))
    driver.send("in", "a", RefundMessage(reason="late"))
    with pytest.raises(StateError, match="written as the message Refund, not as Order"):
        driver.restart(program(OrderMessage))


def test_a_schema_that_cannot_be_parsed_costs_no_record(drive):
    builder = StreamsBuilder(on_deserialization_error="skip")
    builder.stream("in", value_serde=Avro(CUSTOMER)).to("out")
    theirs = record("Customer", {"name": "id", "type": "string", "default": None})
    data = prefix_of(json.dumps(theirs), "AVRO") + b"\x06ada"
    with pytest.raises(SchemaRegistryError, match="fastavro refuses"):
        drive(builder).send("in", "a", data, value_serde="bytes")
