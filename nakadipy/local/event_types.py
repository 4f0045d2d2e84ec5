"""An event type: its checked definition and its partitions."""

import json
from typing import Any

from nakadipy.local import event_type_definitions as definitions
from nakadipy.local.event_type_definitions import is_valid_name
from nakadipy.local.log import PartitionLog
from nakadipy.local.problems import ProblemError

__all__ = ["MAX_PARTITIONS", "EventType", "is_valid_name"]

MAX_PARTITIONS = 100


class EventType:
    def __init__(self, request: dict[str, Any], now: str) -> None:
        self.definition = definitions.created(request, now)
        _check(request)
        self.name: str = self.definition["name"]
        statistic = self.definition["default_statistic"] or {}
        wanted = max(statistic.get(f"{side}_parallelism", 1) for side in ("read", "write"))
        ids = map(str, range(min(wanted, MAX_PARTITIONS)))
        self.logs = {partition: PartitionLog(self.name, partition) for partition in ids}

    def update(self, request: dict[str, Any], now: str) -> None:
        definitions.created(request, now)
        _check(request)
        self.definition = definitions.updated(self.definition, request, now)

    @property
    def category(self) -> str:
        return str(self.definition["category"])

    @property
    def strategy(self) -> str:
        return str(self.definition["partition_strategy"])

    @property
    def key_fields(self) -> list[str]:
        return list(self.definition["partition_key_fields"])


def _check(request: dict[str, Any]) -> None:
    try:
        json.loads(request["schema"]["schema"])
    except (ValueError, RecursionError):
        raise ProblemError(422, "schema must be a valid json") from None
