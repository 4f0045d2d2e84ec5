"""Finds the `NAKADION_*` variables, in the environment and in `.env`."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from nakadipy.support.text import decode_saved_text

PREFIX = "NAKADION_"
_MAX_ENV_FILE_BYTES = 1024 * 1024
_OUR_LINE = re.compile(rf"\s*(?:export\s+|setx?\s+|\$env:)?['\"]?({PREFIX}\w+)", re.IGNORECASE)
_QUOTED_WINDOWS_PATH = re.compile(r'[^=]*=\s*"(?:[A-Za-z]:|\.{1,2})\\(?!\\)')


@dataclass(frozen=True)
class Variable:
    name: str
    value: str = field(repr=False)
    in_env_file: bool

    @property
    def setting(self) -> str:
        return self.name.removeprefix(PREFIX).lower()


def from_environment() -> list[Variable]:
    return list(_ours(os.environ.items(), in_env_file=False))


def from_env_file(problems: list[str]) -> list[Variable]:
    """The variables of `.env`. What cannot be read is added to `problems`."""
    path = Path(".env")
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_ENV_FILE_BYTES + 1)
    except OSError as error:
        # A folder of that name is somebody's virtual environment.
        if not isinstance(error, FileNotFoundError) and not path.is_dir():
            problems.append(f".env cannot be read: {error.strerror}")
        return []
    if len(content) > _MAX_ENV_FILE_BYTES:
        problems.append(".env is over 1 MiB; it should hold only lines of NAME=value")
        return []
    readable = "\n".join(_readable_lines(decode_saved_text(content), problems))
    return list(_ours(dotenv_values(stream=io.StringIO(readable)).items(), in_env_file=True))


def _readable_lines(text: str, problems: list[str]) -> Iterator[str]:
    # Line by line, so that another program's open quote cannot swallow a line of ours.
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        line = line.lstrip("\ufeff")
        ours = _OUR_LINE.match(line)
        if not ours and "=" not in line:
            continue
        if _QUOTED_WINDOWS_PATH.match(line):
            line = line.replace("\\", "\\\\")  # or the \t of "C:\token" would become a tab
        binding = next(parse_stream(io.StringIO(line)))
        if ours and (binding.error or binding.value is None or binding.key != ours[1]):
            problems.append(f".env line {number}: write {ours[1]}=value, and close any quote")
        # Every further line makes dotenv's expansion slower, so keep only those that can matter.
        elif ours or (binding.key and not binding.error and f"${{{binding.key}" in text):
            yield line


def _ours(items: Iterable[tuple[str, str | None]], *, in_env_file: bool) -> Iterator[Variable]:
    for name, value in items:
        if name.upper().startswith(PREFIX):
            yield Variable(name.upper(), (value or "").strip(), in_env_file)
