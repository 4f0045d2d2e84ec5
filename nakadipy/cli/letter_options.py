"""The argument and options with which commands name a store of dead letters, and select from it."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

_TIME_FORMATS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S.%f%z"]


def _not_blank(text: str) -> str:
    # An unset shell variable must not select every letter for a replay.
    if not text.strip():
        raise typer.BadParameter("it is empty; give a text, or leave the option out")
    return text


LetterFile = Annotated[
    Path | None, typer.Argument(help="A file of dead letters. It is left as it is.")
]
LetterEventType = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Read this event type instead. It is left as it is."),
]
Since = Annotated[
    datetime | None,
    typer.Option(
        formats=_TIME_FORMATS,
        metavar="TIME",
        help="Only letters that failed at this time or later; UTC unless it says otherwise.",
    ),
]
Eids = Annotated[
    list[str] | None,
    typer.Option("--eid", metavar="EID", parser=_not_blank, help="Only this event. Repeatable."),
]
Errors = Annotated[
    list[str] | None,
    typer.Option(
        "--error",
        metavar="TEXT",
        parser=_not_blank,
        help="Only letters whose error's class or message contains this. Repeatable.",
    ),
]
