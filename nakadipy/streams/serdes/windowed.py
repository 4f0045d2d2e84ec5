"""Windowed keys, in the bytes of Kafka's time-windowed and session-windowed serdes."""

import struct
from collections.abc import Callable
from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import Windowed
from nakadipy.streams.serdes.naming import SerdeLike, for_keys
from nakadipy.streams.serdes.plain import Wrapping
from nakadipy.streams.windows import Session, Window, calendar_in

_START = struct.Struct(">q")
_END_AND_START = struct.Struct(">qq")


class WindowedKeys(Wrapping):
    """A serde for `Windowed` keys, with the same bytes as Kafka Streams' windowed serdes.

    A windowed aggregate's result has it already. Name it to read such a result from a topic. The
    bytes are the key and then the window's start; for a session, the key, its end and its start.

    Args:
        window: The windows that the keys are in. They give the end, which is not stored except
            for sessions, so their offset and zone must be the writer's too.
        key_serde: The serde of the key inside the window.

    Raises:
        TopologyError: `window` is no window, or `key_serde` no serde.
    """

    def __init__(self, window: Window, key_serde: SerdeLike = "string") -> None:
        if not isinstance(window, Window):
            raise TopologyError("WindowedKeys needs a Tumbling, Hopping, Sliding or Session window")
        self.inner = for_keys(key_serde)
        self._size_ms = None if isinstance(window, Session) else window.size_ms
        self._calendar = calendar_in(window)
        self._suffix = _END_AND_START if self._size_ms is None else _START

    def __eq__(self, other: object) -> bool:
        """Compares by value, because merged streams keep a serde only if theirs are equal."""
        if not isinstance(other, WindowedKeys):
            return NotImplemented
        has_same_windows = (self._size_ms, self._calendar) == (other._size_ms, other._calendar)
        return has_same_windows and self.inner == other.inner

    def __hash__(self) -> int:
        return hash(self._size_ms)

    def serialize(self, value: Windowed[Any]) -> bytes:
        """Returns the bytes of the inner key, followed by those of the window."""
        times = (value.start_ms,) if self._size_ms else (value.end_ms, value.start_ms)
        return self.inner.serialize(value.key) + self._suffix.pack(*times)

    def deserialize(self, data: bytes) -> Windowed[Any]:
        """Returns the windowed key of these bytes.

        Raises:
            ValueError: The data is too short to end in a window.
        """
        if len(data) < self._suffix.size:
            raise ValueError(f"it is too short to end in a window of {self._suffix.size} bytes")
        times = self._suffix.unpack(data[-self._suffix.size :])
        if self._calendar is None:
            end_ms = times[0] + (self._size_ms or 0)
        else:
            end_ms = self._calendar.end_of(times[0])
        return Windowed(self.inner.deserialize(self.without_window(data)), times[-1], end_ms)

    def without_window(self, data: bytes) -> bytes:
        """Returns the bytes of the inner key, by which a windowed record is partitioned."""
        return data[: -self._suffix.size]


def window_bytes(serde: WindowedKeys) -> int:
    """Returns how many bytes at the end of each key are its window's."""
    return serde._suffix.size


def text_key_encoder(serde: WindowedKeys) -> Callable[[Windowed[str]], bytes]:
    """Returns a function that does what `serialize` does for text keys, at a third of the cost."""
    encode, pack = str.encode, serde._suffix.pack
    if serde._size_ms:
        return lambda value: encode(value.key) + pack(value.start_ms)
    return lambda value: encode(value.key) + pack(value.end_ms, value.start_ms)
