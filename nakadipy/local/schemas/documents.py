"""Walks a JSON Schema, and builds from it the one that Nakadi really holds events to."""

import re
from collections.abc import Container, Iterator
from typing import Any
from urllib.parse import unquote

from nakadipy.local.problems import ProblemError

Schema = dict[str, Any]

_COMPOSITIONS = ("allOf", "anyOf", "oneOf")
_HOLD_ONE = ("additionalProperties", "additionalItems", "not", "items")
_HOLD_ONE_SINCE_DRAFT_6 = ("contains", "propertyNames", "if", "then", "else")
_HOLD_NAMED = ("properties", "definitions", "dependencies")
_OF_OBJECTS = {"properties", "required", "minProperties", "maxProperties"}
_OF_ARRAYS = {"items", "minItems", "maxItems", "uniqueItems"}
_UUID = "^[a-fA-F0-9]{8}-[a-fA-F0-9]{4}-[a-fA-F0-9]{4}-[a-fA-F0-9]{4}-[a-fA-F0-9]{12}$"


def effective(schema: Schema, definition: dict[str, Any]) -> Schema:
    """Return the schema that whole events must match, with what the definition adds to it.

    This changes `schema` in place, so the caller must not use it afterwards.
    """
    if definition["compatibility_mode"] == "compatible":
        _forbid_the_undeclared(schema)
    if definition["category"] == "undefined":
        return schema
    if definition["category"] == "data":
        schema = _data_change(schema)
    schema["type"] = "object"
    schema.setdefault("properties", {})["metadata"] = _metadata(definition)
    schema["required"] = list(dict.fromkeys(["metadata", *schema.get("required", ())]))
    return schema


def children(schema: Schema, keywords: Container[str]) -> Iterator[Schema]:
    """Yield the schemas directly within this one.

    `keywords` are those of the schema's draft. What any other keyword holds does not count as a
    schema, and has not been checked.
    """
    newer = (keyword for keyword in _HOLD_ONE_SINCE_DRAFT_6 if keyword in keywords)
    single = (*_HOLD_ONE, *newer, *_COMPOSITIONS)
    return _held_by(schema, single, (*_HOLD_NAMED, "patternProperties"))


def resolve(root: Schema, reference: object) -> Schema:
    """Return the schema that a `$ref` points to. It must be within `root`; nothing is fetched."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        raise ProblemError(422, f"external url reference is not supported: {reference}")
    target: Any = root
    first, *steps = unquote(reference[1:]).split("/")
    for step in steps:
        name = step.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list) and re.fullmatch(r"[0-9]{1,9}", name):
            target = target[int(name)] if int(name) < len(target) else None
        else:
            target = target.get(name) if isinstance(target, dict) else None
    if first or not isinstance(target, dict):
        raise ProblemError(422, f"schema must be a valid json-schema: {reference} is not found")
    return target


def defines(root: Schema, path: str) -> bool:
    """Whether the schema declares the property at this dotted path."""
    found = [root]
    for name in path.split("."):
        members = [part.get("properties", {}).get(name) for part in _alternatives(root, found)]
        found = [member for member in members if isinstance(member, dict)]
    return bool(found)


def _alternatives(root: Schema, schemas: list[Schema]) -> list[Schema]:
    seen: dict[int, Schema] = {}
    while schemas:
        schema = schemas.pop()
        if id(schema) not in seen:
            seen[id(schema)] = schema
            schemas += _held_by(schema, _COMPOSITIONS, ())
            if "$ref" in schema:
                schemas.append(resolve(root, schema["$ref"]))
    return list(seen.values())


def _held_by(schema: Schema, single: tuple[str, ...], named: tuple[str, ...]) -> Iterator[Schema]:
    held: list[Any] = []
    for value in map(schema.get, single):
        held += value if isinstance(value, list) else [value]
    for value in map(schema.get, named):
        held += value.values() if isinstance(value, dict) else []
    return (child for child in held if isinstance(child, dict))


def _forbid_the_undeclared(schema: Schema) -> None:
    declared = schema.get("type", [])
    types = [declared] if isinstance(declared, str) else declared
    says_nothing = not schema.keys() & {*_OF_ARRAYS, *_COMPOSITIONS, "$ref", "type"}
    if says_nothing or "object" in types or schema.keys() & _OF_OBJECTS:
        schema["additionalProperties"] = False
    if "array" in types or schema.keys() & _OF_ARRAYS:
        schema["additionalItems"] = False
    for child in _held_by(schema, ("items", *_COMPOSITIONS), _HOLD_NAMED):
        _forbid_the_undeclared(child)


def _data_change(data: Schema) -> Schema:
    return {
        # References start from the root, which the user's schema no longer is.
        "definitions": data.pop("definitions", {}),
        "properties": {
            "data_type": {"type": "string"},
            "data_op": {"type": "string", "enum": ["C", "U", "D", "S"]},
            "data": data,
        },
        "required": ["data_op", "data", "data_type"],
        "additionalProperties": False,
    }


def _metadata(definition: dict[str, Any]) -> Schema:
    text, uuid = {"type": "string"}, {"type": "string", "pattern": _UUID}
    members: dict[str, Schema] = {
        "eid": uuid,
        "occurred_at": text,
        "event_type": {"enum": [definition["name"]]},
        "partition": text,
        "flow_id": text,
        "parent_eids": {"type": "array", "items": uuid},
        "span_ctx": {"type": "object", "additionalProperties": text},
    }
    needed = ["eid", "occurred_at"]
    if definition["cleanup_policy"] != "delete":
        members["partition_compaction_key"] = {"type": "string", "minLength": 1}
        needed.append("partition_compaction_key")
    return {
        "type": "object",
        "properties": members,
        "required": needed,
        "additionalProperties": False,
    }
