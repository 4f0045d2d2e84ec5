"""Confluent's wire format and Protobuf's message indexes, against the formats' own libraries."""

import base64
import io
import json
from typing import Any

import fastavro
from google.protobuf import descriptor_pb2, wrappers_pb2
from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged, one_of
from nakadipy.kafka.protobuf_names import names_at
from nakadipy.streams import Avro, JsonSchema, Protobuf
from nakadipy.streams.errors import SerdeError
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.contextual import InTopic, Place, carrying

_PREFIX_BYTES = 5
_AVRO = {
    "type": "record",
    "name": "Fuzzed",
    "fields": [
        {"name": "value", "type": "string"},
        {"name": "counts", "type": {"type": "array", "items": ["null", "long"]}},
    ],
}
_JSON = {"type": "object", "properties": {"value": {"type": "string"}}, "required": ["value"]}
_SERDES = {
    name: BoundSerde(InTopic(serde, Place(f"fuzzed-{name}", False, "source")), "value", "a topic")
    for name, serde in {
        "avro": Avro(_AVRO),
        "json": JsonSchema(_JSON),
        "protobuf": Protobuf(wrappers_pb2.StringValue),
    }.items()
}
_MESSAGES = list(wrappers_pb2.DESCRIPTOR.message_types_by_name)


def _value(form: str, text: str, counts: list[int | None]) -> Any:
    if form == "protobuf":
        return wrappers_pb2.StringValue(value=text)
    return {"value": text, "counts": counts}


def _indexes(stream: io.BytesIO) -> list[int]:
    """Protobuf's message indexes are zigzag varints, as Avro's longs are."""
    count = fastavro.schemaless_reader(stream, "long")
    return [fastavro.schemaless_reader(stream, "long") for _ in range(count)] or [0]


def _plainly_read(form: str, payload: bytes) -> Any:
    stream = io.BytesIO(payload)
    if form == "avro":
        return fastavro.schemaless_reader(stream, _AVRO)
    if form == "json":
        return json.loads(payload)
    _indexes(stream)
    return wrappers_pb2.StringValue.FromString(stream.read())


def a_value_comes_back_with_its_id_in_either_place(form: str, text: str, counts: list[Any]) -> None:
    serde, value = _SERDES[form], _value(form, text, counts)
    data = serde.dump(value)
    assert data[0] == 0
    assert serde.load(data) == _plainly_read(form, data[_PREFIX_BYTES:]) == value
    with carrying((("__value_schema_id", data[:_PREFIX_BYTES]),)):
        assert serde.load(data[_PREFIX_BYTES:]) == value


def a_damaged_record_is_refused_or_what_its_library_reads(record: tuple[str, bytes]) -> None:
    form, data = record
    try:
        value = _SERDES[form].load(data)
    except SerdeError:
        return
    # After a 1 comes a GUID instead of an id.
    assert value == _plainly_read(form, data[{0: _PREFIX_BYTES, 1: 17}[data[0]] :])


def another_message_of_the_file_is_refused(index: int, text: str) -> None:
    serde, value = _SERDES["protobuf"], wrappers_pb2.StringValue(value=text)
    data = serde.dump(value)[:_PREFIX_BYTES] + bytes([2, 2 * index]) + value.SerializeToString()
    try:
        read = serde.load(data)
    except SerdeError as error:
        read = str(error)
    if _MESSAGES[index] == "StringValue":
        assert read == value
    else:
        assert f"written as the message {_MESSAGES[index]}" in str(read)


def _as_text(members: list[Any], noise: str, path: str = "M") -> str:
    """A member is None for a map field, or the list of a nested message's members."""
    return noise + "".join(
        f"map <string, int32> field{at} = 1; {noise}"
        if inner is None
        else f"message {path}_{at} {{ {_as_text(inner, noise, f'{path}_{at}')} }}\n"
        for at, inner in enumerate(members)
    )


def _describe(members: list[Any], into: Any, path: str = "M") -> None:
    for at, inner in enumerate(members):
        message = into.add(name=f"{path}_{at}")
        message.options.map_entry = inner is None
        _describe(inner or [], message.nested_type, message.name)


def _name_at(members: Any, indexes: list[int], *, counts_maps: bool) -> str | None:
    path = "M"
    for index in indexes:
        places = [at for at, inner in enumerate(members) if counts_maps or inner is not None]
        if not 0 <= index < len(places) or (members := members[places[index]]) is None:
            return None
        path += f"_{places[index]}"
    return path


def indexes_name_one_message_in_text_and_descriptor(
    messages: list[Any], noise: str, indexes: list[int]
) -> None:
    expected = {_name_at(messages, indexes, counts_maps=it) for it in (True, False)} - {None}
    file = descriptor_pb2.FileDescriptorProto(name="fuzzed.proto")
    _describe(messages, file.message_type)
    assert names_at(base64.b64encode(file.SerializeToString()).decode(), indexes) == expected
    assert names_at(f'syntax = "proto3"; {_as_text(messages, noise)}', indexes) == expected


def a_damaged_schema_gives_only_names_that_it_has(data: bytes, indexes: list[int]) -> None:
    text = data.decode(errors="replace")
    assert all(name in text for name in names_at(text, indexes))


@st.composite
def _damaged_records(draw: st.DrawFn) -> tuple[str, bytes]:
    form = draw(_FORMS)
    data = _SERDES[form].dump(_value(form, draw(_TEXTS), draw(_COUNTS)))
    return form, draw(damaged(st.just(data)))


_FORMS = one_of(*_SERDES)
_TEXTS = one_of("", "a", "é😀", '"\\\n\0', "x" * 200)
_COUNTS = st.lists(st.none() | st.integers(-(2**63), 2**63 - 1), max_size=3)
_MEMBERS = st.recursive(
    st.just([]), lambda inner: st.lists(st.none() | inner, max_size=3), max_leaves=6
)
_FILES = st.lists(_MEMBERS, min_size=1, max_size=3)
_NOISE = one_of(
    "",
    "// message No { it's\n",
    "/* } message No {\n*/",
    'option (a) = "} \\" message No {";',
    "option (a) = { message: { b: '}' } };",
    "enum Kind { message = 0; }",
    "oneof message { string map = 2; }",
)
_INDEXES = st.lists(one_of(0, 0, 1, 2, -1), min_size=1, max_size=3)

CHECKS = [
    check(a_value_comes_back_with_its_id_in_either_place, _FORMS, _TEXTS, _COUNTS),
    check(a_damaged_record_is_refused_or_what_its_library_reads, _damaged_records()),
    check(another_message_of_the_file_is_refused, st.integers(0, len(_MESSAGES) - 1), _TEXTS),
    check(indexes_name_one_message_in_text_and_descriptor, _FILES, _NOISE, _INDEXES),
    check(
        a_damaged_schema_gives_only_names_that_it_has,
        damaged(st.builds(_as_text, _FILES, _NOISE).map(str.encode)),
        _INDEXES,
    ),
]
