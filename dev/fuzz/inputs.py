"""What the targets share: JSON values, and ways to cut up and damage bytes."""

import json
from collections.abc import Callable, Iterator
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
    """One of these values. Hypothesis's own `one_of` takes strategies instead."""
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
_ODD_VALUES = one_of(
    *(b"null", b"true", b"0", b"-1", b"2", b"1.5", b"4294967296", b"1e999", b"9" * 5000),
    *(b'""', b'"7"', b'"\\u001b[2J\\n"', b'"\\ud800"', b'"\xff"'),
    *(b"[]", b"[7]", b"{}", b'{"a": 1}', b"[" * 5000 + b"]" * 5000),
)
_EDITS = st.tuples(
    st.integers(0, 9999), one_of(0, 1, 2, 8, 10**6), _SPLINTERS | st.binary(max_size=3)
)


def cut_up(data: bytes, cuts: list[int]) -> list[bytes]:
    """The data in pieces. A cut beyond its end wraps around, so that `CUTS` fits any length."""
    places = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:stop] for start, stop in pairwise(places)]


def damaged(whole: st.SearchStrategy[bytes]) -> st.SearchStrategy[bytes]:
    """The given bytes with up to three spans replaced, and so sometimes intact."""
    return st.builds(_edited, whole, st.lists(_EDITS, max_size=3))


def _edited(data: bytes, edits: list[tuple[int, int, bytes]]) -> bytes:
    for place, length, new in edits:
        start = place % (len(data) + 1)
        data = data[:start] + new + data[start + length :]
    return data


def damaged_json(documents: st.SearchStrategy[Any]) -> st.SearchStrategy[bytes]:
    """Objects or arrays as JSON, with either one value replaced or added, or damaged bytes.

    Damage to the bytes seldom leaves valid JSON, so alone it would not get past the syntax.
    """
    with_odd_value = st.builds(_with_odd_value, documents, st.integers(0, 9999), _ODD_VALUES)
    return with_odd_value | damaged(documents.map(lambda document: json.dumps(document).encode()))


def _with_odd_value(document: Any, place: int, odd: bytes) -> bytes:
    copy = json.loads(json.dumps(document))
    slots = list(_slots_in(copy))
    holder, key = slots[place % len(slots)]
    holder[key] = "<odd>"
    return json.dumps(copy).encode().replace(b'"<odd>"', odd)


def _slots_in(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container within the value, with each of its indexes or keys, and with a new key."""
    if isinstance(value, dict):
        yield value, "unknown"
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots_in(value[key])
