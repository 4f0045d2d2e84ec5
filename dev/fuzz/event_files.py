"""Event files in every form that is promised, against Python's json."""

import gzip
import json
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hypothesis import strategies as st

from dev.fuzz.inputs import CUTS, check, cut_up, damaged, json_values, one_of
from nakadipy.errors import EventFileError
from nakadipy.local.files import event_files

_TEXTS = one_of("", "a b", "é", "😀", "\u2028", "\ufeff", '\\"', "\n{", "],", "\\ud800", "x" * 40)
_EVENTS = st.lists(st.dictionaries(_TEXTS, json_values(_TEXTS), max_size=3), max_size=4)
_ENCODINGS = one_of("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_READ_SIZES = one_of(1, 2, 3, 7, 64)


@st.composite
def _documents(draw: st.DrawFn) -> tuple[list[Any], str]:
    events = draw(_EVENTS)
    style = {"indent": draw(one_of(None, 1, "\t")), "ensure_ascii": draw(st.booleans())}
    values = [events] if draw(st.booleans()) else events
    text = draw(one_of("\n", " \n\n", "")).join(json.dumps(value, **style) for value in values)
    return events, text.replace("\n", draw(one_of("\n", "\r\n", "\r")))


def _saved(text: str, encoding: str, members: list[int] | None) -> bytes:
    content = text.encode(encoding)
    if members is None:
        return content
    return b"".join(gzip.compress(part, mtime=0) for part in cut_up(content, members))


def _read(content: bytes, read_size: int) -> tuple[list[event_files.FileEvent], list[str]]:
    """Small reads put the buffer's edge everywhere, which would otherwise take huge files."""
    faults: list[EventFileError] = []
    with (
        tempfile.NamedTemporaryFile() as saved,
        patch.object(event_files, "_READ_BYTES", read_size),
    ):
        saved.write(content)
        saved.flush()
        with event_files.EventFile(Path(saved.name)) as file:
            records = list(file.despite_faults(faults.append))
    assert all(str(fault).isprintable() for fault in faults), faults
    return records, [str(fault).partition(", ")[2].partition(":")[0] for fault in faults]


def every_form_gives_the_same_events(
    document: tuple[list[Any], str], encoding: str, members: list[int] | None, read_size: int
) -> None:
    events, text = document
    records, faults = _read(_saved(text, encoding, members), read_size)
    assert ([json.loads(record.event) for record in records], faults) == (events, [])


def damage_is_reported_or_is_what_json_reads(content: bytes, read_size: int) -> None:
    records, faults = _read(content, 2**18)
    events = [json.loads(record.event) for record in records]
    assert all(isinstance(event, dict) for event in events)
    if not (faults and content.startswith(b"\x1f")):  # zlib drops what it had inflated of a read
        assert _read(content, read_size) == (records, faults)
    try:
        whole = json.loads(content)
    except (ValueError, RecursionError):
        return
    assert faults or events == (whole if isinstance(whole, list) else [whole])


def a_bad_line_costs_only_itself(events: list[Any], place: int, bad: bytes, read_size: int) -> None:
    lines = [json.dumps(event).encode() for event in events]
    lines.insert(place := min(place, len(lines)), bad)
    records, faults = _read(b"\n".join(lines), read_size)
    assert [json.loads(record.event) for record in records] == events
    assert faults == [f"line {place + 1}"]


_FILES = st.builds(_saved, _documents().map(lambda d: d[1]), _ENCODINGS, st.none() | CUTS)
_BAD_LINES = one_of(
    *(b"{", b'{"a":', b'{"a":"', b'{"a":[', b"7", b"a,b", b'{"a":1,"a":2}', b'{"a":NaN}'),
    *(b'{"\xff":1}', b'{"a":"\\ud800"}', b'{"a":' * 2000, b'{"a":%b}' % (b"9" * 5000)),
)

CHECKS = [
    check(
        every_form_gives_the_same_events, _documents(), _ENCODINGS, st.none() | CUTS, _READ_SIZES
    ),
    check(damage_is_reported_or_is_what_json_reads, damaged(_FILES), _READ_SIZES),
    check(a_bad_line_costs_only_itself, _EVENTS, st.integers(0, 4), _BAD_LINES, _READ_SIZES),
]
