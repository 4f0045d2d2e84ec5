"""From a response body to whole lines, in bounded memory and linear time."""

import re
import zlib
from collections.abc import Iterable, Iterator

from nakadipy.errors import ConnectionFailedError, LineTooLongError

_INFLATE_STEP = 256 * 1024
_GZIP_WINDOW_BITS = 31
_MAX_HEAD_BYTES = 64 * 1024
# With the CRLF that ends the chunk before, because Jetty holds that back until it has the next.
_CHUNK_HEAD = re.compile(rb"\r\n([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\n]*|\r)?\n")
_END_OF_TRAILERS = re.compile(rb"\n\r?\n")


def dechunk(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Take HTTP's chunked coding off, yielding once for each piece however many chunks it holds.

    Raises `ValueError` if the coding is broken, or ends before its last chunk.
    """
    pieces = iter(pieces)
    head = b"\r\n"
    owed = 0  # of a chunk that began in an earlier piece
    for piece in pieces:
        data = head + piece
        view = memoryview(data)
        parts, at, is_last = [view[:owed]], owed, False
        while not is_last and (found := _CHUNK_HEAD.match(data, at)):
            start = found.end()
            at = start + int(found[1], 16)
            parts.append(view[start:at])
            is_last = at == start
        if content := b"".join(parts):
            yield content
        head, owed = data[at:], max(0, at - len(data))
        if is_last:
            return _skip_trailers(head, pieces)
        if b"\n" in head[2:] or len(head) > _MAX_HEAD_BYTES:
            raise ValueError("a chunk does not start with its size")
    raise ValueError("the last chunk is missing")


def _skip_trailers(start: bytes, pieces: Iterator[bytes]) -> None:
    trailers = b"\n" + start
    while not _END_OF_TRAILERS.search(trailers) and (piece := next(pieces, b"")):
        trailers += piece
        if len(trailers) > _MAX_HEAD_BYTES:
            raise ValueError("the trailers do not end")


def gunzip(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield all that each piece holds before asking for the next, a bounded step at a time."""
    inflater = zlib.decompressobj(_GZIP_WINDOW_BITS)
    for piece in pieces:
        more = True
        while more:
            if inflater.eof:
                inflater = zlib.decompressobj(_GZIP_WINDOW_BITS)
            try:
                inflated = inflater.decompress(piece, _INFLATE_STEP)
            except zlib.error as error:
                raise ConnectionFailedError(f"the response's gzip is corrupt: {error}") from None
            if inflated:
                yield inflated
            piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            # After a full step, zlib can hold more output although all input is used.
            more = bool(piece) or (len(inflated) == _INFLATE_STEP and not inflater.eof)


def split_lines(pieces: Iterable[bytes], limit: int) -> Iterator[bytes]:
    """Yield the lines that are not blank. Only LF ends one: events may hold U+2028 and the like."""
    unfinished = bytearray()
    padding = 0  # blank bytes since the last line, so that a flood of them meets the limit too
    for piece in pieces:
        if not unfinished and piece.isspace():
            padding += len(piece)
        else:
            start = 0
            # `split` looks at one byte at a time, and takes several times as long as `find`.
            while (end := piece.find(b"\n", start)) >= 0:
                line, start = piece[start:end], end + 1
                if unfinished:
                    line = b"".join((unfinished, line))
                    unfinished = bytearray()
                if len(line) > limit:
                    raise too_long(limit)
                if line and not line.isspace():
                    padding = 0
                    yield line
            unfinished += piece[start:]
        if max(padding, len(unfinished)) > limit:
            raise too_long(limit)
    if unfinished and not unfinished.isspace():
        raise ConnectionFailedError("the stream ended in the middle of a line")


def too_long(limit: int) -> LineTooLongError:
    return LineTooLongError(f"a line of the stream is longer than the limit of {limit:,} bytes")
