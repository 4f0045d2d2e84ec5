"""`connector.event_types`."""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import msgspec

from nakadipy.connector.http.api import Api, path
from nakadipy.errors import ConflictError, InvalidResponseError, NoEventTypeError
from nakadipy.resources import EventTypeDefinition, PartitionRange

_MISSING = {404: NoEventTypeError}
_MAX_LISTING_BYTES = 256 * 1024 * 1024  # all schemas of an installation come in one reply
_SPELT_OTHERWISE = {"schema", "retention", "schema_version", "created_at", "updated_at"}
_MILLISECOND = timedelta(milliseconds=1)


class EventTypes:
    def __init__(self, api: Api) -> None:
        self._api = api

    def create(
        self, definition: EventTypeDefinition, *, partitions: int = 1, exist_ok: bool = False
    ) -> EventTypeDefinition:
        """Nakadi silently caps `partitions`, normally at 8. `exist_ok` changes no existing type."""
        if partitions < 1:
            raise ValueError("an event type needs at least 1 partition")
        load = {"messages_per_minute": 1, "message_size": 1}
        body = {
            "owning_application": self._api.settings.owning_application,
            "partition_strategy": "hash" if definition.partition_key_fields else "random",
            "category": "business",
            "schema": {"type": "json_schema", "schema": '{"type": "object"}'},
            "default_statistic": load
            | {"read_parallelism": partitions, "write_parallelism": partitions},
        }
        try:
            self._api.change(
                "POST",
                "/event-types",
                f"create the event type {definition.name}",
                body=_overlaid(body, definition),
                kinds={404: InvalidResponseError},
            )
        except ConflictError:
            if not exist_ok:
                raise
        return self.get(definition.name)

    def get(self, name: str) -> EventTypeDefinition:
        return _definition(self._stored(name))

    def update(self, definition: EventTypeDefinition) -> EventTypeDefinition:
        """Changes the fields that are not `None`, and keeps all others."""
        name = definition.name
        body = _overlaid(stored := self._stored(name), definition)
        keys = list(body.get("partition_key_fields") or ())
        is_new = keys != (stored.get("partition_key_fields") or [])
        if keys and is_new and body.get("partition_strategy") != "hash":
            raise ValueError('key fields have no effect without partition_strategy="hash"')
        action = f"update the event type {name}"
        self._api.change("PUT", path("event-types", name), action, body=body, kinds=_MISSING)
        return self.get(name)

    def delete(self, name: str) -> None:
        """Raises `ConflictError` while it has subscriptions, unless Nakadi deletes those too."""
        action = f"delete the event type {name}"
        self._api.change("DELETE", path("event-types", name), action, kinds=_MISSING)

    def partitions(self, name: str) -> Sequence[PartitionRange]:
        target = path("event-types", name, "partitions")
        action = f"read the partitions of {name}"
        return self._api.ask(list[PartitionRange], "GET", target, action, kinds=_MISSING)

    def list(self) -> Sequence[EventTypeDefinition]:
        stored = self._api.ask(
            list[dict[str, Any]],
            "GET",
            "/event-types",
            "list the event types",
            kinds={404: InvalidResponseError},
            max_bytes=_MAX_LISTING_BYTES,
        )
        return [_definition(fields) for fields in stored]

    def _stored(self, name: str) -> dict[str, Any]:
        action = f"read the event type {name}"
        return self._api.ask(dict, "GET", path("event-types", name), action, kinds=_MISSING)


def _overlaid(stored: dict[str, Any], definition: EventTypeDefinition) -> dict[str, Any]:
    body = stored | {
        name: value
        for name, value in msgspec.structs.asdict(definition).items()
        if value is not None and name not in _SPELT_OTHERWISE
    }
    if body.get("category") != "undefined" and not body.get("enrichment_strategies"):
        body["enrichment_strategies"] = ["metadata_enrichment"]
    # Another spelling of the same schema would count as a new version.
    schema = definition.schema
    if schema is not None and _canonical(_schema(stored)) != _canonical(dict(schema)):
        body["schema"] = {"type": stored["schema"]["type"], "schema": json.dumps(dict(schema))}
    if definition.retention is not None:
        retention = {"retention_time": definition.retention // _MILLISECOND}
        body["options"] = (stored.get("options") or {}) | retention
    return body


def _canonical(schema: object) -> str:
    """As text, because to Python 1 equals true."""
    return json.dumps(schema, sort_keys=True)


def _schema(stored: dict[str, Any]) -> Any:
    try:
        return json.loads(stored["schema"]["schema"])
    except (ValueError, RecursionError):  # older versions of Nakadi took more than JSON
        return {}


def _definition(stored: dict[str, Any]) -> EventTypeDefinition:
    try:
        retention = (stored.get("options") or {}).get("retention_time")
        translated = {
            "schema": _schema(stored),
            "schema_version": stored["schema"].get("version"),
            "retention": retention and retention * _MILLISECOND,
        }
        return msgspec.convert(stored | translated, EventTypeDefinition)
    except (msgspec.ValidationError, KeyError, TypeError, AttributeError, OverflowError) as error:
        name = stored.get("name")
        raise InvalidResponseError(f"the event type {name} is unreadable: {error!r}") from None
