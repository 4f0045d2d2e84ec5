"""Gives an event the metadata that Nakadi asks for, and takes away what it refuses."""

import uuid
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import msgspec

from nakadipy.monitoring.tracing import current_span_ctx
from nakadipy.support.text import without_half_pairs

_SET_BY_NAKADI = ("received_at", "version", "published_by", "event_type")
_OPERATIONS = {"create": "C", "update": "U", "delete": "D", "snapshot": "S"}


class MetadataOptions(TypedDict, total=False):
    """The fields of `metadata` that `business_event` and `data_change_event` take."""

    eid: str | uuid.UUID
    occurred_at: datetime
    partition: str
    partition_compaction_key: str
    parent_eids: Iterable[str | uuid.UUID]
    flow_id: str


def business_event(payload: object, **metadata: Unpack[MetadataOptions]) -> dict[str, Any]:
    """Build an event for a `business` event type: the payload's fields and `metadata`.

    The event gets its `eid` here, so consumers can recognize it if it is published twice.

    Args:
        payload: A dict, dataclass, msgspec Struct or pydantic model.
        **metadata: Any of `eid`, `occurred_at`, `partition`, `partition_compaction_key`,
            `parent_eids` and `flow_id`. By default `eid` is random, and `occurred_at` is now.

    Raises:
        ValueError: The payload has `metadata` already, or `occurred_at` has no time zone.
        TypeError: The payload cannot be written as a JSON object, or a keyword is unknown.

    Example:
        from nakadipy import business_event

        event = business_event({"order": "A-17"}, flow_id="checkout-4711")
        print(event["metadata"]["eid"])
    """
    fields = _fields(payload)
    if "metadata" in fields:
        raise ValueError("the payload has metadata already; publish it as it is")
    return {"metadata": _metadata(metadata)} | fields


def data_change_event(
    operation: Literal["create", "update", "delete", "snapshot"],
    data_type: str,
    data: object,
    **metadata: Unpack[MetadataOptions],
) -> dict[str, Any]:
    """Build an event for a `data` event type, which reports a change of one entity.

    Args:
        operation: What happened to the entity: `create`, `update`, `delete` or `snapshot`.
        data_type: The name of the entity's kind, such as `shop.customer`.
        data: The entity, as a dict, dataclass, msgspec Struct or pydantic model.
        **metadata: As for `business_event`.

    Raises:
        ValueError: The operation is unknown, or `occurred_at` has no time zone.
        TypeError: The data cannot be written as a JSON object, or a keyword is unknown.

    Example:
        from nakadipy import data_change_event

        event = data_change_event("update", "shop.customer", {"id": 7, "city": "Berlin"})
        print(event["data_op"])
    """
    if operation not in _OPERATIONS:
        raise ValueError(f"the operation must be one of {', '.join(_OPERATIONS)}")
    return {
        "metadata": _metadata(metadata),
        "data_op": _OPERATIONS[operation],
        "data_type": data_type,
        "data": _fields(data),
    }


class Sealed(NamedTuple):
    """An event's JSON as it is sent, and its eid, which is None if it needs no metadata."""

    text: bytes
    eid: str | None


def seal(event: object, *, needs_metadata: bool, compacted: bool) -> Sealed:
    """Encode an event for sending. Only its metadata is rewritten.

    Args:
        event: The event, as an object or as JSON bytes.
        needs_metadata: Whether the event type's category requires `metadata`.
        compacted: Whether the event type is compacted, and so wants a compaction key.

    Raises:
        ValueError: The event or its metadata is not a JSON object.
    """
    try:
        text = bytes(event) if isinstance(event, bytes | bytearray) else _encode(event)
        # msgspec does not look into raw values, and Nakadi would store U+FFFD for a bad byte.
        text.decode()
        members = members_of(text)
        if not needs_metadata:
            return Sealed(text, None)
        given = metadata_in(members)
    except (TypeError, msgspec.MsgspecError, RecursionError, OverflowError, UnicodeError) as error:
        raise ValueError(f"it is not a JSON object, or its metadata is none: {error}") from None
    metadata = _publishable(given, compacted=compacted)
    return Sealed(_encode(members | {"metadata": metadata}), str(metadata["eid"]))


def members_of(text: bytes) -> dict[str, msgspec.Raw]:
    """The top-level members of a JSON object, each with its value's exact bytes.

    msgspec refuses half a surrogate pair, which Nakadi accepts. Such a text is parsed from a mended
    copy of the same length, into which the original bytes are then put back.
    """
    try:
        return _decode_members(text)
    except msgspec.DecodeError:
        buffer = bytearray(without_half_pairs(text))
    members = _decode_members(buffer)
    if "metadata" in members:  # it will be decoded, so it must stay mended
        members["metadata"] = members["metadata"].copy()
    buffer[:] = text  # the other values are views of the buffer, and so get their original bytes
    return members


def metadata_in(members: Mapping[str, msgspec.Raw]) -> dict[str, Any]:
    """The decoded `metadata` among an event's members, or an empty dict."""
    return _decode_metadata(members.get("metadata", b"null")) or {}


def _publishable(given: dict[str, Any], *, compacted: bool) -> dict[str, Any]:
    """The metadata with what Nakadi requires filled in, and without what only Nakadi may set.

    Metadata that has `received_at` belongs to an event that was consumed, and is published again.
    """
    metadata = {name: value for name, value in given.items() if value is not None}
    if "received_at" in metadata and not compacted:  # the key belonged to the type it came from
        metadata.pop("partition_compaction_key", None)
    # A consumed event's context is its first producer's, and this is a new step of the trace.
    if ("span_ctx" not in metadata or "received_at" in metadata) and (span := current_span_ctx()):
        metadata["span_ctx"] = span
    for name in _SET_BY_NAKADI:
        metadata.pop(name, None)
    if "eid" not in metadata:
        metadata["eid"] = str(uuid.uuid4())
    if "occurred_at" not in metadata:
        metadata["occurred_at"] = datetime.now(UTC)
    return metadata


def _metadata(options: MetadataOptions) -> dict[str, Any]:
    given: dict[str, Any] = dict(options)
    if unknown := given.keys() - MetadataOptions.__annotations__.keys():
        raise TypeError(
            f"{min(unknown)} is not one of {', '.join(MetadataOptions.__annotations__)}"
        )
    if isinstance(moment := given.get("occurred_at"), datetime) and moment.utcoffset() is None:
        raise ValueError("occurred_at needs a time zone, as in datetime.now(UTC)")
    if given.get("parent_eids") is not None:
        given["parent_eids"] = list(given["parent_eids"])
    if given.get("partition") is not None:
        given["partition"] = str(given["partition"])
    return _fields(_publishable(given, compacted=True))


def _fields(payload: object) -> dict[str, Any]:
    fields = msgspec.to_builtins(payload, builtin_types=[Decimal], enc_hook=_plain)
    if not isinstance(fields, dict):
        raise TypeError(f"a {type(payload).__name__} has no fields; give a dict or a dataclass")
    return fields


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_metadata = msgspec.json.Decoder(dict[str, Any] | None).decode
