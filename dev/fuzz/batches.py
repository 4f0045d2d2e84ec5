"""A stream's lines, against Python's json."""

import json
from contextlib import suppress
from typing import Any

import msgspec
from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged, json_values, one_of
from nakadipy.connector.stream.batches import Batch, parse_line
from nakadipy.connector.stream.decoding import line_decoder_for
from nakadipy.errors import EventDecodeError

_CURSOR = {"event_type": "e", "partition": "0", "offset": "1", "cursor_token": "t"}
_TEXTS = one_of("", "a", "events", "cursor", "debug", "\ud800", "\udc00", "\ufffd", "😀", '\\"\n}')
_OBJECTS = st.dictionaries(_TEXTS, json_values(_TEXTS), max_size=2)


@st.composite
def _lines(draw: st.DrawFn) -> bytes:
    members = [("cursor", _CURSOR), ("events", draw(st.lists(_OBJECTS, max_size=3)))]
    if draw(st.booleans()):
        members.append(("info", draw(_OBJECTS)))
    separators = draw(one_of((",", ":"), (" , ", " : ")))
    return json.dumps(dict(draw(st.permutations(members))), separators=separators).encode()


def events_are_cut_out_as_they_were_sent(line: bytes, typed: bool) -> None:
    batch = parse_line(line, line_decoder_for(dict) if typed else None)
    assert isinstance(batch, Batch), batch
    assert msgspec.structs.asdict(batch.cursor) == _CURSOR
    assert _raw_values(batch) == json.loads(line)["events"]
    assert len(batch.events()) == len(batch.raw_events)


def a_damaged_line_is_an_error_or_what_json_reads(line: bytes, typed: bool) -> None:
    batch = parse_line(line, line_decoder_for(dict) if typed else None)
    if not isinstance(batch, Batch):
        return
    # Text that nobody asks for is not checked to be UTF-8.
    expected = json.loads(line.decode(errors="replace"))
    assert _raw_values(batch) == (expected.get("events") or [])
    assert batch.note is None or batch.note.isprintable()
    with suppress(EventDecodeError):
        assert len(batch.events()) == len(batch.raw_events)


def _raw_values(batch: Batch) -> list[Any]:
    return [json.loads(bytes(raw).decode(errors="replace")) for raw in batch.raw_events]


CHECKS = [
    check(events_are_cut_out_as_they_were_sent, _lines(), st.booleans()),
    check(a_damaged_line_is_an_error_or_what_json_reads, damaged(_lines()), st.booleans()),
]
