"""Converts a store's keys and values to the bytes that its layout keeps, and back."""

from typing import Any, TypeAlias

from nakadipy.streams.errors import SerdeError, StateError
from nakadipy.streams.records import NO_TIME
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.plain import Json
from nakadipy.streams.state.layouts import stamped, unstamped
from nakadipy.streams.state.specs import StoreSpec

Loaded: TypeAlias = tuple[Any, int, bytes | None]
"""A value, its timestamp, and the bytes that both were read from.

The bytes give a second copy of the value later, when a user's function may have changed the first.
"""

_ABSENT: Loaded = (None, NO_TIME, None)


class Codec:
    """The serdes of one store. Each value is stored together with a timestamp."""

    def __init__(self, spec: StoreSpec) -> None:
        self._name = spec.name
        self._keys = BoundSerde(spec.key_serde, "key", f"store {spec.name!r}")
        self._values = BoundSerde(spec.value_serde, "value", f"store {spec.name!r}")
        self._is_typed = isinstance(spec.value_serde, Json) and spec.value_serde.shape is not None

    def dump_key(self, key: Any) -> bytes:
        if key is None:
            raise SerdeError(f"store {self._name!r} cannot have None as a key")
        return self._keys.dump(key)  # type: ignore[no-any-return]

    def dump(self, value: Any, timestamp_ms: int) -> bytes | None:
        """Encodes a value with its timestamp. None stays None, which deletes."""
        data = self._values.dump(value)
        if self._is_typed:  # only reading checks the type, and by then the state would be lost
            self._values.load(data)
        return stamped(data, timestamp_ms)

    def load_key(self, data: bytes) -> Any:
        return load_state(self._keys, data)

    def load(self, stored: bytes | None) -> Loaded:
        """Decodes what `dump` gave. A missing entry is `(None, NO_TIME, None)`."""
        if stored is None:
            return _ABSENT
        data, timestamp_ms = unstamped(stored)
        return load_state(self._values, data), timestamp_ms, stored

    def value(self, stored: bytes | None) -> Any:
        """Decodes the value alone."""
        return None if stored is None else self.load(stored)[0]

    def timestamp(self, stored: bytes) -> int:
        """Reads the timestamp without decoding the value."""
        return unstamped(stored)[1]


def load_state(serde: BoundSerde, data: bytes | None) -> Any:
    """Deserializes stored bytes, and raises `StateError` if they do not fit the serde.

    An error policy may skip a record after a `SerdeError`. Unreadable state is no fault of the
    record in hand, so skipping that would cure nothing.
    """
    try:
        return serde.load(data)
    except SerdeError as error:
        raise StateError(
            f"{error}. Go back to the serde that wrote it, or rename the store to start empty"
        ) from None
