"""Gives an event the metadata that Nakadi asks for, and takes away what it refuses."""

import functools
import uuid
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import msgspec

from nakadipy.connector.avro.misreading import BASE64_ADVICE
from nakadipy.connector.avro.span_ctx import context_of
from nakadipy.connector.publishing.follow_ups import FollowUps
from nakadipy.monitoring.tracing import current_span_ctx
from nakadipy.support.numpy_scalars import plain_scalar
from nakadipy.support.shapes import shape_of
from nakadipy.support.text import without_half_pairs
from nakadipy.support.typed_json import mentions_pydantic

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


class _HelperMetadata(dict[str, Any]):
    """The metadata that `business_event` or `data_change_event` made, with notes for `seal`."""

    random_eid: str | None = None
    """An eid that nobody chose, so that `publish(caused_by=)` may derive one."""
    unfit_for_avro: str | None = None
    """Why the payload must not go to an Avro event type."""


def business_event(
    payload: object, *, caused_by: object = None, **metadata: Unpack[MetadataOptions]
) -> dict[str, Any]:
    """Build an event for a `business` event type: the payload's fields and `metadata`.

    The event gets its `eid` here, so consumers can recognize it if it is published twice.

    Args:
        payload: A dict, dataclass, msgspec Struct or pydantic model.
        caused_by: The consumed event from which this one follows, as for `Publisher.publish`.
        **metadata: Any of `eid`, `occurred_at`, `partition`, `partition_compaction_key`,
            `parent_eids` and `flow_id`. By default `eid` is random, and `occurred_at` is now.

    Raises:
        ValueError: The payload has `metadata` already, `occurred_at` has no time zone, or the
            cause has no metadata.
        TypeError: The payload cannot be written as a JSON object, a keyword is unknown, or
            `parent_eids` is a single id.

    Example:
        from nakadipy import business_event

        event = business_event({"order": "A-17"}, flow_id="checkout-4711")
        print(event["metadata"]["eid"])
    """
    classes: set[type] = set()
    fields = _fields(payload, classes)
    if fields.pop("metadata", None) is not None:
        raise ValueError("the payload has metadata already; publish it as it is")
    return {"metadata": _metadata(metadata, caused_by, fields, classes)} | fields


def data_change_event(
    operation: Literal["create", "update", "delete", "snapshot"],
    data_type: str,
    data: object,
    *,
    caused_by: object = None,
    **metadata: Unpack[MetadataOptions],
) -> dict[str, Any]:
    """Build an event for a `data` event type, which reports a change of one entity.

    Args:
        operation: What happened to the entity: `create`, `update`, `delete` or `snapshot`.
        data_type: The name of the entity's kind, such as `shop.customer`.
        data: The entity, as a dict, dataclass, msgspec Struct or pydantic model.
        caused_by: As for `business_event`.
        **metadata: As for `business_event`.

    Raises:
        ValueError: The operation is unknown, `occurred_at` has no time zone, or the cause has no
            metadata.
        TypeError: The data cannot be written as a JSON object, a keyword is unknown, or
            `parent_eids` is a single id.

    Example:
        from nakadipy import data_change_event

        event = data_change_event("update", "shop.customer", {"id": 7, "city": "Berlin"})
        print(event["data_op"])
    """
    if operation not in _OPERATIONS:
        raise ValueError(f"the operation must be one of {', '.join(_OPERATIONS)}")
    classes: set[type] = set()
    fields = {
        "data_op": _OPERATIONS[operation],
        "data_type": data_type,
        "data": _fields(data, classes),
    }
    return {"metadata": _metadata(metadata, caused_by, fields, classes)} | fields


class Sealed(NamedTuple):
    """An event's JSON as it is sent, and its eid, which is None if it needs no metadata."""

    text: bytes
    eid: str | None


def seal(
    event: object,
    *,
    needs_metadata: bool,
    compacted: bool,
    omit_none: bool = False,
    follow_ups: FollowUps | None = None,
    for_avro: bool = False,
) -> Sealed:
    """Encode an event for sending. Only its metadata is rewritten.

    Args:
        event: The event, as an object or as JSON bytes.
        needs_metadata: Whether the event type's category requires `metadata`.
        compacted: Whether the event type is compacted, and so wants a compaction key.
        omit_none: Whether to leave out the fields that are None, unless the event is bytes.
        follow_ups: Ties the event to its cause, for which it gets metadata in any category.
        for_avro: Whether the event is to be encoded as Avro, whose metadata has more fields.

    Raises:
        ValueError: The event or its metadata is not a JSON object, or it is for Avro and has a
            pydantic model that does not write its bytes as base64.
    """
    try:
        text = _json_of(event, omit_none, for_avro)
        # msgspec does not look into raw values, and Nakadi would store U+FFFD for a bad byte.
        text.decode()
        members = members_of(text)
        if not needs_metadata and follow_ups is None:
            return Sealed(text, None)
        given = metadata_in(members)
    except (TypeError, msgspec.MsgspecError, RecursionError, OverflowError, UnicodeError) as error:
        raise ValueError(f"it or its metadata is not a JSON object: {error}") from None
    metadata = _publishable(given, compacted=compacted)
    if given.get("version") is not None:
        _leave_source(metadata, given["version"], for_avro)
    if follow_ups is not None:
        if "received_at" in given or given.get("eid") == follow_ups.cause_eid:
            # A consumed event that is passed on becomes a new one, with a descent of its own.
            for name in ("eid", "parent_eids", "flow_id"):
                metadata.pop(name, None)
        elif _has_random_eid(event):
            del metadata["eid"]
        follow_ups.mark(metadata, members)
    if "eid" not in metadata:
        metadata["eid"] = str(uuid.uuid4())
    return Sealed(_encode(members | {"metadata": metadata}), str(metadata["eid"]))


def _json_of(event: object, omit_none: bool, for_avro: bool) -> bytes:
    if isinstance(event, bytes | bytearray):
        return bytes(event)
    if for_avro:
        _refuse(getattr(_metadata_of(event), "unfit_for_avro", None))
        return _encode_for_avro(event)
    return _without_nulls(_encode(event)) if omit_none else _encode(event)


def _leave_source(metadata: dict[str, Any], version: object, for_avro: bool) -> None:
    """Fit the metadata of a consumed event, which may have been Avro, to where it goes now."""
    metadata.pop("partition_keys", None)
    if for_avro:
        metadata["version"] = version  # tells the encoder that the event was consumed
        return
    metadata.pop("event_owner", None)
    if isinstance(text := metadata.get("span_ctx"), str):
        metadata["span_ctx"] = context_of(text)


def _metadata_of(event: object) -> object:
    return event.get("metadata") if isinstance(event, dict) else None


def _has_random_eid(event: object) -> bool:
    metadata = _metadata_of(event)
    if not isinstance(metadata, _HelperMetadata) or metadata.random_eid is None:
        return False
    return metadata.get("eid") == metadata.random_eid


@functools.lru_cache(maxsize=256)
def unfit_for_avro(cls: type) -> str | None:
    """The complaint about a model that writes bytes as text, which would be taken for base64."""
    for path, shape in shape_of(cls).within() if mentions_pydantic(cls) else ():
        if shape.writes_utf8:
            return f"{cls.__name__} would miswrite the bytes at `{path}` for Avro; {BASE64_ADVICE}"
    return None


def _refuse(complaint: str | None) -> None:
    if complaint is not None:
        raise ValueError(complaint)


def _plain_for_avro(value: Any) -> Any:
    _refuse(unfit_for_avro(value.__class__))
    return _plain(value)


def _without_nulls(text: bytes) -> bytes:
    """The JSON without the members that are null, at any depth. An array keeps its length."""
    if b"null" not in text or not text.startswith((b"{", b"[")):
        return text
    if text.startswith(b"["):
        return _encode([msgspec.Raw(_without_nulls(bytes(item))) for item in _decode_items(text)])
    values = ((name, bytes(value)) for name, value in _decode_members(text).items())
    return _encode(
        {name: msgspec.Raw(_without_nulls(value)) for name, value in values if value != b"null"}
    )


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
    """The metadata with `occurred_at` filled in, and without what only Nakadi may set.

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
    if "occurred_at" not in metadata:
        metadata["occurred_at"] = datetime.now(UTC)
    return metadata


def _metadata(
    options: MetadataOptions, cause: object, payload: dict[str, Any], classes: set[type]
) -> dict[str, Any]:
    given: dict[str, Any] = dict(options)
    if unknown := given.keys() - MetadataOptions.__annotations__.keys():
        raise TypeError(
            f"{min(unknown)} is not one of {', '.join(MetadataOptions.__annotations__)}"
        )
    if isinstance(moment := given.get("occurred_at"), datetime) and moment.utcoffset() is None:
        raise ValueError("occurred_at needs a time zone, as in datetime.now(UTC)")
    if isinstance(given.get("parent_eids"), str | uuid.UUID):
        raise TypeError("parent_eids takes several ids; for a single one, pass [eid]")
    if given.get("parent_eids") is not None:
        given["parent_eids"] = list(given["parent_eids"])
    if given.get("partition") is not None:
        given["partition"] = str(given["partition"])
    metadata = _HelperMetadata(_fields(_publishable(given, compacted=True), set()))
    metadata.unfit_for_avro = next(filter(None, map(unfit_for_avro, classes)), None)
    if cause is not None:
        FollowUps(cause).mark(metadata, _decode_members(_encode(payload)))
    elif "eid" not in metadata:
        metadata["eid"] = metadata.random_eid = str(uuid.uuid4())
    if metadata.random_eid is None and metadata.unfit_for_avro is None:
        return dict(metadata)  # there is no note for `seal`
    return metadata


def _fields(payload: object, classes: set[type]) -> dict[str, Any]:
    """The payload as JSON's values. The classes that msgspec cannot write go into `classes`."""
    plain = functools.partial(_plain_noting, classes)
    fields = msgspec.to_builtins(payload, builtin_types=[Decimal], enc_hook=plain)
    if not isinstance(fields, dict):
        raise TypeError(f"a {type(payload).__name__} has no fields; give a dict or a dataclass")
    return fields


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, float):  # msgspec refuses a subclass, such as a `LongNumber`
        return float(value)
    if (plain := plain_scalar(value)) is not value:
        return plain
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def _plain_noting(classes: set[type], value: object) -> Any:
    classes.add(type(value))
    return _plain(value)


def event_encoder(
    order: Literal["deterministic"] | None = None, classes: set[type] | None = None
) -> Callable[[Any], bytes]:
    """A function that writes JSON as events are sent, with a Decimal as a number.

    It adds the classes that msgspec cannot write by itself to `classes`, if that is given.
    """
    plain = _plain if classes is None else functools.partial(_plain_noting, classes)
    return msgspec.json.Encoder(enc_hook=plain, decimal_format="number", order=order).encode


_encode = event_encoder()
_encode_for_avro = msgspec.json.Encoder(enc_hook=_plain_for_avro, decimal_format="number").encode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_metadata = msgspec.json.Decoder(dict[str, Any] | None).decode
