"""The fields that event types and subscriptions have in common."""

from collections.abc import Sequence
from typing import Any

from nakadipy.local.problems import ProblemError, invalid_field, optional, required


def authorization(request: object, roles: Sequence[str]) -> dict[str, Any] | None:
    section: dict[str, Any] | None = optional(request, "authorization", dict)
    return None if section is None else {role: _attributes(section, role) for role in roles}


def _attributes(section: object, role: str) -> list[dict[str, str]]:
    items: list[Any] = required(section, role, list, within="authorization.")
    if not items:
        raise invalid_field(f"authorization.{role}", "must contain at least one attribute")
    return [
        {
            name: required(item, name, str, within=f"authorization.{role}[{index}].")
            for name in ("data_type", "value")
        }
        for index, item in enumerate(items)
    ]


def grants(definition: dict[str, Any], role: str, attribute: str) -> bool:
    """`attribute` is written as in a query, `data_type:value`."""
    granted = (definition.get("authorization") or {}).get(role, ())
    return any(f"{item['data_type']}:{item['value']}" == attribute for item in granted)


def tags(request: object) -> dict[str, dict[str, str]]:
    """The annotations and the labels, each only if the request has them."""
    found: dict[str, dict[str, str]] = {}
    for name in ("annotations", "labels"):
        pairs: dict[str, Any] | None = optional(request, name, dict)
        if pairs is None:
            continue
        if not all(isinstance(value, str) for value in pairs.values()):
            raise ProblemError(400, f'Field "{name}" must hold strings')
        found[name] = pairs
    return found
