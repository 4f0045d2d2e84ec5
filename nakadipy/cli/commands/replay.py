"""`nakadipy replay`: puts dead letters through a handler, and reports what became of them."""

import functools
import queue
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nakadipy.cli.exits import reporting_errors
from nakadipy.cli.letter_options import Eids, Errors, LetterEventType, LetterFile, Since
from nakadipy.cli.options import FormatOption, HandlerArgument, LevelOption, LogFormat, LogLevel
from nakadipy.errors import DeadLetterError, SettingsError

if TYPE_CHECKING:
    from nakadipy.dead_letters import DeadLetter, DeadLetterFile
    from nakadipy.dead_letters.selection import Selection

app = typer.Typer()


@app.command()
def replay(
    target: HandlerArgument,
    file: LetterFile = None,
    event_type: LetterEventType = None,
    since: Since = None,
    eids: Eids = None,
    errors: Errors = None,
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
    from nakadipy.dead_letters.selection import Selection

    configure_logging(log_format, log_level)
    with reporting_errors():
        _replay_letters(
            target, file, event_type, Selection(eids or (), errors or (), since), failed
        )


def _replay_letters(
    target: str,
    path: Path | None,
    event_type: str | None,
    selection: "Selection",
    failed: Path | None,
) -> None:
    import structlog

    from nakadipy.cli.letter_files import letter_origin, open_letters, require_all_eids
    from nakadipy.cli.loading import load_handler
    from nakadipy.handlers.replay import Replay
    from nakadipy.handlers.sources import handler_source
    from nakadipy.service.signals import stop_on_signals

    log = structlog.get_logger("nakadipy")
    source = handler_source(*load_handler(target))
    origin = letter_origin(path, event_type)
    write_failed = _failed_letter_writer(failed, origin)
    signals: queue.SimpleQueue[str] = queue.SimpleQueue()
    with stop_on_signals(signals.put), ExitStack() as stack:
        reader = open_letters(origin, signals.empty, stack)
        replay = Replay(source, write_failed, log)
        finished = False
        try:
            finished = replay.run(selection.among(reader), go_on=signals.empty)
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
        which = "" if selection.is_everything else " that match"
        log.warning(f"{origin} holds no dead letters{which}")
    require_all_eids(selection)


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
