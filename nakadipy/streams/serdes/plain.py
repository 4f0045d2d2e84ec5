"""The `Serde` protocol, and the serdes of text, bytes, numbers and JSON."""

import copy
import dataclasses
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, runtime_checkable

import msgspec
import pydantic
from typing_extensions import TypeVar

from nakadipy.streams.errors import TopologyError
from nakadipy.support.long_numbers import LongNumber
from nakadipy.support.numpy_scalars import plain_scalar
from nakadipy.support.typed_json import UNFIT_SHAPE, json_decoder

T = TypeVar("T", default=Any)


@runtime_checkable
class Serde(Protocol[T]):
    """A serializer and deserializer: it turns keys or values into bytes, and back.

    Any object with these two methods is a serde. Neither method ever sees None, because a null
    stays a null. Keys are compared and partitioned by their bytes, so a serde for keys must give
    equal keys the same bytes.
    """

    def serialize(self, value: T, /) -> bytes:
        """Returns the bytes of a value. Raise any exception to refuse it."""

    def deserialize(self, data: bytes, /) -> T:
        """Returns the value of these bytes. Raise any exception to refuse them."""


class Wrapping:
    """A serde that adds something of its own to the bytes of another."""

    if TYPE_CHECKING:  # or it would count as a public field of `WindowedKeys`
        inner: Serde


class Envelopes(Wrapping, ABC):
    """The serde of a store whose operator makes the bytes itself, with users' values inside."""

    def serialize(self, value: bytes) -> bytes:
        """Returns the operator's bytes unchanged."""
        return value

    def deserialize(self, data: bytes) -> bytes:
        """Returns the data unchanged."""
        return data

    @abstractmethod
    def with_contents(self, data: bytes, change: Callable[[bytes], bytes]) -> bytes:
        """Returns an entry in which the bytes of each value have gone through `change`."""

    def value_in(self, data: bytes) -> bytes | None:
        """Returns the bytes of the value that an entry holds, or None if it holds none."""
        found: list[bytes] = []

        def note(value: bytes) -> bytes:
            found.append(value)
            return value

        self.with_contents(data, note)
        return found[0] if found else None


class String:
    """Text as UTF-8."""

    def serialize(self, value: str) -> bytes:
        """Encodes a str, and refuses any other type."""
        if not isinstance(value, str):
            raise TypeError("it is not a str")
        return value.encode()

    def deserialize(self, data: bytes) -> str:
        """Decodes UTF-8."""
        return data.decode()


class Bytes:
    """Bytes as they are."""

    def serialize(self, value: bytes) -> bytes:
        """Returns bytes, also for a bytearray or memoryview, and refuses any other type."""
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError("it is not bytes")
        return bytes(value)

    def deserialize(self, data: bytes) -> bytes:
        """Returns the data unchanged."""
        return data


class Number:
    """A number of one `struct` format code, big-endian as Java's serdes write it."""

    def __init__(self, code: str) -> None:
        self.code = code
        self._form = struct.Struct(f">{code}")

    def serialize(self, value: float) -> bytes:
        """Packs a number, and refuses one that does not fit."""
        return self._form.pack(value)

    def deserialize(self, data: bytes) -> Any:
        """Unpacks a number, and refuses data of another length."""
        return self._form.unpack(data)[0]


@dataclass(unsafe_hash=True)
class Json(Generic[T]):
    """A serde for JSON, which can read it as a given type.

    Without a shape, a tuple comes back as a list, and NaN as None. numpy's numbers, booleans
    and strings come back as Python's.

    Attributes:
        shape: The type to read the JSON as, such as a dataclass, msgspec Struct, TypedDict or
            pydantic model. Without one, it is read as dicts, lists and scalars.
        sort_keys: Whether to sort the keys of dicts, which gives equal dicts the same bytes. It is
            switched on when the serde has a shape, or is used for keys.

    Raises:
        TopologyError: The shape cannot be read from JSON.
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
        """Returns a value as JSON in UTF-8. It is not checked against the shape.

        Raises:
            TypeError: JSON has no form for a part of the value.
        """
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
        """Parses JSON, as the shape if there is one.

        Data that is not JSON, or does not fit the shape, raises the error of msgspec or pydantic.
        """
        return self.decode(data)  # type: ignore[no-any-return]

    def _keeping_order(self) -> Self:
        twin = copy.copy(self)
        if not self.sort_keys:
            twin._encode = msgspec.json.Encoder(enc_hook=_plain_model).encode
        return twin


def json_encoder(serde: Json) -> Callable[[Any], bytes]:
    """Returns the call into C with which `serialize` begins. If that fails, use `serialize`."""
    return serde._encode


def is_model(shape: object) -> bool:
    """Returns whether this is a dataclass, msgspec Struct or pydantic model class."""
    return isinstance(shape, type) and (
        dataclasses.is_dataclass(shape) or issubclass(shape, msgspec.Struct | pydantic.BaseModel)
    )


def _plain_model(value: object) -> Any:
    if isinstance(value, LongNumber):
        return float(value)
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if (plain := plain_scalar(value)) is not value:
        return plain
    raise TypeError(f"JSON has no form for a {type(value).__name__}")
