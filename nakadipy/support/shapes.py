"""Describes a type of the user's in one form, whether msgspec or pydantic reads it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import pydantic
from msgspec import inspect

from nakadipy.support.typed_json import mentions_pydantic

ITEMS, VALUES = "[*]", "[...]"
"""The steps to each item of a list, and to each value of a dict. Any other is a field's name."""


class Kind(Enum):
    """How a field reads a JSON value."""

    OTHER = auto()
    TEXT = auto()
    INTEGER = auto()
    LAX_NUMBER = auto()
    """A number, which pydantic also makes of a text."""
    DECIMAL = auto()
    BASE64_BYTES = auto()
    UTF8_BYTES = auto()
    TIME = auto()
    GUESSED_TIME = auto()
    """A time for which pydantic takes a small number as seconds, and others as milliseconds."""
    MILLISECONDS_TIME = auto()


@dataclass(eq=False)
class Shape:
    """A type, which may contain itself. A union has only `choices`."""

    kind: Kind = Kind.OTHER
    inner: list[tuple[str, "Shape"]] = field(default_factory=list)
    choices: list["Shape"] = field(default_factory=list)
    writes_utf8: bool = False
    """Whether it is `bytes` that pydantic does not write as base64."""

    def alternatives(self) -> list["Shape"]:
        """The types that a value here can have."""
        return [leaf for each in self.choices for leaf in each.alternatives()] or [self]

    def within(self) -> Iterator[tuple[str, "Shape"]]:
        """Yield the type and each one that it contains, with a path that leads to it."""
        seen, pending = set(), [("$", self)]
        while pending:
            path, shape = pending.pop()
            if shape not in seen:
                seen.add(shape)
                yield path, shape
                pending += [(path, each) for each in shape.choices]
                pending += [(path + spelt(step), each) for step, each in shape.inner]


def spelt(step: str) -> str:
    """A step as it stands in a path such as `$.lines[*].price`."""
    return step if step in (ITEMS, VALUES) else f".{step}"


@functools.lru_cache(maxsize=256)
def shape_of(cls: Any) -> Shape:
    """The shape of a type for which there is a `json_decoder`."""
    if mentions_pydantic(cls):
        schema: object = pydantic.TypeAdapter(cls).core_schema
        # A model that names an undefined type has none, and reads nothing.
        return _of_pydantic(schema, {}, {}, {}) if isinstance(schema, dict) else Shape()
    return _of_msgspec(inspect.type_info(cls), {})


_MSGSPEC_KINDS: dict[type, Kind] = {
    inspect.StrType: Kind.TEXT,
    inspect.IntType: Kind.INTEGER,
    inspect.DecimalType: Kind.DECIMAL,
    **dict.fromkeys(
        (inspect.BytesType, inspect.ByteArrayType, inspect.MemoryViewType), Kind.BASE64_BYTES
    ),
    **dict.fromkeys((inspect.DateTimeType, inspect.DateType, inspect.TimeType), Kind.TIME),
}


def _of_msgspec(info: Any, known: dict[int, Shape]) -> Shape:
    if id(info) in known:
        return known[id(info)]
    if isinstance(info, inspect.CustomType) and mentions_pydantic(info.cls):
        return shape_of(info.cls)
    shape = known[id(info)] = Shape(_MSGSPEC_KINDS.get(type(info), Kind.OTHER))
    inner = []
    if isinstance(info, inspect.Metadata):
        shape.choices = [_of_msgspec(info.type, known)]
    elif isinstance(info, inspect.UnionType):
        shape.choices = [_of_msgspec(each, known) for each in info.types]
    elif isinstance(info, inspect.CollectionType):
        inner = [(ITEMS, info.item_type)]
    elif isinstance(info, inspect.TupleType):
        inner = [(ITEMS, each) for each in info.item_types]
    elif hasattr(info, "value_type"):
        inner = [(VALUES, info.value_type)]
    elif hasattr(info, "fields"):
        is_array = isinstance(info, inspect.NamedTupleType) or getattr(info, "array_like", False)
        inner = [(ITEMS if is_array else each.encode_name, each.type) for each in info.fields]
    shape.inner = [(step, _of_msgspec(each, known)) for step, each in inner]
    return shape


_USERS_OWN = ("function-before", "function-wrap")


def _of_pydantic(
    part: Any, config: Any, named: dict[str, Any], known: dict[tuple[int, int], Shape]
) -> Shape:
    """The shape of a core schema, under the `config` of the model that it stands in."""
    config = part.get("config", config)
    if (key := (id(part), id(config))) in known:
        return known[key]
    shape = known[key] = Shape(_pydantic_kind(part, config))
    named |= {each["ref"]: each for each in part.get("definitions", ())}
    of = functools.partial(_of_pydantic, config=config, named=named, known=known)
    shape.writes_utf8 = part["type"] == "bytes" and config.get("ser_json_bytes") != "base64"
    shape.inner = _inner(part, of)
    match part["type"]:
        case "function-after" if _is_base64_type(part):
            shape.kind = Kind.BASE64_BYTES
        case "definition-ref":
            shape.choices = [of(named[part["schema_ref"]])]
        case "call":  # a named tuple, in earlier versions of pydantic
            shape.choices = [of(part["arguments_schema"])]
        case "union":
            shape.choices = [of(it[0] if isinstance(it, tuple) else it) for it in part["choices"]]
        case "tagged-union":
            shape.choices = list(map(of, part["choices"].values()))
        case _:
            wrapped = (part.get(name) for name in ("schema", "json_schema", "lax_schema"))
            shape.choices = [of(each) for each in wrapped if each]
    if part["type"] in _USERS_OWN and not any(each.inner for each in shape.alternatives()):
        shape.choices = []  # the field's own validator gets the value first, and may know its form
    return shape


def _inner(part: Any, of: Any) -> list[tuple[str, Shape]]:
    match part:
        case {"type": "model-fields" | "typed-dict"}:
            return _fields(part["fields"], of)
        case {"type": "dataclass-args"}:
            return _fields({each["name"]: each for each in part["fields"]}, of)
        case {"type": "named-tuple", "fields": fields} | {
            "type": "arguments",
            "arguments_schema": fields,
        }:
            return [(step, of(each["schema"])) for each in fields for step in (each["name"], ITEMS)]
        case {"items_schema": items}:
            return [(ITEMS, of(each)) for each in (items if part["type"] == "tuple" else [items])]
        case {"values_schema": values}:
            return [(VALUES, of(values))]
    return []


def _pydantic_kind(part: Any, config: Any) -> Kind:
    is_lax = not part.get("strict", config.get("strict"))
    match part["type"]:
        case "str":
            return Kind.TEXT
        case "int" | "float":
            return Kind.LAX_NUMBER if is_lax else Kind.INTEGER
        case "decimal":
            return Kind.DECIMAL
        case "bytes":
            is_base64 = config.get("val_json_bytes") == "base64"
            return Kind.BASE64_BYTES if is_base64 else Kind.UTF8_BYTES
        case "datetime" | "date" if is_lax:
            units = {"infer": Kind.GUESSED_TIME, "milliseconds": Kind.MILLISECONDS_TIME}
            return units.get(config.get("val_temporal_unit", "infer"), Kind.TIME)
        case "datetime" | "date" | "time" | "timedelta":
            return Kind.TIME
    return Kind.OTHER


def _fields(fields: dict[str, Any], of: Any) -> list[tuple[str, Shape]]:
    """Each field under its name, and under each alias, which may be a path."""
    inner = []
    for name, each in fields.items():
        alias = each.get("validation_alias", name)
        paths = [[alias]] if isinstance(alias, str) else alias
        for first, *rest in [[name], *(paths if isinstance(paths[0], list) else [paths])]:
            shape = of(each["schema"])
            for step in reversed(rest):
                shape = Shape(inner=[(step if isinstance(step, str) else ITEMS, shape)])
            inner.append((first, shape))
    return inner


def _is_base64_type(part: Any) -> bool:
    """Whether it is pydantic's `Base64Bytes` or the like, which needs no configuration."""
    owner = getattr(part["function"].get("function"), "__self__", None)
    return isinstance(owner, pydantic.EncodedBytes)
