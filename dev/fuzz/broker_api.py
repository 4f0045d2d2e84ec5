"""The embedded broker's API: queries, definitions, schemas, cursors and batches."""

import json
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import Any, NoReturn
from urllib.parse import urlencode

from hypothesis import strategies as st

from dev.fuzz.broker import TIMEOUT_SECS, port_of, watched_broker
from dev.fuzz.inputs import check, damaged, damaged_json, json_values, one_of
from nakadipy.local import LocalNakadi

_UUID = "00000000-0000-0000-0000-000000000000"
_CURSOR = {"event_type": "e", "partition": "0", "offset": "BEGIN", "cursor_token": "t"}
_ODD = one_of(
    *(None, True, 0, -1, 1, 1.5, 2**31 - 1, 2**63 - 1, 10**400, float("nan"), float("inf"), [], {}),
    *("", "e", "0", "-1", "²", "٣", "9" * 5000, "\ud800", "\0", "a:b", "BEGIN", "001-0001--1"),
    *("hash", "user_defined", "compact", "data", "begin", "cursors", "true", ["e"], [""], [None]),
    *([_CURSOR], [{}], {"a": None}, {"retention_time": "1e9"}, {"admins": [{}]}, {"type": 1}),
)
_EVENT_TYPE = {
    "name": "t",
    "owning_application": "a",
    "category": "undefined",
    "schema": {"type": "json_schema", "schema": "{}"},
}
_EVENT_TYPE_FIELDS = (
    *(*_EVENT_TYPE, "partition_strategy", "partition_key_fields", "cleanup_policy", "options"),
    *("ordering_key_fields", "default_statistic", "authorization", "audience", "labels"),
    *("annotations", "event_owner_selector", "enrichment_strategies", "compatibility_mode"),
)
_SUBSCRIPTION = {"owning_application": "a", "event_types": ["e"]}
_SUBSCRIPTION_FIELDS = (*_SUBSCRIPTION, "read_from", "initial_cursors", "authorization", "labels")
_PARAMETERS = (
    *("batch_limit", "stream_limit", "batch_flush_timeout", "batch_timespan", "stream_timeout"),
    *("max_uncommitted_events", "stream_keep_alive_limit", "commit_timeout", "partitions"),
    *("limit", "offset", "reader", "writer", "show_status", "show_time_lag", "consumed_offset"),
)


def _spoilt(valid: dict[str, Any], names: tuple[str, ...]) -> st.SearchStrategy[dict[str, Any]]:
    return st.dictionaries(one_of(*names), _ODD, max_size=2).map(lambda odd: valid | odd)


_OPTIONS = _spoilt({}, _PARAMETERS)
_READABLE = one_of(
    *("/event-types", "/event-types/t", "/event-types/e/partitions/0", "/subscriptions"),
    *(f"/subscriptions/ID{end}" for end in ("", "/events", "/stats", "/cursors")),
)
_ITEMS = st.lists(_spoilt(_CURSOR, tuple(_CURSOR)), max_size=2).map(lambda items: {"items": items})
_CALLS = st.one_of(
    st.tuples(one_of("GET", "GET", "DELETE"), _READABLE, _OPTIONS),
    st.tuples(one_of("POST"), one_of("/event-types"), _spoilt(_EVENT_TYPE, _EVENT_TYPE_FIELDS)),
    st.tuples(one_of("PUT"), one_of("/event-types/t"), _spoilt(_EVENT_TYPE, _EVENT_TYPE_FIELDS)),
    st.tuples(one_of("POST"), one_of("/event-types/t/events"), st.lists(_spoilt({}, ("e", "")))),
    st.tuples(
        one_of("POST"), one_of("/subscriptions"), _spoilt(_SUBSCRIPTION, _SUBSCRIPTION_FIELDS)
    ),
    st.tuples(one_of("POST"), one_of("/subscriptions/ID/events"), _OPTIONS),
    st.tuples(one_of("POST"), one_of("/subscriptions/ID/cursors"), _ITEMS),
)

_NAMES = one_of("a", "b", "id", "type", "properties", "required", "$ref", "metadata", "\ud800")
_VALUES = json_values(_NAMES | one_of("", "::1", "1.2.3.4", "2024-01-01T00:00:00Z"))
_PATTERNS = st.lists(one_of(*"a[]^-(){}*|\\.é", "\\d", "\\p{L}", "{9999}"), max_size=5).map("".join)
_REFERENCES = one_of(
    *("#", "#/properties", "#/properties/a", "#/definitions", "#/definitions/a", "#/enum/0"),
    *("#/allOf/0", "#/default", "#/dependencies", "#/properties/metadata", "#/items", "#/then"),
)
_TYPES = one_of("object", "array", "string", "integer", "number", "null")


def _keywords(inner: st.SearchStrategy[Any]) -> st.SearchStrategy[dict[str, Any]]:
    """Mostly well-formed, since a schema that is refused never meets an event."""
    several, named = st.lists(inner, max_size=2), st.dictionaries(_NAMES, inner, max_size=2)
    names = st.lists(_NAMES, max_size=2)
    pairs = st.one_of(
        st.tuples(one_of("properties"), inner.map(lambda part: {"a": part})),
        st.tuples(one_of("properties", "definitions", "dependencies", "default"), named),
        st.tuples(one_of("items", "additionalItems", "additionalProperties", "not"), inner),
        st.tuples(one_of("contains", "propertyNames", "if", "then"), inner),
        st.tuples(one_of("allOf", "anyOf", "oneOf", "items", "enum"), several),
        st.tuples(one_of("type"), _TYPES | st.lists(_TYPES, max_size=2)),
        st.tuples(one_of("required"), names),
        st.tuples(one_of("dependencies"), st.dictionaries(_NAMES, names, max_size=1)),
        st.tuples(one_of("$ref"), _REFERENCES),
        st.tuples(one_of("pattern"), _PATTERNS),
        st.tuples(one_of("patternProperties"), st.dictionaries(_PATTERNS, inner, max_size=1)),
        st.tuples(one_of("format"), one_of("date-time", "email", "ipv4", "ipv6")),
        st.tuples(one_of("minimum", "multipleOf", "maxLength", "minItems"), one_of(0, 1, 1e-320)),
        st.tuples(one_of("uniqueItems", "exclusiveMinimum", "const", "id", "$id"), _VALUES),
    )
    return st.lists(pairs, max_size=3).map(dict)


_MALFORMED = one_of({"pattern": 1}, {"properties": 1}, {"type": "x"}, {"$ref": 1}, {"required": 1})
_SHALLOW = _keywords(one_of({}, True, False) | _MALFORMED)
_SCHEMAS = st.one_of(
    _SHALLOW,
    _SHALLOW.map(lambda part: {"properties": {"a": part}}),
    _keywords(_keywords(_SHALLOW) | st.booleans()),
)
_SHAPES: tuple[Any, ...] = ([1, 1], {"a": [{}]})
_SETTINGS = st.fixed_dictionaries(
    {
        "category": one_of("undefined", "business", "data"),
        "compatibility_mode": one_of("forward", "none", "compatible"),
    },
    optional={"ordering_key_fields": one_of([], ["a"], ["a.a"], ["data.a"])},
)
_DRAFTS = one_of({}, *({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (6, 7)))


def _call(
    nakadi: LocalNakadi, method: str, target: str, body: object = None, cursors: bytes = b""
) -> int:
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", "X-Nakadi-StreamId": _UUID}
    if cursors:
        headers["X-Nakadi-Cursors"] = b" ".join(cursors.split()).decode("latin-1")
    with closing(HTTPConnection("127.0.0.1", port_of(nakadi), timeout=TIMEOUT_SECS)) as client:
        client.request(method, target, data, headers)
        with client.getresponse() as reply:
            assert reply.status < 500, (method, target)
            if reply.chunked:
                # A stream may rightly say nothing until its flush timeout.
                client.sock.settimeout(0.1)
                with suppress(TimeoutError):
                    reply.read1()
            elif text := reply.read():
                json.loads(text, parse_constant=_refuse)
            return reply.status


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def calls_get_json_below_500(calls: list[tuple[str, str, Any]], reset: dict[str, Any]) -> None:
    with watched_broker() as nakadi:
        nakadi.publish("e", [{}, {}])
        subscription = nakadi.subscribe("e")
        # First, because a reset rightly waits for the streams that came before it.
        _call(nakadi, "PATCH", f"/subscriptions/{subscription}/cursors", reset)
        for method, path, fields in calls:
            target = path.replace("ID", subscription)
            if method == "GET":
                _call(nakadi, method, f"{target}?{urlencode(fields, errors='surrogatepass')}")
            else:
                _call(nakadi, method, target, fields)
        assert _call(nakadi, "GET", "/event-types") == 200
        assert _call(nakadi, "GET", "/subscriptions?show_status=true") == 200


def schemas_judge_any_event(
    settings: dict[str, Any], draft: dict[str, str], schemas: list[Any], values: list[Any]
) -> None:
    strategies = [] if settings["category"] == "undefined" else ["metadata_enrichment"]
    definition = _EVENT_TYPE | settings | {"enrichment_strategies": strategies}
    metadata = {"metadata": {"eid": _UUID, "occurred_at": "2024-01-01T00:00:00Z"}}
    with watched_broker() as nakadi:
        exists = False
        for schema in schemas:
            definition["schema"] = {"type": "json_schema", "schema": json.dumps(schema | draft)}
            place = ("PUT", "/event-types/t") if exists else ("POST", "/event-types")
            if _call(nakadi, *place, definition) >= 400:
                continue
            exists = True
            for value in (*values, *_SHAPES):
                event = {"a": value, "id": value}
                if settings["category"] == "data":
                    event = {"data": event, "data_op": "C", "data_type": "t"}
                _call(nakadi, "POST", "/event-types/t/events", [event | metadata])


def a_batch_is_stored_as_json_reads_it(body: bytes) -> None:
    with watched_broker() as nakadi:
        status = _call(nakadi, "POST", "/event-types/e/events", body)
        stored = nakadi.events("e")
    assert status == 200 or not stored
    try:
        expected = json.loads(body.decode(errors="replace"))
    except (ValueError, RecursionError):
        return  # it may still be taken, since Nakadi does not count the commas between events
    assert status != 200 or stored == expected


def damaged_cursors_get_json_below_500(operation: str, body: bytes, header: bytes) -> None:
    with watched_broker() as nakadi:
        nakadi.publish("e", [{}, {}])
        _call(nakadi, "POST", f"/event-types/e/{operation}", body)
        _call(nakadi, "GET", "/event-types/e/events?stream_limit=1", cursors=header)


def a_damaged_avro_schema_gets_json_below_500(text: bytes) -> None:
    sound, schema = (
        {"type": "avro_schema", "schema": it}
        for it in (json.dumps(_AVRO), text.decode(errors="replace"))
    )
    definition = _EVENT_TYPE | _BUSINESS
    with watched_broker() as nakadi:
        assert _call(nakadi, "POST", "/event-types", definition | {"schema": sound}) == 201
        _call(nakadi, "POST", "/event-types/t/schemas/latest/compatibility-check", schema)
        _call(nakadi, "POST", "/event-types/t/schemas", schema)
        _call(nakadi, "POST", "/event-types", definition | {"name": "u", "schema": schema})


_BUSINESS = {"category": "business", "enrichment_strategies": ["metadata_enrichment"]}
_AVRO = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "next", "type": ["null", "Order"], "default": None, "aliases": ["then"]},
        {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW"]}},
        {"name": "pair", "type": {"type": "fixed", "name": "Pair", "size": 2}},
        {"name": "counts", "type": {"type": "map", "values": "long"}, "default": {}},
    ],
}
_POSITION = {"partition": "0", "offset": "001-0001-000000000000000000"}
# Each operation on cursors finds its own fields in it.
_QUESTION = _POSITION | {"shift": 1, "initial_cursor": _POSITION, "final_cursor": _POSITION}
_BATCHES = st.builds(
    lambda events, indent: json.dumps(events, indent=indent).encode(),
    st.lists(st.dictionaries(_NAMES, json_values(one_of("a b", '\\" ', "]", "é"))), max_size=3),
    one_of(None, 1),
)

CHECKS = [
    check(calls_get_json_below_500, st.lists(_CALLS, max_size=5), _ITEMS),
    check(
        schemas_judge_any_event,
        _SETTINGS,
        _DRAFTS,
        st.lists(_SCHEMAS, min_size=2, max_size=4),
        st.lists(_VALUES, max_size=2),
    ),
    check(a_batch_is_stored_as_json_reads_it, damaged(_BATCHES)),
    check(
        damaged_cursors_get_json_below_500,
        one_of("cursor-distances", "shifted-cursors", "cursors-lag"),
        damaged_json(st.just([_QUESTION])),
        damaged_json(st.just([_POSITION])),
    ),
    check(a_damaged_avro_schema_gets_json_below_500, damaged_json(st.just(_AVRO))),
]
