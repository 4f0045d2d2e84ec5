"""Reads dead letters for a command: from a file, or from an event type by way of one."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import structlog

from nakadipy.connector import HttpConnector
from nakadipy.dead_letters import DeadLetter
from nakadipy.dead_letters.download import download
from nakadipy.dead_letters.letter import Assembler
from nakadipy.dead_letters.selection import Selection
from nakadipy.errors import DeadLetterError, NakadiError, SettingsError
from nakadipy.local.files.event_files import EventFile
from nakadipy.settings import WorkerSettings
from nakadipy.support.text import printable

_MAX_LETTER_BYTES = 256_000_000

log = structlog.get_logger("nakadipy")


def letter_origin(path: Path | None, event_type: str | None) -> Path | str:
    """Return where the letters are: a file's path, or the name of an event type."""
    if path and event_type:
        raise SettingsError(["give either a file or --event-type, not both"])
    if given := path or event_type:
        return given
    settings = WorkerSettings()
    if configured := settings.dead_letter_path or settings.dead_letter_event_type:
        return configured.expanduser() if isinstance(configured, Path) else configured
    raise SettingsError(["name a file of dead letters, or give --event-type"])


def open_letters(origin: Path | str, go_on: Callable[[], bool], stack: ExitStack) -> "LetterReader":
    """Open the letters for as long as `stack` lasts. `go_on` can end an event type's download."""
    path = origin if isinstance(origin, Path) else _download(origin, go_on, stack)
    return LetterReader(stack.enter_context(EventFile(path, _MAX_LETTER_BYTES)))


def require_all_eids(selection: Selection) -> None:
    """Raise unless each eid that was asked for was found, since a slip in one would go unseen."""
    if selection.missing_eids:
        eids = printable(", ".join(sorted(selection.missing_eids)))
        raise DeadLetterError(
            f"no dead letter matches --eid {eids}; see which there are: nakadipy dead-letters list"
        )


def _download(event_type: str, go_on: Callable[[], bool], stack: ExitStack) -> Path:
    """Save an event type's events to a file that lasts as long as `stack`, and return its path.

    Handling them straight from the stream could make a slow handler miss the commit timeout.
    """
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), event_type.replace("/", "_"))
    with HttpConnector() as connector, path.open("wb") as file:
        for event in download(connector, event_type, go_on):
            file.write(event + b"\n")
    return path


class LetterReader:
    """Yields a file's dead letters. A bad record is logged and counted, and the rest are read."""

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
