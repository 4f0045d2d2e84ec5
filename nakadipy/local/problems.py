"""How the broker refuses a request, and the checks on fields that lead to it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar

from nakadipy.errors import NakadiError

T = TypeVar("T")


class ProblemError(NakadiError):
    """A refusal of a request. The reply is Nakadi's problem JSON, unless a `body` is given."""

    status: int

    def __init__(self, status: int, detail: str, body: object = None) -> None:
        super().__init__("the embedded Nakadi refused", status=status, detail=detail)
        self.media_type = "application/json" if body else "application/problem+json"
        self.body = body or _problem(status, detail)


def invalid_field(name: str, complaint: str) -> ProblemError:
    problem = ProblemError(422, f'Field "{name}" {complaint}\n')
    problem.body = {"type": "http://httpstatus.es/422"} | _problem(422, str(problem.detail))
    return problem


def violations(complaints: Mapping[str, str]) -> ProblemError:
    """Return the refusal of a body that is a list, whose faults Nakadi reports field by field."""
    problem = ProblemError(400, "Constraint Violation")
    problem.body = {
        "violations": [{"field": name, "message": complaints[name]} for name in sorted(complaints)],
        "type": "https://zalando.github.io/problem/constraint-violation",
        "status": 400,
        "title": "Constraint Violation",
    }
    return problem


def _problem(status: int, detail: str) -> dict[str, object]:
    return {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}


def optional(fields: object, name: str, kind: type[T]) -> T | None:
    """Return a field of a request's JSON object as a `kind`, or None if it is absent or null."""
    if not isinstance(fields, Mapping):
        raise ProblemError(400, f'Expected a JSON object with the field "{name}"')
    value = _coerced(fields.get(name), kind)
    if value is not None and type(value) is not kind:
        raise ProblemError(400, f'Field "{name}" has the wrong type')
    return value


def _coerced(value: Any, kind: type) -> Any:
    """Convert between numbers and strings, because Nakadi takes either in place of the other."""
    if kind is str and isinstance(value, int | float):
        return str(value).lower()
    if kind is int and isinstance(value, str | float):
        with suppress(ValueError, OverflowError):
            return int(value)
    return value


def refuse_nulls(fields: Mapping[str, object], *names: str) -> None:
    """Refuse a null in any of these fields. Leaving one out is allowed, and gives its default."""
    for name in names:
        if name in fields and fields[name] is None:
            raise invalid_field(name, "must not be null")


def required(fields: object, name: str, kind: type[T], *, within: str = "") -> T:
    value = optional(fields, name, kind)
    if value is None:
        raise invalid_field(within + name, "must not be null")
    return value


def strings(fields: object, name: str) -> list[str]:
    values: list[Any] = optional(fields, name, list) or []
    if not all(isinstance(value, str) for value in values):
        raise ProblemError(400, f'Field "{name}" must hold strings')
    return values


def choice(fields: object, name: str, allowed: Sequence[str]) -> str:
    """Return an enum field's value in lower case. The first allowed value is its default."""
    value = (optional(fields, name, str) or allowed[0]).lower()
    if value not in allowed:
        raise ProblemError(400, f'Field "{name}" must be one of {", ".join(allowed)}')
    return value


def integer(fields: Mapping[str, Any], name: str, default: int, *, bits: int = 32) -> int:
    """Return a parameter that Nakadi reads as a Java `int`, or with 64 `bits` as a `long`."""
    value = fields.get(name)
    try:
        number = default if value is None else int(value)
    except (ValueError, TypeError, OverflowError):
        raise ProblemError(400, f"{name} must be a whole number") from None
    if abs(number) >= 2 ** (bits - 1):
        raise ProblemError(400, f"{name} is out of range")
    return number
