"""Reads dead letters from a file, and downloads those of an event type into one."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import structlog

from nakadipy.connector import HttpConnector
from nakadipy.dead_letters import DeadLetter
from nakadipy.dead_letters.download import download
from nakadipy.dead_letters.letter import Assembler
from nakadipy.errors import DeadLetterError, NakadiError
from nakadipy.local.files.event_files import EventFile

log = structlog.get_logger("nakadipy")


def download_letters(event_type: str, go_on: Callable[[], bool], stack: ExitStack) -> Path:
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
