"""Converts a store's keys and values to the bytes that its layout keeps, and back."""

from typing import Any, TypeAlias

from nakadipy.streams.errors import SerdeError, StateError
from nakadipy.streams.records import NO_TIME
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.checked import checked_serde
from nakadipy.streams.serdes.inferred import is_unchecked_shape
from nakadipy.streams.state.layouts import FORMAT, STAMP, STAMP_BYTES, other_format, unstamped
from nakadipy.streams.state.specs import StoreSpec

Loaded: TypeAlias = tuple[Any, int, bytes | None]
"""A value, its timestamp, and the bytes that both were read from.

The bytes give a second copy of the value later, when a user's function may have changed the first.
"""

_ABSENT: Loaded = (None, NO_TIME, None)


class Codec:
    """The serdes of one store. Each value is stored together with a timestamp.

    `dump` and `load` spell out `stamped`, `unstamped` and `load_state`, whose calls would each be a
    measurable part of a record's cost.
    """

    def __init__(self, spec: StoreSpec) -> None:
        self.spec = spec
        location = f"store {spec.name!r}"
        self.keys = checked_serde(spec.key_serde, "key", location)
        self._values = checked_serde(spec.value_serde, "value", location, must_be_readable=True)
        self._must_read_back = is_unchecked_shape(spec.value_serde)

    def dump_key(self, key: Any) -> bytes:
        if key is None:
            raise SerdeError(f"store {self.spec.name!r} cannot have None as a key")
        return self.keys.dump(key)  # type: ignore[no-any-return]

    def dump(self, value: Any, timestamp_ms: int) -> bytes | None:
        """Encodes a value with its timestamp. None stays None, which deletes."""
        data = self._values.dump(value)
        # Only reading checks the type, and at the next read the old value would be gone.
        if self._must_read_back:
            self._values.load(data)
        return None if data is None else STAMP.pack(FORMAT, timestamp_ms) + data

    def load_key(self, data: bytes) -> Any:
        return load_state(self.keys, data)

    def load(self, stored: bytes | None) -> Loaded:
        """Decodes what `dump` gave. A missing entry is `(None, NO_TIME, None)`."""
        if stored is None:
            return _ABSENT
        if len(stored) < STAMP_BYTES or stored[0] != FORMAT:
            raise other_format()
        try:
            return self._values.load(stored[STAMP_BYTES:]), STAMP.unpack_from(stored)[1], stored
        except SerdeError as error:
            raise _unreadable(error) from None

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
        raise _unreadable(error) from None


def _unreadable(error: SerdeError) -> StateError:
    return StateError(
        f"{error}. Go back to the serde that wrote it, convert the store with `Topology.migrate`, "
        "or rename it to start empty"
    )
