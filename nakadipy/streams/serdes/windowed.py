"""Windowed keys, in the bytes of Kafka's time-windowed and session-windowed serdes."""

import struct
from typing import Any

from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import Windowed
from nakadipy.streams.serdes.naming import SerdeLike, for_keys
from nakadipy.streams.windows import Session, Window

_START = struct.Struct(">q")
_END_AND_START = struct.Struct(">qq")


class WindowedKeys:
    """The key, then the window's start; for a session, its end and then its start."""

    def __init__(self, window: Window, key_serde: SerdeLike = "string") -> None:
        if not isinstance(window, Window):
            raise TopologyError("WindowedKeys needs a Tumbling, Hopping, Sliding or Session window")
        self.inner = for_keys(key_serde)
        self._size_ms = None if isinstance(window, Session) else window.size_ms
        self._suffix = _END_AND_START if self._size_ms is None else _START

    def __eq__(self, other: object) -> bool:
        """Merged streams keep a serde only if theirs are equal."""
        if not isinstance(other, WindowedKeys):
            return NotImplemented
        return (self.inner, self._size_ms) == (other.inner, other._size_ms)

    def __hash__(self) -> int:
        return hash(self._size_ms)

    def serialize(self, value: Windowed[Any]) -> bytes:
        times = (value.start_ms,) if self._size_ms else (value.end_ms, value.start_ms)
        return self.inner.serialize(value.key) + self._suffix.pack(*times)

    def deserialize(self, data: bytes) -> Windowed[Any]:
        if len(data) < self._suffix.size:
            raise ValueError(f"it is too short to end in a window of {self._suffix.size} bytes")
        times = self._suffix.unpack(data[-self._suffix.size :])
        end_ms = times[0] + (self._size_ms or 0)
        return Windowed(self.inner.deserialize(self.without_window(data)), times[-1], end_ms)

    def without_window(self, data: bytes) -> bytes:
        return data[: -self._suffix.size]
