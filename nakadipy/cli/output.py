"""Prints text, tables and JSON.

Events and Nakadi's replies can hold escape sequences. What is printed through here has them made
harmless, so that it cannot drive a terminal.
"""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import typer

from nakadipy.errors import NakadiError
from nakadipy.support.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Table

UNKNOWN = "unknown"
_NO_WRAPPING = 100_000
_NOT_PLAIN = re.compile(r"[^ -~]")


def say(text: str, *, err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def print_json(value: object, *, one_line: bool = False) -> None:
    import msgspec

    typer.echo(json.dumps(msgspec.to_builtins(value), indent=None if one_line else 2))


@contextmanager
def printing_results() -> Iterator[None]:
    """Make standard output UTF-8, and end the block quietly if its reader has gone."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        yield
    except OSError as error:
        discard_output()
        if not isinstance(error, BrokenPipeError):
            raise NakadiError(f"cannot write the results: {error.strerror}") from None


def discard_output() -> None:
    """Give up on standard output, which Python would try to flush again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def harmless_json(line: bytes) -> str:
    """Return the same JSON, with escapes for the characters that a terminal would act on."""
    return _NOT_PLAIN.sub(_escaped, line.decode(errors="replace"))


def _escaped(found: re.Match[str]) -> str:
    return found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1]


def counted(number: int | None, noun: str) -> str:
    if number is None:
        return f"an unknown number of {noun}s"
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def total(numbers: Iterable[int | None]) -> int | None:
    """Return the sum, or None if any of the numbers is unknown."""
    parts = list(numbers)
    return None if None in parts else sum(part or 0 for part in parts)


def utc_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def cell(value: object) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,}" if type(value) is int else printable(str(value))


def console(*, err: bool = False) -> "Console":
    from rich.console import Console

    on_terminal = (sys.stderr if err else sys.stdout).isatty()
    width = None if on_terminal else _NO_WRAPPING
    return Console(stderr=err, width=width, markup=False, emoji=False, highlight=False)


def progress_bar(verb: str) -> "Progress":
    """Build a bar for standard error, which shows its task's field `events` as "7 events VERB"."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[events]:,} events " + verb),
        TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # else what is printed would leave its pipe
    )


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """Build a table. A header that starts with `>` marks a column of numbers, aligned right."""
    from rich.table import Table
    from rich.text import Text

    result = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        result.add_column(
            header.removeprefix(">"),
            justify="right" if header.startswith(">") else "left",
            overflow="fold",
            no_wrap=header == "ID",  # it is there to be copied
        )
    for row in rows:
        result.add_row(*(Text(cell(value)) for value in row))
    return result


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, err: bool = False
) -> None:
    screen = console(err=err)
    with screen.capture() as captured:
        screen.print(table(headers, rows))
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()), err=err)


def print_fields(fields: Mapping[str, object], as_json: bool) -> None:
    import msgspec

    if as_json:
        print_json(fields)
        return
    rows = [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in msgspec.to_builtins(fields).items()
        if value is not None
    ]
    print_table(("", ""), rows)
