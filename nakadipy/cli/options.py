"""The options that commands share, and how a command ends. Quick to import, for `--help`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer

FAILURE = 1
BAD_USAGE = 2


class LogFormat(StrEnum):
    AUTO = "auto"
    TEXT = "text"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Edge(StrEnum):
    BEGIN = "begin"
    END = "end"


def event_type_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise typer.BadParameter(f"{text!a} is not an event type's name, such as shop.order-paid")
    return text


def examples(*lines: str) -> str:
    # The mark keeps the lines from being run together.
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


@contextmanager
def operating() -> Iterator[None]:
    """Around a command that people type: its error is one plain line, not a log record."""
    from nakadipy.cli.logs import configure_logging
    from nakadipy.errors import NakadiError, SettingsError

    configure_logging(LogFormat.TEXT, LogLevel.WARNING)
    try:
        yield
    except NakadiError as error:
        typer.echo(f"nakadipy: {error}", err=True)
        raise typer.Exit(BAD_USAGE if isinstance(error, SettingsError) else FAILURE) from None


Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")]
SubscriptionOption = Annotated[
    str | None,
    typer.Option("--subscription", metavar="ID", help="Instead of the one in the settings."),
]
ToOption = Annotated[
    str, typer.Option(metavar="begin|end|OFFSET", help="Reading resumes after the offset.")
]
PartitionsOption = Annotated[
    list[str] | None, typer.Option(metavar="TYPE:ID", help="Move only this one. Repeatable.")
]
EventTypeArgument = Annotated[str, typer.Argument(metavar="EVENT_TYPE", parser=event_type_name)]
EventTypesArgument = Annotated[
    list[str], typer.Argument(metavar="EVENT_TYPE", parser=event_type_name)
]
FormatOption = Annotated[
    LogFormat, typer.Option(help="auto is text on a terminal, and JSON anywhere else.")
]
LevelOption = Annotated[LogLevel, typer.Option(help="The least severe level to log.")]
