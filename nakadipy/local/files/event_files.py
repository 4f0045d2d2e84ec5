"""Reads events from a file as people save them, in bounded memory.

JSON Lines, a JSON array and pretty-printed objects are all read by one grammar: a file is a
sequence of objects, or of arrays of objects. An object that is a line of a Nakadi stream, as curl
saves it, stands for the events in it.
"""

import codecs
import gzip
import io
import json
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from nakadipy.errors import EventFileError, SettingsError
from nakadipy.local.json_text import MAX_EVENT_BYTES, members, minify, read_value, split_array
from nakadipy.support.text import printable

_READ_BYTES = 256 * 1024
_GZIP_MAGIC = b"\x1f\x8b"
_STARTS_OF_LONG_BOMS = (codecs.BOM_UTF8[:2], codecs.BOM_UTF32_LE[:2], codecs.BOM_UTF32_BE[:2])
# Filler is white space, the BOM that joining files leaves, and old Windows tools' Ctrl-Z.
_NOT_FILLER = re.compile(r"[^\s\ufeff\x1a]")
_START_OF_BATCH = re.compile(r'\{\s*"cursor"\s*:')
_MAX_BATCH_CHARS = 64 * 1024 * 1024
_COST_IN_AN_ARRAY = ". The rest of the array is skipped too, up to a line that starts with '{'"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class FileEvent(NamedTuple):
    """An event's minified JSON, and the line of the file on which it starts."""

    line: int
    event: bytes


class EventFile:
    """An open file or pipe of events, gzipped or not. Iterating over it yields each `FileEvent`.

    Iteration raises `EventFileError`, which names the line, at the first record that is not a valid
    event of up to `max_bytes`.
    """

    def __init__(
        self, path: Path, max_bytes: int = MAX_EVENT_BYTES, *, descriptor: int | None = None
    ) -> None:
        """Open `path`. If a `descriptor` is given, read that instead, and leave it open after."""
        self.path = path
        self._max_bytes = max_bytes
        taker = "Nakadi takes events" if max_bytes == MAX_EVENT_BYTES else "a record may be"
        self._size_rule = f"{taker} of up to {max_bytes:,} bytes"
        try:
            source = path if descriptor is None else descriptor
            self._file = io.BufferedReader(io.FileIO(source, closefd=descriptor is None))
        except OSError as error:
            raise SettingsError([f"cannot open {path}: {error.strerror}"]) from None
        status = os.fstat(self._file.fileno())
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        self._pieces = self._decoded_pieces()
        self._read_error: str | None = None
        self._text = ""
        self._position = 0
        self._chars_dropped = 0
        self._column_dropped = 0
        self._share_buffered = 0.0
        self._line = 1
        self._is_in_array = False

    @classmethod
    def standard_input(cls) -> Self:
        return cls(Path("standard input"), descriptor=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Closing the buffered file instead would wait for any thread that is reading a quiet pipe.
        self._file.raw.close()

    @property
    def is_pipe(self) -> bool:
        return not self._size

    @property
    def share_read(self) -> float | None:
        """Roughly the share of the file that has been yielded, from 0 to 1. None for a pipe."""
        if self.is_pipe:
            return None
        buffered = self._chars_dropped + len(self._text)
        return self._share_buffered * (self._chars_dropped + self._position) / max(1, buffered)

    def __iter__(self) -> Iterator[FileEvent]:
        while char := self._peek():
            if char == "[":
                self._is_in_array = True
                yield from self._array()
                self._is_in_array = False
            else:
                yield from self._record()

    def despite_faults(self, report: Callable[[EventFileError], None]) -> Iterator[FileEvent]:
        """Yield the events, but `report` a bad one and resume at the next line that starts `{`."""
        while True:
            try:
                yield from self
                return
            except EventFileError as error:
                cost = _COST_IN_AN_ARRAY if self._is_in_array else ""
                report(EventFileError(f"{error}{cost}"))
            self._is_in_array = False
            while (found := self._text.find("\n{", self._position)) < 0:
                self._move_to(max(self._position, len(self._text) - 1))
                if not self._read_more():
                    return
            self._move_to(found + 1)

    def _array(self) -> Iterator[FileEvent]:
        self._position += 1
        more = self._peek() != "]"
        while more:
            if self._peek() == "]":
                raise self._fault("a comma follows the array's last event; remove it")
            yield from self._record()
            if (char := self._peek()) not in (",", "]"):
                raise self._fault(f"expected ',' or ']' after an event, but found {self._next()}")
            more = char == ","
            if more:
                self._position += 1
        self._position += 1

    def _record(self) -> list[FileEvent]:
        """Read the next object, and return it, or the events in it if it is a stream's line."""
        if self._peek() != "{":
            raise self._fault(
                f"expected an event, which is a JSON object, but found {self._next()}. "
                "The file must be JSON Lines or a JSON array"
            )
        value, end = self._read_value()
        source = minify(self._text[self._position : end])
        if _is_stream_line(value):
            found = split_array(members(source).get("events", "[]"))
        else:
            found = [(source, value)]
        records = [self._checked(*event) for event in found]
        self._move_to(end)
        return records

    def _checked(self, source: str, value: object) -> FileEvent:
        if not isinstance(value, dict):
            raise self._fault("an event in this line of a stream is not a JSON object")
        try:
            event = source.encode()
        except UnicodeEncodeError:
            raise self._fault("the text is not valid UTF-8; save the file as UTF-8") from None
        if _SURROGATE_ESCAPE.search(source) and not _is_unicode(value):
            raise self._fault("a \\u escape is half of a surrogate pair; remove or complete it")
        if len(event) > self._max_bytes:
            raise self._fault(f"the event has {len(event):,} bytes; {self._size_rule}")
        return FileEvent(self._line, event)

    @property
    def _max_chars(self) -> int:
        """How long the record that starts at the position may be."""
        for_one_event = 4 * self._max_bytes  # with room for indentation, which is taken out
        is_batch = _START_OF_BATCH.match(self._text, self._position)
        return max(for_one_event, _MAX_BATCH_CHARS) if is_batch else for_one_event

    def _read_value(self) -> tuple[object, int]:
        while True:
            try:
                return read_value(self._text, self._position)
            except json.JSONDecodeError as error:
                too_long = len(self._text) - self._position > self._max_chars
                if too_long or not self._may_be_incomplete(error) or not self._read_more():
                    raise self._fault(self._why_unreadable(error)) from None
            except ValueError as error:
                raise self._fault(str(error)) from None

    def _may_be_incomplete(self, error: json.JSONDecodeError) -> bool:
        return error.msg.startswith("Unterminated") or error.pos >= len(self._text) - 16

    def _why_unreadable(self, error: json.JSONDecodeError) -> str:
        ran_out = self._may_be_incomplete(error)
        if ran_out and self._read_error:
            return self._read_error
        if ran_out and len(self._text) - self._position > self._max_chars:
            return f"the record is over {self._max_chars:,} characters long; {self._size_rule}"
        line = self._line + self._text.count("\n", self._position, error.pos)
        column = error.colno + self._column_dropped if error.lineno == 1 else error.colno
        return (
            f"the record that starts here is not valid JSON: {error.msg.removesuffix(' at')} "
            f"at line {line}, column {column}"
        )

    def _peek(self) -> str:
        """Skip white space and other filler, and return the next character, or "" at the end."""
        while not (found := _NOT_FILLER.search(self._text, self._position)):
            self._move_to(len(self._text))
            if not self._read_more():
                if self._read_error:
                    raise self._fault(self._read_error)
                return ""
        self._move_to(found.start())
        return found[0]

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        pieces: list[str] = []
        # Doubling keeps the parsing of a long record linear. A pipe may have no more to give.
        wanted = 1 if self.is_pipe else max(_READ_BYTES, len(self._text) - self._position)
        while wanted > 0 and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            wanted -= len(piece)
        if not pieces:
            return False
        line_start = self._text.rfind("\n", 0, self._position) + 1
        if line_start:
            self._column_dropped = self._position - line_start
        else:  # all that is dropped belongs to the line that was under way
            self._column_dropped += self._position
        self._chars_dropped += self._position
        self._text, self._position = "".join((self._text[self._position :], *pieces)), 0
        if not self.is_pipe:
            self._share_buffered = self._file.tell() / self._size
        return True

    def _decoded_pieces(self) -> Iterator[str]:
        # A fault is reported only when it is reached, so that the events before it still count.
        try:
            # A pipe may have only one byte to show yet.
            zipped = self._file.peek(2)[:2] in (_GZIP_MAGIC, _GZIP_MAGIC[:1])
            source = gzip.GzipFile(fileobj=self._file) if zipped else self._file
            # Read four bytes only if two do not settle the encoding. A pipe's first event may be
            # shorter than four, and must not wait for the next.
            head = source.read(2)
            head += source.read(2) if head in _STARTS_OF_LONG_BOMS else b""
            encoding = json.detect_encoding(head)
            errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
            decoder = io.IncrementalNewlineDecoder(
                codecs.getincrementaldecoder(encoding)(errors), translate=True
            )
            yield decoder.decode(head)
            while piece := source.read1(_READ_BYTES):
                yield from _decoded(decoder, piece)
            yield decoder.decode(b"", final=True)
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            self._read_error = f"the file is damaged or cut short ({error}); get a new copy"

    def _next(self) -> str:
        upcoming = self._text[self._position : self._position + 40].partition("\n")[0]
        return f"'{printable(upcoming)}'" if upcoming else "the end of the file"

    def _fault(self, reason: str) -> EventFileError:
        return EventFileError(f"{self.path}, line {self._line}: {reason}")


def _decoded(decoder: io.IncrementalNewlineDecoder, piece: bytes) -> Iterator[str]:
    """Decode a piece. If it has an invalid byte, yield the text before that, and then raise."""
    try:
        yield decoder.decode(piece)
    except UnicodeDecodeError as error:
        yield decoder.decode(piece[: error.start - len(error.object)])
        raise


def _is_stream_line(value: Any) -> bool:
    """Whether an object is a batch or a keep-alive. An event that has other fields too is not."""
    cursor = value.get("cursor")
    return (
        isinstance(cursor, dict)
        and cursor.keys() >= {"partition", "offset"}
        and value.keys() <= {"cursor", "events", "info"}
        and isinstance(value.get("events", []), list)
    )


def _is_unicode(value: object) -> bool:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return False
    return True
