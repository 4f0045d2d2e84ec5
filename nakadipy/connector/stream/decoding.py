"""From an event's bytes to the type that the application asked for."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec

from nakadipy.errors import EventDecodeError, SettingsError
from nakadipy.model import Cursor
from nakadipy.support.text import printable, without_half_pairs
from nakadipy.support.typed_json import (
    UNFIT_SHAPE,
    fault_of,
    json_decoder,
    mentions_pydantic,
    name_of,
)

Decode: TypeAlias = Callable[[msgspec.Raw], Any]

CheckClass: TypeAlias = Callable[[Any, str, Sequence[msgspec.Raw]], None]
"""Takes a class, an event type and events, and raises if the class would misread them."""

T = TypeVar("T")

_MAX_REASON_CHARS = 500


class Line(msgspec.Struct, Generic[T], gc=False):
    """A line of a stream, as Nakadi writes it."""

    cursor: Cursor
    events: list[T] | None = None
    info: Any = None


DecodeLine: TypeAlias = Callable[[bytes], Line[Any]]
_decode_envelope = msgspec.json.Decoder(Line[msgspec.Raw]).decode


def decode_envelope(line: bytes) -> Line[msgspec.Raw]:
    """Decode a line but not its events. Half a surrogate pair in an event is no obstacle."""
    try:
        return _decode_envelope(line)
    except msgspec.DecodeError:
        buffer = bytearray(without_half_pairs(line))
    parsed = _decode_envelope(buffer)
    buffer[:] = line  # the events are views of it, and so become what was sent
    return parsed


class DecodedEvents(msgspec.Struct, eq=False, gc=False):
    """Events that were decoded along with their line. Their bytes are cut out only on demand."""

    line: bytes
    size: int
    unused: list[Any]
    raw: Sequence[msgspec.Raw] = ()

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        self.raw = self.raw or decode_envelope(self.line).events or ()
        return self.raw[index]


@functools.lru_cache(maxsize=256)
def decoder_for(event_class: Any) -> Decode:
    if event_class is bytes:
        return bytes
    try:
        return json_decoder(event_class)
    except UNFIT_SHAPE as error:
        raise SettingsError(
            [
                f"events cannot be decoded as {name_of(event_class)}: {error}. Use a dataclass, "
                "msgspec Struct, TypedDict, pydantic model, dict or bytes"
            ]
        ) from None


@functools.lru_cache(maxsize=256)
def line_decoder_for(event_class: Any) -> DecodeLine | None:
    """A decoder of a line along with its events, or None if they must be cut out of it first."""
    if event_class is bytes or mentions_pydantic(event_class):
        return None
    return json_decoder(Line[event_class])


def decode_events(
    raw_events: Sequence[msgspec.Raw], decode: Decode, cursor: Cursor, part: range | None = None
) -> list[Any]:
    """Decode the events, or only those in `part`. Raises `EventDecodeError`.

    Running out of memory says nothing about an event, so that stays a `MemoryError`, which no error
    policy sets aside.

    A second call returns new objects, because a failed handler may have changed the first ones.
    """
    events: list[Any] = []
    ready: object = raw_events
    if type(ready) is DecodedEvents and ready.unused and part is None:
        events, ready.unused = ready.unused, events
        return events
    try:
        for raw in raw_events[part.start : part.stop] if part else raw_events:
            try:
                events.append(decode(raw))
            except (msgspec.DecodeError, ValueError):
                if (mended := without_half_pairs(bytes(raw))) == bytes(raw):
                    raise
                events.append(decode(msgspec.Raw(mended)))
    except MemoryError:
        events.clear()  # which leaves room to report it
        raise out_of_memory(cursor) from None
    except Exception as error:  # a type's own validators may raise anything
        index = len(events) + (part.start if part else 0)
        reason = printable(fault_of(error) or f"{type(error).__name__}: {error}", _MAX_REASON_CHARS)
    else:
        return events
    # Raised out here, because pydantic's error quotes the event, which may be confidential.
    raise EventDecodeError(
        f"event {index + 1} of {len(raw_events)} in the batch at {cursor} "
        f"does not fit the event class: {reason}",
        cursor,
        index,
        bytes(raw_events[index]),
    )


def out_of_memory(cursor: Cursor | None) -> MemoryError:
    """The error for a batch that there was no memory to decode."""
    place = f"the batch at {cursor}" if cursor else "a batch"
    return MemoryError(
        f"out of memory while decoding {place}. Nothing was committed past it. Give the process "
        "more memory, or lower NAKADION_BATCH_LIMIT or NAKADION_WORKER_BUFFER_BYTES."
    )
