"""Creates, reads, changes and deletes event types."""

import itertools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from nakadipy.connector.admin.authorization import for_event_type
from nakadipy.connector.avro.schemas import is_avro
from nakadipy.connector.http.api import Api, path
from nakadipy.errors import ConflictError, InvalidResponseError, NoEventTypeError, RequestError
from nakadipy.resources import EventTypeDefinition, PartitionRange, SchemaCheck, SchemaVersion

_MISSING = {404: NoEventTypeError}
_MAX_LISTING_BYTES = 256 * 1024 * 1024  # all schemas of an installation come in one reply
_SPELT_OTHERWISE = {"schema", "retention", "schema_version", "created_at", "updated_at"}
_MILLISECOND = timedelta(milliseconds=1)
_SCHEMAS_PER_PAGE = 100


class _StoredSchema(msgspec.Struct):
    version: str
    schema: str
    created_at: datetime | None = None

    def parsed(self) -> SchemaVersion:
        return SchemaVersion(self.version, _parse_schema(self.schema), self.created_at)


class _SchemaPage(msgspec.Struct):
    items: list[_StoredSchema]


class EventTypes:
    """The administration of event types, available as `HttpConnector.event_types`.

    Each request is tried up to six times on a transient error. Besides the errors that a method
    names, it raises a `ClientError` if the request fails, and a `TokenError` if there is no token.

    Example:
        from nakadipy import EventTypeDefinition, HttpConnector

        with HttpConnector.from_env() as connector:
            refunds = EventTypeDefinition(name="refunds", owning_application="shop")
            connector.event_types.create(refunds, partitions=4, exist_ok=True)
            print(len(connector.event_types.partitions("refunds")))
    """

    def __init__(self, api: Api) -> None:
        self._api = api

    def create(
        self, definition: EventTypeDefinition, *, partitions: int = 1, exist_ok: bool = False
    ) -> EventTypeDefinition:
        """Create an event type, and return its definition as Nakadi has stored it.

        Args:
            definition: The event type. By default it is a `business` type that takes any object.
            partitions: How many partitions it gets. Nakadi silently caps this, normally at 8.
            exist_ok: If the name is taken, return that event type unchanged instead of raising.

        Raises:
            ConflictError: An event type of that name exists.
            RequestError: Nakadi objects to the definition.
            SettingsError: The settings give an authorization without writers.
            ValueError: `partitions` is below 1.
        """
        if partitions < 1:
            raise ValueError("an event type needs at least 1 partition")
        load = {"messages_per_minute": 1, "message_size": 1}
        body: dict[str, Any] = {
            "owning_application": self._api.settings.owning_application,
            "partition_strategy": "hash" if definition.partition_key_fields else "random",
            "category": "business",
            "schema": {"type": "json_schema", "schema": '{"type": "object"}'},
            "default_statistic": load
            | {"read_parallelism": partitions, "write_parallelism": partitions},
        }
        if authorization := definition.authorization or for_event_type(self._api.settings):
            body["authorization"] = authorization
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
        """Return the definition of the event type with that name.

        Raises:
            NoEventTypeError: It does not exist.
        """
        return _definition(self._stored(name))

    def update(self, definition: EventTypeDefinition) -> EventTypeDefinition:
        """Change an event type, and return its definition as Nakadi has stored it.

        Args:
            definition: The type's name and the fields to change. Fields of None stay as they are.

        Raises:
            NoEventTypeError: It does not exist.
            RequestError: Nakadi does not allow the change.
            ValueError: New key fields are given, but the partition strategy is not `hash`.
        """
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
        """Delete the event type with that name, and its events.

        Raises:
            NoEventTypeError: It does not exist.
            ConflictError: It has subscriptions, and Nakadi is not set up to delete those too.
        """
        action = f"delete the event type {name}"
        self._api.change("DELETE", path("event-types", name), action, kinds=_MISSING)

    def partitions(self, name: str) -> Sequence[PartitionRange]:
        """Return the oldest and the newest offset of each partition of the named event type.

        Raises:
            NoEventTypeError: It does not exist.
        """
        target = path("event-types", name, "partitions")
        action = f"read the partitions of {name}"
        return self._api.ask(list[PartitionRange], "GET", target, action, kinds=_MISSING)

    def schemas(self, name: str) -> Sequence[SchemaVersion]:
        """Return all versions of the named event type's schema, the newest first.

        Raises:
            NoEventTypeError: It does not exist.
        """
        found: dict[str, SchemaVersion] = {}  # a version that is added meanwhile shifts the pages
        for offset in itertools.count(0, _SCHEMAS_PER_PAGE):
            page = self._api.ask(
                _SchemaPage,
                "GET",
                path("event-types", name, "schemas"),
                f"list the schemas of {name}",
                query={"offset": offset, "limit": _SCHEMAS_PER_PAGE},
                kinds=_MISSING,
                max_bytes=_MAX_LISTING_BYTES,
            )
            found |= {item.version: item.parsed() for item in page.items}
            if len(page.items) < _SCHEMAS_PER_PAGE:
                break
        return list(found.values())

    def schema(self, name: str, version: str = "latest") -> SchemaVersion:
        """Return one version of the named event type's schema, such as `1.2.0`.

        Raises:
            NoEventTypeError: The latest version is asked for, and the event type does not exist.
            RequestError: Nakadi does not know the event type in that version.
        """
        return self._api.retry(lambda: fetch_schema(self._api, name, version))

    def check_schema(self, name: str, schema: Mapping[str, Any]) -> SchemaCheck:
        """Ask whether a schema could follow the named event type's latest. Nothing is changed.

        Raises:
            NoEventTypeError: It does not exist.
            RequestError: The schema is not valid in the event type's language, JSON Schema or Avro.
        """
        target = path("event-types", name, "schemas", "latest", "compatibility-check")
        action = f"check a schema for {name}"
        body = {"schema": json.dumps(dict(schema))}
        return self._api.ask(SchemaCheck, "POST", target, action, body=body, kinds=_MISSING)

    def add_schema(self, name: str, schema: Mapping[str, Any]) -> SchemaVersion:
        """Make a schema the named event type's latest, unless it is, and return that version.

        Raises:
            NoEventTypeError: It does not exist.
            RequestError: The schema is not valid, or the compatibility mode forbids the change.
        """
        if _canonical((latest := self.schema(name)).schema) == _canonical(dict(schema)):
            return latest
        target, action = path("event-types", name, "schemas"), f"add a schema to {name}"
        self._api.change("POST", target, action, body=_wrapped(schema), kinds=_MISSING)
        return self.schemas(name)[0]  # the listing, unlike the event type, comes from no cache

    def list(self) -> Sequence[EventTypeDefinition]:
        """Return the definitions of all event types."""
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


def fetch_schema(api: Api, name: str, version: str) -> SchemaVersion:
    """Try once to read a version of an event type's schema."""
    return api.ask_once(
        _StoredSchema,
        "GET",
        path("event-types", name, "schemas", version),
        f"read the schema {version} of {name}",
        kinds=_MISSING if version == "latest" else {404: RequestError},
    ).parsed()


def _wrapped(schema: Mapping[str, Any]) -> dict[str, str]:
    language = "avro_schema" if is_avro(schema) else "json_schema"
    return {"type": language, "schema": json.dumps(dict(schema))}


def _overlaid(stored: dict[str, Any], definition: EventTypeDefinition) -> dict[str, Any]:
    """A request body: an event type's JSON, with the definition's fields laid over it."""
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
        body["schema"] = _wrapped(schema)
    if definition.retention is not None:
        retention = {"retention_time": definition.retention // _MILLISECOND}
        body["options"] = (stored.get("options") or {}) | retention
    return body


def _canonical(schema: object) -> str:
    """The schema as text that can be compared. As dicts, a 1 would equal a true."""
    return json.dumps(schema, sort_keys=True)


def _schema(stored: dict[str, Any]) -> Any:
    return _parse_schema(stored["schema"]["schema"])


def _parse_schema(text: str) -> Any:
    try:
        return json.loads(text)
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
