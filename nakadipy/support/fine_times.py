"""Cuts times in JSON to microseconds, where msgspec would round them up.

Rounding carries: the last nanosecond of a year becomes the next year, a `time` wraps round to
midnight, and the last moment of 9999 overflows. Only values that the type reads as times are cut,
so the same text in a `str` field stays whole.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, inspect

# It starts with a literal, and one that is rare in JSON, so that searching for it is quick.
_ROUNDS_UP = re.compile(rb"\.(?<=\d:\d\d\.)(\d{6})[5-9]\d*")
_TIMES = (inspect.DateTimeType, inspect.TimeType)

_encode = msgspec.json.encode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode

_Cut = Callable[[bytes], bytes]


def cutting_times(decode: Callable[[Any], Any], shape: inspect.Type) -> Callable[[Any], Any]:
    """The decoder of `shape`, made to cut times. It is unchanged if the shape has none."""
    if not _has_times(shape):
        return decode
    cut, search = _cutter(shape, {}), _ROUNDS_UP.search
    return lambda data: decode(cut(bytes(data).lstrip()) if search(data) else data)


def types_within(shape: inspect.Type) -> Iterator[inspect.Type]:
    """Yield the type, and each one that it contains at any depth."""
    seen, pending = {id(shape)}, [shape]
    while pending:
        yield (current := pending.pop())
        for part in _parts(current):
            if id(part) not in seen:
                seen.add(id(part))
                pending.append(part)


def _parts(shape: inspect.Type) -> list[inspect.Type]:
    single = [
        getattr(shape, name, None) for name in ("type", "item_type", "key_type", "value_type")
    ]
    several = [*getattr(shape, "types", ()), *getattr(shape, "item_types", ())]
    fields = [field.type for field in getattr(shape, "fields", ())]
    return [part for part in single if part is not None] + several + fields


def _has_times(shape: inspect.Type) -> bool:
    return any(isinstance(part, _TIMES) for part in types_within(shape))


def _cutter(shape: inspect.Type, known: dict[int, _Cut]) -> _Cut:
    """A function that cuts the times in a value of the type, and leaves one of another kind be."""
    if id(shape) not in known:
        # A type that contains itself finds this, which looks up the finished function when called.
        known[id(shape)] = lambda text: known[id(shape)](text)
        known[id(shape)] = _new_cutter(shape, known) if _has_times(shape) else bytes
    return known[id(shape)]


def _new_cutter(shape: Any, known: dict[int, _Cut]) -> _Cut:
    cuts = [_cutter(part, known) for part in _parts(shape)]
    if isinstance(shape, _TIMES):
        return _cut_time
    if isinstance(shape, inspect.Metadata | inspect.UnionType):
        return lambda text: _in_turn(cuts, text)
    if isinstance(shape, inspect.CollectionType):
        return lambda text: _cut_items(text, lambda count: cuts * count)
    if hasattr(shape, "value_type"):
        return lambda text: _cut_entries(text, *cuts)
    return _record_cutter(shape, cuts)


def _record_cutter(shape: Any, cuts: list[_Cut]) -> _Cut:
    """For a tuple or a class with fields. A tag says if the value is another Struct of a union."""
    tag = getattr(shape, "tag", None)

    def is_ours(found: bytes | Raw) -> bool:
        return bool(msgspec.json.decode(found) == tag)

    def cut_array(text: bytes) -> bytes:
        if tag is None:
            return _cut_items(text, lambda _: cuts)
        items = _decode_items(text) if text.startswith(b"[") else []
        return _cut_items(text, lambda _: [bytes, *cuts]) if items and is_ours(items[0]) else text

    is_tuple = isinstance(shape, inspect.TupleType | inspect.NamedTupleType)
    if is_tuple or getattr(shape, "array_like", False):
        return cut_array
    names = (field.encode_name for field in shape.fields)
    by_name = [(name, cut) for name, cut in zip(names, cuts, strict=True) if cut is not bytes]

    def cut_object(text: bytes) -> bytes:
        if not text.startswith(b"{"):
            return text
        members = _decode_members(text)
        if tag is not None and shape.tag_field in members and not is_ours(members[shape.tag_field]):
            return text
        for name, cut in by_name:
            if name in members:
                members[name] = _applied(cut, members[name])
        return _encode(members)

    return cut_object


def _cut_time(text: bytes) -> bytes:
    found = _ROUNDS_UP.search(text) if text.startswith(b'"') else None
    return text[: found.end(1)] + text[found.end() :] if found else text


def _in_turn(cuts: Sequence[_Cut], text: bytes) -> bytes:
    # msgspec allows a union only one type for each kind of JSON value, so at most one applies.
    for cut in cuts:
        text = cut(text)
    return text


def _cut_items(text: bytes, cuts_for: Callable[[int], Sequence[_Cut]]) -> bytes:
    if not text.startswith(b"["):
        return text
    items = _decode_items(text)
    cut_items = list(map(_applied, cuts_for(len(items)), items))
    return _encode(cut_items + items[len(cut_items) :])


def _cut_entries(text: bytes, cut_key: _Cut, cut_value: _Cut) -> bytes:
    if not text.startswith(b"{"):
        return text
    entries = (
        cut_key(_encode(key)) + b":" + bytes(_applied(cut_value, value))
        for key, value in _decode_members(text).items()
    )
    return b"{%b}" % b",".join(entries)


def _applied(cut: _Cut, value: Raw) -> Raw:
    return Raw(cut(bytes(value))) if _ROUNDS_UP.search(value) else value
