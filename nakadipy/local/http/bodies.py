"""HTTP bodies: reads a request's within a size limit, and frames a stream's into chunks."""

import gzip
import io
import re
import zlib
from email.message import Message

from nakadipy.local.problems import ProblemError

MAX_BODY_BYTES = 64 * 1024 * 1024

_MAX_CHUNK_HEADER_BYTES = 1024
_MAX_TRAILERS = 100
_GZIP_WINDOW_BITS = 31


class StreamBody:
    """Frames a stream's lines as HTTP chunks, gzipped or not.

    Like Nakadi's server, it ends a chunk only when it begins the next. A client that waits for a
    chunk's end is then a line behind, and its tests should show that.
    """

    def __init__(self, *, gzipped: bool) -> None:
        self.gzipped = gzipped
        self._deflater = zlib.compressobj(1, wbits=_GZIP_WINDOW_BITS) if gzipped else None
        self._owed = b""

    def chunk(self, lines: bytes) -> bytes:
        if lines and self._deflater:
            lines = self._deflater.compress(lines) + self._deflater.flush(zlib.Z_SYNC_FLUSH)
        return self._framed(lines)

    def end(self) -> bytes:
        last = self._framed(self._deflater.flush() if self._deflater else b"")
        return last + self._owed + b"0\r\n\r\n"

    def _framed(self, data: bytes) -> bytes:
        if not data:
            return b""
        owed, self._owed = self._owed, b"\r\n"
        return b"%b%x\r\n%b" % (owed, len(data), data)


def read_body(headers: Message, source: io.BufferedIOBase) -> bytes:
    # A guess at where the body ends would let the rest of it pass for the next request.
    if codings := _values(headers, "Transfer-Encoding"):
        if codings != {"chunked"}:
            raise ProblemError(400, "The only Transfer-Encoding supported is chunked")
        return _read_chunks(source)
    length, *others = _values(headers, "Content-Length") or {"0"}
    if others or not re.fullmatch(r"[0-9]{1,18}", length):
        raise ProblemError(400, "Content-Length is not one number")
    body = source.read(_within_limit(int(length)))
    if len(body) < int(length):
        raise ProblemError(400, "The body is shorter than its Content-Length")
    return body


def decode_body(method: str, headers: Message, body: bytes) -> bytes:
    encoding = headers["Content-Encoding"]
    if encoding is not None and method != "POST":
        raise ProblemError(406, f"{method} method doesn't support gzip content encoding")
    if "zstd" in (encoding or ""):
        raise ProblemError(415, "The embedded Nakadi reads only the gzip content encoding")
    if "gzip" not in (encoding or ""):
        return body
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise ProblemError(400, "Not in GZIP format") from None
    _within_limit(len(body))
    return body


def _values(headers: Message, name: str) -> set[str]:
    return {value.strip().lower() for value in headers.get_all(name, ())}


def _read_chunks(source: io.BufferedIOBase) -> bytes:
    body = bytearray()
    while size := int(_line(source, rb"([0-9a-fA-F]+)[ \t]*(?:;.*)?"), 16):
        _within_limit(len(body) + size)
        body += source.read(size)
        _line(source, rb"()")
    for _ in range(_MAX_TRAILERS):
        if not _line(source, rb"(.*?)"):
            return bytes(body)
    raise ProblemError(400, "The chunked body has too many trailers")


def _line(source: io.BufferedIOBase, form: bytes) -> bytes:
    """Read a line of a chunked body, which must match the pattern `form`, and return its group."""
    if found := re.fullmatch(form + rb"\r?\n", source.readline(_MAX_CHUNK_HEADER_BYTES)):
        return found[1]
    raise ProblemError(400, "The chunked body is malformed")


def _within_limit(size: int) -> int:
    if size > MAX_BODY_BYTES:
        raise ProblemError(413, f"The embedded Nakadi takes up to {MAX_BODY_BYTES} bytes a request")
    return size
