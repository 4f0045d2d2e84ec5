"""An open stream as batches."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, Self, TypeVar, overload

import msgspec
from structlog.typing import FilteringBoundLogger

from nakadipy.connector.protocols import ByteStream
from nakadipy.connector.stream.body import HttpByteStream
from nakadipy.connector.stream.decoding import (
    CheckClass,
    DecodedEvents,
    DecodeLine,
    Line,
    decode_envelope,
    decode_events,
    decoder_for,
    out_of_memory,
)
from nakadipy.connector.stream.framing import split_lines
from nakadipy.connector.stream.last_lines import LastLines
from nakadipy.connector.stream.notes import closing_reason, reports_expired_events
from nakadipy.errors import ConnectionFailedError, UnparsableBatchError
from nakadipy.model import CommitResult, Cursor
from nakadipy.service.logs import get_logger
from nakadipy.support.text import printable

T = TypeVar("T")

_MAX_NOTE_CHARS = 500
# Only at the start of the line: further on, the same text could belong to an event.
_LEADING_CURSOR = re.compile(rb'\s*\{\s*"cursor"\s*:\s*(\{[^{}]{1,4096}\})')


class _CheckedEvents(list[msgspec.Raw]):
    """A batch's events, with their stream's check of the class that is to read them."""

    __slots__ = ("check_class",)
    check_class: CheckClass

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # a connector cannot be pickled


class Batch(msgspec.Struct, frozen=True, gc=False):
    """Some events of one partition, as one line of a stream. They are decoded only on demand.

    Attributes:
        cursor: The position of its last event, which is what gets committed.
        raw_events: Each event's JSON, as it was sent.
        note: Nakadi's remark on the line, such as that events have expired.
        size: The line's length in bytes.
    """

    cursor: Cursor
    raw_events: Sequence[msgspec.Raw]
    note: str | None = None
    size: int = 0

    @overload
    def events(self) -> list[dict[str, Any]]: ...
    @overload
    def events(self, event_class: type[T]) -> list[T]: ...
    def events(self, event_class: Any = dict) -> list[Any]:
        """The batch's events, decoded.

        Args:
            event_class: A dataclass, msgspec `Struct`, `TypedDict` or pydantic model, or `bytes`.
                By default they are dicts.

        Raises:
            EventDecodeError: An event does not fit the class.
            SettingsError: JSON cannot be decoded as that class, or it would misread an Avro event.
            ClientError: The schema of an Avro event is needed to tell that, and could not be read.
            MemoryError: There is not enough memory for the events.
        """
        decode, events = decoder_for(event_class), self.raw_events
        if isinstance(events, _CheckedEvents):
            events.check_class(event_class, self.cursor.event_type, events)
        return decode_events(events, decode, self.cursor)


def read_batches(
    stream: ByteStream,
    line_limit: int,
    log: FilteringBoundLogger | None,
    *,
    pieces: Iterable[bytes] | None = None,
    decode: DecodeLine | None = None,
) -> Iterator[Batch | UnparsableBatchError]:
    """Yield a batch for each line until the stream closes, or an error if a line is not a batch.

    A keep-alive is a batch with no events. A caller that reads the bytes itself gives `pieces`.
    The `log` is warned of expired events.
    """
    lines = split_lines(stream if pieces is None else pieces, line_limit)
    for line in lines:
        batch = parse_line(line, decode)
        if not isinstance(batch, Batch) or batch.note is None:
            yield batch
            continue
        if log is not None and reports_expired_events(batch.note):
            log.warning(
                "events expired before they were read",
                event_type=batch.cursor.event_type,
                partition=batch.cursor.partition,
                note=batch.note,
            )
        yield batch
        if closing_reason(batch.note):
            yield from map(parse_line, _stragglers(stream, lines, line_limit))
            return


def _stragglers(stream: ByteStream, lines: Iterator[bytes], max_bytes: int) -> list[bytes]:
    """The batches that Nakadi sends just after its closing line, and keeps the slot for.

    After those it waits in silence for the last commits. Reading to the end of the response would
    use up the time for them, so this reads only for a moment.
    """
    found: list[bytes] = []
    with closing(LastLines(stream)) as moment, suppress(ConnectionFailedError):
        moment.begin()
        while max_bytes > 0 and (line := next(lines, None)):
            found.append(line)
            max_bytes -= len(line)
    return found


def parse_line(line: bytes, decode: DecodeLine | None = None) -> Batch | UnparsableBatchError:
    """Make a batch of a line. With `decode`, its events are decoded in the same pass."""
    if decode is not None:
        try:
            typed = decode(line)
        except Exception:
            pass  # taken one by one, the events will show which is at fault
        else:
            events: Any = typed.events or ()
            events = events and DecodedEvents(line, len(events), events)
            return Batch(typed.cursor, events, _note(typed) if typed.info else None, len(line))
    try:
        parsed = decode_envelope(line)
    except MemoryError:
        raise out_of_memory(salvage_cursor(line)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        cursor = salvage_cursor(line)
        place = f"the line at {cursor}" if cursor else "a line of the stream"
        return UnparsableBatchError(f"{place} is not a batch: {reason}", cursor, line)
    return Batch(parsed.cursor, parsed.events or (), _note(parsed), len(line))


def _note(line: Line[Any]) -> str | None:
    note = line.info.get("debug") if isinstance(line.info, dict) else None
    return printable(note, _MAX_NOTE_CHARS) if isinstance(note, str) else None


def salvage_cursor(line: bytes) -> Cursor | None:
    """The cursor at the start of a line whose rest is broken or missing."""
    if found := _LEADING_CURSOR.match(line):
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return msgspec.json.decode(found[1], type=Cursor)
    return None


class BatchStream:
    """One open stream, for reading a subscription without a handler.

    `HttpConnector.batches` returns it. Iterate over it for batches, and `commit` them yourself.
    Keep-alives are left out. The iteration ends with the stream, and nothing reconnects. It raises
    `ConnectionFailedError` if the connection breaks, and `UnparsableBatchError` at a line that is
    not a batch.

    Attributes:
        stream_id: What Nakadi calls this stream.
    """

    def __init__(
        self,
        stream: ByteStream,
        line_limit: int,
        commit: Callable[[Sequence[Cursor]], list[CommitResult]],
    ) -> None:
        self.stream_id = stream.stream_id
        self._stream = stream
        self._commit = commit
        # One iterator for good: after an error, a second loop must not resume past what was lost.
        self._batches = self._with_events(read_batches(stream, line_limit, get_logger()))
        self._interrupted = False

    def __iter__(self) -> Iterator[Batch]:
        return self._batches

    def _with_events(self, batches: Iterator[Batch | UnparsableBatchError]) -> Iterator[Batch]:
        try:
            for batch in batches:
                if self._interrupted:
                    return
                if isinstance(batch, UnparsableBatchError):
                    raise batch
                if batch.raw_events:
                    yield self._with_check(batch)
        except ConnectionFailedError:
            if not self._interrupted:
                raise

    def _with_check(self, batch: Batch) -> Batch:
        if not isinstance(self._stream, HttpByteStream):
            return batch
        events = _CheckedEvents(batch.raw_events)
        events.check_class = self._stream.check_class
        return Batch(batch.cursor, events, batch.note, batch.size)

    def commit(self, *batches: Batch | Cursor) -> list[CommitResult]:
        """Commit these batches, and with them all earlier ones of their partitions.

        Args:
            batches: Batches of this stream, or their cursors.

        Returns:
            Nakadi's result for each cursor.

        Raises:
            CursorUnprocessableError: Nakadi has dropped the stream, or taken a partition from it.
            ClientError: The request failed for another reason, after a few tries.
        """
        cursors = [item.cursor if isinstance(item, Batch) else item for item in batches]
        return self._commit(cursors) if cursors else []

    def interrupt(self) -> None:
        """End the iteration, from any thread."""
        self._interrupted = True
        self._stream.interrupt()

    def close(self) -> None:
        """Close the connection. What was not committed will come again."""
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
