import gzip
import zlib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nakadipy import LineTooLongError
from nakadipy.connector.stream.framing import dechunk, gunzip, split_lines

lines = st.lists(st.binary(max_size=40).map(lambda data: b"{" + data.replace(b"\n", b"\r")))
cuts = st.lists(st.integers(0, 400), max_size=30)


def cut_up(data, places):
    return [data[begin:stop] for begin, stop in pairwise([0, *sorted(places), None])]


@given(lines, cuts)
def test_lines_do_not_depend_on_where_the_bytes_are_cut(lines, places):
    data = b"".join(line + b"\n" for line in lines)
    assert list(split_lines(cut_up(data, places), limit=41)) == lines


@given(cuts, st.integers(1, 200))
def test_the_limit_is_exact_wherever_the_bytes_are_cut(places, size):
    pieces = cut_up(b"x" * size + b"\n", places)
    assert list(split_lines(pieces, limit=size)) == [b"x" * size]
    with pytest.raises(LineTooLongError):
        list(split_lines(pieces, limit=size - 1))


def test_blank_lines_between_batches_never_add_up_to_the_limit():
    assert list(split_lines([b"\r\n", b"{}\n", b" \n"] * 100, limit=10)) == [b"{}"] * 100


@given(st.lists(st.binary(max_size=100), max_size=4), cuts)
def test_gzip_members_are_inflated_wherever_the_bytes_are_cut(members, places):
    data = b"".join(map(gzip.compress, members))
    assert b"".join(gunzip(cut_up(data, places))) == b"".join(members)


@pytest.mark.parametrize("size", [1, 2**18 - 1, 2**18, 2**18 + 1, 2**19, 2**20 + 7])
def test_all_of_a_flushed_piece_comes_out_before_the_next_is_asked_for(size):
    deflater = zlib.compressobj(wbits=31)
    inflated = []

    def pieces():
        yield deflater.compress(b"x" * size) + deflater.flush(zlib.Z_SYNC_FLUSH)
        inflated.append(b"|")

    inflated.extend(gunzip(pieces()))
    assert b"".join(inflated) == b"x" * size + b"|"


chunks = st.lists(
    st.tuples(
        st.lists(st.sampled_from([b"\r\n", b"0", b"a", b"\n"]), min_size=1).map(b"".join),
        st.sampled_from([b"%x", b"%X", b"00%x", b"%x ", b"%x;name=value"]),
    ),
    max_size=8,
)


def chunked(chunks):
    return b"".join(form % len(data) + b"\r\n" + data + b"\r\n" for data, form in chunks)


@given(chunks, cuts, st.sampled_from([b"", b"Expires: never\r\n"]))
def test_chunks_do_not_depend_on_where_the_bytes_are_cut(chunks, places, trailer):
    wire = chunked(chunks) + b"0\r\n" + trailer + b"\r\n"
    pieces = iter([*filter(None, cut_up(wire, places)), b"the next reply"])
    assert b"".join(dechunk(pieces)) == b"".join(data for data, _ in chunks)
    assert list(pieces) == [b"the next reply"]


@given(chunks, st.integers(0, 200))
def test_a_body_without_its_last_chunk_is_an_error(chunks, length):
    with pytest.raises(ValueError, match="last chunk"):
        list(dechunk([chunked(chunks)[:length]]))


def test_a_chunk_comes_out_before_the_line_break_that_ends_it():
    assert next(dechunk(iter([b"2\r\nab\r\n1\r\nc"]))) == b"abc"


@pytest.mark.parametrize(
    "rest", [b"\r\nxyz\r\n", b"c\r\n1\r\n", b"\r\n-1\r\n", b"\r\n1;" + b"x" * 70_000]
)
def test_broken_chunks_are_refused_at_once_and_after_the_good_ones(rest):
    pieces = dechunk([b"2\r\nab" + rest])
    assert next(pieces) == b"ab"
    with pytest.raises(ValueError, match="its size"):
        next(pieces)


def test_trailers_are_bounded():
    with pytest.raises(ValueError, match="trailers"):
        list(dechunk([b"0\r\n", *[b"Name: value\r\n" * 1000] * 10]))
