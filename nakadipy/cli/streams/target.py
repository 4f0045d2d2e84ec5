"""Loads the user's topology, and points to the user's own lines when it fails."""

import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeGuard

import structlog
import typer

from nakadipy.cli.exits import BAD_USAGE, FAILURE, reporting_errors
from nakadipy.cli.loading import load
from nakadipy.cli.output import say
from nakadipy.errors import HandlerError, SettingsError
from nakadipy.kafka.extra import MissingExtraError
from nakadipy.monitoring.tracebacks import cause_or_self, traceback_field
from nakadipy.streams import StreamsBuilder, StreamsError, Topology, TopologyError

if TYPE_CHECKING:
    from nakadipy.streams import StreamsApp

_NOT_THE_USERS = (Path(__file__).parents[2], Path(sysconfig.get_path("stdlib")))

log = structlog.get_logger("nakadipy")


def load_topology(target: str) -> Topology:
    found = load_target(target)
    return found if isinstance(found, Topology) else found.topology


def load_target(target: str) -> "Topology | StreamsApp":
    found = load(target, "MODULE:TOPOLOGY, such as app:topology", _is_target)
    verb = "is"
    if callable(found) and not isinstance(found, type):
        found, verb = _call(found, target), "returned"
    if isinstance(found, StreamsBuilder):
        return found.build()
    if isinstance(found, Topology) or _is_app(found):
        return found
    what = "None" if found is None else f"a {type(found).__name__}"
    raise SettingsError(
        [
            f"{target} {verb} {what}; name a Topology, a StreamsBuilder, a StreamsApp "
            "or a function that gives one"
        ]
    )


def _is_target(found: object) -> bool:
    return isinstance(found, Topology | StreamsBuilder) or _is_app(found)


def _is_app(found: object) -> "TypeGuard[StreamsApp]":
    """Say whether this is a `StreamsApp`, without importing that class, which needs an extra."""
    module = sys.modules.get("nakadipy.streams.app")
    return module is not None and isinstance(found, module.StreamsApp)


def _call(function: Callable[..., object], target: str) -> object:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        raise SettingsError([f"{target} must be callable without arguments"]) from None
    try:
        return function()
    except (SettingsError, MissingExtraError):
        raise
    except Exception as error:
        raise HandlerError(f"calling {target} failed: {type(error).__name__}: {error}") from error


@contextmanager
def reporting_stream_errors() -> Iterator[None]:
    """Report errors as `reporting_errors` does, but point to the user's code or input.

    An invalid topology is shown with the user's line that built it. A failed step is logged with
    the file and line of the event, which a local run adds to the error as a note.
    """
    with reporting_errors():
        try:
            yield
        except HandlerError as error:
            if isinstance(error.__cause__, TopologyError):
                _refuse(error.__cause__)
            raise
        except TopologyError as error:
            _refuse(error)
        except StreamsError as error:
            where = {"input": error.__notes__[-1]} if hasattr(error, "__notes__") else {}
            trace = traceback_field(error.__cause__)
            log.error("failed", error=str(error), kind=type(error).__name__, **where, **trace)
            raise typer.Exit(FAILURE) from None


def _refuse(error: TopologyError) -> NoReturn:
    """Print why the topology is invalid, and the user's line that caused it, and exit."""
    say(f"nakadipy: invalid topology: {error}", err=True)
    frames = traceback.extract_tb(cause_or_self(error).__traceback__)
    if theirs := [frame for frame in frames if _is_the_users(frame.filename)]:
        say(f"  {theirs[-1].filename}, line {theirs[-1].lineno}: {theirs[-1].line}", err=True)
    raise typer.Exit(BAD_USAGE) from None


def _is_the_users(filename: str) -> bool:
    path = Path(filename)
    return not filename.startswith("<") and not any(map(path.is_relative_to, _NOT_THE_USERS))
