"""Ends the command with an error said once, and the exit code that goes with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import structlog
import typer

from nakadipy.cli.options import BAD_USAGE, FAILURE
from nakadipy.errors import NakadiError, SettingsError
from nakadipy.kafka.extra import MissingExtraError
from nakadipy.monitoring.health import State
from nakadipy.monitoring.tracebacks import traceback_field

if TYPE_CHECKING:
    from nakadipy.service.lifecycle import Service

log = structlog.get_logger("nakadipy")


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except (SettingsError, MissingExtraError) as error:
        typer.echo(f"nakadipy: {error}", err=True)
        raise typer.Exit(BAD_USAGE) from None
    except NakadiError as error:
        log.error("failed", error=str(error), kind=type(error).__name__, **traceback_field(error))
        raise typer.Exit(FAILURE) from None


@contextmanager
def client_logs_errors(service: "Service", *bad_usage: type[Exception]) -> Iterator[None]:
    """For `service.run()`, which has logged what it raises, unless it could not even start."""
    try:
        yield
    except Exception as error:
        if service.health().state is not State.FAILED:
            raise
        is_usage = isinstance(error, (SettingsError, *bad_usage))
        raise typer.Exit(BAD_USAGE if is_usage else FAILURE) from None
