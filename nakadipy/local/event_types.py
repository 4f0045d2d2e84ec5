"""An event type: its checked definition and its partitions."""

import json
import re
from typing import Any

from nakadipy.local.log import PartitionLog
from nakadipy.local.problems import ProblemError, choice, optional, required, strings

MAX_PARTITIONS = 100

_NAME = re.compile(r"[a-zA-Z][-\w]*(?:\.[a-zA-Z0-9][-\w]*)*", re.ASCII)


def is_valid_name(name: str) -> bool:
    return len(name) <= 255 and bool(_NAME.fullmatch(name))


class EventType:
    def __init__(self, request: dict[str, Any], created_at: str) -> None:
        self.name = required(request, "name", str)
        if not is_valid_name(self.name):
            raise ProblemError(422, 'Field "name" format not allowed\n')
        required(request, "owning_application", str)
        required(request, "category", str)
        self.category = choice(request, "category", ("undefined", "business", "data"))
        self.strategy = choice(request, "partition_strategy", ("random", "hash", "user_defined"))
        self.key_fields = strings(request, "partition_key_fields")
        enrichment = [name.lower() for name in strings(request, "enrichment_strategies")]
        self._check_combination(enriched="metadata_enrichment" in enrichment)
        ids = map(str, range(_partition_count(request)))
        self.logs = {partition: PartitionLog(self.name, partition) for partition in ids}
        self.definition = request | {
            "category": self.category,
            "partition_strategy": self.strategy,
            "partition_key_fields": self.key_fields,
            "enrichment_strategies": enrichment,
            "cleanup_policy": choice(
                request, "cleanup_policy", ("delete", "compact", "compact_and_delete")
            ),
            "compatibility_mode": choice(
                request, "compatibility_mode", ("forward", "compatible", "none")
            ),
            "schema": _schema(request) | {"version": "1.0.0", "created_at": created_at},
            "created_at": created_at,
            "updated_at": created_at,
        }

    def _check_combination(self, *, enriched: bool) -> None:
        undefined = self.category == "undefined"
        if undefined and enriched:
            raise ProblemError(422, "must not have enrichment strategy for undefined event type")
        if not undefined and not enriched:
            raise ProblemError(422, "must define metadata enrichment strategy")
        if undefined and self.strategy == "user_defined":
            raise ProblemError(422, "'user_defined' partitioning needs a business or data category")
        if self.strategy == "hash" and not self.key_fields:
            raise ProblemError(422, "partition_key_fields must be set for the 'hash' strategy")


def _schema(request: object) -> dict[str, Any]:
    schema: dict[str, Any] = required(request, "schema", dict)
    required(schema, "type", str, within="schema.")
    try:
        json.loads(required(schema, "schema", str, within="schema."))
    except (ValueError, RecursionError):
        raise ProblemError(422, "schema must be a valid json") from None
    return schema


def _partition_count(request: object) -> int:
    statistic: dict[str, Any] = optional(request, "default_statistic", dict) or {}
    wanted = [optional(statistic, f"{side}_parallelism", int) or 1 for side in ("read", "write")]
    return min(max(1, *wanted), MAX_PARTITIONS)
