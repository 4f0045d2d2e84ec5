"""A serde that brings a value back with the types that it had, or refuses it."""

import copy
from collections import Counter, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import chain
from typing import Any, Self
from uuid import UUID

import msgspec

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.serdes.differences import differences
from nakadipy.streams.serdes.plain import Json

_NATIVE = frozenset({type(None), bool, float, str, bytes})
_NATIVE_INTS = range(-(2**63), 2**64)


def _flat(mapping: dict[Any, Any]) -> Iterable[Any]:
    return chain.from_iterable(mapping.items())


def _paired(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _moment(value: datetime) -> list[str]:
    if value.fold or type(value.tzinfo) not in (type(None), timezone):
        raise TypeError("a datetime would lose its time zone; use astimezone(UTC)")
    return [value.isoformat()]


# For each type, a function that takes a value apart, and one that makes it again from the parts.
# The type's name is its tag in stored data.
_FORMS: dict[type, tuple[Callable[[Any], Iterable[Any]], Callable[[list[Any]], Any]]] = {
    list: (iter, list),
    tuple: (iter, tuple),
    set: (iter, set),
    frozenset: (iter, frozenset),
    dict: (_flat, _paired),
    Counter: (_flat, lambda parts: Counter(_paired(parts))),
    deque: (lambda value: (value.maxlen, *value), lambda parts: deque(parts[1:], parts[0])),
    int: (lambda value: [hex(value)], lambda parts: int(parts[0], 16)),
    Decimal: (lambda value: [str(value)], lambda parts: Decimal(*parts)),
    UUID: (lambda value: [str(value)], lambda parts: UUID(*parts)),
    date: (lambda value: [value.isoformat()], lambda parts: date.fromisoformat(*parts)),
    datetime: (_moment, lambda parts: datetime.fromisoformat(*parts)),
    timedelta: (lambda t: (t.days, t.seconds, t.microseconds), lambda parts: timedelta(*parts)),
}
_MAKERS = {kind.__name__: make for kind, (_, make) in _FORMS.items()}


class Exact:
    """A serde that brings a value back with exactly the types that it had, or else refuses it.

    It knows None, bool, int, float, str, bytes, list, tuple, set, frozenset, dict, `Counter`,
    `deque`, `Decimal`, `UUID`, `date`, `datetime` and `timedelta`, nested in any way. The bytes are
    MessagePack with a tag for each type.

    Args:
        *types: The dataclasses, msgspec Structs, pydantic models, named tuples and enums that may
            occur too. Stored data can name no other class.

    Raises:
        TopologyError: Two of the types have the same name, or one cannot be read from JSON.
    """

    def __init__(self, *types: type) -> None:
        self._types: dict[type, Json] = {kind: Json(kind) for kind in types}
        self._by_name = {kind.__name__: json for kind, json in self._types.items()}
        if len(self._by_name) < len(self._types):
            raise TopologyError("two of the types have the same name; rename one")

    def serialize(self, value: Any) -> bytes:
        """Returns the bytes of a value.

        Raises:
            TypeError: It holds a type that was not declared, or would come back changed.
        """
        return msgspec.msgpack.encode(self._pack(value))

    def deserialize(self, data: bytes) -> Any:
        """Returns the value that `serialize` was given.

        Raises:
            ValueError: The data is damaged, or was written by another serde.
            TypeError: It holds a class that was not declared.
        """
        try:
            packed = msgspec.msgpack.decode(data)
        except MemoryError:
            # Damage can claim a huge length. Passing over the data shows that, and takes no memory.
            try:
                msgspec.msgpack.decode(data, type=msgspec.Raw)
            except msgspec.DecodeError:
                raise _not_exact() from None
            raise
        except (msgspec.DecodeError, ValueError, TypeError, OverflowError):
            raise _not_exact() from None
        return self._unpack(packed)

    def _keeping_order(self) -> Self:
        twin = copy.copy(self)
        twin._types = {kind: json._keeping_order() for kind, json in self._types.items()}
        return twin

    def _json_of(self, name: str) -> Json | None:
        return self._by_name.get(name)

    def _pack(self, value: Any) -> Any:
        kind = type(value)
        if kind in _NATIVE or (kind is int and value in _NATIVE_INTS):
            return value
        if kind in _FORMS:
            parts = list(map(self._pack, _FORMS[kind][0](value)))
            if kind in (set, frozenset):  # their order differs from process to process
                parts.sort(key=msgspec.msgpack.encode)
            return [kind.__name__, *parts]
        if (json := self._types.get(kind)) is None:
            return self._pack_undeclared(value)
        if self._has_changed(value, json.deserialize(data := json.serialize(value))):
            raise TypeError(f"a {kind.__name__} would come back changed; declare its fields' types")
        return ["class", kind.__name__, data]

    def _has_changed(self, value: Any, back: Any) -> bool:
        return bool(differences(value, back))

    def _pack_undeclared(self, value: Any) -> Any:
        raise TypeError(f"it holds a {type(value).__name__}, which is not among the declared types")

    def _unpack(self, packed: Any) -> Any:
        kind = type(packed)
        if kind in _NATIVE or kind is int:
            return packed
        if kind is not list or not packed:
            raise _not_exact()
        if packed[0] == "class":
            return self._instance(packed)
        parts = list(map(self._unpack, packed[1:]))
        try:
            return _MAKERS[packed[0]](parts)
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
            raise _not_exact() from None

    def _instance(self, packed: list[Any]) -> Any:
        match packed:
            case [_, str(name), bytes(data)]:
                if (json := self._json_of(name)) is None:
                    raise TypeError(f"it holds a {name}, which is not among the declared types")
                return json.deserialize(data)
        raise _not_exact()


def _not_exact() -> ValueError:
    return ValueError("it is damaged, or was not written by the exact serde")
