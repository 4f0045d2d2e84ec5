"""From a response body to whole lines, in bounded memory and linear time."""

import zlib
from collections.abc import Iterable, Iterator

from nakadipy.errors import ConnectionFailedError, LineTooLongError

_INFLATE_STEP = 256 * 1024
_GZIP_WINDOW_BITS = 31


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
            *lines, rest = piece.split(b"\n")
            for line in lines:
                if unfinished:
                    line = b"".join((unfinished, line))
                    unfinished = bytearray()
                if len(line) > limit:
                    raise _too_long(limit)
                if line and not line.isspace():
                    padding = 0
                    yield line
            unfinished += rest
        if max(padding, len(unfinished)) > limit:
            raise _too_long(limit)
    if unfinished and not unfinished.isspace():
        raise ConnectionFailedError("the stream ended in the middle of a line")


def _too_long(limit: int) -> LineTooLongError:
    return LineTooLongError(f"a line of the stream is longer than the limit of {limit:,} bytes")
