"""Publishes events to an Avro event type, with a result for each as Nakadi gives for JSON."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec

from nakadipy.connector.admin.event_types import EventTypes
from nakadipy.connector.admin.key_fields import key_paths
from nakadipy.connector.avro.schemas import SINGLE_OBJECT_MARK, AvroSchema, is_avro
from nakadipy.connector.avro.span_ctx import text_of
from nakadipy.connector.avro.writing import Checker, MisfitError, UndecodedError
from nakadipy.connector.http.api import Api
from nakadipy.connector.publishing.posting import post_events
from nakadipy.errors import SettingsError
from nakadipy.model import PublishResult
from nakadipy.resources import EventTypeDefinition, SchemaVersion, is_compacted
from nakadipy.support.text import printable

# Nakadi's limit for a JSON event. It has none for Avro, but fails for ever on what Kafka refuses.
_MAX_EVENT_BYTES = 999_000
# Nakadi reports every failure of a binary batch under the step `publishing`, which means "retry".
_STEPS_BY_DETAIL = {"Failed to resolve partition": "partitioning", "Access on ": "validating"}
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def _record(name: str, **fields: Any) -> dict[str, Any]:
    """A record of Nakadi's own. Each of its unions is a field that may be left out."""
    return {
        "type": "record",
        "name": f"org.zalando.nakadi.generated.avro.{name}",
        "fields": [
            {"name": field, "type": kind} | ({"default": None} if isinstance(kind, list) else {})
            for field, kind in fields.items()
        ],
    }


# Nakadi knows a batch by its fingerprint, so the names and their order must stay.
_TIME = {"type": "long", "logicalType": "timestamp-millis"}
_EID = {"type": "string", "logicalType": "uuid"}
_TEXT_OR_NULL = ["null", "string"]
_METADATA = _record(
    "Metadata",
    occurred_at=_TIME,
    eid=_EID,
    flow_id=_TEXT_OR_NULL,
    received_at=["null", _TIME],
    version="string",
    published_by=_TEXT_OR_NULL,
    event_type="string",
    partition=_TEXT_OR_NULL,
    partition_keys=["null", {"type": "array", "items": "string"}],
    partition_compaction_key=_TEXT_OR_NULL,
    parent_eids=["null", {"type": "array", "items": _EID}],
    span_ctx=_TEXT_OR_NULL,
    event_owner=_TEXT_OR_NULL,
)
_ENVELOPE = _record("Envelope", metadata=_METADATA, payload="bytes")
_BATCH = _record("PublishingBatch", events={"type": "array", "items": _ENVELOPE})


class AvroSender:
    """Checks, encodes and sends the batches of one event type. Threads may share it.

    Args:
        schema: The version to write with.
        follows_latest: Whether to look for a newer version when an event does not fit.

    Raises:
        SettingsError: fastavro is missing, or events of this schema could not be streamed.
    """

    def __init__(
        self, api: Api, definition: EventTypeDefinition, schema: SchemaVersion, follows_latest: bool
    ) -> None:
        self._api = api
        self._definition = definition
        self._follows_latest = follows_latest
        self._key_paths = key_paths(definition) if definition.partition_strategy == "hash" else ()
        self._batch = AvroSchema(_BATCH, "the schema of a batch")
        self._metadata = Checker(AvroSchema(_METADATA, "the schema of the metadata"))
        self._versions = {schema.version: self._parsed(schema)}  # the newest first

    @classmethod
    def choose(
        cls, api: Api, definition: EventTypeDefinition, version: str | None
    ) -> "AvroSender | None":
        """The sender for an event type, or None if its events go as JSON."""
        name, event_types = definition.name, EventTypes(api)
        if version is not None:
            return cls(api, definition, event_types.schema(name, version), version == "latest")
        if not is_avro(definition.schema):
            return None
        # Not the definition's own schema: only Nakadi can say which version that is.
        versions = event_types.schemas(name)
        # An event type that began with JSON still takes it, and its readers may count on that.
        if not all(is_avro(each.schema) for each in versions):
            return None
        return cls(api, definition, versions[0], follows_latest=True)

    def send(self, events: Sequence[bytes], *, compress: bool) -> list[PublishResult]:
        """Try once to publish the events. If one does not fit, none is sent."""
        envelopes = []
        try:
            for event in events:
                envelopes.append(self._first_that_fits(event))
        except MisfitError as error:
            results = [PublishResult("aborted")] * len(events)
            results[len(envelopes)] = PublishResult("failed", "validating", printable(str(error)))
            return results
        body = self._batch.header + self._batch.to_bytes({"events": envelopes})
        results = post_events(self._api, self._definition.name, body, len(events), compress)
        return list(map(_with_true_step, results))

    def _first_that_fits(self, event: bytes) -> dict[str, Any]:
        """The event's envelope, written with the newest known version of the schema that it fits.

        The earlier versions stay in use. Otherwise a bad event, which brings in the latest version,
        could make all the good events that follow it fail.
        """
        known, misfits = self._versions, []
        for version, schema in known.items():
            try:
                return self._envelope(event, version, schema)
            except MisfitError as error:
                misfits.append(error)
        if self._follows_latest:
            latest = EventTypes(self._api).schema(self._definition.name)
            if latest.version not in known:
                self._versions = {latest.version: self._parsed(latest)} | known
                return self._first_that_fits(event)
        raise misfits[0]

    def _parsed(self, stored: SchemaVersion) -> AvroSchema:
        subject = f"version {stored.version} of the schema of {self._definition.name}"
        if not is_avro(stored.schema):
            raise SettingsError([f"{subject} is no Avro record; leave out schema_version"])
        # Nakadi appends `metadata` to the record's JSON, with a comma before it.
        names = [field["name"] for field in stored.schema["fields"]]
        if not names or "metadata" in names:
            raise SettingsError(
                [f"Nakadi cannot stream {subject}; give it a field, and none named metadata"]
            )
        return AvroSchema(stored.schema, subject)

    def _envelope(self, text: bytes, version: str, schema: AvroSchema) -> dict[str, Any]:
        try:
            event = _decode(text)
            given = event.pop("metadata")
            # Sealing leaves `version` in, as the sign that the event was consumed.
            is_doubtful = "version" in given and not self._api.settings.decode_avro
            payload = schema.to_bytes(Checker(schema, may_be_undecoded=is_doubtful).record(event))
        except (msgspec.MsgspecError, RecursionError, ArithmeticError, UnicodeError) as error:
            raise MisfitError(f"it cannot be written as Avro: {type(error).__name__}") from None
        except UndecodedError as error:
            raise SettingsError(
                [
                    f"a consumed event has text at `{error}`, which may be an undecoded Avro "
                    "value; set NAKADION_DECODE_AVRO=true where it is consumed, and here"
                ]
            ) from None
        # Nakadi looks at the first two bytes for the mark of a header. It would cut every stream
        # at a payload that is empty, or starts with that mark by chance, as the number -98 does.
        if SINGLE_OBJECT_MARK.startswith(payload[:2]):
            payload = schema.header + payload
        metadata = self._checked_metadata(given | {"version": version}, event)
        if (size := len(payload) + len(msgspec.json.encode(given))) > _MAX_EVENT_BYTES:
            raise MisfitError(f"it has {size:,} bytes, and the limit is {_MAX_EVENT_BYTES:,}")
        return {"metadata": metadata, "payload": payload}

    def _checked_metadata(self, metadata: dict[str, Any], event: dict[str, Any]) -> Any:
        metadata["event_type"] = self._definition.name
        if isinstance(context := metadata.get("span_ctx"), dict):
            metadata["span_ctx"] = text_of(context)
        if self._key_paths and not metadata.get("partition_keys"):
            metadata["partition_keys"] = [_key_text(event, path) for path in self._key_paths]
        if is_compacted(self._definition) and "partition_compaction_key" not in metadata:
            raise MisfitError("a compacted event type needs `$.metadata.partition_compaction_key`")
        return self._metadata.record(metadata, "$.metadata")


def _key_text(value: Any, path: Sequence[str]) -> str:
    """A key as Nakadi takes it from a JSON event, so that a deletion finds the same partition."""
    try:
        for name in path:
            value = value[name]
    except (KeyError, TypeError):
        raise MisfitError(f"the key field `$.{'.'.join(path)}` is missing") from None
    return str(value) if isinstance(value, str | Decimal) else msgspec.json.encode(value).decode()


def _with_true_step(result: PublishResult) -> PublishResult:
    for start, step in _STEPS_BY_DETAIL.items():
        if (result.detail or "").startswith(start):
            return PublishResult(result.status, step, result.detail)
    return result
