"""JSON as Nakadi treats it: checked strictly, but kept as the producer spelt it."""

import json
import math
import re
from collections import Counter
from typing import Any, NoReturn

MAX_EVENT_BYTES = 999_000
UNREADABLE = b"\xc3\x01"
"""What is stored for an Avro event that cannot be written as JSON. No JSON text is like it."""
BEFORE_AVRO_METADATA = b', "metadata":'

_STRING_OR_SPACE = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")|[ \t\r\n]++')
_SPACE = re.compile(r"[ \t\r\n]*")
_NEXT_EVENT = re.compile(r"[^, \t\r\n]")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated[:80]!r} occurs twice in one object")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON; write null instead")


def _long(text: str) -> int:
    if len(text) > 20 or not -(2**63) <= (number := int(text)) < 2**63:
        raise ValueError(f"Can not use long value '{text[:80]}' cause it is too big")
    return number


def _double(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text[:80]} can not be used")
    return number


_decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_refuse_constant)
_java_decoder = json.JSONDecoder(
    object_pairs_hook=_unique_keys,
    parse_constant=_refuse_constant,
    parse_int=_long,
    parse_float=_double,
)


def read_value(text: str, start: int, decoder: json.JSONDecoder = _decoder) -> tuple[Any, int]:
    """Return the JSON value that begins at `start`, and where it ends, or raise `ValueError`."""
    try:
        return decoder.raw_decode(text, start)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_document(text: str) -> Any:
    """Parse a whole JSON text, refusing the numbers that Java's long and double cannot hold."""
    value, end = read_value(text, skip_space(text, 0), _java_decoder)
    if skip_space(text, end) < len(text):
        raise ValueError(f"unexpected text at position {end}")
    return value


def skip_space(text: str, start: int) -> int:
    found = _SPACE.match(text, start)
    return found.end() if found else start


def split_batch(text: str) -> list[tuple[str, dict[str, Any]]]:
    """Split a published array into its events, each as its original text and as a value."""
    position, last = skip_space(text, 0), len(text.rstrip(" \t\r\n")) - 1
    if not text.startswith("[", position):
        raise ValueError(f"Array of events should start with [ at position {position}")
    if not text.startswith("]", last):
        raise ValueError(f"Array of events should end with ] at position {last}")
    events = []
    position += 1
    # Nakadi does not count the commas between events.
    while found := _NEXT_EVENT.search(text, position, last):
        if found[0] != "{":
            raise ValueError(f"Illegal character at position {found.start()}")
        event, position = read_value(text, found.start(), _java_decoder)
        events.append((text[found.start() : position], event))
    return events


def minify(text: str) -> str:
    """Return valid JSON without the white space between its tokens."""
    if not any(space in text for space in " \t\r\n"):
        return text
    return _STRING_OR_SPACE.sub(r"\1", text)


def members(minified: str) -> dict[str, str]:
    """Return the text of each member of a valid object."""
    found = {}
    end = 0
    while end < len(minified) - 2:
        key, colon = read_value(minified, end + 1)
        _, end = read_value(minified, colon + 1)
        found[key] = minified[colon + 1 : end]
    return found


def split_array(minified: str) -> list[tuple[str, Any]]:
    """Return each item of a valid array, as its text and as a value."""
    items = []
    end = 0
    while end < len(minified) - 2:
        value, next_end = read_value(minified, end + 1)
        items.append((minified[end + 1 : next_end], value))
        end = next_end
    return items


def replace_member(minified: str, name: str, value: object) -> str:
    """Rewrite one member that the object is known to have, and leave the rest untouched."""
    position = 1
    while True:
        key, colon = read_value(minified, position)
        _, end = read_value(minified, colon + 1)
        if key == name:
            return minified[: colon + 1] + dumps(value) + minified[end:]
        position = end + 1


def dumps(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def is_avro(event: bytes) -> bool:
    """Say whether a stored event came as Avro. No other has white space between its tokens."""
    return event == UNREADABLE or BEFORE_AVRO_METADATA + b"{" in event
