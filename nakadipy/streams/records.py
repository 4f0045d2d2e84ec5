"""The values that pass through a topology."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, Generic

import msgspec
from typing_extensions import TypeVar

from nakadipy.kafka.messages import Headers

K = TypeVar("K", default=Any)
V = TypeVar("V", default=Any)
T = TypeVar("T")


NO_TIME = -1
"""Stands for a time that is not known yet. It is earlier than every valid timestamp."""
LAST_TIME = 2**63 - 1


class Record(msgspec.Struct, Generic[K, V], frozen=True, gc=False):
    """A key and a value at a point in time: what the steps of a topology pass to each other.

    Attributes:
        key: The deserialized key, or None if there is none.
        value: The deserialized value. None is null, which a table takes as a deletion.
        timestamp_ms: The record's event time, in milliseconds since 1970.
        headers: Its Kafka headers, as pairs of a name and bytes or None.
    """

    key: K
    value: V
    timestamp_ms: int
    headers: Headers = ()


class Windowed(msgspec.Struct, Generic[K], frozen=True, order=True):
    """A key together with a window of time: the key of a windowed result.

    Attributes:
        key: The key by which the records were grouped.
        start_ms: The first instant of the window, in milliseconds since 1970.
        end_ms: Its end. Tumbling and hopping windows exclude this instant; sliding windows and
            sessions include it.
    """

    key: K
    start_ms: int
    end_ms: int


class Change(msgspec.Struct, frozen=True, gc=False):
    """An update of a table's row: the value of each record that passes between table steps.

    A `new` of None is a deletion. `old` is None for a new row, and also if no later step needs it.
    """

    new: Any
    old: Any = None


class Undecoded(msgspec.Struct, frozen=True, gc=False):
    """Takes the place of a value that no step looks at. Only an error policy has it loaded."""

    data: bytes
    load: Callable[[bytes], Any]


_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None), Undecoded})


def detached(value: T) -> T:
    """Returns a deep copy, which shares nothing mutable with the original.

    This is `copy.deepcopy` with short cuts for records and JSON's types, which are the usual case.
    """
    original: Any = value
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    twin: Any
    if kind is dict:
        twin = {name: detached(item) for name, item in original.items()}
    elif kind is list:
        twin = [detached(item) for item in original]
    elif kind is Record:
        key, inner = detached(original.key), detached(original.value)
        twin = Record(key, inner, original.timestamp_ms, original.headers)
    elif kind is Change:
        twin = Change(detached(original.new), detached(original.old))
    elif kind is Windowed:
        twin = Windowed(detached(original.key), original.start_ms, original.end_ms)
    else:
        twin = copy.deepcopy(value)
    return twin  # type: ignore[no-any-return]


def as_items(result: object) -> Iterable[Any]:
    """Returns a function's result if it is a collection of items, and else raises `TypeError`.

    A str, bytes or a dict can be iterated too, but that is never what was meant.
    """
    if not isinstance(result, Iterable) or isinstance(result, str | bytes | dict):
        raise TypeError(f"a list or another iterable is needed, not a {type(result).__name__}")
    return result
