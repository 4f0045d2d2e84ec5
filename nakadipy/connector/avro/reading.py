"""Makes plain JSON of the form in which Nakadi streams an Avro event."""

import base64
from datetime import datetime
from decimal import Decimal
from typing import Any

from nakadipy.connector.avro.schemas import NOT_FINITE, TIMES, AvroSchema, Part


class _OtherTypeError(Exception):
    """A value cannot be of this type, so in a union it belongs to another branch."""


def plain_record(streamed: dict[str, Any], schema: AvroSchema) -> dict[str, Any]:
    """The record with its times, decimals and bytes as Python's values, for msgspec to write.

    Raises:
        ValueError: The record was not written with this schema.
    """
    try:
        return _plain(streamed, schema.root, schema)  # type: ignore[no-any-return]
    except _OtherTypeError:
        raise ValueError("the event does not fit its schema") from None


def _plain(value: Any, written: Any, schema: AvroSchema) -> Any:
    part = schema.part(written)
    match part["type"], value:
        case "union", _:
            return _of_union(value, part["branches"], schema)
        case "record", dict() if value.keys() == {field["name"] for field in part["fields"]}:
            fields = ((field["name"], field["type"]) for field in part["fields"])
            return {name: _plain(value[name], kind, schema) for name, kind in fields}
        case "array", list():
            return [_plain(item, part["items"], schema) for item in value]
        case "map", dict():
            return {key: _plain(item, part["values"], schema) for key, item in value.items()}
    return _scalar(value, part)


def _of_union(value: object, branches: list[Any], schema: AvroSchema) -> object:
    """Nakadi does not say which branch a value has. If that matters, the value stays as it is."""
    readings = []
    for branch in branches:
        try:
            readings.append(_plain(value, branch, schema))
        except _OtherTypeError:
            continue
    if not readings:
        raise _OtherTypeError
    return readings[0] if all(other == readings[0] for other in readings[1:]) else value


def _scalar(value: Any, part: Part) -> object:
    match part["type"], value:
        case ("null", None) | ("boolean", bool()) | ("string", str()):
            return value
        case "float" | "double", _ if isinstance(value, float) or value in NOT_FINITE:
            return value
        case "enum", str() if value in part["symbols"]:
            return value
        case "int" | "long", _ if type(value) is int:
            return _time_or_number(value, part)
        case "bytes", str() if max(value, default="") <= "\xff":
            return _of_bytes(value.encode("latin-1"), part)
        # Java's bytes, which are signed.
        case "fixed", list() if len(value) == part["size"] and set(map(type, value)) <= {int}:
            return _of_bytes(bytes(byte % 256 for byte in value), part)
    raise _OtherTypeError


def _time_or_number(count: int, part: Part) -> object:
    logical = part.get("logicalType", "")
    if (part["type"], logical) not in TIMES:
        return count
    start, unit = TIMES[part["type"], logical]
    try:
        moment = start + count * unit
    except OverflowError:  # beyond the year 9999
        return count
    if isinstance(moment, datetime) and logical.startswith("time-"):
        return moment.time() if moment.date() == datetime(1970, 1, 1).date() else count
    return moment


def _of_bytes(data: bytes, part: Part) -> str:
    if part.get("logicalType") != "decimal":
        return base64.b64encode(data).decode()
    # Built from its digits, since arithmetic would round to the context's precision.
    sign, digits, _ = Decimal(int.from_bytes(data, signed=True)).as_tuple()
    return format(Decimal((sign, digits, -part.get("scale", 0))), "f")
