"""`nakadipy dead-letters`: counts, lists and shows dead letters."""

import queue
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nakadipy.cli.exits import plain_errors
from nakadipy.cli.letter_options import Eids, Errors, LetterEventType, LetterFile, Since
from nakadipy.cli.options import Json, examples
from nakadipy.cli.output import counted, harmless_json, print_json, print_table, say, utc_time
from nakadipy.errors import DeadLetterError, SettingsError

if TYPE_CHECKING:
    from nakadipy.dead_letters import DeadLetter

_COUNT_HEADERS = ("SOURCE", "ERROR", ">LETTERS", "FIRST", "LAST")
# Fixed widths, because a table would have to hold all the letters before it printed the first.
_ROW = "{:20}  {:36}  {:24}  {}"

app = typer.Typer(
    help="Count, list and show dead letters. Without a file or an event type, each command reads "
    "where NAKADION_DEAD_LETTER_* points."
)


@dataclass
class _Group:
    """The letters from one source with one class of error."""

    source: str | None
    error_kind: str
    letters: int
    first_failed_at: datetime
    last_failed_at: datetime


@app.command("count", epilog=examples("nakadipy dead-letters count dead-letters.jsonl"))
def count(
    file: LetterFile = None,
    event_type: LetterEventType = None,
    since: Since = None,
    eids: Eids = None,
    errors: Errors = None,
    as_json: Json = False,
) -> None:
    """Count letters by their source and their error's class."""
    groups: dict[tuple[str | None, str], _Group] = {}
    with _selected(file, event_type, since, eids, errors) as letters:
        for letter in letters:
            key, at = (_source(letter), letter.error_kind), letter.failed_at
            group = groups.setdefault(key, _Group(*key, 0, at, at))
            group.letters += 1
            group.first_failed_at = min(group.first_failed_at, at)
            group.last_failed_at = max(group.last_failed_at, at)
        _print_counts(sorted(groups.values(), key=lambda group: -group.letters), as_json)


@app.command(
    "list",
    epilog=examples(
        "nakadipy dead-letters list dead-letters.jsonl --error timeout",
        "nakadipy dead-letters list --error schema --events | nakadipy publish orders -",
    ),
)
def list_all(
    file: LetterFile = None,
    event_type: LetterEventType = None,
    since: Since = None,
    eids: Eids = None,
    errors: Errors = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print whole letters as JSON Lines, which replay reads.")
    ] = False,
    only_events: Annotated[
        bool,
        typer.Option("--events", help="Print their events as JSON Lines, which publish reads."),
    ] = False,
) -> None:
    """List letters, one on each line."""
    if as_json and only_events:
        with plain_errors():
            raise SettingsError(["give either --json or --events, not both"])
    with _selected(file, event_type, since, eids, errors) as letters:
        if only_events:
            _print_events(letters)
        elif as_json:
            for letter in letters:
                typer.echo(harmless_json(letter.to_json()))
        else:
            say(_ROW.format("FAILED AT", "EID", "SOURCE", "ERROR"))
            for letter in letters:
                source = _source(letter) or "-"
                say(_ROW.format(utc_time(letter.failed_at), _eids(letter), source, _reason(letter)))


@app.command(
    "show", epilog=examples("nakadipy dead-letters show dead-letters.jsonl --error KeyError")
)
def show(
    file: LetterFile = None,
    event_type: LetterEventType = None,
    since: Since = None,
    eids: Eids = None,
    errors: Errors = None,
) -> None:
    """Show letters in full, with the event and the traceback."""
    with _selected(file, event_type, since, eids, errors) as letters:
        for letter in letters:
            fields = {
                "eid": _eids(letter),
                "failed at": utc_time(letter.failed_at),
                "source": _place(letter),
                "error kind": letter.error_kind,
                "error": letter.error,
                "event": letter.raw.decode(errors="backslashreplace"),
            }
            for name, value in fields.items():
                say(f"{name:12}{value}")
            # Indented, so that no line of an error's message can pass for a field.
            for line in letter.traceback.split("\n") if letter.traceback else ():
                say(f"    {line}")
            say("")


@contextmanager
def _selected(
    file: Path | None,
    event_type: str | None,
    since: datetime | None,
    eids: list[str] | None,
    errors: list[str] | None,
) -> Iterator[Iterator["DeadLetter"]]:
    """Give the selected letters, and afterwards fail if some could not be read or found."""
    from nakadipy.cli.letter_files import letter_origin, open_letters, require_all_eids
    from nakadipy.dead_letters.selection import Selection
    from nakadipy.service.signals import stop_on_signals

    selection = Selection(eids or (), errors or (), since)
    signals: queue.SimpleQueue[str] = queue.SimpleQueue()
    with plain_errors(), ExitStack() as stack:
        with stop_on_signals(signals.put):  # so that a download's subscription is deleted
            reader = open_letters(letter_origin(file, event_type), signals.empty, stack)
        yield selection.among(reader)
        if reader.faults:
            raise DeadLetterError(f"{counted(reader.faults, 'record')} could not be read")
        require_all_eids(selection)


def _print_counts(groups: list[_Group], as_json: bool) -> None:
    total = sum(group.letters for group in groups)
    if as_json:
        print_json({"letters": total, "groups": groups})
        return
    rows = [
        (
            it.source,
            it.error_kind,
            it.letters,
            utc_time(it.first_failed_at),
            utc_time(it.last_failed_at),
        )
        for it in groups
    ]
    if rows:
        print_table(_COUNT_HEADERS, rows)
    say(f"{counted(total, 'dead letter')}.")


def _print_events(letters: Iterator["DeadLetter"]) -> None:
    from nakadipy.local.json_text import minify, read_value

    left_out = 0
    for letter in letters:
        try:
            text = letter.raw.decode().strip()
            value, end = read_value(text, 0)
        except ValueError:
            value = None
        if isinstance(value, dict) and end == len(text):
            typer.echo(harmless_json(minify(text).encode()))
        else:
            left_out += 1
            say(f"left out, since it is not a JSON object: {_place(letter)}", err=True)
    if left_out:
        raise DeadLetterError(
            f"{counted(left_out, 'letter')} left out; see each with: nakadipy dead-letters show"
        )


def _source(letter: "DeadLetter") -> str | None:
    """The event type or Kafka topic that the event came from, if that is known."""
    if letter.cursor is not None:
        return letter.cursor.event_type
    return None if letter.index is None else letter.subscription_id.rpartition(":")[0]


def _place(letter: "DeadLetter") -> str:
    if letter.cursor is None and letter.index is not None:
        return f"Kafka, {letter.subscription_id}, offset {letter.index}"
    part = "the whole line" if letter.index is None else f"index {letter.index} of the batch"
    place = f" at {letter.cursor}" if letter.cursor else ""
    return f"{part}{place}, subscription {letter.subscription_id}"


def _reason(letter: "DeadLetter") -> str:
    """The letter's error, without the opening words that say where its event was.

    A stored letter has its error only as text, so the words are found by the place that ends them.
    An error of any other form is returned whole.
    """
    place = str(letter.cursor) if letter.cursor else f"offset {letter.index}"
    # No colon may come before the place, or it is a part of the user's own message.
    reason = re.sub(rf"^[^:]*{re.escape(place)}:? ", "", letter.error)
    # Python writes an exception's module before its class, as in shop.db.Timeout.
    return re.sub(rf"^[\w.]+\.(?={re.escape(letter.error_kind)}\b)", "", reason)


def _eids(letter: "DeadLetter") -> str:
    from nakadipy.dead_letters.selection import eids_of

    return " ".join(eids_of(letter)) or "-"
