"""`nakadipy replay`: finds the dead letters, and reports what became of them."""

import functools
import queue
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import structlog

from nakadipy.connector import HttpConnector
from nakadipy.dead_letters import DeadLetter, DeadLetterFile
from nakadipy.dead_letters.download import download
from nakadipy.dead_letters.letter import Assembler
from nakadipy.errors import DeadLetterError, NakadiError, SettingsError
from nakadipy.handlers.handler import handler_source
from nakadipy.handlers.replay import Replay
from nakadipy.local.files.event_files import EventFile
from nakadipy.service.signals import stop_on_signals
from nakadipy.settings import WorkerSettings

_MAX_LETTER_BYTES = 256_000_000

log = structlog.get_logger("nakadipy")


def replay_letters(
    handler: Any,
    path: Path | None,
    event_type: str | None,
    *,
    since: datetime | None,
    failed: Path | None,
) -> None:
    source = handler_source(handler)
    origin = _origin(path, event_type)
    keep = _keeper(failed, origin)
    earliest = (since or datetime.min).replace(tzinfo=(since and since.tzinfo) or UTC)
    signals: queue.SimpleQueue[str] = queue.SimpleQueue()
    with stop_on_signals(signals.put), ExitStack() as stack:
        file = origin if isinstance(origin, Path) else _download(origin, signals.empty, stack)
        reader = _Reader(stack.enter_context(EventFile(file, _MAX_LETTER_BYTES)))
        replay = Replay(source, keep, log)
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
    if path and event_type:
        raise SettingsError(["give either a file or --event-type, not both"])
    if given := path or event_type:
        return given
    settings = WorkerSettings()
    if configured := settings.dead_letter_path or settings.dead_letter_event_type:
        return configured.expanduser() if isinstance(configured, Path) else configured
    raise SettingsError(["name a file of dead letters, or give --event-type"])


def _keeper(failed: Path | None, origin: Path | str) -> Callable[[list[DeadLetter]], None]:
    if failed is None:
        return lambda letters: None
    file = DeadLetterFile(failed)
    keep = functools.partial(_keep, file)
    try:
        keep([])
    except DeadLetterError as error:
        raise SettingsError([error.message]) from None
    if isinstance(origin, Path) and origin.exists() and origin.samefile(file.path):
        raise SettingsError(["--failed names the file that is being replayed; choose another"])
    return keep


def _keep(file: DeadLetterFile, letters: list[DeadLetter]) -> None:
    try:
        file.write(letters)
    except OSError as error:
        raise DeadLetterError(f"cannot write to {file.path} (--failed): {error.strerror}") from None


def _download(event_type: str, go_on: Callable[[], bool], stack: ExitStack) -> Path:
    """To disk first, so that a slow handler meets no commit timeout."""
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), event_type.replace("/", "_"))
    with HttpConnector() as connector, path.open("wb") as file:
        for event in download(connector, event_type, go_on):
            file.write(event + b"\n")
    return path


class _Reader:
    """A bad record is reported, and does not hold up the rest."""

    def __init__(self, file: EventFile) -> None:
        self.faults = 0
        self._file = file

    def __iter__(self) -> Iterator[DeadLetter]:
        assembler = Assembler()
        for record in self._file.despite_faults(self._report):
            try:
                letter = assembler.add(record.event)
            except DeadLetterError as error:
                self._report(DeadLetterError(f"{self._file.path}, line {record.line}: {error}"))
                continue
            if letter is not None:
                yield letter
        for piece in assembler.incomplete():
            self._report(DeadLetterError(f"the dead letter from {piece.cursor} lacks pieces"))

    def _report(self, error: NakadiError) -> None:
        self.faults += 1
        log.warning("a record is unreadable", error=str(error))
