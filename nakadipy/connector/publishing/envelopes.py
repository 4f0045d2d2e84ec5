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
    eid: str | uuid.UUID
    occurred_at: datetime
    partition: str
    partition_compaction_key: str
    parent_eids: Iterable[str | uuid.UUID]
    flow_id: str


def business_event(payload: object, **metadata: Unpack[MetadataOptions]) -> dict[str, Any]:
    """The payload's fields, and metadata. Its `eid` is fixed now, so it can be published twice."""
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
    if operation not in _OPERATIONS:
        raise ValueError(f"the operation must be one of {', '.join(_OPERATIONS)}")
    return {
        "metadata": _metadata(metadata),
        "data_op": _OPERATIONS[operation],
        "data_type": data_type,
        "data": _fields(data),
    }


class Sealed(NamedTuple):
    text: bytes
    eid: str | None


def seal(event: object, *, needs_metadata: bool, compacted: bool) -> Sealed:
    """The event as it is to be sent. Only its metadata is rewritten. Raises `ValueError`."""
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
    try:
        return _decode_members(text)
    except msgspec.DecodeError:
        buffer = bytearray(without_half_pairs(text))
    members = _decode_members(buffer)
    if "metadata" in members:  # which is decoded, and so has to stay mended
        members["metadata"] = members["metadata"].copy()
    buffer[:] = text  # the other values are views of it, and so become what was given
    return members


def metadata_in(members: Mapping[str, msgspec.Raw]) -> dict[str, Any]:
    return _decode_metadata(members.get("metadata", b"null")) or {}


def _publishable(given: dict[str, Any], *, compacted: bool) -> dict[str, Any]:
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
