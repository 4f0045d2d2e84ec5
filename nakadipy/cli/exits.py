"""Turns an error into one message on standard error, and the exit code that goes with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from nakadipy.cli.options import LogFormat, LogLevel
from nakadipy.errors import (
    ConnectionFailedError,
    NakadiError,
    ServerError,
    SettingsError,
    TokenError,
)
from nakadipy.kafka.extra import MissingExtraError

if TYPE_CHECKING:
    from nakadipy.service.lifecycle import Service

FAILURE = 1
BAD_USAGE = 2

# A consumer retries these errors, so they come with no remedy of their own.
_REMEDIES = {
    ConnectionFailedError: "Check NAKADION_NAKADI_HOST, the network and any HTTPS_PROXY.",
    ServerError: "Nakadi is in trouble. Try again, or give its operator the flow id.",
    TokenError: "Correct the NAKADION_ACCESS_TOKEN_* or NAKADION_OAUTH_* settings.",
}


def remedy_for(error: NakadiError) -> str:
    """Return what the user of a command can do about the error. It may be empty."""
    fallbacks = (text for kind, text in _REMEDIES.items() if isinstance(error, kind))
    return error.remedy or next(fallbacks, "")


def exit_code_for(error: NakadiError) -> int:
    return BAD_USAGE if isinstance(error, SettingsError) else FAILURE


@contextmanager
def plain_errors() -> Iterator[None]:
    """Report an error as one plain line, for a command that a person types and watches.

    It also sets up logging, as text and from warnings up.
    """
    from nakadipy.cli.logs import configure_logging

    configure_logging(LogFormat.TEXT, LogLevel.WARNING)
    try:
        yield
    except NakadiError as error:
        error.remedy = remedy_for(error)
        typer.echo(f"nakadipy: {error}", err=True)
        raise typer.Exit(exit_code_for(error)) from None


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Report an error of a long-running command: bad usage as a plain line, others in the log."""
    import structlog

    from nakadipy.monitoring.tracebacks import traceback_field
    from nakadipy.support.text import without_credentials

    log = structlog.get_logger("nakadipy")
    try:
        yield
    except (SettingsError, MissingExtraError) as error:
        typer.echo(f"nakadipy: {error}", err=True)
        raise typer.Exit(BAD_USAGE) from None
    except NakadiError as error:
        text = without_credentials(str(error))
        log.error("failed", error=text, kind=type(error).__name__, **traceback_field(error))
        raise typer.Exit(FAILURE) from None


@contextmanager
def service_logs_errors(service: "Service", *bad_usage: type[Exception]) -> Iterator[None]:
    """Turn an error of `service.run()` into an exit code, without reporting it a second time.

    A service logs the error that it fails with. One that could not even start has logged nothing,
    so that error is passed on. `bad_usage` names more kinds of error that end with `BAD_USAGE`.
    """
    from nakadipy.monitoring.health import State

    try:
        yield
    except Exception as error:
        if service.health().state is not State.FAILED:
            raise
        is_usage = isinstance(error, (SettingsError, *bad_usage))
        raise typer.Exit(BAD_USAGE if is_usage else FAILURE) from None
