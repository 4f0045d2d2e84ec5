"""The fields that event types and subscriptions have in common."""

import re
from collections.abc import Sequence
from typing import Any

from nakadipy.local.problems import invalid_field, optional, required

_WORD = r"[a-zA-Z0-9](?:[-.a-zA-Z0-9_]{0,61}[a-zA-Z0-9])?"
_KEY = re.compile(r"(?:[-.a-z0-9]{1,253}/)?" + _WORD)
_MAX_ANNOTATION_LENGTH = 1000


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
    """Say whether `attribute`, written `data_type:value` as in a query, has this role."""
    granted = (definition.get("authorization") or {}).get(role, ())
    return any(f"{item['data_type']}:{item['value']}" == attribute for item in granted)


def tags(request: object) -> dict[str, dict[str, str]]:
    """Return the request's annotations and labels, leaving out either if it is not given."""
    found: dict[str, dict[str, str]] = {}
    for name in ("annotations", "labels"):
        pairs: dict[str, Any] | None = optional(request, name, dict)
        if pairs is not None:
            found[name] = {key: _tag_value(name, pairs, key) for key in pairs}
    return found


def _tag_value(name: str, pairs: dict[str, Any], key: str) -> str:
    value = optional(pairs, key, str) or ""
    if not _KEY.fullmatch(key):
        complaint = "Key name should start and end with a letter or a digit"
    elif name == "labels" and value and not re.fullmatch(_WORD, value):
        complaint = "Should contain only allowed symbols"
    elif len(value) > _MAX_ANNOTATION_LENGTH:
        complaint = f"size must be between 0 and {_MAX_ANNOTATION_LENGTH}"
    else:
        return value
    raise invalid_field(f"{name}[{key}]", complaint)
