"""What an event type is created from, and what may change later."""

import re
from typing import Any

from nakadipy.local import resource_fields
from nakadipy.local.problems import (
    ProblemError,
    choice,
    invalid_field,
    optional,
    refuse_nulls,
    required,
    strings,
)
from nakadipy.local.schemas import avro_changes
from nakadipy.local.schemas import changes as schema_changes

Definition = dict[str, Any]

_NAME = re.compile(r"[a-zA-Z][-\w]*(?:\.[a-zA-Z0-9][-\w]*)*", re.ASCII)
_NEVER_NULL = (
    "enrichment_strategies",
    "partition_strategy",
    "cleanup_policy",
    "compatibility_mode",
)
_AUDIENCES = (
    "component-internal",
    "business-unit-internal",
    "company-internal",
    "external-partner",
    "external-public",
)
_HOUR_MS = 3_600_000
_MIN_RETENTION_MS = 3 * _HOUR_MS
_DEFAULT_RETENTION_MS = 48 * _HOUR_MS
_MAX_RETENTION_MS = 96 * _HOUR_MS
_STATISTIC_MINIMA = {
    "messages_per_minute": (0, "can't be less then zero"),
    "message_size": (1, "can't be less then 1"),
    "read_parallelism": (1, "at least one reader expected"),
    "write_parallelism": (1, "at least one writer expected"),
}


def is_valid_name(name: str) -> bool:
    return len(name) <= 255 and bool(_NAME.fullmatch(name))


def created(request: dict[str, Any], now: str) -> Definition:
    defaults = {
        "default_statistic": None,
        "options": {"retention_time": _DEFAULT_RETENTION_MS},
        "annotations": {},
        "labels": {},
    }
    definition: Definition = defaults | _parse(request) | {"created_at": now, "updated_at": now}
    definition["schema"] |= {"version": "1.0.0", "created_at": now}
    return definition


def updated(old: Definition, request: dict[str, Any], now: str) -> Definition:
    """Return the definition after an update, or raise if Nakadi does not allow the change.

    Statistics, options, annotations and labels that the request leaves out keep their old values.
    """
    given = _parse(request)
    new: Definition = old | given | {"updated_at": now}
    if fault := _forbidden_change(old, new, given):
        raise ProblemError(422, fault)
    has_avro = "avro_schema" in (old["schema"]["type"], new["schema"]["type"])
    version = (avro_changes if has_avro else schema_changes).next_version(old, new)
    if version == old["schema"]["version"]:
        return new | {"schema": old["schema"]}
    return new | {"schema": new["schema"] | {"version": version, "created_at": now}}


def _parse(request: dict[str, Any]) -> Definition:
    name = required(request, "name", str)
    if not is_valid_name(name):
        raise invalid_field("name", "format not allowed")
    required(request, "category", str)
    refuse_nulls(request, *_NEVER_NULL)
    strategy = optional(request, "partition_strategy", str)
    definition = {
        "name": name,
        "owning_application": required(request, "owning_application", str),
        "category": choice(request, "category", ("undefined", "business", "data")),
        "enrichment_strategies": _enrichment(request),
        "partition_strategy": "random" if strategy is None else strategy,
        "partition_key_fields": strings(request, "partition_key_fields"),
        "cleanup_policy": choice(
            request, "cleanup_policy", ("delete", "compact", "compact_and_delete")
        ),
        "ordering_key_fields": strings(request, "ordering_key_fields"),
        "ordering_instance_ids": strings(request, "ordering_instance_ids"),
        "schema": _schema(request),
        "authorization": resource_fields.authorization(request, ("admins", "readers", "writers")),
        "compatibility_mode": choice(
            request, "compatibility_mode", ("forward", "compatible", "none")
        ),
    }
    definition |= _statistic(request) | _options(request) | _extras(request)
    if fault := _enrichment_fault(definition) or _partitioning_fault(definition):
        raise ProblemError(422, fault)
    return definition | resource_fields.tags(request)


def _enrichment(request: object) -> list[str]:
    field = "enrichment_strategies"
    return [
        choice({field: name}, field, ("metadata_enrichment",)) for name in strings(request, field)
    ]


def _schema(request: object) -> dict[str, str]:
    schema: dict[str, Any] = required(request, "schema", dict)
    required(schema, "type", str, within="schema.")
    language = choice(schema, "type", ("json_schema", "avro_schema"))
    return {"type": language, "schema": required(schema, "schema", str, within="schema.")}


def _statistic(request: object) -> Definition:
    given: dict[str, Any] | None = optional(request, "default_statistic", dict)
    if given is None:
        return {}
    numbers = {}
    for name, (minimum, complaint) in _STATISTIC_MINIMA.items():
        numbers[name] = required(given, name, int, within="default_statistic.")
        if numbers[name] < minimum:
            raise invalid_field(f"default_statistic.{name}", complaint)
    return {"default_statistic": numbers}


def _options(request: object) -> Definition:
    retention = optional(optional(request, "options", dict) or {}, "retention_time", int)
    if retention is None:
        return {}
    field = 'Field "options.retention_time"'
    if retention > _MAX_RETENTION_MS:
        raise ProblemError(422, f"{field} can not be more than {_MAX_RETENTION_MS}")
    if retention < _MIN_RETENTION_MS:
        raise ProblemError(422, f"{field} can not be less than {_MIN_RETENTION_MS}")
    return {"options": {"retention_time": retention}}


def _extras(request: object) -> Definition:
    selector: dict[str, Any] | None = optional(request, "event_owner_selector", dict)
    extras: Definition = {
        "audience": optional(request, "audience", str) and choice(request, "audience", _AUDIENCES),
        "event_owner_selector": selector
        and {name: optional(selector, name, str) for name in ("type", "name", "value")},
    }
    return {name: value for name, value in extras.items() if value is not None}


def _enrichment_fault(definition: Definition) -> str | None:
    strategies = definition["enrichment_strategies"]
    if definition["category"] != "undefined":
        if len(strategies) > 1:
            return "enrichment strategies must not contain duplicated entries"
        return None if strategies else "must define metadata enrichment strategy"
    if definition["cleanup_policy"] != "delete":
        return (
            "cleanup_policy 'compact' and 'compact_and_delete' is not available "
            "for 'undefined' event type category"
        )
    return "must not define enrichment strategy for undefined event type" if strategies else None


def _partitioning_fault(definition: Definition) -> str | None:
    strategy = definition["partition_strategy"]
    if strategy not in ("random", "hash", "user_defined"):
        return f"partition strategy does not exist: {strategy}"
    if strategy == "hash" and not definition["partition_key_fields"]:
        return "partition_key_fields field should be set for partition strategy 'hash'"
    if strategy == "user_defined" and definition["category"] == "undefined":
        return (
            "'user_defined' partition strategy can't be used for EventType of category 'undefined'"
        )
    return None


def _forbidden_change(old: Definition, new: Definition, given: Definition) -> str | None:
    def changed(name: str, *allowed: tuple[str, str]) -> bool:
        return old[name] != new[name] and (old[name], new[name]) not in allowed

    if changed("name"):
        return "path does not match resource name"
    if changed("cleanup_policy", ("delete", "compact_and_delete")):
        before, after = old["cleanup_policy"].upper(), new["cleanup_policy"].upper()
        return f"Invalid cleanup_policy change: {before} cannot be changed to {after}"
    if "audience" in old and "audience" not in given:
        return "event audience must not be set back to null"
    strict = new["compatibility_mode"] == "compatible"
    if changed("category", *([] if strict else [("undefined", "business")])):
        return (
            "Category change is allowed only from 'undefined' to 'business'. "
            "'enrichment_strategies' should be properly set as well"
        )
    if changed("partition_strategy", ("random", "hash"), ("random", "user_defined")):
        return "changing partition_strategy is only allowed if the original strategy was 'random'"
    return "default statistics must not be changed" if changed("default_statistic") else None
