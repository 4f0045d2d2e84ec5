"""An Avro schema: reading a value by it, and writing that value as JSON as Nakadi does."""

import io
import json
import math
import struct
from typing import Any

from nakadipy.local.problems import ProblemError

HEADER_MARK = b"\xc3\x01"


class AvroSchema:
    """A parsed schema. Creating it refuses an invalid one.

    Attributes:
        root: The schema, with full names.
        named: Its records, enums and fixed types, by their full names.
        header: What stands before a value in the single-object encoding.
    """

    def __init__(self, text: str) -> None:
        try:
            import fastavro
        except ImportError:
            raise ProblemError(
                422, "For Avro, the embedded Nakadi needs nakadipy's `avro` extra"
            ) from None
        self.named: dict[str, Any] = {}
        try:
            self.root: Any = fastavro.parse_schema(json.loads(text), self.named)
            # This form has no logical types, which Nakadi does not apply either.
            canonical = fastavro.schema.to_parsing_canonical_form(self.root)
            self._bare = fastavro.parse_schema(json.loads(canonical))
        except Exception as error:  # fastavro's errors have no common base
            raise ProblemError(422, f"failed to parse avro schema {error}") from None
        self._read: Any = fastavro.schemaless_reader
        fingerprint = fastavro.schema.fingerprint(canonical, "CRC-64-AVRO")
        self.header = HEADER_MARK + bytes.fromhex(fingerprint)

    def resolve(self, kind: Any) -> Any:
        """Return a union as a list, and any other type as a dict."""
        return self.named.get(kind, {"type": kind}) if isinstance(kind, str) else kind

    def read(self, data: bytes, *, with_names: bool = False) -> Any:
        """Decode a value, or raise `ValueError`. `with_names` pairs named branches with names."""
        try:
            return self._read(io.BytesIO(data), self._bare, return_named_type=with_names)
        except Exception as error:
            raise ValueError(f"it cannot be read: {type(error).__name__}") from None

    def streamed(self, payload: bytes) -> dict[str, Any]:
        """Return a payload as a JSON stream has it, or raise `ValueError` if Nakadi could not."""
        if HEADER_MARK.startswith(payload[:2]):
            if not payload.startswith(self.header):
                raise ValueError("it is empty, or starts like a header that is not its schema's")
            payload = payload.removeprefix(self.header)
        record = self._shown(self.read(payload, with_names=True), self.root)
        if not isinstance(record, dict) or not record or "metadata" in record:
            raise ValueError("it must be a record with fields, none of which is named metadata")
        return record

    def _shown(self, value: Any, kind: Any) -> Any:
        kind = self.resolve(kind)
        if isinstance(kind, list):
            if isinstance(value, tuple):
                return self._shown(value[1], value[0])
            wanted = "array" if isinstance(value, list) else "map" if isinstance(value, dict) else 0
            branches = (each for each in map(self.resolve, kind) if each["type"] == wanted)
            is_single = "float" in kind and "double" not in kind
            return self._shown(value, next(branches, "float" if is_single else "double"))
        if kind["type"] == "record":
            return {f["name"]: self._shown(value[f["name"]], f["type"]) for f in kind["fields"]}
        if kind["type"] == "array":
            return [self._shown(item, kind["items"]) for item in value]
        if kind["type"] == "map":
            return {key: self._shown(item, kind["values"]) for key, item in value.items()}
        return _shown_scalar(value, kind["type"])


def _shown_scalar(value: Any, kind: str) -> Any:
    if kind == "fixed":
        return list(struct.unpack(f"{len(value)}b", value))
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return json.dumps(value)
    if kind != "float":
        return value
    # Java writes a float with the fewest digits that give it back.
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next((each for each in shorter if _as_single(each) == value), value)


def _as_single(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.inf
