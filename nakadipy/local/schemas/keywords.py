"""The JSON Schema keywords that Nakadi treats otherwise than `jsonschema`, and its wording."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from typing import Any

from jsonschema import Draft4Validator, FormatChecker, ValidationError

from nakadipy.local.json_text import dumps
from nakadipy.local.schemas.documents import Schema
from nakadipy.local.schemas.patterns import matcher

Errors = Iterator[ValidationError]

_LIBRARY_KEYWORDS: dict[str, Any] = Draft4Validator.VALIDATORS
_ZONE = r"(Z|[+-](0\d|1[0-7]):[0-5]\d|[+-]18:00)"
_DATE_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?" + _ZONE, re.ASCII)
_JAVA_TYPES = {
    "string": "String",
    "integer": "Number",
    "number": "Number",
    "boolean": "Boolean",
    "object": "JSONObject",
    "array": "JSONArray",
    "null": "Null",
}
_JAVA_CLASSES = {
    str: "String",
    int: "Integer",
    float: "Double",
    bool: "Boolean",
    dict: "JSONObject",
    list: "JSONArray",
    type(None): "Null",
}


def is_date_time(value: object) -> bool:
    if not isinstance(value, str):
        return True
    with suppress(ValueError):
        return bool(_DATE_TIME.fullmatch(value.upper()) and datetime.fromisoformat(value.upper()))
    return False


FORMATS = FormatChecker(["email", "ipv4", "ipv6"])
FORMATS.checks("date-time")(is_date_time)


def _pattern(validator: Any, pattern: str, value: object, schema: Schema) -> Errors:
    if isinstance(value, str) and not matcher(pattern)(value):
        yield ValidationError(f"string [{value}] does not match pattern {pattern}")


def _pattern_properties(validator: Any, patterns: Schema, value: object, schema: Schema) -> Errors:
    for name, member in value.items() if isinstance(value, dict) else ():
        for pattern, wanted in patterns.items():
            if matcher(pattern)(name):
                yield from validator.descend(member, wanted, path=name)


def _additional_properties(validator: Any, wanted: Any, value: object, schema: Schema) -> Errors:
    declared, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for name, member in value.items() if isinstance(value, dict) else ():
        if name in declared or any(matcher(pattern)(name) for pattern in patterns):
            continue
        if wanted is False:
            yield ValidationError(f"extraneous key [{name}] is not permitted")
        else:
            yield from validator.descend(member, wanted, path=name)


def _additional_items(validator: Any, wanted: Any, value: object, schema: Schema) -> Errors:
    # The library fails on `"items": true`, where the keyword has no effect.
    if isinstance(schema.get("items"), list):
        yield from _LIBRARY_KEYWORDS["additionalItems"](validator, wanted, value, schema)


def _required(validator: Any, names: list[str], value: object, schema: Schema) -> Errors:
    for name in names:
        if isinstance(value, dict) and name not in value:
            yield ValidationError(f"required key [{name}] not found")


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Errors:
    # In decimal, or 19.99 would not be a multiple of 0.01.
    if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


KEYWORDS: dict[str, Callable[..., Errors]] = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "additionalItems": _additional_items,
    "required": _required,
    "multipleOf": _multiple_of,
}


def describe(errors: list[ValidationError]) -> str:
    lines = [f"{pointer(error)}: {_complaint(error)}" for error in errors]
    if len(errors) > 1:
        shared = pointer(errors[0]) if len(set(map(pointer, errors))) == 1 else "#"
        lines.insert(0, f"{shared}: {len(errors)} schema violations found")
    return "\n".join(lines)


def pointer(error: ValidationError) -> str:
    return "/".join(["#", *map(str, error.absolute_path)])


def _complaint(error: Any) -> str:
    value, wanted = error.instance, error.validator_value
    match error.validator:
        case "type" if isinstance(wanted, str):
            expected = "Integer" if type(value) is float and wanted == "integer" else None
            found = _JAVA_CLASSES[type(value)]
            return f"expected type: {expected or _JAVA_TYPES[wanted]}, found: {found}"
        case "enum":
            return f"{value if isinstance(value, str) else dumps(value)} is not a valid enum value"
        case "minLength" | "maxLength":
            return f"expected {error.validator}: {wanted}, actual: {len(value)}"
        case "format":
            return f"must be a valid {wanted}"
    return str(error.message)
