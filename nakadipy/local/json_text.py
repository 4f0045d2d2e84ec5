"""JSON as Nakadi treats it: checked strictly, but kept as the producer spelt it."""

import json
import re
from collections import Counter
from typing import Any, NoReturn

MAX_EVENT_BYTES = 999_000

_STRING_OR_SPACE = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")|[ \t\r\n]++')
_SPACE = re.compile(r"[ \t\r\n]*")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated[:80]!r} occurs twice in one object")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON; write null instead")


_decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_refuse_constant)


def read_value(text: str, start: int) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends. Raises `ValueError`."""
    try:
        return _decoder.raw_decode(text, start)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def skip_space(text: str, start: int) -> int:
    found = _SPACE.match(text, start)
    return found.end() if found else start


def split_array(text: str) -> list[tuple[str, Any]]:
    """Each element of an array, as its own text and as a value."""
    position = skip_space(text, 0)
    if not text.startswith("[", position):
        raise ValueError("expected an array")
    elements: list[tuple[str, Any]] = []
    position = skip_space(text, position + 1)
    while not text.startswith("]", position):
        if elements:
            if not text.startswith(",", position):
                raise ValueError(f"expected ',' or ']' at position {position}")
            position = skip_space(text, position + 1)
        value, end = read_value(text, position)
        elements.append((text[position:end], value))
        position = skip_space(text, end)
    if skip_space(text, position + 1) < len(text):
        raise ValueError("unexpected text after the array")
    return elements


def minify(text: str) -> str:
    """Valid JSON without the white space between its tokens."""
    if not any(space in text for space in " \t\r\n"):
        return text
    return _STRING_OR_SPACE.sub(r"\1", text)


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
