"""Reads Avro's binary form as Java does, into the values that Nakadi shows as JSON.

fastavro is more lenient: it takes a long for an int, and counts a negative branch or symbol from
the end. It would stream a made-up event where Nakadi cuts the stream.
"""

import io
import json
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_MOST_EMPTY_ITEMS = 100_000
"""A limit on items that take no bytes, such as nulls, which could otherwise fill the memory."""


class ValueReader:
    """Reads from one run of bytes, and raises `ValueError` where they do not fit the type."""

    def __init__(self, data: bytes, resolve: Callable[[Any], Any]) -> None:
        self._source = io.BytesIO(data)
        self._size = len(data)
        self._items_left = len(data) + _MOST_EMPTY_ITEMS
        self._resolve = resolve

    def branch(self, kind: Any) -> dict[str, Any]:
        """Return the type of the next value, which for a union is the branch that is written."""
        kind = self._resolve(kind)
        found: dict[str, Any] = self._resolve(self._one_of(kind)) if type(kind) is list else kind
        return found

    def value(self, kind: Any) -> Any:
        kind = self.branch(kind)
        match kind["type"]:
            case "record" | "error":
                return {field["name"]: self.value(field["type"]) for field in kind["fields"]}
            case "array":
                return [self.value(kind["items"]) for _ in self._items()]
            case "map":
                return {self._text(): self.value(kind["values"]) for _ in self._items()}
            case "enum":
                return self._one_of(kind["symbols"])
            case "fixed":
                return memoryview(self._take(kind["size"])).cast("b").tolist()
            case primitive:
                return self._primitive(primitive)

    def _primitive(self, name: str) -> Any:
        match name:
            case "string":
                return self._text()
            case "long":
                return self._integer(64)
            case "int":
                return self._integer(32)
            case "boolean":
                return self._take(1) == b"\x01"
            case "bytes":
                return self._take(self._integer(32)).decode("latin-1")
            case "float":
                return _as_json(_shortest(*struct.unpack("<f", self._take(4))))
            case "double":
                return _as_json(*struct.unpack("<d", self._take(8)))
            case _:
                return None

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= self._size or len(data := self._source.read(count)) < count:
            raise ValueError("a length does not fit the data")
        return data

    def _text(self) -> str:
        return self._take(self._integer(32)).decode(errors="replace")

    def _integer(self, bits: int) -> int:
        zigzag = 0
        for shift in range(0, bits, 7):
            (byte,) = self._take(1)
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                zigzag &= (1 << bits) - 1
                return (zigzag >> 1) ^ -(zigzag & 1)
        raise ValueError("a number is too long for its type")

    def _one_of(self, choices: Sequence[Any]) -> Any:
        index = self._integer(32)
        if not 0 <= index < len(choices):
            raise ValueError("there is no such branch or symbol")
        return choices[index]

    def _items(self) -> Iterator[int]:
        while count := self._integer(64):
            if count < 0:
                self._integer(64)  # the block's size in bytes
            self._items_left -= abs(count)
            if self._items_left < 0:
                raise ValueError("a count does not fit the data")
            yield from range(abs(count))


def _as_json(number: float) -> float | str:
    """Return the number, or for NaN and the infinities, which JSON lacks, its name."""
    return number if math.isfinite(number) else json.dumps(number)


def _shortest(single: float) -> float:
    """Round a 32-bit float to the fewest digits that give it back, as Java writes it."""
    shorter = (float(f"{single:.{digits}g}") for digits in range(1, 10))
    return next((each for each in shorter if _as_single(each) == single), single)


def _as_single(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.inf
