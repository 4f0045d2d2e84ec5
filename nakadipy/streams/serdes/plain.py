"""Text, numbers and JSON."""

import dataclasses
import struct
from dataclasses import dataclass
from typing import Any, Generic, Protocol, runtime_checkable

import msgspec
import pydantic
from typing_extensions import TypeVar

from nakadipy.streams.errors import TopologyError
from nakadipy.support.typed_json import UNFIT_SHAPE, json_decoder

T = TypeVar("T", default=Any)

_JSON_SCALARS = frozenset({str, int, float, bool, type(None)})


@runtime_checkable
class Serde(Protocol[T]):
    """Neither method ever sees None. As a key's serde, it must give equal keys the same bytes."""

    def serialize(self, value: T, /) -> bytes: ...

    def deserialize(self, data: bytes, /) -> T: ...


class String:
    def serialize(self, value: str) -> bytes:
        if not isinstance(value, str):
            raise TypeError("it is not a str")
        return value.encode()

    def deserialize(self, data: bytes) -> str:
        return data.decode()


class Bytes:
    def serialize(self, value: bytes) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError("it is not bytes")
        return bytes(value)

    def deserialize(self, data: bytes) -> bytes:
        return data


class Number:
    """Big-endian, as Java's serdes write it."""

    def __init__(self, code: str) -> None:
        self._form = struct.Struct(f">{code}")

    def serialize(self, value: float) -> bytes:
        return self._form.pack(value)

    def deserialize(self, data: bytes) -> Any:
        return self._form.unpack(data)[0]


@dataclass(unsafe_hash=True)
class Json(Generic[T]):
    """JSON, read as `shape` if one is given: a dataclass, Struct, TypedDict or pydantic model.

    `sort_keys` gives equal dicts the same bytes. It is switched on for keys.
    """

    shape: type[T] | None = None
    sort_keys: bool = False

    def __post_init__(self) -> None:
        self._encode = msgspec.json.Encoder(
            enc_hook=_plain_model,
            order="deterministic" if self.sort_keys or self.shape else None,
        ).encode
        try:
            self.decode = json_decoder(self.shape or Any)
        except UNFIT_SHAPE as error:
            raise TopologyError(
                f"{self.shape!r} cannot be read from JSON: {error}. Use a dataclass, msgspec "
                "Struct, TypedDict or pydantic model, or write a serde of your own"
            ) from None

    def serialize(self, value: T) -> bytes:
        try:
            return self._encode(value)
        except TypeError:
            if self.shape is None:
                raise
        # msgspec sorts only dicts with str keys, and a shape can bring other keys back.
        return self._encode(
            msgspec.to_builtins(value, str_keys=True, order="deterministic", enc_hook=_plain_model)
        )

    def deserialize(self, data: bytes) -> T:
        return self.decode(data)  # type: ignore[no-any-return]


class UnnamedJson(Json[Any]):
    """For state whose serde nobody named. Tuples apart, it refuses what JSON would change."""

    def serialize(self, value: Any) -> bytes:
        if type(value) in _JSON_SCALARS:
            return self._encode(value)
        if type(value) not in (dict, list, tuple):
            raise TypeError("JSON would bring it back as another type")
        if self.decode(data := self._encode(value)) != value:  # quicker than the search
            _refuse_foreign_parts(value)
        return data


def _refuse_foreign_parts(value: object) -> None:
    if isinstance(value, dict):
        if not all(isinstance(name, str) for name in value):
            raise TypeError("JSON would bring its dict's keys back as strings")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for part in value:
            _refuse_foreign_parts(part)
    elif not isinstance(value, str | int | float | None):
        raise TypeError(f"JSON would bring the {type(value).__name__} in it back as another type")


def is_model(shape: object) -> bool:
    return isinstance(shape, type) and (
        dataclasses.is_dataclass(shape) or issubclass(shape, msgspec.Struct | pydantic.BaseModel)
    )


def _plain_model(value: object) -> Any:
    if not isinstance(value, pydantic.BaseModel):
        raise TypeError(f"JSON has no form for a {type(value).__name__}")
    return value.model_dump(mode="json", by_alias=True)
