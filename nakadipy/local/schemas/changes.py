"""Which version a changed schema gets, and which changes a compatibility mode refuses."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from nakadipy.local.problems import ProblemError

_CONSTRAINTS = (
    *("$ref", "id", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems"),
    *("minProperties", "maxProperties", "additionalItems", "dependencies"),
)
_STRUCTURE = ("type", "enum", "properties", "required", "items", "allOf", "anyOf", "oneOf")


class _Level(IntEnum):
    """How big a change is. The value is the index of the version's number that it raises."""

    MAJOR = 0
    MINOR = 1
    PATCH = 2


@dataclass(frozen=True)
class _Change:
    """One difference between two schemas, with the words in which Nakadi would refuse it."""

    path: str
    complaint: str
    level: _Level = _Level.MAJOR
    narrows: bool = False
    """The new schema accepts less. That is a minor change, except in the `compatible` mode."""


def next_version(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Return the schema's version after an update, or raise if the change is not allowed.

    `old` and `new` are event type definitions whose schemas are known to be valid.
    """
    version: str = old["schema"]["version"]
    before, after = old["schema"]["schema"], new["schema"]["schema"]
    if before == after:
        return version
    mode = old["compatibility_mode"]
    changes = list(_compare(json.loads(before), json.loads(after), "#"))
    levels = [_level(change, mode) for change in changes]
    refused = [
        f"{change.path}: {change.complaint}"
        for change, level in zip(changes, levels, strict=True)
        if level is _Level.MAJOR and not _tolerated(change, mode, new["compatibility_mode"])
    ]
    if refused:
        raise ProblemError(422, f"Invalid schema: {', '.join(refused)}")
    level = min(levels, default=_Level.PATCH)
    numbers = [int(number) for number in version.split(".")]
    return ".".join(map(str, [*numbers[:level], numbers[level] + 1, 0, 0][:3]))


def _level(change: _Change, mode: str) -> _Level:
    return _Level.MINOR if change.narrows and mode != "compatible" else change.level


def _tolerated(change: _Change, old_mode: str, new_mode: str) -> bool:
    tightening = (old_mode, new_mode) == ("forward", "compatible")
    about_extras = change.path.endswith(("/additionalProperties", "/additionalItems"))
    return old_mode == "none" or (tightening and about_extras)


def _compare(old: Any, new: Any, path: str) -> Iterator[_Change]:
    if old == new:
        return
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield _Change(path, "change not allowed")
    elif _kind(old) == _kind(new) or (_kind(old), _kind(new)) == (None, "object"):
        yield from _compare_keywords(old, new, path)
        yield from _compare_members(old, new, path)
        yield from _compare_parts(old, new, path)
    elif _kind(old) is None:
        yield _Change(path, "schema types cannot be narrowed", narrows=True)
    else:
        yield _Change(path, "schema types must be the same")


def _kind(schema: dict[str, Any]) -> object:
    """Return the schema's type, as declared or implied, or None if the schema takes anything."""
    if "type" in schema:
        return schema["type"]
    if schema.keys() & {"properties", "required", "additionalProperties"}:
        return "object"
    return "other" if schema.keys() & {*_STRUCTURE, *_CONSTRAINTS} else None


def _compare_keywords(old: dict[str, Any], new: dict[str, Any], path: str) -> Iterator[_Change]:
    for keyword in _CONSTRAINTS:
        if old.get(keyword) != new.get(keyword):
            yield _Change(f"{path}/{keyword}", "change to attribute value not allowed")
    before, after = old.get("enum", []), new.get("enum", [])
    if len(before) != len(after) or any(value not in after for value in before):
        yield _Change(f"{path}/enum", "enum array changed")
    before, after = set(old.get("required", ())), set(new.get("required", ()))
    if before != after:
        yield _Change(f"{path}/required", "required array changed", narrows=before < after)


def _compare_members(old: dict[str, Any], new: dict[str, Any], path: str) -> Iterator[_Change]:
    before, after = old.get("properties", {}), new.get("properties", {})
    for name, schema in before.items():
        if name in after:
            yield from _compare(schema, after[name], f"{path}/properties/{name}")
        else:
            yield _Change(f"{path}/properties/{name}", "schema properties cannot be removed")
    if after.keys() - before.keys():
        yield _Change(f"{path}/properties", "properties added", _Level.MINOR)
    before, after = old.get("additionalProperties", True), new.get("additionalProperties", True)
    if before is True and isinstance(after, dict):
        yield _Change(f"{path}/additionalProperties", "change not allowed", narrows=True)
    else:
        yield from _compare(before, after, f"{path}/additionalProperties")
    before, after = old.get("definitions", {}), new.get("definitions", {})
    for name in filter(after.__contains__, before):
        yield from _compare(before[name], after[name], f"{path}/definitions/{name}")


def _compare_parts(old: dict[str, Any], new: dict[str, Any], path: str) -> Iterator[_Change]:
    for keyword in ("items", "allOf", "anyOf", "oneOf"):
        before, after = old.get(keyword), new.get(keyword)
        if not (isinstance(before, list) and isinstance(after, list)):
            yield from _compare(before, after, f"{path}/{keyword}")
        elif len(before) != len(after):
            yield _Change(f"{path}/{keyword}", "the number of schema items cannot be changed")
        else:
            for index, pair in enumerate(zip(before, after, strict=True)):
                yield from _compare(*pair, f"{path}/{keyword}/{index}")
