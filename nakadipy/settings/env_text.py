"""Reads the text of an env file, which other programs may share.

python-dotenv parses each assignment. It is not given the whole text, because there another
program's open quote would swallow our lines, and a value in single quotes would be expanded.
"""

import io
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

_QUOTED_WINDOWS_PATH = re.compile(r'[^=]*=\s*"(?:[A-Za-z]:|\.{1,2})\\(?!\\)')
_OPENING_QUOTE = re.compile(r"""[^=#]*=\s*(['"])""")
_TO_CLOSING_QUOTE = {quote: re.compile(rf"(?:\\.|[^{quote}\\])*+{quote}") for quote in "'\""}
_AFTER_CLOSING_QUOTE = re.compile(r"\s*(#|$)")


def read_variables(text: str, prefix: str) -> tuple[dict[str, str], list[str]]:
    """Return the variables whose names have the prefix, and what is wrong with their lines."""
    our_line = re.compile(rf"\s*(?:export\s+|setx?\s+|\$env:)?['\"]?({prefix}\w+)", re.IGNORECASE)
    values: dict[str, str] = {}
    known = ChainMap(values, os.environ)
    variables, problems = {}, []
    for number, assignment in _assignments(text, our_line):
        ours = our_line.match(assignment)
        binding = next(parse_stream(io.StringIO(assignment)))
        if ours and (binding.value is None or binding.key != ours[1]):
            problems.append(f"line {number}: write {ours[1]}=value, and close any quote")
            continue
        if binding.key is None or binding.value is None:
            continue
        value, opening = binding.value, _OPENING_QUOTE.match(assignment)
        # Another program's value is only worked out if something refers to it.
        if not ours and f"${{{binding.key}" not in text:
            continue
        if opening is None or opening[1] != "'":
            value = "".join(atom.resolve(known) for atom in parse_variables(value))
        values[binding.key] = value
        if ours:
            variables[binding.key] = value
    return variables, problems


def _assignments(text: str, our_line: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """Yield each line that may assign, with its number, and with the rest of a quoted value."""
    lines = [line.lstrip("\ufeff") for line in re.split(r"\r\n|\r|\n", text)]
    first = 0
    while first < len(lines):
        line, last = lines[first], first
        if _QUOTED_WINDOWS_PATH.match(line):
            line = line.replace("\\", "\\\\")  # or the \t of "C:\token" would become a tab
        opening = _OPENING_QUOTE.match(line)
        if opening and not _TO_CLOSING_QUOTE[opening[1]].match(line, opening.end()):
            last = _closing_line(lines, first, opening[1], our_line)
        if "=" in line or our_line.match(line):
            yield first + 1, "\n".join([line, *lines[first + 1 : last + 1]])
        first = last + 1


def _closing_line(lines: Sequence[str], first: int, quote: str, our_line: re.Pattern[str]) -> int:
    """Return the index of the line that closes the quote, or `first` if it was left open."""
    for index in range(first + 1, len(lines)):
        if our_line.match(lines[index]):
            break
        if closing := _TO_CLOSING_QUOTE[quote].match(lines[index]):
            return index if _AFTER_CLOSING_QUOTE.match(lines[index], closing.end()) else first
    return first
