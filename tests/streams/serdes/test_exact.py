from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nakadipy.streams import (
    Exact,
)
from tests.helpers.shapes import ADA, DAY, Colour, Line, Order, Pair, Point, Seasonal


@dataclass
class Box:
    content: Any = None
    counts: dict[str, float] | None = None
    at: datetime | None = None


def anatomy(value):
    """Equal only for values that are equal in every part and type."""
    if isinstance(value, dict):
        return type(value), [anatomy(item) for item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(anatomy(member)) for member in value)
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), [anatomy(part) for part in value]
    return (Box, anatomy(vars(value))) if isinstance(value, Box) else (type(value), repr(value))


HASHABLE = st.one_of(
    st.sampled_from([None, True, "class", 2**64, -(2**63) - 1, Colour.RED, Pair(1, Colour.RED)]),
    st.integers(),
    st.floats(),
    st.text("aé\0"),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC])).map(lambda at: at.replace(fold=0)),
    st.timedeltas(),
)
EXACT = Exact(Box, Colour, Pair)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def containers(parts):
    lists = st.lists(parts, max_size=3)
    return st.one_of(
        *(lists.map(make) for make in (list, tuple, deque, lambda items: deque(items, 5))),
        *(st.lists(HASHABLE, max_size=3).map(make) for make in (set, frozenset, Counter)),
        st.dictionaries(HASHABLE, parts, max_size=3),
    )


@seeded
@given(st.recursive(HASHABLE, containers, max_leaves=6))
def test_exact_brings_back_the_types_that_it_knows(value):
    assert anatomy(EXACT.deserialize(EXACT.serialize(value))) == anatomy(value)


@seeded
@given(st.recursive(HASHABLE, lambda parts: containers(parts) | parts.map(Box), max_leaves=4))
def test_exact_brings_back_a_loosely_typed_class_as_it_was_or_refuses_it(value):
    try:
        data = EXACT.serialize(Box(value))
    except TypeError:
        return
    assert anatomy(EXACT.deserialize(data)) == anatomy(Box(value))


@pytest.mark.parametrize(
    "value",
    [
        defaultdict(int),
        OrderedDict(),
        bytearray(),
        Point(1),
        datetime(2024, 1, 1, tzinfo=Seasonal()),
        Box((1, 2)),
        Box(Decimal(1)),
        Box(counts=Counter(a=1.0)),
        Box(counts={"a": 1}),
        Box(at=datetime(2024, 1, 1, tzinfo=Seasonal())),
    ],
)
def test_exact_refuses_what_would_come_back_as_something_else(value):
    with pytest.raises(TypeError):
        EXACT.serialize(value)


@pytest.mark.parametrize("value", [Order(ADA, [Point(1)]), ADA, Line("a", {2: DAY, 1: DAY})])
def test_exact_brings_back_a_declared_class(value):
    exact = Exact(type(value))
    assert exact.deserialize(exact.serialize((value,))) == (value,)


def test_stored_data_can_name_no_class_that_was_not_declared():
    with pytest.raises(TypeError, match="Box, which is not among the declared types"):
        Exact().deserialize(EXACT.serialize(Box()))


@pytest.mark.parametrize(
    "packed",
    [[], ["lisp"], [[]], ["int"], ["Decimal", "x"], ["UUID", 1], ["dict", 1], ["class"], {"a": 1}],
)
def test_exact_says_so_when_the_data_is_not_its_own(packed):
    data = msgspec.msgpack.encode(packed)
    for damaged in (data, data[:-1]):
        with pytest.raises(ValueError, match="damaged, or was not written by the exact serde"):
            EXACT.deserialize(damaged)
