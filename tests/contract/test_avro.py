"""Avro event types and the schema endpoints, by plain HTTP."""

import io
import json
import uuid

import fastavro
import pytest

from tests.contract.api import BUSINESS, metadata, problem, schema
from tests.contract.stream import at
from tests.helpers.avro import MOMENT, MONEY, record

HEADER = bytes.fromhex("c3019c6b2afa57662485")
TEXT, TEXTS = (["null", "string"], None), (["null", {"type": "array", "items": "string"}], None)
METADATA = record(
    "Metadata",
    occurred_at="long",
    eid="string",
    flow_id=TEXT,
    received_at=(["null", "long"], None),
    version="string",
    published_by=TEXT,
    event_type="string",
    partition=TEXT,
    partition_keys=TEXTS,
    partition_compaction_key=TEXT,
    parent_eids=TEXTS,
    span_ctx=TEXT,
    event_owner=TEXT,
)
ENVELOPE = record("Envelope", metadata=METADATA, payload="bytes")
BATCH = record(events={"type": "array", "items": ENVELOPE})
NUMBERED = record(n="int")


def avro(document):
    return {"type": "avro_schema", "schema": json.dumps(document)}


def encoded(document, value):
    fastavro.schemaless_writer(buffer := io.BytesIO(), document, value)
    return buffer.getvalue()


def publish(event_type, payload, /, **fields):
    usual = {"occurred_at": 1500, "eid": str(uuid.uuid4()), "version": "1.0.0"}
    envelope = {"metadata": usual | {"event_type": event_type.name} | fields, "payload": payload}
    body = HEADER + encoded(BATCH, {"events": [envelope]})
    return event_type.publish(body, Content_Type="application/avro-binary")


def first_event(event_type):
    cursors = json.dumps([{"partition": "0", "offset": "BEGIN"}])
    path, headers = f"{event_type.path}/events", {"X-Nakadi-Cursors": cursors}
    return event_type.api.call("GET", path, headers, params={"stream_limit": 1}).content


def test_a_json_stream_shows_the_underlying_types(api):
    pair = {"type": "fixed", "name": "Pair", "size": 2}
    document = record(a=MONEY, b=MOMENT, c=["null", pair], d="float", e="double", f=["null", "int"])
    event_type = api.event_type(schema=avro(document), **BUSINESS)
    value = {"a": b"\x04\xe2", "b": 7, "c": b"\x01\xff", "d": 0.1, "e": float("nan"), "f": 3}
    assert publish(event_type, encoded(document, value), span_ctx="any").status_code == 200
    line = first_event(event_type)
    assert b', "metadata":{' in line
    (event,) = json.loads(line)["events"]
    found = event.pop("metadata")
    assert event == {"a": "\x04\xe2", "b": 7, "c": [1, -1], "d": 0.1, "e": "NaN", "f": 3}
    assert (found["occurred_at"], found["span_ctx"]) == ("1970-01-01T00:00:01.500Z", "any")
    assert (found["version"], found["partition"], found["received_at"][-1]) == ("1.0.0", "0", "Z")


def test_a_json_event_is_never_streamed_like_an_avro_one(api):
    event_type = api.event_type()
    assert event_type.publish(b'[{"n": 1, "metadata":{}}]').status_code == 200
    assert b'{"n":1,"metadata":{}}' in first_event(event_type)


def test_a_time_in_the_wrong_unit_is_streamed_with_its_far_year(api):
    event_type = api.event_type(schema=avro(NUMBERED), **BUSINESS)
    assert publish(event_type, b"\x02", occurred_at=253_402_300_800_000).status_code == 200
    assert b'"occurred_at":"+10000-01-01T00:00:00Z"' in first_event(event_type)


def test_text_that_is_not_utf_8_is_streamed_with_replacements(api):
    event_type = api.event_type(schema=avro(record(text="string")), **BUSINESS)
    assert publish(event_type, b"\x04a\xff").status_code == 200
    assert json.loads(first_event(event_type))["events"][0]["text"] == "a\ufffd"


@pytest.mark.parametrize(
    ("document", "payload"),
    [
        (avro(NUMBERED), b""),
        (avro(record(text="string")), b"\x20short"),
        (avro(NUMBERED), encoded("long", 2**40)),
        (avro(record(n=["int", "null"])), encoded("int", -1)),
        (avro({"type": "map", "values": "int"}), b"\x02\x02k\x02\x00"),
    ],
)
def test_a_payload_that_does_not_fit_is_stored_and_cuts_the_stream(api, document, payload):
    event_type = api.event_type(schema=document, **BUSINESS)
    assert publish(event_type, payload).status_code == 200
    start, _, rest = first_event(event_type).partition(b',"events":[')
    assert json.loads(start + b"}") == {"cursor": {"partition": "0", "offset": at(0)}}
    assert json.loads(rest)["status"] == 500


def test_a_payload_for_a_json_schema_is_stored(api):
    event_type = api.event_type(**BUSINESS)
    assert publish(event_type, b"\x02").status_code == 200
    assert not first_event(event_type).endswith(b"\n")


def test_a_cut_drops_the_session_and_counts_as_no_failure(api):
    event_type = api.event_type(schema=avro(NUMBERED), **BUSINESS)
    for payload in (b"\x02", b"\x04", b"\x06", b"", b"\x08", b"\x0a"):
        assert publish(event_type, payload).status_code == 200
    subscription = event_type.subscribe(
        annotations={
            "nakadi.zalando.org/subscription-max-event-send-count": "2",
            "nakadi.zalando.org/subscription-unprocessable-event-policy": "SKIP_EVENT",
        }
    )
    for _ in range(3):
        response = api.call("GET", f"{subscription.path}/events", params={"batch_limit": 2})
        whole, half = response.content.split(b"\n")
        assert json.loads(whole)["info"] == {"debug": "Stream started"}
        batch = json.loads(half.removesuffix(b",") + b"]}")
        assert (batch["cursor"]["offset"], [each["n"] for each in batch["events"]]) == (at(3), [3])
        assert subscription.commit(response.headers["X-Nakadi-StreamId"], 1).status_code == 422


def test_json_is_refused(api):
    event_type = api.event_type(schema=avro(NUMBERED), **BUSINESS)
    response = event_type.publish([{"n": 1, "metadata": metadata()}])
    assert (response.status_code, response.json()[0]["step"]) == (422, "validating")


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({}, "partition keys not set"),
        ({"event_type": "other"}, "event type does not match"),
        ({"version": "9.0.0"}, "9.0.0"),
    ],
)
def test_a_lasting_fault_looks_like_a_failed_write(api, fields, detail):
    hashed = {"partition_strategy": "hash", "partition_key_fields": ["n"]}
    event_type = api.event_type(schema=avro(NUMBERED), **BUSINESS, **hashed)
    response = publish(event_type, b"\x02", **fields)
    (report,) = response.json()
    assert (response.status_code, report["step"]) == (207, "publishing")
    assert (report["publishing_status"], detail in report["detail"]) == ("failed", True)


def test_a_batch_without_the_header_is_refused(api):
    event_type = api.event_type(schema=avro(NUMBERED), **BUSINESS)
    assert event_type.publish(b"x" * 20, Content_Type="application/avro-binary").status_code == 400


@pytest.mark.parametrize(
    "document",
    [
        record(n="number"),
        record(**{"order-id": "int"}),
        record("", n="int"),
        record(None, n="int"),
        record(n=["int", "int"]),
        record(n=["null", ["int", "string"]]),
        NUMBERED | {"fields": NUMBERED["fields"] * 2},
    ],
)
def test_an_invalid_schema_is_refused(api, document):
    status, detail = problem(api.try_create(api.definition(schema=avro(document))))
    assert (status, "failed to parse avro schema" in detail) == (422, True)


def color(*symbols):
    return {"type": "enum", "name": "Color", "symbols": list(symbols)}


@pytest.mark.parametrize(
    ("mode", "before", "after", "is_compatible"),
    [
        ("forward", NUMBERED, record(n="int", more="string"), True),
        ("compatible", NUMBERED, record(n="int", more="string"), False),
        ("compatible", NUMBERED, record(n="int", more=("string", "")), True),
        ("forward", NUMBERED, record(m="int"), False),
        ("none", NUMBERED, record(m="int"), True),
        ("forward", NUMBERED, record(n="long"), False),
        ("forward", record(n="long"), NUMBERED, True),
        ("forward", NUMBERED, record("Other", n="int"), False),
        ("forward", NUMBERED, record(n=["null", "int"]), False),
        ("forward", record(n=["null", "int"]), NUMBERED, True),
        ("forward", record(c=color("R")), record(c=color("R", "G")), False),
        ("forward", record(up=["null", "Event"]), record(up=["null", "Event"], n="int"), True),
    ],
)
def test_the_mode_decides_which_change_is_taken(api, mode, before, after, is_compatible):
    path = api.event_type(schema=avro(before), compatibility_mode=mode).path + "/schemas"
    verdict = api.call("POST", f"{path}/latest/compatibility-check", json=avro(after)).json()
    assert (verdict["compatible"], "error" in verdict) == (is_compatible, not is_compatible)
    assert (verdict["compatibility_mode"], verdict["validated_against_version"]) == (mode, "1.0.0")
    assert api.call("POST", path, json=avro(after)).status_code == (200 if is_compatible else 422)
    versions = [item["version"] for item in api.call("GET", path).json()["items"]]
    assert versions == (["2.0.0", "1.0.0"] if is_compatible else ["1.0.0"])


def test_json_can_give_way_to_avro_but_not_come_back(api):
    path = api.event_type().path + "/schemas"
    for document in (
        NUMBERED,
        NUMBERED | {"doc": "makes no new version"},
        record(n={"type": "int"}),
    ):
        assert api.call("POST", path, json=avro(document)).status_code == 200
    assert problem(api.call("POST", path, json=schema({})))[0] == 422
    page = api.call("GET", path, params={"limit": 1}).json()
    assert [(item["version"], item["type"]) for item in page["items"]] == [("2.0.0", "avro_schema")]
    assert page["_links"] == {"next": {"href": f"{path}?offset=1&limit=1"}}
    assert api.call("GET", f"{path}/1.0.0").json()["type"] == "json_schema"
    assert problem(api.call("GET", f"{path}/3.0.0"))[0] == 404
