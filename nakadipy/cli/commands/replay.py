"""`nakadipy replay`: puts dead letters through a handler, and reports what became of them."""

import functools
import queue
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nakadipy.cli.exits import reporting_errors
from nakadipy.cli.options import FormatOption, HandlerArgument, LevelOption, LogFormat, LogLevel
from nakadipy.errors import DeadLetterError, SettingsError

if TYPE_CHECKING:
    from nakadipy.dead_letters import DeadLetter, DeadLetterFile

_MAX_LETTER_BYTES = 256_000_000

app = typer.Typer()


@app.command()
def replay(
    target: HandlerArgument,
    file: Annotated[
        Path | None, typer.Argument(help="A file of dead letters. It is left as it is.")
    ] = None,
    event_type: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Read this event type instead. It is left as it is."),
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(
            formats=[
                "%Y-%m-%d",
                "%Y-%m-%dT%H:%M:%S",
                "%Y-%m-%dT%H:%M:%S%z",
                "%Y-%m-%dT%H:%M:%S.%f%z",
            ],
            metavar="TIME",
            help="Only letters that failed at this time or later; UTC unless it says otherwise.",
        ),
    ] = None,
    failed: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add the letters that fail again to this file."),
    ] = None,
    log_format: FormatOption = LogFormat.AUTO,
    log_level: LevelOption = LogLevel.INFO,
) -> None:
    """Put dead letters through a handler. Ends with 1 unless all of them were handled.

    Without a file or an event type, it reads where NAKADION_DEAD_LETTER_* points.

    Example: nakadipy replay app:Orders dead-letters.jsonl --failed still-dead.jsonl
    """
    from nakadipy.cli.logs import configure_logging

    configure_logging(log_format, log_level)
    with reporting_errors():
        _replay_letters(target, file, event_type, since=since, failed=failed)


def _replay_letters(
    target: str,
    path: Path | None,
    event_type: str | None,
    *,
    since: datetime | None,
    failed: Path | None,
) -> None:
    import structlog

    from nakadipy.cli.letter_files import LetterReader, download_letters
    from nakadipy.cli.loading import load_handler
    from nakadipy.handlers.handler import handler_source
    from nakadipy.handlers.replay import Replay
    from nakadipy.local.files.event_files import EventFile
    from nakadipy.service.signals import stop_on_signals

    log = structlog.get_logger("nakadipy")
    source = handler_source(load_handler(target))
    origin = _origin(path, event_type)
    write_failed = _failed_letter_writer(failed, origin)
    earliest = (since or datetime.min).replace(tzinfo=(since and since.tzinfo) or UTC)
    signals: queue.SimpleQueue[str] = queue.SimpleQueue()
    with stop_on_signals(signals.put), ExitStack() as stack:
        file = (
            origin if isinstance(origin, Path) else download_letters(origin, signals.empty, stack)
        )
        reader = LetterReader(stack.enter_context(EventFile(file, _MAX_LETTER_BYTES)))
        replay = Replay(source, write_failed, log)
        letters = (letter for letter in reader if letter.failed_at >= earliest)
        finished = False
        try:
            finished = replay.run(letters, go_on=signals.empty)
        finally:
            if not finished:
                log.warning("the replay is incomplete, so keep its source", handled=replay.handled)
    counts = f"{replay.handled:,} handled, {replay.failed:,} failed, {reader.faults:,} unreadable"
    if not finished:
        raise DeadLetterError(f"the replay was stopped before its end: {counts}")
    if replay.failed or reader.faults:
        raise DeadLetterError(f"not every dead letter was handled: {counts}")
    if replay.handled:
        log.info("replayed the dead letters", handled=replay.handled)
    else:
        log.warning(f"{origin} holds no dead letters{' of that time' if since else ''}")


def _origin(path: Path | None, event_type: str | None) -> Path | str:
    """Return where the letters are: a file's path, or the name of an event type."""
    from nakadipy.settings import WorkerSettings

    if path and event_type:
        raise SettingsError(["give either a file or --event-type, not both"])
    if given := path or event_type:
        return given
    settings = WorkerSettings()
    if configured := settings.dead_letter_path or settings.dead_letter_event_type:
        return configured.expanduser() if isinstance(configured, Path) else configured
    raise SettingsError(["name a file of dead letters, or give --event-type"])


def _failed_letter_writer(
    failed: Path | None, origin: Path | str
) -> Callable[[list["DeadLetter"]], None]:
    """Return the function that saves letters to `--failed`, having checked that it can."""
    from nakadipy.dead_letters import DeadLetterFile

    if failed is None:
        return lambda letters: None
    file = DeadLetterFile(failed)
    write_failed = functools.partial(_write, file)
    try:
        write_failed([])
    except DeadLetterError as error:
        raise SettingsError([error.message]) from None
    if isinstance(origin, Path) and origin.exists() and origin.samefile(file.path):
        raise SettingsError(["--failed names the file that is being replayed; choose another"])
    return write_failed


def _write(file: "DeadLetterFile", letters: "list[DeadLetter]") -> None:
    try:
        file.write(letters)
    except OSError as error:
        raise DeadLetterError(f"cannot write to {file.path} (--failed): {error.strerror}") from None
