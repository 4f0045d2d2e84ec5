"""Checks an event's plain JSON against its Avro schema, and makes the values that fastavro writes.

Nakadi checks nothing, and fastavro's own check lets too much through: it drops unknown fields,
and takes a time without a zone as local. Nor does it read times, decimals or bytes from JSON.
"""

import base64
import math
import re
import struct
from datetime import date, datetime, time
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from typing import Any

from nakadipy.connector.avro.schemas import NOT_FINITE, TIMES, AvroSchema, Part

_BITS = {"int": 32, "long": 64}
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class MisfitError(ValueError):
    """A value does not fit its type. The text says where, but never shows the value."""


class UndecodedError(Exception):
    """A text stands for bytes or a decimal, and may be in the form that Nakadi streams."""


class Checker:
    """Makes Avro's values of JSON's, in which a number with a fraction is a `Decimal`.

    Args:
        may_be_undecoded: Whether the event may have come from a stream as Nakadi wrote it. The text
            "1" is then the decimal 1 or, as a byte, 0.49, and neither may be guessed.
        reads_defaults: Whether the values are a schema's defaults, which have bytes as Latin-1.
    """

    def __init__(
        self, schema: AvroSchema, *, may_be_undecoded: bool = False, reads_defaults: bool = False
    ) -> None:
        self._schema = schema
        self._may_be_undecoded = may_be_undecoded
        self._reads_defaults = reads_defaults

    def record(self, value: object, at: str = "$") -> Any:
        """The whole record. Raises `MisfitError` or `UndecodedError`."""
        return self._checked(value, self._schema.root, at)

    def _checked(self, value: Any, written: Any, at: str) -> Any:
        part = self._schema.part(written)
        match part["type"], value:
            case "union", _:
                return self._branch(value, part["branches"], at)
            case "record", dict():
                return self._fields(value, part, at)
            case "array", list():
                items = enumerate(value)
                return [self._checked(item, part["items"], f"{at}[{n}]") for n, item in items]
            case "map", dict():
                inner = part["values"], f"{at}[...]"
                return {key: self._checked(item, *inner) for key, item in value.items()}
            case "bytes" | "fixed", str() if self._reads_defaults:
                return value.encode("latin-1")
            case "bytes" | "fixed", str() if self._may_be_undecoded:
                raise UndecodedError(at)
        try:
            return _scalar(value, part)
        except (ValueError, TypeError, OverflowError, DecimalException):
            raise MisfitError(f"`{at}` must be {_wanted(part)}") from None

    def _branch(self, value: object, branches: list[Any], at: str) -> tuple[str, Any]:
        """The first branch that takes the value, with its name, so that fastavro need not guess."""
        misfits = []
        for part in map(self._schema.part, branches):
            try:
                checked = self._checked(value, part, at)
            except MisfitError as error:
                misfits.append(str(error))
            else:
                is_named = part["type"] in ("record", "enum", "fixed")
                return part["name" if is_named else "type"], checked
        raise MisfitError(", or ".join(misfits))

    def _fields(self, given: dict[str, Any], part: Part, at: str) -> dict[str, Any]:
        if unknown := given.keys() - {field["name"] for field in part["fields"]}:
            raise MisfitError(f"`{at}.{min(unknown)}` is not in the schema")
        record = {}
        for field in part["fields"]:
            name, place = field["name"], f"{at}.{field['name']}"
            if name in given:
                record[name] = self._checked(given[name], field["type"], place)
            elif "default" in field:
                defaults = Checker(self._schema, reads_defaults=True)
                record[name] = defaults._checked(field["default"], field["type"], place)
            else:
                raise MisfitError(f"`{place}` is missing, and has no default")
        return record


def _scalar(value: Any, part: Part) -> object:
    kind, logical = part["type"], part.get("logicalType")
    match kind, value:
        case ("null", None) | ("boolean", bool()):
            return value
        case _, bool():  # or it would pass for a number
            pass
        case "int" | "long", int() if -(half := 1 << (_BITS[kind] - 1)) <= value < half:
            return value
        case "int" | "long", str() if (kind, logical) in TIMES:
            return _time_as_count(value, kind, str(logical))
        case "float" | "double", _:
            return _float(value, kind)
        case "string", str() if logical != "uuid" or _UUID.fullmatch(value):
            return value
        case "enum", str() if value in part["symbols"]:
            return value
        case "bytes" | "fixed", int() | Decimal() | str():
            return _decimal_bytes(value, part) if logical == "decimal" else _bytes(value, part)
    raise ValueError


def _time_as_count(text: str, kind: str, logical: str) -> int:
    start, unit = TIMES[kind, logical]
    if logical == "date":
        moment = date.fromisoformat(text)
    elif logical.startswith("time-"):
        moment = datetime.combine(start, time.fromisoformat(text))
    else:
        moment = datetime.fromisoformat(text.upper())
    return (moment - start) // unit  # a TypeError if only one of them has a zone


def _float(value: object, kind: str) -> float:
    if isinstance(value, str) and value in NOT_FINITE:
        return float(value)
    if not isinstance(value, int | float | Decimal) or math.isinf(number := float(value)):
        raise ValueError
    if kind == "float":
        struct.pack("<f", number)  # raises if it is too large
    return number


def _bytes(text: Any, part: Part) -> bytes:
    data = base64.b64decode(text, altchars="-_", validate=True)  # pydantic writes those two
    if part["type"] == "fixed" and len(data) != part["size"]:
        raise ValueError
    return data


def _decimal_bytes(value: int | Decimal | str, part: Part) -> bytes:
    exact = Context(prec=part["precision"], traps=[Inexact, InvalidOperation])
    scale = part.get("scale", 0)
    number = Decimal(value).quantize(Decimal((0, (1,), -scale)), context=exact)
    unscaled = int(number.scaleb(scale, exact))
    size = part["size"] if part["type"] == "fixed" else unscaled.bit_length() // 8 + 1
    return unscaled.to_bytes(size, signed=True)


def _wanted(part: Part) -> str:
    kind, logical = part["type"], part.get("logicalType")
    if logical == "decimal":
        scale = part.get("scale", 0)
        whole = part["precision"] - scale
        return f"a decimal with at most {whole} digits before the point and {scale} after it"
    if (kind, logical) in TIMES:
        zone = "with" if str(logical).startswith("timestamp") else "without"
        return f"a {logical}, as a whole number or as ISO 8601 {zone} a zone"
    if kind == "enum":
        return f"one of {', '.join(part['symbols'])}"
    if kind in ("bytes", "fixed"):
        return f"{part.get('size', 'some')} bytes, which JSON has in base64"
    return f"of the type {'uuid' if logical == 'uuid' else kind}"
