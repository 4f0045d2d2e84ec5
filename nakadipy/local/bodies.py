"""Reads a request's body, within a limit."""

import gzip
import io
import re
import zlib
from email.message import Message

from nakadipy.local.problems import ProblemError

MAX_BODY_BYTES = 64 * 1024 * 1024

_MAX_CHUNK_HEADER_BYTES = 1024


def read_body(headers: Message, source: io.BufferedIOBase) -> bytes:
    if headers.get("Transfer-Encoding", "").lower() == "chunked":
        return _read_chunks(source)
    length = headers.get("Content-Length", "0").strip()
    if not re.fullmatch(r"[0-9]{1,18}", length):
        raise ProblemError(400, "Content-Length is not a number")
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


def _read_chunks(source: io.BufferedIOBase) -> bytes:
    body = bytearray()
    while True:
        header = re.match(rb"[0-9a-fA-F]+", source.readline(_MAX_CHUNK_HEADER_BYTES))
        if not header:
            raise ProblemError(400, "The chunked body is malformed")
        size = int(header[0], 16)
        _within_limit(len(body) + size)
        body += source.read(size)
        source.readline(_MAX_CHUNK_HEADER_BYTES)
        if not size:
            return bytes(body)


def _within_limit(size: int) -> int:
    if size > MAX_BODY_BYTES:
        raise ProblemError(413, f"The embedded Nakadi takes up to {MAX_BODY_BYTES} bytes a request")
    return size
