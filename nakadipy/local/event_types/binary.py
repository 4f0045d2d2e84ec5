"""Takes a batch that is published as Avro up to the write. Its events are stored as JSON."""

import functools
import json
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from nakadipy.local.event_types import partitioning
from nakadipy.local.event_types.event_type import EventType, Rules
from nakadipy.local.event_types.publishing import Item, run_step
from nakadipy.local.json_text import BEFORE_AVRO_METADATA, UNREADABLE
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

_CALENDAR_CYCLE_MS = 146_097 * 86_400_000
"""The calendar repeats every 400 years."""

_schema = functools.lru_cache(maxsize=64)(AvroSchema)


def prepare(event_type: EventType, body: bytes, *, flow_id: str, now: str) -> list[Item]:
    """Partition and enrich every event of a batch, or refuse the whole batch."""
    rules = event_type.rules
    envelopes = _envelopes_in(body)
    if not envelopes:
        raise ProblemError(500, "events have to be present when publishing")
    items = [
        Item("", {"metadata": each["metadata"]}, "publishing", each["metadata"]["partition"])
        for each in envelopes
    ]
    # Nakadi reports these faults with the step and the status of a write that may work next time.
    run_step("publishing", items, lambda item: _check_version(rules, item.metadata), status=207)
    run_step(
        "publishing",
        items,
        lambda item: _choose_partition(rules, event_type.logs, item),
        status=207,
    )
    for item, envelope in zip(items, envelopes, strict=True):
        item.stored = _streamed(
            rules.schema(item.metadata["version"]),
            envelope["payload"].encode("latin-1"),
            _enriched(rules, item, flow_id, now),
        )
    return items


def _streamed(schema: dict[str, Any], payload: bytes, metadata: dict[str, Any]) -> bytes:
    """Return the event as JSON, or `UNREADABLE` if the payload does not fit the schema.

    Nakadi first looks at a payload when it streams it, so a bad one is no reason to refuse.
    """
    if schema["type"] != "avro_schema":
        return UNREADABLE
    try:
        record = _schema(schema["schema"]).record(payload)
        fields = json.dumps(record, ensure_ascii=False).removesuffix("}")
    except (ValueError, RecursionError):
        return UNREADABLE
    compact = json.dumps(metadata, ensure_ascii=False, separators=(",", ":"))
    return b"%b%b%b}" % (fields.encode(), BEFORE_AVRO_METADATA, compact.encode())


def _envelopes_in(body: bytes) -> list[dict[str, Any]]:
    for schema in _batch_schemas():
        if body.startswith(schema.header):
            try:
                return list(schema.record(body)["events"])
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
    without_owner = {name: kind for name, kind in _METADATA.items() if name != "event_owner"}
    for suffix, fields in (("", _METADATA), ("V0", without_owner)):
        metadata = record(f"Metadata{suffix}", fields)
        envelope = record(f"Envelope{suffix}", {"metadata": metadata, "payload": "bytes"})
        batch = record(f"PublishingBatch{suffix}", {"events": {"type": "array", "items": envelope}})
        batch["namespace"] = "org.zalando.nakadi.generated.avro"
        schemas.append(AvroSchema(json.dumps(batch)))
    return schemas


def _check_version(rules: Rules, metadata: dict[str, Any]) -> str | None:
    if metadata["event_type"] != rules.definition["name"]:
        return "event type does not match"
    try:
        rules.schema(metadata["version"])
    except ProblemError as error:
        return error.detail
    return None


def _choose_partition(rules: Rules, ids: Collection[str], item: Item) -> str | None:
    try:
        item.partition = partitioning.choose_by_metadata(rules.definition, ids, item.metadata)
    except partitioning.NoPartitionError as error:
        return str(error)
    return None


def _enriched(rules: Rules, item: Item, flow_id: str, now: str) -> dict[str, Any]:
    metadata = {name: value for name, value in item.metadata.items() if value is not None}
    for name in metadata.keys() & {"occurred_at", "received_at"}:
        metadata[name] = _instant(metadata[name])
    metadata["partition"] = item.partition
    if rules.definition["category"] != "undefined":
        metadata |= {"received_at": now, "published_by": "unauthenticated"}
        metadata["flow_id"] = metadata.get("flow_id") or flow_id
    return metadata


def _instant(time_ms: int) -> str:
    """Write a time as Java does, also in the years that Python lacks: a wrong unit leads there."""
    cycles, rest_ms = divmod(time_ms, _CALENDAR_CYCLE_MS)
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=rest_ms)
    year = moment.year + 400 * cycles
    text = moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")
    year_text = f"{year:04d}" if 0 <= year <= 9999 else f"{year:+05d}"
    return year_text + text[4:].replace("+00:00", "Z")
