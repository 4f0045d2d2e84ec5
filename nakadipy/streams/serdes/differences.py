"""Finds how a value differs from what its serde has brought back.

`==` cannot tell. To it a Counter is a dict, True is 1, a time zone is its offset, and a class is
whatever its `__eq__` looks at.
"""

import dataclasses
import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

import msgspec
import pydantic

from nakadipy.streams.serdes.plain import is_model

_COMPARED_BY_VALUE = frozenset({str, int, bool, bytes, type(None)})
_MISSING = object()


class Difference(NamedTuple):
    """A part of a value, and what has come back in its place."""

    part: Any
    back: Any
    field: str = ""
    """The innermost field of a class that holds it. Keys of dicts are data, and are never named."""
    is_key: bool = False
    """Whether the part is a key of a dict, or a member of a set."""

    @property
    def is_lost(self) -> bool:
        """Whether nothing has come back in its place."""
        return self.back is _MISSING

    def __str__(self) -> str:
        was, now = type(self.part).__name__, type(self.back).__name__
        where = f" in `{self.field}`" if self.field else ""
        if self.is_lost:
            return f"the {was}{where} would be lost"
        if isinstance(self.part, datetime | time) and was == now and self.part.tzinfo:
            return f"the {was}{where} would lose its time zone"
        how = "" if was == now else ", to None" if self.back is None else f", to {now}"
        return f"the {was}{' key' if self.is_key else ''}{where} would come back changed{how}"


def differences(value: Any, back: Any) -> list[Difference]:
    """Returns each part that has come back as another type, or with another content."""
    search = _Search()
    search.compare(value, back, "")
    return search.found


def fields_of(value: Any) -> dict[str, Any]:
    """Returns all that an object holds, by name, whether or not its class declares it."""
    kind: Any = type(value)
    held = dict(getattr(value, "__dict__", ()))
    for name in _slots_of(kind):
        if (part := getattr(value, name, _MISSING)) is not _MISSING:
            held[name] = part
    for name in _caches_of(kind):
        held.pop(name, None)
    if isinstance(value, pydantic.BaseModel):
        held |= (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    return held


@functools.lru_cache(maxsize=256)
def _slots_of(kind: type) -> tuple[str, ...]:
    if issubclass(kind, msgspec.Struct):
        return kind.__struct_fields__
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return ()


@functools.lru_cache(maxsize=256)
def _caches_of(kind: type) -> tuple[str, ...]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    caches = (name for name, it in members if isinstance(it, functools.cached_property))
    return (*caches, "__orig_class__")


class _Search:
    def __init__(self) -> None:
        self.found: list[Difference] = []
        self._entered: set[int] = set()
        """The objects seen so far. A child can refer to its parent."""

    def compare(self, value: Any, back: Any, field: str) -> None:
        kind = type(value)
        if kind in _COMPARED_BY_VALUE:
            is_same = kind is type(back) and value == back
        else:
            is_same = kind is type(back) and _has_same_traits(value, back)
            self._compare_parts(value, back, field, is_same=is_same)
        if not is_same:
            self.found.append(Difference(value, back, field))

    def _compare_parts(self, value: Any, back: Any, field: str, *, is_same: bool) -> None:
        if isinstance(value, list | tuple | deque) and isinstance(back, list | tuple | deque):
            for part, twin in zip(value, back, strict=False):
                self.compare(part, twin, field)
        elif isinstance(value, dict) and isinstance(back, dict):
            self._compare_keys(value, back, field)
            for key, part in value.items():
                if key in back:
                    self.compare(part, back[key], field)
        elif is_same and isinstance(value, set | frozenset):
            self._compare_keys(value, back, field)
        elif is_same and is_model(type(value)) and id(value) not in self._entered:
            self._entered.add(id(value))
            twins = fields_of(back)
            for name, part in fields_of(value).items():
                self.compare(part, twins.get(name, _MISSING), name)

    def _compare_keys(self, keys: Iterable[Any], back: Iterable[Any], field: str) -> None:
        twins: Mapping[Any, Any] = {key: key for key in back}
        for key in keys:
            if key in twins:
                self.compare(key, twins[key], field)
            else:
                text = str(key)
                twin = text if text in twins else _MISSING
                self.found.append(Difference(key, twin, field, is_key=True))


def _has_same_traits(value: Any, back: Any) -> bool:
    """Compares two values of one type, but not the parts that they hold."""
    if isinstance(value, float | Decimal):  # by text, for NaN and a Decimal's places
        return str(value) == str(back)
    if isinstance(value, list | tuple | set | frozenset):
        return len(value) == len(back)
    if isinstance(value, deque):
        return (len(value), value.maxlen) == (len(back), back.maxlen)
    if isinstance(value, OrderedDict):
        return list(map(str, value)) == list(map(str, back))
    if isinstance(value, defaultdict):
        return (value.default_factory is None) == (back.default_factory is None)
    if isinstance(value, datetime | time):
        return _zone_of(value) == _zone_of(back) and bool(value == back)
    if isinstance(value, Enum):
        return value is back
    kind: Any = type(value)
    if isinstance(value, dict) or is_model(kind) or kind.__eq__ is object.__eq__:
        return True
    try:
        return bool(value == back)
    except (TypeError, ValueError):  # an array gives no single answer
        return True


def _zone_of(moment: datetime | time) -> object:
    """A zone that has one offset all year is that offset, whichever class stands for it."""
    offset = moment.tzinfo.utcoffset(None) if moment.tzinfo else None
    return (str(moment.tzinfo), moment.fold) if offset is None else offset
