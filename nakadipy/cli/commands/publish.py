"""`nakadipy publish`: sends a file of events to Nakadi, and accounts for each of them."""

import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nakadipy.cli.exits import FAILURE, plain_errors
from nakadipy.cli.finding import connect
from nakadipy.cli.options import EventTypeArgument, Json, examples
from nakadipy.cli.output import counted, print_json, progress_bar, say
from nakadipy.errors import NakadiError, PublishError

if TYPE_CHECKING:
    from nakadipy.connector import HttpConnector
    from nakadipy.connector.publishing.publisher import Publisher
    from nakadipy.local.files.event_files import EventFile, FileEvent
    from nakadipy.model import Rejection

_GROUP_EVENTS = 500
_GROUP_BYTES = 900_000
_STEP_SECS = 0.1


app = typer.Typer()


@app.command(
    epilog=examples("nakadipy publish orders orders.jsonl", "./export | nakadipy publish orders -")
)
def publish(
    event_type: EventTypeArgument,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="JSON Lines, a JSON array or a saved stream, gzipped or not; - is standard input.",
        ),
    ],
    as_json: Json = False,
) -> None:
    """Publish a file of events. Ends with 1 unless all were stored."""
    with plain_errors():
        raise typer.Exit(_publish_file(event_type, file, as_json))


@dataclass
class _Outcome:
    """What became of the input. Of its first `taken` events, each is counted in one other field.

    An unconfirmed event was sent, but whether Nakadi stored it is unknown.
    """

    taken: int = 0
    published: int = 0
    rejected: int = 0
    unconfirmed: int = 0
    unconfirmed_lines: tuple[int, int] | None = None
    last_line: int | None = None
    error: str | None = None


def _publish_file(event_type: str, name: str, as_json: bool) -> int:
    """Publish the file, print the outcome, and return the exit code."""
    from nakadipy.connector.publishing.publisher import Publisher
    from nakadipy.local.files.event_files import EventFile

    file = EventFile.standard_input() if name == "-" else EventFile(Path(name))
    with file, connect() as connector:
        publisher = Publisher(connector.event_types.get(event_type), connector)
        upload = _Upload(publisher, file, as_json)
        with _stopping(connector) as stopped, _progress(file) as show:
            upload.publish_all(stopped, show)
    outcome = upload.outcome
    if as_json:
        print_json(outcome, one_line=True)
    else:
        _print_outcome(outcome, event_type)
    if outcome.error:
        say(f"nakadipy: {outcome.error}", err=True)
    return FAILURE if outcome.error or outcome.rejected else 0


def _print_outcome(outcome: _Outcome, event_type: str) -> None:
    published = counted(outcome.published, "event")
    say(f"Published {published} to {event_type}; {outcome.rejected:,} rejected.")
    if outcome.unconfirmed_lines:
        first, last = outcome.unconfirmed_lines
        events = counted(outcome.unconfirmed, "event")
        say(f"{events} of those on lines {first} to {last} may or may not be stored.")
    if outcome.error and outcome.taken:
        say(f"Nothing after event {outcome.taken:,}, on line {outcome.last_line}, was sent.")


class _Upload:
    """Publishes a file's events in groups, and keeps count of the outcome."""

    def __init__(self, publisher: "Publisher", file: "EventFile", as_json: bool) -> None:
        self.outcome = _Outcome()
        self._publisher = publisher
        self._file = file
        self._as_json = as_json

    def publish_all(self, stopped: threading.Event, show: Callable[[int], None]) -> None:
        read_ahead = _ReadAhead(self._file)
        try:
            while (group := read_ahead.take()) is not None:
                if stopped.is_set():
                    raise NakadiError("stopped by a signal")
                if group:
                    self._publish(group)
                show(self.outcome.published)
        except NakadiError as error:
            self.outcome.error = "stopped by a signal" if stopped.is_set() else str(error)

    def _publish(self, group: "Sequence[FileEvent]") -> None:
        from nakadipy.monitoring.tracebacks import cause_or_self

        def report(rejection: "Rejection") -> None:
            self._report(group[rejection.index].line, rejection)

        try:
            published = self._publisher.publish([record.event for record in group], report)
        except PublishError as error:
            for rejection in error.rejected:
                report(rejection)
            self._count(group[: error.taken], error.published, len(error.unconfirmed))
            raise NakadiError(str(cause_or_self(error))) from None
        self._count(group, published, 0)

    def _count(self, taken: "Sequence[FileEvent]", published: int, unconfirmed: int) -> None:
        outcome = self.outcome
        outcome.taken += len(taken)
        outcome.published += published
        outcome.unconfirmed += unconfirmed
        if taken:
            outcome.last_line = taken[-1].line
        if unconfirmed:
            outcome.unconfirmed_lines = (taken[0].line, taken[-1].line)

    def _report(self, line: int, rejection: "Rejection") -> None:
        self.outcome.rejected += 1
        if self._as_json:
            facts = {"eid": rejection.eid, "step": rejection.step, "reason": rejection.reason}
            print_json({"line": line} | facts, one_line=True)
        else:
            say(f"{self._file.path}, line {line}: rejected: {rejection.reason}", err=True)


class _ReadAhead:
    """Reads the next group of events on a thread, so that a slow pipe's events need not wait."""

    def __init__(self, file: "EventFile") -> None:
        self._changed = threading.Condition()
        self._records: list[FileEvent] = []
        self._bytes = 0
        self._has_ended = False
        self._error: Exception | None = None
        # A daemon, because reading from a pipe can block for ever.
        threading.Thread(target=self._read, args=[file], name="nakadipy-read", daemon=True).start()

    def take(self) -> "list[FileEvent] | None":
        """Return the events that have come within a moment, possibly none, or None at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_ended or self._is_full(), _STEP_SECS)
            if self._has_ended and not self._records:
                if self._error:
                    raise self._error
                return None
            group, self._records, self._bytes = self._records, [], 0
            self._changed.notify()
            return group

    def _is_full(self) -> bool:
        return len(self._records) >= _GROUP_EVENTS or self._bytes >= _GROUP_BYTES

    def _read(self, file: "EventFile") -> None:
        try:
            for record in file:
                self._add(record)
        except Exception as error:
            self._error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify()

    def _add(self, record: "FileEvent") -> None:
        with self._changed:
            self._records.append(record)
            self._bytes += len(record.event)
            while self._is_full():
                self._changed.notify()
                self._changed.wait()


@contextmanager
def _stopping(connector: "HttpConnector") -> Iterator[threading.Event]:
    """Yield an event that a signal sets. The signal also ends the connector's retries.

    The request under way is left to finish, so that its events are accounted for.
    """
    from nakadipy.service.signals import stop_on_signals

    signals: queue.SimpleQueue[str] = queue.SimpleQueue()
    stopped = threading.Event()

    def stop() -> None:  # not in the signal handler, which must take no lock
        signals.get()
        stopped.set()
        connector.close()

    threading.Thread(target=stop, name="nakadipy-stop", daemon=True).start()
    with stop_on_signals(signals.put):
        yield stopped


@contextmanager
def _progress(file: "EventFile") -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda published: None
        return
    with progress_bar("published") as bar:
        task = bar.add_task("", total=None if file.is_pipe else 1, events=0)
        yield lambda published: bar.update(task, completed=file.share_read, events=published)
