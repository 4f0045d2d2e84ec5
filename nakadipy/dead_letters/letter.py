"""A dead letter and its JSON form. Stored letters must open in every later version."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any, Self

import msgspec

from nakadipy.errors import DeadLetterError, EventRefusedError
from nakadipy.model import Cursor
from nakadipy.monitoring.tracebacks import traceback_field
from nakadipy.support.text import printable

FORMAT = 1
# Readers refuse a later `format`, and during a rolling upgrade old ones share a store with new
# writers. So a field that a reader may ignore raises only the minor version, which none checks.
_MINOR_WITH_TRACEBACK = 1

_MAX_TRACEBACK_CHARS = 16_000
_MAX_TRACEBACK_LINE_CHARS = 1_000

# Nakadi takes events of up to 999,000 bytes, and base64 adds a third.
_MAX_RECORD_BYTES = 900_000
_PIECE_BYTES = 600_000


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """An event that could not be handled, with where it came from and why it failed.

    A reverse bridge's letter holds a Kafka record's value. It has no `cursor`, its `index` is the
    record's offset, and its `subscription_id` is `TOPIC:PARTITION`.
    """

    raw: bytes = field(repr=False)
    """The event's bytes as they were received, or those of a whole line that is not a batch."""
    cursor: Cursor | None
    """The cursor of the event's batch, or None if that could not be read."""
    index: int | None
    """The event's position in its batch, from 0, or None if `raw` is a whole line."""
    error: str
    """The error's message."""
    error_kind: str
    """The name of the exception's class."""
    subscription_id: str
    """The subscription from which the event was read."""
    failed_at: datetime
    """When the event failed, with a time zone."""
    traceback: str | None = field(default=None, repr=False)
    """The traceback of the user's code, cut to about 16,000 characters, or None if none raised."""

    def to_json(self) -> bytes:
        """Return the letter as one line of JSON, without a line break, as replay reads it."""
        return _encode(_record(self))

    @classmethod
    def from_json(cls, text: bytes | str) -> Self:
        """Read a letter from the JSON that `to_json` writes.

        Raises:
            DeadLetterError: The text is not a dead letter, or has a format that is not known.
        """
        return cls(**_fields(_decode(text)))


def traceback_of(error: BaseException) -> str | None:
    """The traceback that a letter keeps of the error. A long one loses its middle."""
    # A bridge refuses an event for which the user's key function raises.
    raised = error.__cause__ if isinstance(error, EventRefusedError) else error
    if (whole := traceback_field(raised).get("exception")) is None:
        return None
    # Each line first, or one long message would crowd out the frames.
    lines = whole.split("\n")
    text = "\n".join(printable(line, _MAX_TRACEBACK_LINE_CHARS) for line in lines)
    if len(text) <= _MAX_TRACEBACK_CHARS:
        return text
    half = _MAX_TRACEBACK_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


class _Piece(msgspec.Struct, frozen=True):
    """Marks a record as part `number` of the `of` parts into which a large letter was split."""

    letter: str
    number: Annotated[int, msgspec.Meta(ge=1)]
    of: Annotated[int, msgspec.Meta(ge=1)]


class _Version(msgspec.Struct):
    format: int


class _Record(msgspec.Struct, omit_defaults=True):
    """The stored form of a letter or of one piece. It has either `raw` or `raw_base64`."""

    format: int
    failed_at: Annotated[datetime, msgspec.Meta(tz=True)]
    subscription_id: str
    cursor: Cursor | None
    index: int | None
    error_kind: str
    error: str
    raw: str | None = None
    raw_base64: bytes | None = None
    piece: _Piece | None = None
    metadata: Any = None
    format_minor: int = 0
    traceback: str | None = None


_encode = msgspec.json.encode


def as_events(letter: DeadLetter) -> list[bytes]:
    """The letter as Nakadi events: one, or several pieces if it is too large for that."""
    identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{letter.subscription_id} {letter.cursor}")
    identity = uuid.uuid5(identity, f"{letter.index} {letter.failed_at.isoformat()}")
    whole = _record(letter)
    whole.metadata = {"eid": identity, "occurred_at": letter.failed_at}
    if len(event := _encode(whole)) <= _MAX_RECORD_BYTES:
        return [event]
    starts = range(0, len(letter.raw), _PIECE_BYTES)
    return [
        _encode(
            msgspec.structs.replace(
                whole,
                raw=None,
                raw_base64=letter.raw[start : start + _PIECE_BYTES],
                piece=_Piece(str(identity), number, len(starts)),
                metadata=whole.metadata | {"eid": uuid.uuid5(identity, str(number))},
            )
        )
        for number, start in enumerate(starts, 1)
    ]


class Assembler:
    """Turns records back into letters. Pieces may come in any order, and more than once."""

    def __init__(self) -> None:
        self._pieces: dict[str, dict[int, DeadLetter]] = {}
        self._complete: set[str] = set()

    def add(self, text: bytes) -> DeadLetter | None:
        """Take one stored record, and return the letter that it completes, if any."""
        record = _decode(text)
        letter = DeadLetter(**_fields(record))
        if (piece := record.piece) is None:
            return letter
        if piece.letter in self._complete:
            return None
        pieces = self._pieces.setdefault(piece.letter, {})
        pieces[piece.number] = letter
        if len(pieces) < piece.of:
            return None
        self._complete.add(piece.letter)
        del self._pieces[piece.letter]
        return replace(letter, raw=b"".join(pieces[number].raw for number in sorted(pieces)))

    def incomplete(self) -> Iterable[DeadLetter]:
        """One piece of each letter that still lacks others."""
        return [next(iter(pieces.values())) for pieces in self._pieces.values()]


def _record(letter: DeadLetter) -> _Record:
    record = _Record(
        FORMAT,
        letter.failed_at,
        letter.subscription_id,
        letter.cursor,
        letter.index,
        letter.error_kind,
        letter.error,
    )
    if letter.traceback is not None:
        record.format_minor, record.traceback = _MINOR_WITH_TRACEBACK, letter.traceback
    try:
        record.raw = letter.raw.decode()
    except UnicodeDecodeError:
        record.raw_base64 = letter.raw
    return record


def _fields(record: _Record) -> dict[str, Any]:
    names = ("cursor", "index", "error", "error_kind", "subscription_id", "failed_at", "traceback")
    raw = record.raw_base64 if record.raw is None else record.raw.encode()
    return {"raw": raw} | {name: getattr(record, name) for name in names}


def _decode(text: bytes | str) -> _Record:
    try:
        if (version := msgspec.json.decode(text, type=_Version).format) != FORMAT:
            raise DeadLetterError(
                f"the dead letter has format {version}, and this version reads {FORMAT}; "
                "upgrade nakadipy"
            )
        record = msgspec.json.decode(text, type=_Record)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DeadLetterError(f"it is not a dead letter: {error}") from None
    if (record.raw is None) == (record.raw_base64 is None):
        raise DeadLetterError("it is not a dead letter: it needs one of `raw` and `raw_base64`")
    return record
