"""Checks an event type's schema, and events against it. Importing this module is slow."""

import threading
import time
from typing import Any

import jsonschema

from nakadipy.local.json_text import read_document
from nakadipy.local.problems import ProblemError
from nakadipy.local.schemas import documents, keywords
from nakadipy.local.schemas.documents import Schema
from nakadipy.local.schemas.patterns import matcher

_DRAFTS = {
    "draft-04": jsonschema.Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": jsonschema.Draft7Validator,
}
_IN_COMPATIBLE_MODE = {*jsonschema.Draft4Validator.META_SCHEMA["properties"], "$ref", "format"} - {
    "not",
    "additionalItems",
}
_MAX_DEPTH = 64
_MAX_ERRORS = 100
_MAX_SECS_PER_EVENT = 5


class _TooComplexError(Exception):
    pass


class EventSchema:
    """An event type's schema, ready to check events. Creating it refuses an invalid schema."""

    def __init__(self, definition: dict[str, Any]) -> None:
        own = _parse(definition["schema"]["schema"])
        draft = _draft(own)
        parts = _checked_parts(own, draft)
        _check_against_event_type(own, parts, definition)
        self._root = documents.effective(own, definition)
        draft = _draft(self._root)  # a data event's wrapper hides the `$schema` from Nakadi
        for part in _checked_parts(self._root, draft):
            # These would hand the part to another of the library's validators, or rebase it.
            for keyword in ("$schema", "id", "$id"):
                part.pop(keyword, None)
        _check_ordering(self._root, definition)
        self._has_metadata = definition["category"] != "undefined"
        self._current = threading.local()
        extend: Any = jsonschema.validators.extend
        validator = extend(draft, keywords.KEYWORDS | {"$ref": self._follow})
        self._validator = validator(self._root, format_checker=keywords.FORMATS)

    def fault_in(self, event: dict[str, Any]) -> str | None:
        """Return what is wrong with the event, in Nakadi's words, or None if it is valid."""
        self._current.deadline = time.monotonic() + _MAX_SECS_PER_EVENT
        try:
            found = zip(range(_MAX_ERRORS), self._validator.iter_errors(event), strict=False)
            errors = [error for _, error in found]
        except (_TooComplexError, RecursionError, OverflowError):
            return "#: the embedded Nakadi gave up checking this event against its schema"
        if errors:
            return keywords.describe(errors)
        if self._has_metadata and not keywords.is_date_time(event["metadata"]["occurred_at"]):
            return "#/metadata/occurred_at:must be a valid date-time"
        return None

    def _follow(self, validator: Any, reference: str, value: object, _: Schema) -> keywords.Errors:
        """Follow a `$ref` within the schema. The library's own keyword could download one."""
        if time.monotonic() > self._current.deadline:
            raise _TooComplexError
        yield from validator.descend(value, documents.resolve(self._root, reference))


def _parse(text: str) -> Schema:
    try:
        schema = read_document(text)
    except ValueError as error:
        raise ProblemError(422, f"schema must be a valid json: {error}") from None
    if not isinstance(schema, dict):
        raise ProblemError(422, "schema must be a valid json: expected an object")
    if _depth(schema) > _MAX_DEPTH:
        raise ProblemError(422, f"The embedded Nakadi takes schemas of up to {_MAX_DEPTH} levels")
    if schema.get("type", "object") != "object":
        raise ProblemError(422, '"type" of root element in schema can only be "object"')
    return schema


def _depth(document: object) -> int:
    level, depth = [document], 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [
            each for item in level for each in (item.values() if isinstance(item, dict) else item)
        ]
        depth += 1
    return depth


def _draft(schema: Schema) -> Any:
    if "$schema" not in schema:
        return jsonschema.Draft4Validator
    url = str(schema["$schema"])
    for name, draft in _DRAFTS.items():
        if url.startswith(f"http://json-schema.org/{name}/schema"):
            return draft
    raise ProblemError(
        422, f"could not determine schema version: no meta-schema is known with URL [{url}]"
    )


def _checked_parts(root: Schema, draft: Any) -> list[Schema]:
    """Every schema within `root`, including those that only a reference leads to."""
    parts: dict[int, Schema] = {}
    unchecked, checked = [root], list[Schema]()
    while checked or unchecked:
        is_checked = bool(checked)
        part = (checked or unchecked).pop()
        if id(part) in parts:
            continue
        if not is_checked:
            _check_form(part, draft)
        parts[id(part)] = part
        checked += documents.children(part, draft.META_SCHEMA["properties"])
        if "$ref" in part:
            unchecked.append(documents.resolve(root, part["$ref"]))
        _check_patterns(part)
    return list(parts.values())


def _check_form(schema: Schema, draft: Any) -> None:
    for error in draft(draft.META_SCHEMA).iter_errors(schema):
        # Nakadi does not mind an empty or repetitive `required` or `enum`.
        if error.validator not in ("minItems", "uniqueItems"):
            fault = f"{keywords.pointer(error)}: {error.message}"
            raise ProblemError(422, f"schema must be a valid json-schema: {fault}")


def _check_patterns(schema: Schema) -> None:
    for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
        matcher(pattern)


def _check_against_event_type(own: Schema, parts: list[Schema], definition: Schema) -> None:
    if definition["category"] == "business" and documents.defines(own, "metadata"):
        raise ProblemError(422, '"metadata" property is reserved')
    unknown = {keyword for part in parts for keyword in part} - _IN_COMPATIBLE_MODE
    if definition["compatibility_mode"] == "compatible" and unknown:
        faults = (f"extraneous key [{keyword}] is not permitted" for keyword in sorted(unknown))
        raise ProblemError(422, f"Invalid schema: {', '.join(faults)}")


def _check_ordering(root: Schema, definition: dict[str, Any]) -> None:
    if definition["ordering_instance_ids"] and not definition["ordering_key_fields"]:
        raise ProblemError(
            422,
            "`ordering_instance_ids` field can not be defined without defining "
            "`ordering_key_fields`",
        )
    for field in ("ordering_key_fields", "ordering_instance_ids"):
        if absent := [path for path in definition[field] if not documents.defines(root, path)]:
            raise ProblemError(422, f"{field} [{', '.join(absent)}] absent in schema")
