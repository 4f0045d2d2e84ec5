"""Ends the command with an error said once, and the exit code that goes with it."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog
import typer

from nakadipy.cli.options import BAD_USAGE, FAILURE
from nakadipy.errors import NakadiError, SettingsError
from nakadipy.tracebacks import traceback_field

log = structlog.get_logger("nakadipy")


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        typer.echo(f"nakadipy: {error}", err=True)
        raise typer.Exit(BAD_USAGE) from None
    except NakadiError as error:
        log.error("failed", error=str(error), kind=type(error).__name__, **traceback_field(error))
        raise typer.Exit(FAILURE) from None


@contextmanager
def client_logs_errors() -> Iterator[None]:
    """For `client.run()`, which has already logged whatever it raises."""
    try:
        yield
    except Exception as error:
        raise typer.Exit(BAD_USAGE if isinstance(error, SettingsError) else FAILURE) from None
