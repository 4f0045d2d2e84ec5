"""Takes a batch that is published as Avro up to the write. Its events are stored as JSON."""

import functools
import json
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from nakadipy.local.event_types import partitioning
from nakadipy.local.event_types.event_type import EventType, Rules
from nakadipy.local.event_types.publishing import Item
from nakadipy.local.problems import ProblemError
from nakadipy.local.schemas.avro import AvroSchema

_TEXTS = {"type": "array", "items": "string"}
_METADATA = {
    "occurred_at": "long",
    "eid": "string",
    "flow_id": ["null", "string"],
    "received_at": ["null", "long"],
    "version": "string",
    "published_by": ["null", "string"],
    "event_type": "string",
    "partition": ["null", "string"],
    "partition_keys": ["null", _TEXTS],
    "partition_compaction_key": ["null", "string"],
    "parent_eids": ["null", _TEXTS],
    "span_ctx": ["null", "string"],
    "event_owner": ["null", "string"],
}

_schema = functools.lru_cache(maxsize=64)(AvroSchema)


class _CheckFailedError(Exception):
    pass


def prepare(event_type: EventType, body: bytes, *, flow_id: str, now: str) -> list[Item]:
    """Partition and enrich every event of a batch, or refuse the whole batch."""
    rules = event_type.rules
    envelopes = _envelopes_in(body)
    if not envelopes:
        raise ProblemError(500, "events have to be present when publishing")
    items = [Item("", {"metadata": each["metadata"]}, "publishing") for each in envelopes]
    for item, envelope in zip(items, envelopes, strict=True):
        try:
            schema = _schema_for(rules, item.metadata)
            item.partition = _partition_for(rules, event_type.logs, item.metadata)
        except _CheckFailedError as error:
            # As in Nakadi, with the status and the step of a write that may work next time.
            reports = [
                other.report("failed", str(error)) if other is item else other.report("aborted")
                for other in items
            ]
            raise ProblemError(207, str(error), reports) from None
        try:
            record = _schema(schema).streamed(envelope["payload"])
            metadata = _enriched(rules, item, flow_id, now)
        except (ValueError, OverflowError, RecursionError) as error:
            complaint = f"Nakadi would store an event at which it cuts every stream: {error}"
            raise ProblemError(422, complaint) from None
        fields = json.dumps(record, ensure_ascii=False).removesuffix("}")
        compact = json.dumps(metadata, ensure_ascii=False, separators=(",", ":"))
        item.stored = f'{fields}, "metadata":{compact}}}'.encode()
    return items


def _envelopes_in(body: bytes) -> list[dict[str, Any]]:
    for schema in _batch_schemas():
        if body.startswith(schema.header):
            try:
                return list(schema.read(body.removeprefix(schema.header))["events"])
            except ValueError:
                break
    raise ProblemError(400, "Error occurred when parsing avro.")


@functools.cache
def _batch_schemas() -> list[AvroSchema]:
    """The schemas of both of Nakadi's versions of a batch. The first had no `event_owner`."""

    def record(name: str, fields: dict[str, Any]) -> dict[str, Any]:
        listed = [{"name": field, "type": kind} for field, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    schemas = []
    for suffix, count in (("", None), ("V0", -1)):
        metadata = record(f"Metadata{suffix}", dict(list(_METADATA.items())[:count]))
        envelope = record(f"Envelope{suffix}", {"metadata": metadata, "payload": "bytes"})
        batch = record(f"PublishingBatch{suffix}", {"events": {"type": "array", "items": envelope}})
        batch["namespace"] = "org.zalando.nakadi.generated.avro"
        schemas.append(AvroSchema(json.dumps(batch)))
    return schemas


def _schema_for(rules: Rules, metadata: dict[str, Any]) -> str:
    if metadata["event_type"] != rules.definition["name"]:
        raise _CheckFailedError("event type does not match")
    try:
        return str(rules.schema(metadata["version"])["schema"])
    except ProblemError as error:
        raise _CheckFailedError(error.detail) from None


def _partition_for(rules: Rules, ids: Collection[str], metadata: dict[str, Any]) -> str:
    try:
        return partitioning.choose_by_metadata(rules.definition, ids, metadata)
    except partitioning.NoPartitionError as error:
        raise _CheckFailedError(str(error)) from None


def _enriched(rules: Rules, item: Item, flow_id: str, now: str) -> dict[str, Any]:
    metadata = {name: value for name, value in item.metadata.items() if value is not None}
    for name in metadata.keys() & {"occurred_at", "received_at"}:
        moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=metadata[name])
        precision = "milliseconds" if moment.microsecond else "seconds"
        metadata[name] = moment.isoformat(timespec=precision).replace("+00:00", "Z")
    metadata["partition"] = item.partition
    if rules.definition["category"] != "undefined":
        metadata |= {"received_at": now, "published_by": "unauthenticated"}
        metadata["flow_id"] = metadata.get("flow_id") or flow_id
    return metadata
