"""The client with Avro event types, schemas and deletions, against the server under test."""

import uuid
from datetime import date, datetime, time
from decimal import Decimal

import msgspec
import pytest

from nakadipy import (
    NoEventTypeError,
    Publisher,
    PublishError,
    RequestError,
    SettingsError,
    business_event,
    data_change_event,
)
from tests.helpers.avro import MONEY, NOON, PAYMENT, TRACE, Payment, record
from tests.helpers.site import Site


@pytest.fixture
def site(url):
    with Site(url, decode_avro=True) as site:
        yield site


def publish(site, name, events, **options):
    """The number of stored events, and each rejection's index and step."""
    rejected = []
    stored = Publisher(name, site.connector, **options).publish(events, rejected.append)
    return stored, [(each.index, each.step) for each in rejected]


def fields_of(events):
    return [{name: event[name] for name in event.keys() - {"metadata"}} for event in events]


def test_typed_events_come_back_as_they_were_published(site):
    name = site.event_type(schema=PAYMENT).name
    # As bytes, 0.49 is the text "1". The id -98 is written like the mark of a header.
    amounts = ["0.49", "-1.28", "1.28", "0.00", "9999999999999999999999999999.99"] * 20
    sent = [Payment(n - 98, Decimal(amount), NOON) for n, amount in enumerate(amounts)]
    assert publish(site, name, sent) == (100, [])
    got = site.read(name, 100, Payment)
    assert [Payment(each.id, each.amount, each.paid_at) for each in got] == sent
    assert {(each.metadata.event_type, each.metadata.version) for each in got} == {(name, "1.0.0")}


class Everything(msgspec.Struct):
    day: date
    clock: time
    local: datetime
    blob: bytes
    pair: bytes
    price: Decimal
    tips: dict[str, list[Decimal | None]]
    id: uuid.UUID
    color: str
    ratio: float
    text: str
    parent: "Everything | None"


def test_every_kind_of_value_comes_back(site):
    schema = record(
        day={"type": "int", "logicalType": "date"},
        clock={"type": "int", "logicalType": "time-millis"},
        local={"type": "long", "logicalType": "local-timestamp-millis"},
        blob="bytes",
        pair={"type": "fixed", "name": "Pair", "size": 2},
        price=MONEY | {"type": "fixed", "name": "Price", "size": 16},
        tips={"type": "map", "values": {"type": "array", "items": ["null", MONEY]}},
        id={"type": "string", "logicalType": "uuid"},
        color={"type": "enum", "name": "Color", "symbols": ["RED"]},
        ratio="float",
        text="string",
        parent=["null", "Event"],
    )
    name = site.event_type(schema=schema, category="undefined").name
    moments = date(1969, 7, 20), time(23, 59, 1, 5000), datetime(1950, 1, 1, 0, 0, 0, 1000)
    tips = {"a": [None, Decimal("0.50")]}
    others = Decimal("-0.01"), tips, uuid.UUID(int=7), "RED", 0.1, 'é😀\n"[', None
    inner = Everything(*moments, bytes(range(256)), b"\xff\x00", *others)
    outer = msgspec.structs.replace(inner, parent=inner)
    assert publish(site, name, [outer]) == (1, [])
    assert site.read(name, 1, Everything) == [outer]


def test_a_record_without_bytes_can_be_streamed(site):
    name = site.event_type(schema=record(nothing="null")).name
    assert publish(site, name, [{"nothing": None}]) == (1, [])
    assert fields_of(site.read(name, 1)) == [{"nothing": None}]


def test_what_does_not_fit_is_rejected_and_the_rest_is_stored_in_order(site):
    name = site.event_type(schema=record(n="int"), partition_strategy="user_defined").name
    events = [business_event({"n": n}, partition="0") for n in (0, "one", 2, 3, 4, 5)]
    events[3]["metadata"]["partition"] = "7"
    del events[4]["metadata"]["partition"]
    rejected = [(1, "validating"), (3, "partitioning"), (4, "partitioning")]
    assert publish(site, name, events) == (3, rejected)
    assert [event["n"] for event in site.read(name, 3)] == [0, 2, 5]


def test_an_event_goes_from_avro_to_avro_to_json_and_back_with_its_trace_context(site):
    hashed = {"partitions": 4, "partition_key_fields": ("id",)}
    names = [site.event_type(schema=s, **hashed).name for s in (PAYMENT, PAYMENT, None, PAYMENT)]
    first = business_event(Payment(7, Decimal("0.49"), NOON), occurred_at=NOON)
    first["metadata"]["span_ctx"] = TRACE
    event, partitions = first, set()
    for name in names:
        assert publish(site, name, [event]) == (1, [])
        (event,) = site.read(name, 1)
        partitions.add(event["metadata"]["partition"])
    assert fields_of([event]) == [{"id": 7, "amount": "0.49", "paid_at": first["paid_at"]}]
    found = event["metadata"]
    assert (found["eid"], found["span_ctx"]) == (first["metadata"]["eid"], TRACE)
    assert (found["occurred_at"], len(partitions)) == ("2030-01-01T12:00:00.123Z", 1)


def test_a_data_events_key_is_in_its_data(site):
    schema = record(data_op="string", data_type="string", data=record("Customer", id="string"))
    name = site.event_type(schema=schema, category="data", partition_key_fields=("id",)).name
    assert publish(site, name, [data_change_event("create", "customer", {"id": "a"})]) == (1, [])
    assert site.read(name, 1)[0]["metadata"]["partition_keys"] == ["a"]


def test_each_event_is_read_by_its_own_version_and_a_publisher_follows_the_latest(site):
    name = site.event_type(schema=record(amount=MONEY), compatibility_mode="none").name
    publisher = Publisher(name, site.connector)
    publisher.publish([{"amount": Decimal("1.25")}])
    site.connector.event_types.add_schema(name, record(amount=MONEY | {"scale": 3}))
    publisher.publish([{"amount": Decimal("1.255")}])
    pinned = publish(site, name, [{"amount": "1.255"}, {"amount": 2}], schema_version="1.0.0")
    assert pinned == (1, [(0, "validating")])
    got = [(event["amount"], event["metadata"]["version"]) for event in site.read(name, 3)]
    assert got == [("1.25", "1.0.0"), ("1.255", "2.0.0"), ("2.00", "1.0.0")]


def test_an_event_type_that_began_with_json_gets_json_until_a_version_is_named(site):
    name = site.event_type().name
    site.connector.event_types.add_schema(name, record(amount=MONEY))
    assert publish(site, name, [{"amount": "1"}]) == (1, [])
    assert publish(site, name, [{"amount": "1"}], schema_version="latest") == (1, [])
    got = [(event["amount"], event["metadata"]["version"]) for event in site.read(name, 2)]
    assert got == [("1", "1.0.0"), ("1.00", "2.0.0")]
    with pytest.raises(SettingsError, match="no Avro record"):
        publish(site, name, [], schema_version="1.0.0")


def test_schemas_are_listed_checked_and_added(site):
    types = site.connector.event_types
    first = {"type": "object", "properties": {"n": {"type": "integer"}}}
    wider = first | {"properties": first["properties"] | {"note": {"type": "string"}}}
    name = site.event_type(schema=first).name
    assert types.check_schema(name, wider).compatible
    refused = types.check_schema(name, {"type": "object"})
    assert (refused.compatible, refused.validated_against_version) == (False, "1.0.0")
    assert "Invalid schema" in refused.error
    assert [types.add_schema(name, wider).version for _ in range(2)] == ["1.1.0", "1.1.0"]
    assert [each.schema for each in types.schemas(name)] == [wider, first]
    assert (types.schema(name).schema, types.schema(name, "1.0.0").schema) == (wider, first)
    with pytest.raises(RequestError):
        types.add_schema(name, {"type": "object"})
    with pytest.raises(RequestError, match="no schema with version"):
        types.schema(name, "9.0.0")
    with pytest.raises(NoEventTypeError):
        types.schemas(f"{name}-missing")


@pytest.mark.parametrize("schema", [None, record(id="long")], ids=["json", "avro"])
def test_a_deletion_goes_to_its_keys_partition_and_streams_pass_it(site, schema):
    options = {"cleanup_policy": "compact", "partition_key_fields": ("id",), "schema": schema}
    name = site.event_type(partitions=4, **options).name
    publisher = Publisher(name, site.connector)
    row = business_event({"id": 7}, partition_compaction_key="7")
    publisher.publish([row])
    assert publisher.delete([row]) == 1
    with pytest.raises(PublishError, match="partition_compaction_key"):
        publisher.delete([{"id": 7}])
    publisher.publish([row])
    spans = site.connector.event_types.partitions(name)
    assert sorted(span.newest_available_offset[-2:] for span in spans)[-1] == "02"
    assert fields_of(site.read(name, 2)) == [{"id": 7}, {"id": 7}]


def test_only_a_compacted_event_type_has_keys_to_delete(site):
    with pytest.raises(SettingsError, match="is not compacted"):
        Publisher(site.event_type().name, site.connector).delete([{}])
