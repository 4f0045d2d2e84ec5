"""Distances between cursors, shifted cursors and lags.

As in Nakadi, this is arithmetic on positions: a result may lie outside the stored events.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from nakadipy.local.event_types.log import PartitionLog, offset_text
from nakadipy.local.problems import ProblemError, integer, optional, violations

Logs: TypeAlias = Mapping[str, PartitionLog]

_ENDS = ("initial_cursor", "final_cursor")


def distances(logs: Logs, queries: Sequence[Any]) -> list[dict[str, Any]]:
    _check(
        {
            f"list[{index}].{end}": optional(query, end, dict)
            for index, query in enumerate(queries)
            for end in _ENDS
        }
    )
    return [_distance(logs, *(_cursor(query[end]) for end in _ENDS)) for query in queries]


def shifted(logs: Logs, items: Sequence[Any]) -> list[dict[str, str]]:
    _check({f"list[{index}]": item for index, item in enumerate(items)})
    return [_shifted(logs, _cursor(item), integer(item, "shift", 0, bits=64)) for item in items]


def lags(logs: Logs, items: Sequence[Any]) -> list[dict[str, Any]]:
    _check({f"list[{index}]": item for index, item in enumerate(items)})
    return [_lag(logs, _cursor(item)) for item in items]


def _distance(logs: Logs, initial: dict[str, str], final: dict[str, str]) -> dict[str, Any]:
    distance = _position(logs, final) - _position(logs, initial)
    if initial["partition"] != final["partition"]:
        raise ProblemError(
            422,
            "Cursors with different partition. Pairs of cursors should have matching partitions.",
        )
    return {"initial_cursor": initial, "final_cursor": final, "distance": distance}


def _shifted(logs: Logs, cursor: dict[str, str], shift: int) -> dict[str, str]:
    position = _position(logs, cursor) + shift
    if position < -1:
        raise ProblemError(
            422,
            "Timeline not found. It might happen in case the cursor refers to a timeline that has "
            "already expired.",
        )
    return cursor | {"offset": offset_text(position)}


def _lag(logs: Logs, cursor: dict[str, str]) -> dict[str, Any]:
    position = _position(logs, cursor)
    log = logs.get(cursor["partition"])
    if log is None:
        raise ProblemError(422, "Partition not found.")
    return {**log.describe(), "unconsumed_events": log.newest - position}


def _position(logs: Logs, cursor: dict[str, str]) -> int:
    partition, offset = cursor["partition"], cursor["offset"]
    unconvertible = ProblemError(422, "problem converting cursors")
    # Only BEGIN makes Nakadi look at the partition, so any other offset works without one.
    if partition not in logs and offset.upper() == "BEGIN":
        raise unconvertible
    try:
        return (logs.get(partition) or PartitionLog("", partition)).position_of(offset)
    except ProblemError:
        raise unconvertible from None


def _cursor(fields: object) -> dict[str, str]:
    return {name: optional(fields, name, str) or "" for name in ("partition", "offset")}


def _check(cursors: Mapping[str, object]) -> None:
    """Refuse the request if any of these cursors, given by their place in it, is incomplete."""
    complaints: dict[str, str] = {}
    for place, cursor in cursors.items():
        if cursor is None:
            complaints[place] = "must not be null"
            continue
        for name in ("partition", "offset"):
            value = optional(cursor, name, str)
            if value is None:
                complaints[f"{place}.{name}"] = "must not be null"
            elif not value:
                complaints[f"{place}.{name}"] = f"cursor {name} cannot be empty"
    if complaints:
        raise violations(complaints)
