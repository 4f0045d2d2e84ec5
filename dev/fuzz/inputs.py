"""What the targets share: JSON values, and ways to cut up and damage bytes."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from hypothesis import strategies as st


class Check(NamedTuple):
    """One property to fuzz. `test` is called with each case's items, and raises at a finding."""

    test: Callable[..., None]
    cases: st.SearchStrategy[tuple[Any, ...]]


def check(test: Callable[..., None], *arguments: st.SearchStrategy[Any]) -> Check:
    return Check(test, st.tuples(*arguments))


def one_of(*values: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from(values)


def json_values(texts: st.SearchStrategy[str]) -> st.SearchStrategy[Any]:
    numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
    return st.recursive(
        texts | st.none() | st.booleans() | numbers,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
        max_leaves=5,
    )


CUTS = st.lists(st.integers(0, 9999), max_size=12)
_SPLINTERS = one_of(
    *(bytes([byte]) for byte in b'\r\n\t "\\{}[],:;-0fe\0\x80\xff'),
    *(b"", b"\r\n", b"\\ud800", b"NaN", b"1e999", b"9" * 20, b"\xff" * 8, b"[" * 2000),
)
_EDITS = st.tuples(
    st.integers(0, 9999), one_of(0, 1, 2, 8, 10**6), _SPLINTERS | st.binary(max_size=3)
)


def cut_up(data: bytes, cuts: list[int]) -> list[bytes]:
    places = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:stop] for start, stop in pairwise(places)]


def damaged(whole: st.SearchStrategy[bytes]) -> st.SearchStrategy[bytes]:
    """With up to three spans replaced, so sometimes intact."""
    return st.builds(_edited, whole, st.lists(_EDITS, max_size=3))


def _edited(data: bytes, edits: list[tuple[int, int, bytes]]) -> bytes:
    for place, length, new in edits:
        start = place % (len(data) + 1)
        data = data[:start] + new + data[start + length :]
    return data
