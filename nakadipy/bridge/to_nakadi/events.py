"""Makes a record into an event that is the same however often it is published."""

import uuid
from datetime import UTC, datetime, timedelta

import msgspec

from nakadipy.connector.publishing.envelopes import members_of, metadata_in
from nakadipy.kafka.messages import Message
from nakadipy.resources import EventTypeDefinition, is_compacted

_EPOCH = datetime.fromtimestamp(0, UTC)
_NAMESPACE = uuid.UUID("7c1f0d52-6a3b-4c0e-9d57-2f4e8b1a6c93")


def as_event(
    message: Message,
    topic_id: str,
    definition: EventTypeDefinition,
    *,
    needs_metadata: bool,
    is_derived: bool,
) -> bytes:
    """Returns a record's value as an event, with the metadata that it lacks.

    What is no JSON object stays as it is, for the publisher to reject.

    If it `is_derived`, the eid of a consumed event becomes its parent: several results may stem
    from that one event, and readers would take them for duplicates.
    """
    assert message.value is not None
    if not needs_metadata:
        return message.value
    try:
        members = members_of(message.value)
        given = metadata_in(members)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return message.value
    metadata = {name: value for name, value in given.items() if value is not None}
    if is_derived and "received_at" in metadata and "eid" in metadata:
        metadata["parent_eids"] = [metadata.pop("eid")]
    place = f"{topic_id} {message.partition} {message.offset}"
    metadata.setdefault("eid", uuid.uuid5(_NAMESPACE, place))
    if 0 <= message.timestamp_ms < 253_402_300_800_000:  # the year 10000
        metadata.setdefault("occurred_at", _EPOCH + timedelta(milliseconds=message.timestamp_ms))
    if is_compacted(definition) and message.key is not None:
        metadata.setdefault("partition_compaction_key", _as_text(message.key))
    return msgspec.json.encode({**members, "metadata": metadata})


def _as_text(key: bytes) -> str:
    try:
        text = key.decode()
    except UnicodeError:
        return key.hex()
    return text if text.isprintable() else key.hex()
