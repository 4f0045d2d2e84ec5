"""Rewrites the Avro events in a stream's lines as plain JSON, and leaves all else as it is."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, cast

import msgspec

from nakadipy.connector.avro.reading import plain_record
from nakadipy.connector.avro.schemas import AvroSchema
from nakadipy.connector.avro.span_ctx import context_of
from nakadipy.connector.avro.stream_schemas import MARK, StreamSchemas
from nakadipy.connector.stream.decoding import decode_envelope
from nakadipy.connector.stream.framing import too_long

_BYTES_TO_WATCH = 256 * 1024


def watching_for_avro(pieces: Iterator[bytes], found: Callable[[], None]) -> Iterator[bytes]:
    """Pass the bytes on, and call `found` if there is an Avro event among the first of them."""
    watched = 0
    for piece in pieces:
        if MARK in piece:
            found()
        yield piece
        if (watched := watched + len(piece)) > _BYTES_TO_WATCH:
            break
    yield from pieces


class PlainLines:
    """Decodes the Avro events of one stream, each by the schema that it was written with.

    Args:
        stored: Where the schemas come from.
        line_limit: The most bytes that a line may have.
    """

    def __init__(self, stored: StreamSchemas, line_limit: int) -> None:
        self._stored = stored
        self._line_limit = line_limit
        self._schemas: dict[tuple[str, str], AvroSchema | None] = {}

    def rewrite(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the stream's bytes, with each line's events held back until it is complete.

        What stands before the events goes on at once, because the reader wants to know that a line
        has begun, and where it was if the stream is cut.
        """
        line, passed, is_holding = bytearray(), 0, False
        for piece in pieces:
            *ends, rest = piece.split(b"\n")
            for end in ends:
                yield self._line(b"".join((line, end)))[passed:] + b"\n"
                line, passed, is_holding = bytearray(), 0, False
            line += rest
            if len(line) > self._line_limit:
                raise too_long(self._line_limit)
            if rest and not is_holding:
                head, bracket, _ = rest.partition(b"[")
                passed, is_holding = passed + len(head + bracket), bool(bracket)
                yield head + bracket

    def _line(self, line: bytes) -> bytes:
        if MARK not in line:
            return line
        try:
            events = decode_envelope(line).events or ()
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return line  # the reader reports it
        parts: list[bytes] = []
        done = 0
        for event in map(bytes, events):
            start = line.index(event, max(done, line.index(b"[")))
            parts += line[done:start], self._event(event) if MARK in event else event
            done = start + len(event)
        return b"".join([*parts, line[done:]])

    def _event(self, event: bytes) -> bytes:
        """An event that only looks like Avro, or is nested too deeply, stays as it is."""
        with suppress(ValueError, RecursionError, msgspec.MsgspecError):
            match msgspec.json.decode(event):
                case {
                    "metadata": {"event_type": str(name), "version": str(version)} as metadata,
                    **record,
                } if schema := self._schema(name, version):
                    if isinstance(text := metadata.get("span_ctx"), str):
                        metadata["span_ctx"] = context_of(text)
                    plain = plain_record(cast(dict[str, Any], record), schema)
                    return msgspec.json.encode(plain | {"metadata": metadata})
        return event

    def _schema(self, name: str, version: str) -> AvroSchema | None:
        if (name, version) not in self._schemas:
            schema = self._stored.get(name, version)
            subject = f"version {version} of the schema of {name}"
            self._schemas[name, version] = AvroSchema(schema, subject) if schema else None
        return self._schemas[name, version]
