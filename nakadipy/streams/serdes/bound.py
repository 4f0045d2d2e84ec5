"""Binds a serde to the topic or store in which it is used, so that its errors can name that."""

from collections.abc import Callable
from typing import Any

from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.streams.errors import SerdeError
from nakadipy.streams.serdes.inferred import UnnamedJson
from nakadipy.streams.serdes.plain import Json, Serde, String, json_encoder
from nakadipy.streams.serdes.windowed import WindowedKeys, text_key_encoder
from nakadipy.support.text import printable, without_half_pairs
from nakadipy.support.typed_json import fault_of

_MAX_REASON_CHARS = 300


class BoundSerde:
    """A serde for the keys or the values of one topic or store.

    None stays None in both directions, and every failure that may be the value's fault is raised
    as a `SerdeError`. For the error's text, `role` is "key" or "value", and `location` is the like
    of "topic 'orders'".

    `check` gets a value and its bytes, and returns how many writes may pass before it is called
    again. It raises to refuse the value.

    Attributes:
        decode: The core of `load`, for data that is not None. Its errors must go to `mend`.
        encode: The core of `dump`, if that is a single call. After an error, call `dump`.
    """

    def __init__(
        self,
        serde: Serde,
        role: str,
        location: str,
        check: Callable[[Any, bytes], int] | None = None,
    ) -> None:
        self.serde = serde
        self.is_checked = check is not None
        self._check = check
        self._to_skip = 0
        self._serialize = serde.serialize
        # The usual cases go straight to C, since each record passes here several times.
        self._is_text = type(serde) is String
        self._is_json = type(serde) in (Json, UnnamedJson)
        self.decode: Callable[[bytes], Any] = serde.deserialize
        self.encode: Callable[[Any], bytes] | None = None
        if self._is_text:
            self.decode, self.encode = bytes.decode, str.encode
        elif isinstance(serde, Json) and self._is_json:
            self.decode = serde.decode
            self.encode = json_encoder(serde) if check is None and type(serde) is Json else None
        elif type(serde) is WindowedKeys and type(serde.inner) is String and check is None:
            self.encode = text_key_encoder(serde)
        self.role = role
        self.location = location

    def dump(self, value: Any) -> Any:
        if value is None:
            return None
        try:
            if self._is_text and type(value) is str:
                return value.encode()
            data = self._serialize(value)
            if type(data) is not bytes:
                raise TypeError(f"its serde returned a {type(data).__name__}, not bytes")
            if self._to_skip:
                self._to_skip -= 1
            elif self._check is not None:
                self._to_skip = self._check(value, data)
        except (MemoryError, SchemaRegistryError):
            raise
        except Exception as error:
            raise SerdeError(
                f"a {self.role} of type {type(value).__name__} cannot be written to "
                f"{self.location}: {_reason(error)}. Give that step a {self.role}_serde that fits"
            ) from None
        return data

    def load(self, data: bytes | None) -> Any:
        if data is None:
            return None
        try:
            return self.decode(data)
        except Exception as error:
            return self.mend(data, error)

    def mend(self, data: bytes, error: Exception) -> Any:
        """Returns the value of data on which `decode` has failed, or raises what `load` does."""
        if isinstance(error, MemoryError | SchemaRegistryError):
            raise error
        # JSON may escape half of a surrogate pair, which msgspec refuses.
        if self._is_json and data and (mended := without_half_pairs(data)) != data:
            return self.load(mended)
        raise SerdeError(
            f"a {self.role} of {self.location} does not fit its {self.role}_serde: {_reason(error)}"
        ) from None


def _reason(error: Exception) -> str:
    return printable(fault_of(error) or str(error) or type(error).__name__, _MAX_REASON_CHARS)
