"""Makes events' keys, timestamps and headers. It does no I/O, and is handed the time."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from math import floor, isfinite
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec

from nakadipy.bridge.to_kafka.keys import KeyRule, NoKeyError
from nakadipy.connector.avro.span_ctx import context_of
from nakadipy.kafka.messages import Message
from nakadipy.support.text import without_half_pairs

EventBytes: TypeAlias = bytes | msgspec.Raw
"""An event's JSON. A `Raw` is a view of the line that the event came in."""
RecordHeaders: TypeAlias = list[tuple[str, str | bytes | None]]

_EVENT_TYPE = "nakadi-event-type"
PARTITION_HEADER = "nakadi-partition"
"""It must stay the second header, which is where watermarks look for it."""
_EID, _FLOW_ID = "nakadi-eid", "nakadi-flow-id"
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
_OCCURRED_AT = attrgetter("occurred_at")
_UNREADABLE = (msgspec.MsgspecError, RecursionError, UnicodeError)
_USUAL_METADATA: Mapping[tuple[str, ...], Any] = {
    ("metadata", "occurred_at"): str,  # as a datetime, msgspec would round nanoseconds up
    ("metadata", "eid"): str,
    ("metadata", "flow_id"): str,
    ("metadata", "span_ctx"): dict | None,
}


@dataclass(slots=True)
class _UsualHeaders:
    """The headers of a batch's events, each made only when it is read.

    Thousands of records wait for their transaction. Headers that waited too would keep the
    garbage collector busy, and be out of the processor's cache by the time they are sent.
    """

    event_type: bytes
    partition: bytes
    eids: list[str]
    flow_ids: list[str]
    traces: list[RecordHeaders | None]

    def __iter__(self) -> Iterator[RecordHeaders]:
        event_type, partition = (_EVENT_TYPE, self.event_type), (PARTITION_HEADER, self.partition)
        for eid, flow_id, trace in zip(self.eids, self.flow_ids, self.traces, strict=True):
            headers: RecordHeaders = [event_type, partition, (_EID, eid), (_FLOW_ID, flow_id)]
            yield headers + trace if trace else headers


@dataclass(slots=True)
class Columns:
    """An entry for each event. Not rows: that many tuples would keep the garbage collector busy."""

    keys: list[bytes | None] = field(default_factory=list)
    times_ms: list[int] = field(default_factory=list)
    headers: Iterable[RecordHeaders] = field(default_factory=list)
    """It can be read any number of times."""
    refused: dict[int, ValueError] = field(default_factory=dict)
    """Why some events cannot become records, such as that they should have a key and have none."""


class Converter:
    """Makes the columns for batches of one event type.

    Attributes:
        replaced_timestamps: How many events had an `occurred_at` that could not be used.
    """

    def __init__(self, event_type: str, rule: KeyRule) -> None:
        self.replaced_timestamps = 0
        self._event_type = event_type
        self._rule = rule
        self._decode_usual = None
        if not rule.needs_whole_event and not _overlap_metadata(rule.paths):
            fields = dict.fromkeys(rule.paths, str | int) | dict(_USUAL_METADATA)
            self._decode_usual = msgspec.json.Decoder(_shape(fields)).decode
            self._key_field = (
                attrgetter(".".join(map(_attribute, *rule.paths))) if rule.paths else None
            )

    def convert(
        self, events: Sequence[EventBytes], partition: str, accepted_ms: range, now_ms: int
    ) -> Columns:
        if usual := self._convert_usual(events, partition, accepted_ms):
            return usual
        headers: list[RecordHeaders] = []
        columns = Columns(headers=headers)
        for event in map(_whatever_can_be_read, events):
            metadata = _metadata_of(event)
            headers.append(self._headers(metadata, partition))
            columns.times_ms.append(self._time_ms(metadata, accepted_ms, now_ms))
            try:
                columns.keys.append(self._rule.key_of(event))  # last: a function may change it
            except NoKeyError as error:
                columns.refused[len(columns.keys)] = error
                columns.keys.append(None)
        return columns

    def _convert_usual(
        self, events: Sequence[EventBytes], partition: str, accepted_ms: range
    ) -> Columns | None:
        """The same at a third of the cost, for a batch in which nothing is missing."""
        if self._decode_usual is None or not events:
            return None
        try:
            decoded = list(map(self._decode_usual, events))
        except _UNREADABLE:
            return None
        found = [event.metadata for event in decoded]
        times = _all_millis(list(map(_OCCURRED_AT, found)))
        if min(times) not in accepted_ms or max(times) not in accepted_ms:
            return None
        headers = _UsualHeaders(
            self._event_type.encode(),
            partition.encode(),
            [it.eid for it in found],
            [it.flow_id for it in found],
            [_trace_headers(it.span_ctx) if it.span_ctx else None for it in found],
        )
        if self._key_field is None:
            return Columns([None] * len(events), times, headers)
        return Columns([str(key).encode() for key in map(self._key_field, decoded)], times, headers)

    def _headers(self, metadata: dict[str, Any], partition: str) -> RecordHeaders:
        ids = {_EID: metadata.get("eid"), _FLOW_ID: metadata.get("flow_id")}
        headers: RecordHeaders = [(_EVENT_TYPE, self._event_type), (PARTITION_HEADER, partition)]
        headers += [(name, value) for name, value in ids.items() if isinstance(value, str)]
        if isinstance(context := metadata.get("span_ctx"), dict):
            headers += _trace_headers(context)
        elif isinstance(context, str):  # an Avro event that was not decoded
            headers += _trace_headers(context_of(context))
        return headers

    def _time_ms(self, metadata: dict[str, Any], accepted_ms: range, now_ms: int) -> int:
        if (time_ms := _millis(metadata.get("occurred_at"))) not in accepted_ms:
            self.replaced_timestamps += 1
            time_ms = _millis(metadata.get("received_at"))
        return time_ms if time_ms in accepted_ms else now_ms


def origin_of(data: EventBytes) -> tuple[str | None, str | None]:
    """The event type and the partition that an event was first published to, if it names them."""
    metadata = _metadata_of(_whatever_can_be_read(data))
    name, partition = metadata.get("event_type"), metadata.get("partition")
    return _text_or_none(name), _text_or_none(partition)


def event_of(message: Message, event_type: str) -> Any:
    """The event in a record, or None unless a bridge made it of an event of this type."""
    is_ours = (_EVENT_TYPE, event_type.encode()) in message.headers
    return _whatever_can_be_read(message.value) if is_ours and message.value else None


def _text_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _metadata_of(event: Any) -> dict[str, Any]:
    metadata = event.get("metadata") if isinstance(event, dict) else None
    return metadata if isinstance(metadata, dict) else {}


def _millis(text: Any) -> int:
    """Negative for anything but a time with a zone."""
    try:
        return (datetime.fromisoformat(text.upper()) - _EPOCH) // _MILLISECOND
    except (AttributeError, TypeError, ValueError):
        return -1


def _all_millis(texts: list[str]) -> list[int]:
    """`_millis` of each, but quicker if all are as usual."""
    try:
        moments = map(datetime.fromisoformat, texts)
        # Half a microsecond more, or a float just below a whole millisecond would lose it.
        return [floor((it - _EPOCH).total_seconds() * 1000 + 0.0005) for it in moments]
    except (TypeError, ValueError):
        return list(map(_millis, texts))


def _trace_headers(context: dict[str, Any]) -> RecordHeaders:
    """Under their own names, such as traceparent, which is where tracers look for them."""
    return [
        (name, value)
        for name, value in context.items()
        if isinstance(value, str) and name.isprintable() and not name.startswith("nakadi-")
    ]


def _whatever_can_be_read(data: EventBytes) -> Any:
    with suppress(*_UNREADABLE):
        return msgspec.json.decode(data)
    # Valid JSON may hold half a surrogate pair, or a number that fits no float or int. msgspec
    # refuses both, which must not cost the event its key and its time.
    with suppress(ValueError, ArithmeticError, RecursionError):
        text = without_half_pairs(bytes(data)).decode()
        return json.loads(text, parse_float=_float_or_decimal, parse_int=_int_or_decimal)
    return None


def _float_or_decimal(text: str) -> float | Decimal:
    return number if isfinite(number := float(text)) else Decimal(text)


def _int_or_decimal(text: str) -> int | Decimal:
    try:
        return int(text)
    except ValueError:  # Python limits the number of digits
        return Decimal(text)


def _overlap_metadata(paths: Sequence[tuple[str, ...]]) -> bool:
    return any(path == ("metadata",) or path[:2] in _USUAL_METADATA for path in paths)


def _attribute(name: str) -> str:
    is_ours = any(name in path for path in _USUAL_METADATA)
    return name if is_ours else f"field_{name.encode().hex()}"


def _shape(fields: Mapping[tuple[str, ...], Any]) -> Any:
    """A type with only these fields, so that the decoder skips all the others."""
    if () in fields:
        return fields[()]
    members = []
    for name in dict.fromkeys(path[0] for path in fields):
        kind = _shape({path[1:]: kind for path, kind in fields.items() if path[0] == name})
        default = {"default": None} if kind == dict | None else {}
        members.append((_attribute(name), kind, msgspec.field(name=name, **default)))
    return msgspec.defstruct("Fields", members, kw_only=True, gc=False)
