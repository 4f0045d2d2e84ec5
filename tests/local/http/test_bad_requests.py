"""Whatever is sent, the broker answers in time, never with a 500, and stays up."""

import copy
import json
import select
import socket
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dev.fuzz.broker import exchange
from tests.contract.api import BUSINESS, Api, metadata, schema

KEYWORDS = [
    *("type", "properties", "items", "required", "$ref", "enum", "pattern", "format", "allOf"),
    *("anyOf", "not", "additionalProperties", "patternProperties", "dependencies", "definitions"),
    *("minimum", "multipleOf", "maxLength", "uniqueItems", "id", "$schema", "a", "metadata"),
]
WORDS = ["", "#", "#/properties/a", "#/enum/0", "object", "array", "string", "BEGIN", "0", "\ud800"]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
JSON = st.recursive(
    st.sampled_from([*WORDS, *KEYWORDS, 2**64, -1]) | SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=3)
    ),
    max_leaves=8,
)
SCHEMAS = st.recursive(
    st.dictionaries(st.sampled_from(KEYWORDS), JSON, max_size=1),
    lambda inner: (
        st.builds(lambda part: {"properties": {"a": part}}, inner)
        | st.builds(lambda one, other: {"anyOf": [one, other]}, inner, inner)
    ),
    max_leaves=3,
)
shares_the_broker = settings(
    max_examples=250,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@pytest.fixture
def api(nakadi):
    with closing(Api(nakadi.url)) as opened:
        yield opened


@pytest.fixture
def valid_requests(api):
    subscription = api.prepare(1, 1)
    event_type, cursor = subscription.event_type, subscription.cursor(0)
    stored = api.call("GET", event_type.path).json()
    from_cursors = {"read_from": "cursors", "initial_cursors": [cursor], "consumer_group": "g"}
    return [
        ("POST", "/event-types", stored | {"name": "other"}),
        ("PUT", event_type.path, stored),
        ("POST", f"{event_type.path}/events", [{"metadata": metadata(partition="0")}]),
        ("POST", "/subscriptions", subscription.definition | from_cursors),
        ("PUT", subscription.path, subscription.definition),
        ("POST", f"{subscription.path}/cursors", {"items": [cursor]}),
        ("PATCH", f"{subscription.path}/cursors", {"items": [cursor]}),
        (
            "POST",
            f"{event_type.subscribe().path}/events",
            {"batch_limit": 1, "partitions": [cursor]},
        ),
    ]


def spoil(data, value):
    """The value, with one part of it replaced."""
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 9)) == 5:
        return data.draw(JSON)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    spoilt = copy.copy(value)
    spoilt[key] = spoil(data, value[key])
    return spoilt


@shares_the_broker
@given(data=st.data())
def test_no_spoilt_request_is_an_internal_error(api, valid_requests, data):
    method, path, body = data.draw(st.sampled_from(valid_requests))
    headers = {"X-Nakadi-StreamId": metadata()["eid"]}
    with api.call(method, path, headers, data=json.dumps(spoil(data, body)), stream=True) as reply:
        assert reply.status_code < 500


@pytest.mark.slow
@shares_the_broker
@given(first=SCHEMAS, second=SCHEMAS, value=JSON, mode=st.sampled_from(["forward", "compatible"]))
def test_no_schema_is_an_internal_error(api, first, second, value, mode):
    definition = api.definition(**BUSINESS, schema=schema(first), compatibility_mode=mode)
    path = f"/event-types/{definition['name']}"
    replies = [
        api.call("POST", "/event-types", json=definition),
        api.call("POST", f"{path}/events", data=json.dumps([{"metadata": metadata(), "a": value}])),
        api.call("PUT", path, json=definition | {"schema": schema(second)}),
    ]
    assert max(reply.status_code for reply in replies) < 500


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET //?%zz=%ff HTTP/1.1\r\n\r\n",
        b"GET * HTTP/1.1\r\n\r\n",
        b"HEAD /event-types HTTP/1.1\r\n\r\n",
        b"GET /event-types/\xff%00 HTTP/1.1\r\nX-Flow-Id: \xff\r\n\r\n",
        b"POST /event-types HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        b"POST /event-types HTTP/1.1\r\nContent-Length: 9\r\n\r\n{}",
        b"POST /event-types HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
)
def test_malformed_http_is_the_clients_fault(nakadi, api, request_bytes):
    with socket.create_connection(("127.0.0.1", int(nakadi.url.rpartition(":")[2])), 20) as raw:
        raw.sendall(request_bytes)
        raw.shutdown(socket.SHUT_WR)
        assert raw.recv(10) == b"HTTP/1.1 4"
    assert api.call("GET", "/health").status_code == 200


PUBLISH = b"POST /event-types/e/events HTTP/1.1\r\n"
CHUNKED = PUBLISH + b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("wire", "status"),
    [
        (b"TRACE /health HTTP/1.1\r\n\r\n", 405),
        (b"GET /health HTTP/2.0\r\n\r\n", 400),
        (b"nonsense\r\n\r\n", 400),
        pytest.param(b"GET /" + b"x" * 70_000, 414, id="long target"),
        (PUBLISH + b"Content-Length: 4\r\nContent-Length: 5\r\n\r\n[{}] ", 400),
        (PUBLISH + b"Transfer-Encoding: gzip\r\nContent-Length: 4\r\n\r\n[{}]", 400),
        (CHUNKED + b"4\r\n[{}]\r\n0", 400),
        (CHUNKED + b"4\r\n[{}]\r\n0\r\n", 400),
        (CHUNKED + b"4\r\n[{}]more\r\n0\r\n\r\n", 400),
        (CHUNKED + b"4x\r\n[{}]\r\n0\r\n\r\n", 400),
    ],
)
def test_broken_http_gets_one_problem_and_stores_nothing(nakadi, wire, status):
    nakadi.create_event_type("e")
    head, _, body = exchange(nakadi, wire).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d " % status)
    assert (json.loads(body)["status"], nakadi.events("e")) == (status, [])


@pytest.mark.parametrize("end", [b"A: b\r\nC: d\r\n\r\n", b"\r\n\r\n"])
def test_trailers_and_blank_lines_do_not_spoil_the_next_request(nakadi, end):
    nakadi.create_event_type("e")
    replies = exchange(nakadi, (CHUNKED + b"4\r\n[{}]\r\n0\r\n" + end) * 2)
    assert (replies.count(b"HTTP/1.1 200"), nakadi.events("e")) == (2, [{}, {}])


@pytest.mark.parametrize(
    "document",
    [
        {"if": {"pattern": 1}},
        {"contains": {"patternProperties": 1}},
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {"a": {"items": True, "additionalItems": False}},
        },
    ],
)
def test_a_keyword_without_effect_is_ignored(api, document):
    assert api.event_type(schema=schema(document)).publish([{"a": [1]}]).status_code == 200


def test_what_a_later_drafts_keyword_holds_is_checked_once_it_is_referred_to(api):
    document = {"then": {"type": "x"}, "allOf": [{"$ref": "#/then"}]}
    assert api.try_create(api.definition(schema=schema(document))).status_code == 422


def test_a_request_that_is_too_large_still_gets_its_answer(api):
    assert api.event_type().publish(b" " * (64 * 1024 * 1024 + 1)).status_code == 413


@pytest.mark.parametrize("depth", [300, 970, 100_000])
def test_deep_nesting_is_refused_or_taken(api, depth):
    nested = '{"a":' * depth + "{}" + "}" * depth
    endless = api.event_type(schema=schema({"properties": {"a": {"$ref": "#"}}}))
    assert endless.publish(f"[{nested}]".encode()).status_code in (200, 400, 422)
    assert api.call("POST", "/subscriptions", data=nested).status_code in (400, 422)
    deep = api.definition(schema={"type": "json_schema", "schema": nested})
    assert api.try_create(deep).status_code == 422


@pytest.mark.parametrize(
    "document",
    [
        {"$ref": "#"},
        {"type": "object", "allOf": [{"type": "object"}, {"$ref": "#"}]},
        {"properties": {"a": {"pattern": "^(x+)+$"}}},
    ],
)
def test_a_schema_that_would_never_finish_refuses_the_event(api, document):
    reply = api.event_type(schema=schema(document)).publish([{"a": "x" * 200 + "y"}])
    assert reply.status_code == 422


def test_a_reference_is_never_fetched(api):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/schema.json"
        for document in [{"$ref": url}, {"id": url, "items": {"$ref": "x.json"}}, {"$schema": url}]:
            assert api.try_create(api.definition(schema=schema(document))).status_code == 422
        rebased = api.event_type(schema=schema({"id": url, "properties": {"a": {"$ref": "#"}}}))
        assert rebased.publish([{"a": {}}]).status_code == 200
        assert select.select([bait], [], [], 0)[0] == []


@pytest.mark.parametrize("shift", [2**63, int("9" * 4300)], ids=["long", "huge"])
def test_a_shift_beyond_a_long_is_refused(nakadi, api, shift):
    nakadi.create_event_type("e")
    cursor = {"partition": "0", "offset": "2", "shift": shift}
    reply = api.call("POST", "/event-types/e/shifted-cursors", json=[cursor])
    assert (reply.status_code, reply.json()["detail"]) == (400, "shift is out of range")
