"""Chunks, gzip and lines, against readers that have the whole body before them."""

import gzip
import re
import zlib
from collections.abc import Iterable

from hypothesis import strategies as st

from dev.fuzz.inputs import CUTS, check, cut_up, damaged, one_of
from nakadipy.connector.stream.framing import dechunk, gunzip, split_lines
from nakadipy.errors import ConnectionFailedError, LineTooLongError

_TEXT = st.lists(one_of(b"\n", b"\r\n", b" ", b"{}", b"0", b"\xe2\x80\xa8", b"\x0b")).map(b"".join)
_HEADS = one_of(b"%x\r\n", b"%X\r\n", b"00%x \r\n", b"%x;a=b\r\n", b"%x\n")


def _chunked(chunks: list[tuple[bytes, bytes]], trailers: bytes = b"") -> bytes:
    framed = (head % len(data) + data + b"\r\n" for head, data in chunks if data)
    return b"".join(framed) + b"0\r\n" + trailers + b"\r\n"


def _until(error: type[Exception], items: Iterable[bytes]) -> tuple[list[bytes], bool]:
    """What came out, and whether it ended without the error."""
    found: list[bytes] = []
    try:
        found.extend(items)
    except error:
        return found, False
    return found, True


def _plain_dechunk(wire: bytes) -> tuple[bytes, bool]:
    content = b""
    while True:
        line, newline, wire = wire.partition(b"\n")
        digits = line.removesuffix(b"\r").partition(b";")[0].rstrip(b" \t")
        if not newline or not re.fullmatch(rb"[0-9a-fA-F]{1,16}", digits):
            return content, False
        if not (size := int(digits, 16)):
            return content, True
        content += wire[:size]
        if wire[size : size + 2] != b"\r\n":
            return content, False
        wire = wire[size + 2 :]


def chunks_match_a_plain_reader(wire: bytes, cuts: list[int]) -> None:
    parts, is_whole = _until(ValueError, dechunk(cut_up(wire, cuts)))
    assert (b"".join(parts), is_whole) == _plain_dechunk(wire)


def gzip_matches_the_standard_library(wire: bytes, cuts: list[int]) -> None:
    parts, is_whole = _until(ConnectionFailedError, gunzip(cut_up(wire, cuts)))
    try:
        expected = gzip.decompress(wire)
    except (EOFError, OSError, zlib.error) as error:
        # A body that is cut short is for the chunks or the length to report.
        if is_whole and "check failed" in str(error):
            raise
        return
    # zlib is stricter about a header's flags and about padding.
    content = b"".join(parts)
    assert content == (expected if is_whole else expected[: len(content)])


def lines_match_split(body: bytes, cuts: list[int]) -> None:
    *whole, rest = body.split(b"\n")
    lines, is_whole = _until(ConnectionFailedError, split_lines(cut_up(body, cuts), len(body)))
    assert [line.lstrip() for line in lines] == [line.lstrip() for line in whole if line.strip()]
    assert is_whole == (not rest.strip())


def no_line_passes_the_limit(body: bytes, cuts: list[int], limit: int) -> None:
    lines, is_whole = _until(LineTooLongError, split_lines(cut_up(body + b"\n", cuts), limit))
    expected = [line.lstrip() for line in body.split(b"\n") if line.strip()]
    assert [line.lstrip() for line in lines] == (expected if is_whole else expected[: len(lines)])
    assert all(len(line) <= limit for line in lines)


def the_layers_stack(members: list[bytes], sizes: list[int], cuts: list[int]) -> None:
    zipped = b"".join(gzip.compress(member, mtime=0) for member in [*members, b"\n"])
    wire = _chunked([(b"%x\r\n", data) for data in cut_up(zipped, sizes)])
    lines = split_lines(gunzip(dechunk(cut_up(wire, cuts))), 10**7)
    expected = [line.lstrip() for line in b"".join(members).split(b"\n") if line.strip()]
    assert [line.lstrip() for line in lines] == expected


_CHUNKED = st.builds(_chunked, st.lists(st.tuples(_HEADS, _TEXT)), one_of(b"", b"A: b\r\n"))
# Around the size at which inflating pauses.
_MEMBERS = st.lists(_TEXT | st.integers(-2, 2).map(lambda by: b"x" * (2**18 + by)), max_size=3)
_ZIPPED = _MEMBERS.map(lambda members: b"".join(gzip.compress(one, mtime=0) for one in members))

CHECKS = [
    check(chunks_match_a_plain_reader, damaged(_CHUNKED), CUTS),
    check(gzip_matches_the_standard_library, damaged(_ZIPPED), CUTS),
    check(lines_match_split, damaged(_TEXT), CUTS),
    check(no_line_passes_the_limit, _TEXT, CUTS, st.integers(1, 12)),
    check(the_layers_stack, _MEMBERS, CUTS, CUTS),
]
