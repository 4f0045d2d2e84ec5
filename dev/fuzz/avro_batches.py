"""The embedded broker's reading of binary batches and their payloads, against fastavro."""

import io
import json
from typing import Any

import fastavro
from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged, one_of
from nakadipy.local.event_types import binary
from nakadipy.local.event_types.event_type import EventType
from nakadipy.local.json_text import UNREADABLE, is_avro
from nakadipy.local.problems import ProblemError

_HEADER = bytes.fromhex("c3019c6b2afa57662485")
_NOW = "2030-01-01T00:00:00.000Z"


def _record(name: str, /, **fields: Any) -> dict[str, Any]:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def _array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


_TEXT, _TEXTS = ["null", "string"], ["null", _array("string")]
_METADATA = _record(
    "Metadata",
    occurred_at="long",
    eid="string",
    flow_id=_TEXT,
    received_at=["null", "long"],
    version="string",
    published_by=_TEXT,
    event_type="string",
    partition=_TEXT,
    partition_keys=_TEXTS,
    partition_compaction_key=_TEXT,
    parent_eids=_TEXTS,
    span_ctx=_TEXT,
    event_owner=_TEXT,
)
_BATCH = _record("Batch", events=_array(_record("Envelope", metadata=_METADATA, payload="bytes")))
# The flag comes first, so that no whole payload starts like a header.
_EVENT = _record(
    "Event",
    flag="boolean",
    count="int",
    color={"type": "enum", "name": "Color", "symbols": ["RED", "GREEN"]},
    gaps=_array("null"),
    values={"type": "map", "values": ["null", "long", "double", "string", _array("Event")]},
)
_EVENT_TYPE = EventType(
    {
        "name": "e",
        "owning_application": "fuzz",
        "category": "business",
        "enrichment_strategies": ["metadata_enrichment"],
        "partition_strategy": "hash",
        "partition_key_fields": ["count"],
        "schema": {"type": "avro_schema", "schema": json.dumps(_EVENT)},
    },
    _NOW,
)

_LONGS = st.integers(-(2**63), 2**63 - 1)
_WORDS = one_of("", "a", "é😀", '"\\\n', ', "metadata":{')
_SCALARS = st.none() | _LONGS | st.floats(allow_nan=False, allow_infinity=False) | _WORDS


def _events(values: st.SearchStrategy[Any]) -> st.SearchStrategy[dict[str, Any]]:
    return st.fixed_dictionaries(
        {
            "flag": st.booleans(),
            "count": st.integers(-(2**31), 2**31 - 1),
            "color": one_of("RED", "GREEN"),
            "gaps": st.lists(st.none(), max_size=2),
            "values": st.dictionaries(_WORDS, values, max_size=2),
        }
    )


def _encoded(schema: dict[str, Any], value: Any) -> bytes:
    fastavro.schemaless_writer(buffer := io.BytesIO(), schema, value)
    return buffer.getvalue()


def _batch(payloads: list[bytes], occurred_at: int = 0) -> bytes:
    metadata = {
        "occurred_at": occurred_at,
        "eid": "id",
        "version": "1.0.0",
        "event_type": "e",
        "partition_keys": ["key"],
    }
    envelopes = [{"metadata": metadata, "payload": payload} for payload in payloads]
    return _HEADER + _encoded(_BATCH, {"events": envelopes})


def _stored(body: bytes) -> list[Any]:
    """Each event without its metadata, or None for an unreadable one."""
    found = []
    for item in binary.prepare(_EVENT_TYPE, body, flow_id="flow", now=_NOW):
        assert is_avro(item.stored)
        assert b"\n" not in item.stored
        event = None if item.stored == UNREADABLE else json.loads(item.stored)
        assert event is None or event.pop("metadata")["event_type"] == "e"
        found.append(event)
    return found


def a_whole_batch_gives_its_events(events: list[Any], occurred_at: int) -> None:
    assert _stored(_batch([_encoded(_EVENT, each) for each in events], occurred_at)) == events


def a_damaged_payload_is_stored_and_costs_only_itself(payload: bytes, event: Any) -> None:
    assert _stored(_batch([payload, _encoded(_EVENT, event)]))[1:] == [event]


def a_damaged_batch_is_taken_or_refused(body: bytes) -> None:
    try:
        _stored(body)
    except ProblemError as error:
        is_empty = "events have to be present" in str(error)
        if error.status not in (207, 400) and not is_empty:
            raise


_EVENTS = _events(_SCALARS | st.lists(_events(_SCALARS), max_size=2))
_PAYLOADS = _EVENTS.map(lambda event: _encoded(_EVENT, event))

CHECKS = [
    check(a_whole_batch_gives_its_events, st.lists(_EVENTS, min_size=1, max_size=3), _LONGS),
    check(a_damaged_payload_is_stored_and_costs_only_itself, damaged(_PAYLOADS), _EVENTS),
    check(
        a_damaged_batch_is_taken_or_refused,
        damaged(st.builds(_batch, st.lists(_PAYLOADS, max_size=2), _LONGS)),
    ),
]
