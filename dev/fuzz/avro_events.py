"""The client's reading and checking of Avro events, against fastavro's logical types."""

import io
import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import fastavro
import msgspec
from hypothesis import strategies as st

from dev.fuzz.inputs import CUTS, check, cut_up, damaged, json_values, one_of
from nakadipy.connector.avro.lines import PlainLines
from nakadipy.connector.avro.schemas import AvroSchema
from nakadipy.connector.avro.span_ctx import context_of, text_of
from nakadipy.connector.avro.stream_schemas import MARK, StreamSchemas
from nakadipy.connector.avro.writing import Checker, MisfitError
from nakadipy.connector.stream.batches import Batch, parse_line

_TYPES = {
    "text": ["null", "string"],
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "day": {"type": "int", "logicalType": "date"},
    "clock": {"type": "long", "logicalType": "time-micros"},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
    "blobs": {"type": "array", "items": "bytes"},
    "pair": {"type": "fixed", "name": "Pair", "size": 2},
    "share": "double",
}
_SCHEMA = {
    "type": "record",
    "name": "Event",
    "fields": [{"name": name, "type": kind} for name, kind in _TYPES.items()],
}
_PARSED = AvroSchema(_SCHEMA, "the schema")
_WITHOUT_LOGICAL_TYPES = json.loads(fastavro.schema.to_parsing_canonical_form(_SCHEMA))
_METADATA = {"event_type": "e", "version": "1"}
_CURSOR = b'{"event_type":"e","partition":"0","offset":"1","cursor_token":"t"}'


def _streamed(event: dict[str, Any]) -> bytes:
    """The event as Nakadi streams it: bytes as Latin-1, and a fixed as Java's signed bytes."""
    bare = fastavro.schemaless_reader(io.BytesIO(_PARSED.to_bytes(event)), _WITHOUT_LOGICAL_TYPES)
    bare["pair"] = list(memoryview(bare["pair"]).cast("b"))
    text = json.dumps(bare, default=lambda data: data.decode("latin-1"))
    return text[:-1].encode() + MARK + json.dumps(_METADATA)[1:].encode() + b"}"


def _line(events: list[dict[str, Any]]) -> bytes:
    return b'{"cursor":%b,"events":[%b]}' % (_CURSOR, b",".join(map(_streamed, events)))


def _rewritten(data: bytes, cuts: list[int]) -> bytes:
    version: Any = SimpleNamespace(schema=_SCHEMA)
    lines = PlainLines(StreamSchemas(lambda *_: version, is_decoded=True), 10**6)
    return b"".join(lines.rewrite(iter(cut_up(data, cuts))))


def _plain(event: dict[str, Any]) -> Any:
    return msgspec.to_builtins(event | {"price": f"{event['price']:.2f}"})


def streamed_events_become_plain_json(events: list[Any], cuts: list[int]) -> None:
    first, second, rest = _rewritten((_line(events) + b"\n") * 2, cuts).split(b"\n")
    assert (second, rest) == (first, b"")
    plain = [_plain(event) | {"metadata": _METADATA} for event in events]
    assert json.loads(first) == {"cursor": json.loads(_CURSOR), "events": plain}


def damage_costs_no_cursor_and_no_event(data: bytes, cuts: list[int]) -> None:
    rewritten = _rewritten(data + b"\n", cuts)
    assert rewritten == _rewritten(data + b"\n", [])
    for line, plain in zip(data.split(b"\n"), rewritten[:-1].split(b"\n"), strict=True):
        before, after = parse_line(line, None), parse_line(plain, None)
        assert type(after) is type(before)
        if isinstance(before, Batch):
            assert (after.cursor, len(after.raw_events)) == (before.cursor, len(before.raw_events))


def plain_json_is_written_as_fastavro_would(event: dict[str, Any]) -> None:
    assert _PARSED.to_bytes(Checker(_PARSED).record(_plain(event))) == _PARSED.to_bytes(event)


def a_wrong_field_is_a_misfit_or_can_be_written(event: Any, name: str, value: Any) -> None:
    with suppress(MisfitError):
        data = _PARSED.to_bytes(Checker(_PARSED).record(_plain(event) | {name: value}))
        written = fastavro.schemaless_reader(io.BytesIO(data), _WITHOUT_LOGICAL_TYPES)
        if name == "price":
            assert Decimal(f"{int.from_bytes(written[name], signed=True)}e-2") == Decimal(value)
        elif name == "text" or (type(value) is int and name != "share"):
            assert written[name] == value


def a_trace_context_survives_being_passed_on(data: bytes) -> None:
    context = context_of(data.decode(errors="replace"))
    if context.keys() != {"span_ctx"} or context["span_ctx"] == data.decode(errors="replace"):
        assert context_of(str(text_of(context))) == context


_EVENTS = st.fixed_dictionaries(
    {
        "text": one_of(None, "", "é😀", '["\\\n', MARK.decode()),
        "at": st.datetimes(timezones=st.just(UTC)),
        "day": st.dates(),
        "clock": st.times(),
        "price": st.integers(1 - 10**30, 10**30 - 1).map(lambda cents: Decimal(f"{cents}e-2")),
        "blobs": st.lists(st.binary(max_size=3), max_size=2),
        "pair": st.binary(min_size=2, max_size=2),
        "share": st.floats(allow_nan=False, allow_infinity=False),
    }
)
_BATCHES = st.lists(_EVENTS, min_size=1, max_size=2)
_ODD_TEXTS = one_of(
    *("", "NaN", "sNaN", "Infinity", "1e999999999", "0.001", "1_0", "AA==", "AAA=", "é"),
    *("24:00", "12:00+01:00", "0001-01-01T00:00+23:00", datetime.max.isoformat(), "2024-W01"),
)
_ODD_VALUES = json_values(_ODD_TEXTS) | st.decimals(allow_nan=False, allow_infinity=False)
_CONTEXTS = one_of(b'{"a":"b"}', b"00-" + b"a" * 32 + b"-" + b"b" * 16 + b"-01", b"a=b")

CHECKS = [
    check(streamed_events_become_plain_json, _BATCHES, CUTS),
    check(damage_costs_no_cursor_and_no_event, damaged(_BATCHES.map(_line)), CUTS),
    check(plain_json_is_written_as_fastavro_would, _EVENTS),
    check(a_wrong_field_is_a_misfit_or_can_be_written, _EVENTS, one_of(*_TYPES), _ODD_VALUES),
    check(a_trace_context_survives_being_passed_on, damaged(_CONTEXTS)),
]
