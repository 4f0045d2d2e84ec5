"""Start offsets, a bridge's cursors and a state folder's `instance.json`, against Python's json."""

import json
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged_json, one_of
from nakadipy import Cursor, NakadiError
from nakadipy.bridge.to_kafka import protocol
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.start_offsets import noted_starts
from nakadipy.streams.errors import StateError


def _plainly_read(data: bytes) -> Any:
    """The decoder passes over unknown fields, whatever bytes or long numbers they hold."""
    written = json.loads(data.decode(errors="replace"), parse_int=lambda text: int(text[:100]))
    assert written.get("format") == 1
    return written


def the_first_start_since_the_last_reset_counts(notes: list[dict[str, Any]]) -> None:
    last_reset = max((at for at, note in enumerate(notes) if note["is_reset"]), default=0)
    expected: dict[str, Any] = {}
    for note in notes[last_reset:]:
        for topic, start in note["topics"].items():
            expected.setdefault(topic, start)
    noted = noted_starts([json.dumps(note).encode() for note in notes], "starts")
    assert msgspec.to_builtins(noted) == expected


def a_damaged_start_is_a_state_error_or_what_json_reads(data: bytes | None) -> None:
    try:
        noted = noted_starts([data], "starts")
    except StateError:
        return
    written = _plainly_read(data or b"").get("topics", {})
    assert {topic: (start.topic_id, start.offsets) for topic, start in noted.items()} == {
        topic: (start["topic_id"], start["offsets"]) for topic, start in written.items()
    }


def a_damaged_cursor_is_refused_or_what_json_reads(data: bytes) -> None:
    try:
        stored = protocol.decoded(data)
    except NakadiError:
        return
    written = _plainly_read(data)
    assert stored.replaying == written.get("replaying", False)
    assert (stored.cursor and stored.cursor.offset) == (written.get("cursor") or {}).get("offset")
    assert protocol.decoded(protocol.encoded(stored)) == stored


def a_damaged_instance_file_is_a_state_error_or_has_the_id(data: bytes) -> None:
    with tempfile.TemporaryDirectory() as root, closing(StateFolder(Path(root), "app")) as folder:
        folder.path.mkdir()
        (folder.path / "instance.json").write_bytes(data)
        try:
            instance_id = folder.open()
        except StateError:
            return
    assert instance_id == _plainly_read(data)["id"] != ""


_STARTS = st.fixed_dictionaries(
    {"topic_id": one_of("old", "new"), "offsets": st.lists(one_of(0, 7, 2**62), max_size=2)}
)
_NOTES = st.fixed_dictionaries(
    {
        "format": st.just(1),
        "topics": st.dictionaries(one_of("a", "b", "c"), _STARTS, max_size=2),
        "is_reset": st.booleans(),
    }
)
_CURSORS = one_of(None, Cursor("orders", "0", "001-0001-000000000000000041", "token"))
_STORED_CURSORS = st.builds(
    protocol.StoredCursor, cursor=_CURSORS, confirmed=_CURSORS, replaying=st.booleans()
).map(msgspec.to_builtins)

CHECKS = [
    check(the_first_start_since_the_last_reset_counts, st.lists(_NOTES, max_size=4)),
    check(a_damaged_start_is_a_state_error_or_what_json_reads, st.none() | damaged_json(_NOTES)),
    check(a_damaged_cursor_is_refused_or_what_json_reads, damaged_json(_STORED_CURSORS)),
    check(
        a_damaged_instance_file_is_a_state_error_or_has_the_id,
        damaged_json(st.just({"format": 1, "id": "0123abcd"})),
    ),
]
