"""Finds the name of the message that a record's indexes point to in a registry's Protobuf schema.

Confluent's registry gives a schema as a serialized descriptor, and others as the text of a `.proto`
file. The protobuf package cannot parse that text, and only its messages' names are needed.
"""

import base64
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

_TOKENS = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(\w+|[{}<])""", re.DOTALL
)


class _Message(NamedTuple):
    name: str
    nested: list["_Message"]


_MAP_ENTRY = _Message("", [])


def names_at(schema: str, indexes: Sequence[int]) -> set[str]:
    """Return the names that the indexes can mean, without a package. It is empty if none is known.

    There can be two, since only some writers count a map field among the nested messages.
    """
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(schema, validate=True))
        messages = _of_descriptors(file.message_type)
    except (ValueError, DecodeError):
        messages = _of_text(schema)
    found = (_name_at(messages, indexes, counts_maps=it) for it in (True, False))
    return {name for name in found if name}


def _name_at(messages: list[_Message], indexes: Sequence[int], *, counts_maps: bool) -> str:
    name = ""
    for index in indexes:
        counted = [it for it in messages if counts_maps or it is not _MAP_ENTRY]
        if index not in range(len(counted)):
            return ""
        name, messages = counted[index]
    return name


def _of_descriptors(descriptors: Any) -> list[_Message]:
    return [
        _MAP_ENTRY if it.options.map_entry else _Message(it.name, _of_descriptors(it.nested_type))
        for it in descriptors
    ]


def _of_text(text: str) -> list[_Message]:
    words = ["", "", *filter(None, _TOKENS.findall(text))]
    blocks: list[list[_Message]] = [[]]
    for keyword, name, word in zip(words, words[1:], words[2:], strict=False):
        if word == "{":
            blocks.append([])
            if keyword == "message":
                blocks[-2].append(_Message(name, blocks[-1]))
        elif word == "}" and len(blocks) > 1:
            blocks.pop()
        elif (name, word) == ("map", "<"):
            blocks[-1].append(_MAP_ENTRY)
    return blocks[0]
