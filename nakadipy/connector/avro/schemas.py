"""A parsed Avro schema, and what its logical types mean."""

import importlib.util
import io
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any, TypeAlias

from nakadipy.errors import SettingsError

Part: TypeAlias = dict[str, Any]
"""One type within a schema. A union has the type `union`, and its alternatives in `branches`."""

SINGLE_OBJECT_MARK = b"\xc3\x01"
NOT_FINITE = ("NaN", "Infinity", "-Infinity")
"""JSON has no such numbers, so Nakadi streams them as these texts."""

_EPOCH = datetime(1970, 1, 1)
_MILLISECOND, _MICROSECOND = timedelta(milliseconds=1), timedelta(microseconds=1)
TIMES: Mapping[tuple[str, object], tuple[date, timedelta]] = {
    ("int", "date"): (_EPOCH.date(), timedelta(days=1)),
    ("int", "time-millis"): (_EPOCH, _MILLISECOND),
    ("long", "time-micros"): (_EPOCH, _MICROSECOND),
    ("long", "timestamp-millis"): (_EPOCH.replace(tzinfo=UTC), _MILLISECOND),
    ("long", "timestamp-micros"): (_EPOCH.replace(tzinfo=UTC), _MICROSECOND),
    ("long", "local-timestamp-millis"): (_EPOCH, _MILLISECOND),
    ("long", "local-timestamp-micros"): (_EPOCH, _MICROSECOND),
}
"""For each type and logical type of a time, the moment from which it counts, and its unit."""


def is_avro(schema: Mapping[str, Any] | None) -> bool:
    """Whether an event type's schema is Avro. The root of a JSON Schema can only be an object."""
    return schema is not None and schema.get("type") == "record"


def has_extra() -> bool:
    return importlib.util.find_spec("fastavro") is not None


def require_extra() -> None:
    if not has_extra():
        advice = "pip install '.[avro]' in its checkout, or put [avro] after the wheel's path"
        raise SettingsError([f"Avro event types need nakadipy's `avro` extra: {advice}"])


class AvroSchema:
    """A record's schema. `subject` says in an error whose it is.

    Raises:
        SettingsError: fastavro is missing, or cannot parse the schema.
    """

    def __init__(self, schema: Mapping[str, Any], subject: str) -> None:
        require_extra()
        import fastavro

        self._named: dict[str, Any] = {}
        self._write = fastavro.schemaless_writer
        try:
            self.root: Any = fastavro.parse_schema(dict(schema), self._named)
            canonical = fastavro.schema.to_parsing_canonical_form(self.root)
        except Exception as error:  # fastavro's errors have no common base
            raise SettingsError([f"fastavro cannot read {subject}: {error!r}"]) from None
        fingerprint = fastavro.schema.fingerprint(canonical, "CRC-64-AVRO")
        self.header = SINGLE_OBJECT_MARK + bytes.fromhex(fingerprint)
        """What stands before a value in Avro's single-object encoding."""

    def part(self, written: Any) -> Part:
        """A type as an object, whether the schema has it as that, as a name or as a list."""
        if isinstance(written, list):
            return {"type": "union", "branches": written}
        if isinstance(written, str):
            return self._named.get(written) or {"type": written}
        return written  # type: ignore[no-any-return]

    def to_bytes(self, record: Mapping[str, Any]) -> bytes:
        """Encode a record that is known to fit."""
        buffer = io.BytesIO()
        self._write(buffer, self.root, record)
        return buffer.getvalue()
