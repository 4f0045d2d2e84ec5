import gzip
import zlib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nakadipy import LineTooLongError
from nakadipy.connector.framing import gunzip, split_lines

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
