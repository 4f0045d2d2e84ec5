"""The values that pass through a topology."""

import copy
from collections.abc import Iterable
from typing import Any, Generic

import msgspec
from typing_extensions import TypeVar

from nakadipy.kafka.messages import Headers

K = TypeVar("K", default=Any)
V = TypeVar("V", default=Any)
T = TypeVar("T")


NO_TIME = -1
LAST_TIME = 2**63 - 1
_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


class Record(msgspec.Struct, Generic[K, V], frozen=True, gc=False):
    key: K
    value: V
    timestamp_ms: int
    headers: Headers = ()


class Windowed(msgspec.Struct, Generic[K], frozen=True, order=True):
    """A key in a window. Tumbling and hopping windows exclude `end_ms`; the others include it."""

    key: K
    start_ms: int
    end_ms: int


class Change(msgspec.Struct, frozen=True, gc=False):
    """The value that one table passes to the next. `old` is None unless a later step needs it."""

    new: Any
    old: Any = None


def detached(value: T) -> T:
    """A copy that shares nothing that could be changed. JSON's types take a short cut."""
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
    """A str or a dict can be iterated too, but that is never what was meant."""
    if not isinstance(result, Iterable) or isinstance(result, str | bytes | dict):
        raise TypeError(f"a list or another iterable is needed, not a {type(result).__name__}")
    return result
