"""A schema's regular expressions, which Nakadi gives to RE2.

Python's `re` can backtrack for hours, and would stop the whole process meanwhile. The Rust engine
inside pydantic takes linear time as RE2 does, and differs from it only in some spellings.
"""

import functools
import re
from collections.abc import Callable

from pydantic_core import SchemaError, SchemaValidator, core_schema

from nakadipy.local.problems import ProblemError

_ESCAPE = r"\\[pPx]\{[^{}]*\}|\\."
_OUTSIDE_A_CLASS = re.compile(
    rf"{_ESCAPE}|\[(\^?)(\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+)\]|\{{\d+(?:,\d*)?\}}|[{{}}]", re.DOTALL
)
_INSIDE_A_CLASS = re.compile(rf"\[:\^?\w+:\]|{_ESCAPE}|(?<=\\[dswDSW])-|[\[&~]", re.DOTALL)
_ASCII_CLASSES = {"d": "digit", "s": "space", "w": "word"}
_MAX_LENGTH = 10_000


@functools.lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str], bool]:
    refusal = ProblemError(422, f'invalid regex pattern in the schema: "{pattern}"')
    if len(pattern) > _MAX_LENGTH:
        raise refusal
    respelt = _OUTSIDE_A_CLASS.sub(_respell_class_or_token, pattern)
    try:
        engine = SchemaValidator(core_schema.str_schema(pattern=respelt))
    except (SchemaError, UnicodeError):
        raise refusal from None
    return lambda text: engine.isinstance_python(text.encode(errors="replace"))


def _respell_class_or_token(found: re.Match[str]) -> str:
    if found[2] is None:
        return _respell(found)
    return f"[{found[1]}{_INSIDE_A_CLASS.sub(_respell, found[2])}]"


def _respell(found: re.Match[str]) -> str:
    token, last = found[0], found[0][-1]
    if len(token) <= 2 and not last.isalnum():
        return f"\\x{{{ord(last):x}}}"
    if len(token) == 2 and last.lower() in _ASCII_CLASSES:
        negation = "^" if last.isupper() else ""
        return f"[[:{negation}{_ASCII_CLASSES[last.lower()]}:]]"
    return token
