"""An event type: its checked definition and its partitions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from nakadipy.local.event_types import definitions
from nakadipy.local.event_types.definitions import Definition, is_valid_name
from nakadipy.local.event_types.log import PartitionLog
from nakadipy.local.problems import ProblemError
from nakadipy.local.schemas.avro import AvroSchema

__all__ = ["MAX_PARTITIONS", "EventType", "Rules", "is_valid_name"]

MAX_PARTITIONS = 100


@dataclass(frozen=True)
class Rules:
    """An event type's definition, and the function that says what is wrong with an event.

    An update replaces both at once, so that a batch is judged by one version throughout.
    """

    definition: Definition
    fault_in: Callable[[dict[str, Any]], str | None]
    """Checks a JSON event against the newest JSON Schema, even if an Avro schema came later."""
    earlier_schemas: tuple[dict[str, Any], ...] = ()

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """Every version of the schema, the newest first."""
        return [self.definition["schema"], *self.earlier_schemas]

    @property
    def json_version(self) -> str | None:
        """The version that JSON events get in their metadata, or None if all schemas are Avro."""
        return next((s["version"] for s in self.schemas if s["type"] == "json_schema"), None)

    def schema(self, version: str) -> dict[str, Any]:
        for schema in self.schemas:
            if schema["version"] == version:
                return schema
        name = self.definition["name"]
        raise ProblemError(404, f'EventType "{name}" has no schema with version "{version}"')


class EventType:
    """An event type's current rules, and the log of each of its partitions."""

    def __init__(self, request: dict[str, Any], now: str) -> None:
        self.rules = _checked(request, now)
        self.name: str = self.definition["name"]
        statistic = self.definition["default_statistic"] or {}
        wanted = max(statistic.get(f"{side}_parallelism", 1) for side in ("read", "write"))
        ids = map(str, range(min(wanted, MAX_PARTITIONS)))
        self.logs = {partition: PartitionLog(self.name, partition) for partition in ids}

    @property
    def definition(self) -> Definition:
        return self.rules.definition

    @property
    def retention_secs(self) -> float:
        if self.definition["cleanup_policy"] == "compact":
            return float("inf")
        return float(self.definition["options"]["retention_time"]) / 1000

    def update(self, request: dict[str, Any], now: str) -> None:
        fault_in = _checked(request, now).fault_in
        old, definition = self.rules, definitions.updated(self.definition, request, now)
        if definition["schema"]["type"] == "avro_schema":
            fault_in = old.fault_in
        earlier = (each for each in old.schemas if each is not definition["schema"])
        self.rules = Rules(definition, fault_in, tuple(earlier))

    def check_schema(self, text: str, now: str) -> dict[str, Any]:
        """Return the verdict on a schema as the next version. An invalid one is refused."""
        old = self.definition
        request = old | {"schema": {"type": old["schema"]["type"], "schema": text}}
        _checked(request, now)
        verdict = {
            "compatibility_mode": old["compatibility_mode"],
            "validated_against_version": old["schema"]["version"],
        }
        try:
            definitions.updated(old, request, now)
        except ProblemError as error:
            return verdict | {"compatible": False, "error": error.detail}
        return verdict | {"compatible": True}

    def repartition(self, count: int) -> None:
        # Nakadi answers these mistakes of the client with 500.
        if count > MAX_PARTITIONS:
            raise ProblemError(
                500, f"Number of partitions should not be more than {MAX_PARTITIONS}"
            )
        if count < len(self.logs):
            raise ProblemError(500, "Number of partitions can not decrease")
        ids = map(str, range(len(self.logs), count))
        # A new dict, because a batch is partitioned without the broker's lock.
        self.logs = self.logs | {partition: PartitionLog(self.name, partition) for partition in ids}
        statistic = {
            "messages_per_minute": 1,
            "message_size": 1,
            **(self.definition["default_statistic"] or {}),
            "read_parallelism": count,
            "write_parallelism": count,
        }
        self.rules = replace(
            self.rules, definition=self.definition | {"default_statistic": statistic}
        )


def _checked(request: dict[str, Any], now: str) -> Rules:
    definition = definitions.created(request, now)
    name = definition["name"]
    if definition["schema"]["type"] == "avro_schema":
        AvroSchema(definition["schema"]["schema"])
        return Rules(definition, lambda event: f"No json_schema found for event type: {name}")
    takes_anything = (
        definition["schema"]["schema"] == "{}"
        and definition["category"] == "undefined"
        and definition["compatibility_mode"] != "compatible"
        and not (definition["ordering_key_fields"] or definition["ordering_instance_ids"])
    )
    if takes_anything:
        return Rules(definition, lambda event: None)
    # Imported late, because jsonschema would double the time that a start takes.
    from nakadipy.local.schemas.validation import EventSchema

    return Rules(definition, EventSchema(definition).fault_in)
