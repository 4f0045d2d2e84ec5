"""Gets all the digits of a JSON number to a pydantic `Decimal`.

pydantic parses JSON numbers as floats first, which keep about 16 digits. It makes a `Decimal` from
the `str` of a float, so JSON with a longer number is given to it as Python values instead, in which
that number is a float that remembers its text.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec
import pydantic

# In the JSON's outline, a number that may be too long has 16 digits in a row, or an exponent of
# three or more. Searching for fixed bytes takes a tenth of the time of a regular expression.
_OUTLINE = bytes.maketrans(b"123456789.E+-}] \t\r\n", b"0000000000eee,,,,,,")
_THREE_LAST_DIGITS, _LARGE_EXPONENT = b"000,", re.compile(rb"e000+,")
_SIXTEEN_DIGITS = b"0" * 16


class LongNumber(float):
    """A float whose `str` is the number as it was written, with the digits that a float lacks."""

    text: str

    def __str__(self) -> str:
        return self.text


def read_float(text: str) -> float:
    """A `float_hook` for msgspec. It gives a `LongNumber` only if a float would lose something."""
    number = float(text)
    with suppress(InvalidOperation):  # the exponent is beyond even a Decimal
        if (shortest := repr(number)) != text and Decimal(shortest) != Decimal(text):
            number = LongNumber(number)
            number.text = text
    return number


def write_float(number: LongNumber) -> msgspec.Raw:
    """An `enc_hook` for msgspec, which undoes `read_float`."""
    return msgspec.Raw(number.text)


def may_have_decimals(schema: object) -> bool:
    """Whether a pydantic core schema has a `Decimal`, or is not built yet and so could."""
    if not isinstance(schema, dict):
        return True
    seen: set[int] = set()
    pending: list[Any] = [schema]
    while pending:
        part = pending.pop()
        if isinstance(part, dict | list | tuple) and id(part) not in seen:
            seen.add(id(part))
            if isinstance(part, dict) and part.get("type") == "decimal":
                return True
            pending += part.values() if isinstance(part, dict) else part
    return False


def exact_validator(adapter: "pydantic.TypeAdapter[Any]") -> Callable[[Any], Any]:
    """A function that validates JSON, and loses no digit of a `Decimal`."""
    validate_json = adapter.validate_json
    if not may_have_decimals(adapter.core_schema):
        return lambda data: validate_json(bytes(data))

    def validate(data: Any) -> Any:
        text = bytes(data)
        outline = text.translate(_OUTLINE)
        if outline.find(_SIXTEEN_DIGITS) >= 0 or (
            outline.find(_THREE_LAST_DIGITS) >= 0 and _LARGE_EXPONENT.search(outline)
        ):
            return _validate_long(adapter, text)
        return validate_json(text)

    return validate


def _validate_long(adapter: "pydantic.TypeAdapter[Any]", text: bytes) -> Any:
    numbers: list[float] = []

    def read(literal: str) -> float:
        numbers.append(read_float(literal))
        return numbers[-1]

    with suppress(msgspec.DecodeError):  # pydantic reports bad JSON in its own words
        values = msgspec.json.Decoder(float_hook=read).decode(text)
        if any(isinstance(number, LongNumber) for number in numbers):
            return _validate_values(adapter, values, text)
    return adapter.validate_json(text)


def _validate_values(adapter: "pydantic.TypeAdapter[Any]", values: object, text: bytes) -> Any:
    with suppress(pydantic.ValidationError):
        return adapter.validate_python(values)
    # A strict model takes a str for a datetime, say, only from JSON, so the JSON decides the fit.
    adapter.validate_json(text)
    return adapter.validate_python(values, strict=False)
