"""The stores of aggregates, which keep numbers decoded between commits.

A busy key is updated many times for each commit, and only its last value is logged and saved. An
aggregate that is a number therefore waits in its layout's `decoded` as it is. The layout encodes it
before anything else can see the entry, and at the latest for the commit.

Any other aggregate is encoded at once and decoded for each update. The user's code could change it
in place and then fail, and a value that its serde refuses must fail with the record that made it.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from nakadipy.streams.serdes.inferred import UnnamedJson
from nakadipy.streams.serdes.naming import JSON
from nakadipy.streams.serdes.plain import Number, Serde
from nakadipy.streams.state.codec import Codec, Loaded
from nakadipy.streams.state.layouts import FORMAT, STAMP
from nakadipy.streams.state.stores import KeyValueStore, WindowStore

LOW, HIGH = -(2**63), 2**63
"""Both NaN and the infinities are outside these bounds."""


class Aggregates:
    """One aggregate and timestamp for each key.

    Attributes:
        decoded: The entries that wait, each as a `Loaded` without bytes. A step looks here before
            it calls `load`, and may replace a number by another of its type within the bounds.
    """

    def __init__(self, store: KeyValueStore[Any, Any]) -> None:
        self.codec = store.codec
        self._layout = store.layout
        self.decoded, store.layout.encode = store.layout.decoded, _encoder_for(store.codec)
        spec = store.codec.spec
        self._numbers = () if spec.retention_ms else _numbers_kept_by(spec.value_serde)

    def load(self, key: bytes) -> Loaded:
        return self.codec.load(self._layout.get(key))

    def put(self, key: bytes, value: Any, timestamp_ms: int) -> None:
        if type(value) in self._numbers and LOW <= value < HIGH:
            self.decoded[key] = value, timestamp_ms, None
        else:
            self._layout.put(key, self.codec.dump(value, timestamp_ms))


class WindowAggregates:
    """One aggregate and timestamp for each key and window. A window is named by its start."""

    def __init__(self, store: WindowStore[Any, Any]) -> None:
        self.codec = store.codec
        self._layout = store.layout
        self.decoded, store.layout.encode = store.layout.decoded, _encoder_for(store.codec)
        self._numbers = _numbers_kept_by(store.codec.spec.value_serde)

    def load(self, place: tuple[bytes, int]) -> Loaded:
        return self.codec.load(self._layout.get(*place))

    def put(self, place: tuple[bytes, int], value: Any, timestamp_ms: int) -> None:
        layout, (key, start_ms) = self._layout, place
        is_number = type(value) in self._numbers and LOW <= value < HIGH
        if is_number and layout.old_through_ms < start_ms <= layout.clock_ms:
            self.decoded[place] = value, timestamp_ms, None
        else:
            layout.put(key, start_ms, 0, self.codec.dump(value, timestamp_ms))


def _numbers_kept_by(serde: Serde) -> tuple[type, ...]:
    """The types of the numbers within the bounds that a serde brings back exactly."""
    if type(serde) is Number:
        return {"q": (int,), "d": (float,)}.get(serde.code, ())
    return (int, float) if type(serde) is UnnamedJson or serde == JSON else ()


def _encoder_for(codec: Codec) -> Callable[[Any, int], bytes]:
    """Does what `codec.dump` does with such a number, which needs none of its checks."""
    serde, stamp = codec.spec.value_serde, STAMP.pack
    serialize = serde.serialize if type(serde) is Number else msgspec.json.encode
    return lambda value, timestamp_ms: stamp(FORMAT, timestamp_ms) + serialize(value)
