"""Tells what form of bytes a serde writes, and whether it would misread bytes of an earlier one."""

import dataclasses
import zlib
from collections.abc import Iterator
from typing import Any, cast

import msgspec
import msgspec.inspect
import pydantic

from nakadipy.streams.serdes.checked import innermost
from nakadipy.streams.serdes.contextual import InTopic, context_serde_in
from nakadipy.streams.serdes.differences import fields_of
from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.plain import Bytes, Json, Number, Serde, String, is_model
from nakadipy.streams.serdes.schemas import SchemaSerde
from nakadipy.support.fine_times import types_within
from nakadipy.support.typed_json import mentions_pydantic

FAMILIES = (
    *("your own", "string", "short", "int", "long", "float", "double", "json", "exact"),
    *("avro", "protobuf", "json schema"),
)
"""Serdes of different families never read each other's bytes. The order is a stored format."""

_NUMBERS = {"h": "short", "i": "int", "q": "long", "f": "float", "d": "double"}


def family_of(serde: Serde) -> str:
    core = innermost(serde)
    if isinstance(core, Number):
        return _NUMBERS[core.code]
    if isinstance(core, String | Bytes):
        return "string"
    if isinstance(core, Json | Exact):
        return "json" if isinstance(core, Json) else "exact"
    inner = context_serde_in(core)
    return inner._family if isinstance(inner, SchemaSerde) else "your own"


def has_schema_ids(serde: Serde) -> bool:
    """Whether its bytes depend on a Schema Registry, and so can change while the program stays."""
    return isinstance(context_serde_in(serde), SchemaSerde)


def fields_checksum(serde: Serde) -> int:
    """Changes with the classes that a serde reads and their fields, but not with the order."""
    return zlib.crc32(repr(sorted(_words_of(serde))).encode())


def order_checksum(*serdes: Serde) -> int:
    """Changes with the order of the fields that are stored by position, and so have no names."""
    orders = [
        [field.name for field in part.fields]
        for serde in serdes
        for part in _types_of(serde)
        if isinstance(part, msgspec.inspect.NamedTupleType) or getattr(part, "array_like", False)
    ]
    return zlib.crc32(repr(sorted(orders)).encode())


def with_defaults(value: Any) -> Any:
    """Sets the fields that a decoded dataclass has only as class attributes, and returns it.

    msgspec leaves those unset when it reads, and out when it writes. A constructor sets them.
    """
    pending, seen = [value], set()
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, dict | list | tuple | set | frozenset):
            pending += part.values() if isinstance(part, dict) else part
        elif is_model(type(part)):
            held = fields_of(part)
            pending += held.values()
            if dataclasses.is_dataclass(part) and hasattr(part, "__dict__"):
                vars(part).update(held)
    return value


def renamed_field(serde: Serde, stored: bytes, rewritten: bytes) -> str | None:
    """Returns a field of stored JSON that a serde passes over, while another gets its default.

    `rewritten` is what the serde writes after reading `stored`. A field that is only removed, or
    only added, is no reason for doubt.
    """
    core = innermost(serde)
    if isinstance(core, InTopic) and isinstance(inner := core.serde, SchemaSerde):
        old, new = (inner._as_written(data, core.context()) for data in (stored, rewritten))
        doubtful = (name for name, has_gained in _dropped(old, new) if has_gained)
        return next((name for name in doubtful if name not in inner._former_names()), None)
    if not isinstance(core, Json | Exact):
        return None
    parse = _parsed_exact if isinstance(core, Exact) else msgspec.json.decode
    for dropped, has_gained in _dropped(parse(stored), parse(rewritten)):
        if has_gained or any(map(_hides_defaults, _types_of(core))):
            return dropped
    return None


def _dropped(old: Any, new: Any) -> Iterator[tuple[str, bool]]:
    """Yields each field that is gone, and whether its object has gained another."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, part in old.items():
            if name in new:
                yield from _dropped(part, new[name])
            else:
                yield name, bool(new.keys() - old.keys())
    elif isinstance(old, list) and isinstance(new, list):
        for part, twin in zip(old, new, strict=False):
            yield from _dropped(part, twin)


def _hides_defaults(part: Any) -> bool:
    """Whether a new field of this type would not show in what is written."""
    if isinstance(part, msgspec.inspect.TypedDictType):
        return not all(field.required for field in part.fields)
    return isinstance(part, msgspec.inspect.StructType) and part.cls.__struct_config__.omit_defaults


def _parsed_exact(data: bytes) -> Any:
    def opened(packed: Any) -> Any:
        if not isinstance(packed, list):
            return packed
        return msgspec.json.decode(packed[2]) if packed[0] == "class" else list(map(opened, packed))

    return opened(msgspec.msgpack.decode(data))


def _shapes_of(serde: Serde) -> list[Any]:
    core = innermost(serde)
    if isinstance(core, Exact):
        return list(core._types)
    if has_schema_ids(core):
        core = cast(InTopic, core)
        return [] if core.shape is None else [core.shape]
    return [core.shape] if isinstance(core, Json) and core.shape is not None else []


def _types_of(serde: Serde) -> Iterator[Any]:
    for shape in _shapes_of(serde):
        if mentions_pydantic(shape):
            yield msgspec.inspect.CustomType(shape)
        else:
            yield from types_within(msgspec.inspect.type_info(shape))


def _words_of(serde: Serde) -> Iterator[str]:
    yield type(serde).__name__
    yield type(innermost(serde)).__name__
    if (inner := context_serde_in(serde)) is not None:
        yield type(inner).__name__
    if isinstance(inner, SchemaSerde):
        yield f"{inner._format.text} {inner._format.record_name}"
    if isinstance(innermost(serde), Exact):  # it stores these names
        yield from (shape.__name__ for shape in _shapes_of(serde))
    for part in _types_of(serde):
        yield f"{type(part).__name__} {getattr(part, 'tag', '')} {getattr(part, 'values', '')}"
        for field in getattr(part, "fields", ()):
            yield f"{field.encode_name} {type(field.type).__name__} {field.required}"
        if isinstance(part, msgspec.inspect.EnumType):
            yield from (repr(member.value) for member in part.cls)
        elif isinstance(part, msgspec.inspect.CustomType) and mentions_pydantic(part.cls):
            yield _schema_of(part.cls)


def _schema_of(model: Any) -> str:
    try:
        return repr(pydantic.TypeAdapter(model).json_schema())
    except Exception:  # a model may hold types for which there is no schema
        return repr(list(getattr(model, "model_fields", ())))
