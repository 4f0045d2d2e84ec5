"""The options and arguments that several commands take."""

import re
from enum import StrEnum
from typing import Annotated

import typer

TIME_HELP = "TIME is an ISO time with its zone, or a span such as 24h for that long ago."
NO_APPLICATION = "give --application, or set NAKADION_OWNING_APPLICATION"


class LogFormat(StrEnum):
    """The values of `--log-format`."""

    AUTO = "auto"
    TEXT = "text"
    JSON = "json"


class LogLevel(StrEnum):
    """The values of `--log-level`."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Edge(StrEnum):
    """The values of `--from`: the end of an event type at which reading starts."""

    BEGIN = "begin"
    END = "end"


def event_type_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise typer.BadParameter(f"{text!a} is not an event type's name, such as shop.order-paid")
    return text


def examples(*lines: str) -> str:
    # A paragraph that starts with \b is not rewrapped in the help.
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")]
SubscriptionOption = Annotated[
    str | None,
    typer.Option("--subscription", metavar="ID", help="Instead of the one in the settings."),
]
ToOption = Annotated[
    str,
    typer.Option(
        metavar="begin|end|TIME|OFFSET",
        help=f"Reading resumes at the time, or after the offset. {TIME_HELP}",
    ),
]
PartitionsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--partition",
        "--event-type",
        metavar="TYPE[:ID]",
        help="Move only this event type, or this partition of it. Repeatable.",
    ),
]
EventTypeArgument = Annotated[str, typer.Argument(metavar="EVENT_TYPE", parser=event_type_name)]
EventTypesArgument = Annotated[
    list[str], typer.Argument(metavar="EVENT_TYPE", parser=event_type_name)
]
FormatOption = Annotated[
    LogFormat, typer.Option(help="auto is text on a terminal, and JSON anywhere else.")
]
LevelOption = Annotated[LogLevel, typer.Option(help="The least severe level to log.")]
JsonAnyway = Annotated[bool, typer.Option("--json", help="The output is JSON anyway.")]
ApplicationOption = Annotated[
    str | None, typer.Option("--application", metavar="NAME", help="The owning application.")
]
HandlerArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODULE:HANDLER",
        help="A handler's class, instance or function, a Router, or a function without "
        "arguments that returns one. It is found from the current folder.",
    ),
]
