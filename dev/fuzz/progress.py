"""What a task commits beside its offsets, its copy in a changelog, and internal messages."""

import base64
import json
import zlib
from contextlib import suppress
from typing import Any

import msgspec
from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged, one_of
from nakadipy.kafka.messages import Message
from nakadipy.streams.cluster.progress_copies import PROGRESS_KEYS, copied_progress
from nakadipy.streams.errors import SerdeError, StateError
from nakadipy.streams.operators.messages import (
    ForeignKeyResponse,
    ForeignKeySubscription,
    Instruction,
    MessagePackSerde,
)
from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.runtime.progress import (
    FORMAT,
    TIMELESS_MARKS,
    Progress,
    combined,
    encoded,
    read_progress,
)
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.state.provenance import Provenance

_KAFKAS_LIMIT_BYTES = 4096
_COPY_KEY, _SEAL_KEY = sorted(PROGRESS_KEYS)


def progress_fits_kafka_and_comes_back(progress: Progress, clocks: int) -> None:
    """Only notes that a task can do without may be left out, and only for want of room."""
    times = {f"step-{number} closed": 1_700_000_000_000 + number for number in range(clocks)}
    progress = msgspec.structs.replace(progress, marks=progress.marks | times)
    text = encoded(progress)
    assert len(text.encode()) <= _KAFKAS_LIMIT_BYTES
    assert json.loads(text)["format"] == 2 or progress.closing is None
    read = read_progress(text)
    if len(msgspec.json.encode(progress)) > 3600:
        assert times.items() <= read.marks.items() <= progress.marks.items()
        read = msgspec.structs.replace(read, marks=progress.marks, seen=progress.seen)
    assert read == progress


def damaged_progress_is_a_state_error_or_what_json_reads(data: bytes, is_packed: bool) -> None:
    text = data.decode(errors="replace")
    if is_packed:
        text = json.dumps({"format": 2, "zlib": base64.b64encode(zlib.compress(data)).decode()})
    try:
        read = read_progress(text)
    except StateError:
        return
    written = json.loads(data.decode(errors="replace") or "{}")
    if written.get("format") == 2:
        written = json.loads(zlib.decompress(base64.b64decode(written["zlib"])))
    assert read.stream_ms == written.get("stream_ms", NO_TIME)
    assert (read.marks, read.closing) == (written.get("marks", {}), written.get("closing"))


def joined_tasks_keep_every_mark(first: Progress, second: Progress) -> None:
    joined = read_progress(combined([encoded(first), None, encoded(second)]))
    assert joined.marks.keys() == first.marks.keys() | second.marks.keys()
    for name, mark in joined.marks.items():
        assert mark in (first.marks.get(name), second.marks.get(name))
    assert (joined.closing or {}).keys() == {*(first.closing or ()), *(second.closing or ())}


def _tombstone(key: bytes, *headers: tuple[str, bytes]) -> Message:
    return Message(key, None, 0, headers, "changelog", partition=0, offset=0)


def a_copy_counts_only_under_a_seal(data: bytes, last_key: bytes) -> None:
    tail = [_tombstone(_COPY_KEY, ("nakadipy-progress", data)), _tombstone(last_key)]
    with suppress(StateError):
        copied = copied_progress([tail, []])
        read_progress(copied)
        assert (copied or "").encode() == (data if last_key == _SEAL_KEY else b"")


def a_mark_of_provenance_comes_back(number: int, other: int) -> None:
    was, now = Provenance.from_number(number), Provenance.from_number(other)
    assert was.as_number() == number
    assert was.conflict_with(was) is None
    assert was.conflict_with(now) or was[:2] == now[:2]


def a_damaged_message_is_refused_or_what_msgpack_reads(shape: type, data: bytes) -> None:
    try:
        message = BoundSerde(MessagePackSerde(shape), "value", "a topic").load(data)
    except SerdeError:
        return
    known = msgspec.msgpack.decode(data, type=list[msgspec.Raw])[: len(shape.__match_args__) + 1]
    parts = [msgspec.msgpack.decode(part) for part in known]
    assert parts == [1, *msgspec.structs.astuple(message)][: len(parts)]


def _progress(stream_ms: int, latest_ms: int, **rest: Any) -> Progress:
    return Progress(FORMAT, stream_ms, latest_ms=max(stream_ms, latest_ms), **rest)


_TIMES = one_of(NO_TIME, 0, 1_700_000_000_000, LAST_TIME)
_NAMES = st.builds("{}{}".format, one_of("a", "é", '"'), one_of(" closed", *TIMELESS_MARKS))
_MARKS = st.dictionaries(_NAMES, _TIMES, max_size=3)
_PROGRESS = st.builds(
    _progress,
    _TIMES,
    _TIMES,
    marks=_MARKS,
    seen=_MARKS,
    outputs=st.dictionaries(_NAMES, st.tuples(_TIMES, _TIMES), max_size=2),
    held_ms=_TIMES,
    was_set_back=st.booleans(),
    closing=st.none() | _MARKS,
)
_LATER_MINOR = one_of(1, 5000).map(
    lambda depth: b'{"format":1,"later":%b[]}' % (b"[" * (depth - 1))
)
_DAMAGED = damaged(_PROGRESS.map(lambda progress: encoded(progress).encode()) | _LATER_MINOR)
_BYTES = st.binary(max_size=3)
_MESSAGES = st.one_of(
    st.builds(ForeignKeySubscription, one_of(*Instruction), _BYTES, st.none() | _BYTES, one_of(0)),
    st.builds(ForeignKeyResponse, st.none() | _BYTES, _BYTES, one_of(0, 300), st.booleans()),
)

CHECKS = [
    check(progress_fits_kafka_and_comes_back, _PROGRESS, st.integers(0, 300)),
    check(damaged_progress_is_a_state_error_or_what_json_reads, _DAMAGED, st.booleans()),
    check(joined_tasks_keep_every_mark, _PROGRESS, _PROGRESS),
    check(a_copy_counts_only_under_a_seal, _DAMAGED, one_of(_SEAL_KEY, _COPY_KEY, b"entry")),
    check(a_mark_of_provenance_comes_back, st.integers(0, 2**63 - 1), st.integers(0, 2**63 - 1)),
    check(
        a_damaged_message_is_refused_or_what_msgpack_reads,
        one_of(ForeignKeySubscription, ForeignKeyResponse),
        damaged(_MESSAGES.map(msgspec.msgpack.encode)),
    ),
]
