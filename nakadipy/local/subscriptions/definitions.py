"""What a subscription is created from, what may change later, and how they are listed."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from nakadipy.local import resource_fields
from nakadipy.local.event_types.log import PartitionKey, PartitionLog
from nakadipy.local.problems import (
    ProblemError,
    choice,
    invalid_field,
    optional,
    refuse_nulls,
    required,
    strings,
)
from nakadipy.local.subscriptions.dead_letter_mode import DeadLetterMode

Definition = dict[str, Any]

_IDENTITY = ("owning_application", "event_types", "consumer_group")
_FIXED = {
    "consumer_group": "subscription consumer group",
    "event_types": "subscription event types",
    "owning_application": "owning application",
    "read_from": "read from",
    "initial_cursors": "initial cursors",
}
_MAX_PAGE = 1000


def parse(request: dict[str, Any]) -> Definition:
    refuse_nulls(request, "consumer_group", "read_from")
    group = optional(request, "consumer_group", str)
    required(request, "event_types", list)
    definition = {
        "owning_application": required(request, "owning_application", str),
        "event_types": sorted(set(strings(request, "event_types"))),
        "consumer_group": "default" if group is None else group,
        "read_from": choice(request, "read_from", ("end", "begin", "cursors")),
        "initial_cursors": cursors_in(
            optional(request, "initial_cursors", list) or [], "initial_cursors"
        ),
        "authorization": resource_fields.authorization(request, ("admins", "readers")),
    }
    for name in _IDENTITY:
        if not definition[name]:
            unit = "element" if name == "event_types" else "character"
            raise invalid_field(name, f"must contain at least one {unit}")
    definition |= resource_fields.tags(request)
    DeadLetterMode.of(definition)  # which checks the annotations
    return definition


def created(wanted: Definition, now: str) -> Definition:
    added = {"id": str(uuid.uuid4()), "created_at": now, "updated_at": now}
    return {"annotations": {}, "labels": {}, **wanted, **added}


def is_same(one: Definition, other: Definition) -> bool:
    return all(one[name] == other[name] for name in _IDENTITY)


def updated(old: Definition, new: Definition, now: str) -> Definition:
    for name, label in _FIXED.items():
        if new[name] != old[name]:
            raise ProblemError(422, f"Not allowed to change {label}")
    return old | new | {"updated_at": now}


def cursors_in(items: list[Any], field: str, *more: str) -> list[dict[str, str]]:
    names = ("partition", "offset", "event_type", *more)
    return [_cursor(item, names, f"{field}[{index}].") for index, item in enumerate(items)]


def _cursor(item: object, names: Sequence[str], within: str) -> dict[str, str]:
    cursor = {name: required(item, name, str, within=within) for name in names}
    for name in ("partition", "offset"):
        if not cursor[name]:
            raise invalid_field(within + name, f"cursor {name} cannot be empty")
    return cursor


def offsets_of(cursors: Sequence[Mapping[str, str]]) -> dict[PartitionKey, str]:
    return {(item["event_type"], item["partition"]): item["offset"] for item in cursors}


def initial_positions(
    definition: Definition, logs: Mapping[PartitionKey, PartitionLog]
) -> dict[PartitionKey, int]:
    """Return where each partition starts if the subscription reads from cursors, else nothing."""
    if definition["read_from"] != "cursors":
        return {}
    offsets = offsets_of(definition["initial_cursors"])
    if logs.keys() - offsets.keys():
        fault = "initial_cursors should contain cursors for all partitions of subscription"
    elif offsets.keys() - logs.keys():
        fault = "initial_cursors should contain cursors only for partitions of this subscription"
    elif len(offsets) < len(definition["initial_cursors"]):
        fault = "there should be no more than 1 cursor for each partition in initial_cursors"
    else:
        positions = {key: logs[key].position_of(offset) for key, offset in offsets.items()}
        for key, position in positions.items():
            logs[key].require_readable_after(position, 422)
        return positions
    raise ProblemError(422, fault)


def matches(definition: Definition, filters: Sequence[tuple[str, str]]) -> bool:
    return all(_matches(definition, name, value) for name, value in filters)


def _matches(definition: Definition, name: str, value: str) -> bool:
    if name == "event_type":
        return value in definition["event_types"]
    if name == "reader":
        return resource_fields.grants(definition, "readers", value)
    return name != "owning_application" or definition[name] == value


def page(
    items: Sequence[Definition], filters: Sequence[tuple[str, str]], offset: int, limit: int
) -> dict[str, Any]:
    if not 1 <= limit <= _MAX_PAGE:
        raise ProblemError(400, f"'limit' parameter should have value between 1 and {_MAX_PAGE}")
    if offset < 0:
        raise ProblemError(400, "'offset' parameter can't be lower than 0")
    shown = items[offset : offset + limit]
    starts = {"prev": max(0, offset - limit)} if offset else {}
    if len(shown) == limit:
        starts["next"] = offset + limit
    links = {name: {"href": _link(filters, start, limit)} for name, start in starts.items()}
    return {"items": shown, "_links": links}


def _link(filters: Sequence[tuple[str, str]], offset: int, limit: int) -> str:
    query = [*filters, ("offset", str(offset)), ("limit", str(limit))]
    return f"/subscriptions?{urlencode(query, safe=':', quote_via=quote)}"
