"""Works out where a subscription's cursors are to go, shows that, and moves them with consent.

`cursors reset`, `cursors restore` and `bridge replay` share this.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path

import msgspec

from nakadipy.cli.consent import Consent, Proposal
from nakadipy.cli.finding import connected
from nakadipy.cli.offsets import Partition, events_between, events_through, has_expired
from nakadipy.cli.output import counted, total
from nakadipy.cli.saved_files import read_export
from nakadipy.cli.times import moment_of
from nakadipy.connector import HttpConnector
from nakadipy.connector.admin.cursor_arithmetic import BEGIN, CursorArithmetic
from nakadipy.connector.admin.time_search import find_offsets
from nakadipy.errors import SettingsError

MoveCursors = Callable[[HttpConnector, str, Mapping[tuple[str, str], str]], None]


class _PartitionMove(msgspec.Struct):
    """Where one partition's cursor is to go, and how many events that repeats or skips."""

    event_type: str
    partition: str
    start: str | None = msgspec.field(name="from")
    to: str
    replayed: int | None
    skipped: int | None
    expired: bool


def _move_in_nakadi(
    connector: HttpConnector, subscription_id: str, offsets: Mapping[tuple[str, str], str]
) -> None:
    connector.cursors.reset(subscription_id, offsets)


def restore_cursors(given: str | None, file: Path, consent: Consent) -> None:
    """Move the cursors to the offsets that an exported file has."""
    with connected(given) as (connector, subscription_id):
        exported = read_export(file, subscription_id)
        partitions = read_partitions(connector, subscription_id)
        # A redrive of Nakadi's gives a subscription cursors of an event type that it does not list.
        stored = {
            f"{it.event_type}:{it.partition}" for it in connector.cursors.get(subscription_id)
        }
        unlisted = [name for name in exported if name in stored and name not in partitions]
        notes = [f"{name} stays where it is: Nakadi allows no reset of it." for name in unlisted]
        chosen = _chosen(partitions, [name for name in exported if name not in unlisted])
        moves = _moves(connector, {part: part.target(exported[part.name]) for part in chosen})
        _carry_out(connector, subscription_id, moves, notes, consent, _move_in_nakadi)


def reset_cursors(
    given: str | None,
    to: str,
    names: Sequence[str],
    consent: Consent,
    move: MoveCursors = _move_in_nakadi,
) -> None:
    """Move the cursors to begin, end, a time or an offset.

    `names` are those of the partitions and event types to move; none stands for all. `move` makes
    the change. `bridge replay` passes one that also changes the cursors in Kafka.
    """
    moment = moment_of(to)
    with connected(given) as (connector, subscription_id):
        partitions = read_partitions(connector, subscription_id)
        chosen = _chosen(partitions, names or list(partitions))
        if moment is None:
            targets = {part: part.target(to) for part in chosen}
            is_named = len(chosen) == 1 or all(part.name in names for part in chosen)
            if not is_named and to.lower() not in ("begin", "end"):
                example = f"--partition {chosen[0].name}"
                raise SettingsError(
                    [f"give --to begin, end or a time, or an offset with {example}"]
                )
        else:
            spans = [(part.event_type, part.span) for part in chosen]
            found = find_offsets(connector.api, connector.event_types, moment, spans)
            targets = {part: found[part.event_type, part.span.partition] for part in chosen}
        notes = [] if moment is None else _notes_on_time(moment, targets)
        _carry_out(connector, subscription_id, _moves(connector, targets), notes, consent, move)


def read_partitions(connector: HttpConnector, subscription_id: str) -> dict[str, Partition]:
    """Fetch each partition's range and committed offset, by its name `TYPE:ID`."""
    subscription = connector.subscriptions.get(subscription_id)
    cursors = connector.cursors.get(subscription_id)
    offsets = {(cursor.event_type, cursor.partition): cursor.offset for cursor in cursors}
    partitions = (
        Partition(name, span, offsets.get((name, span.partition)), subscription.read_from)
        for name in subscription.event_types
        for span in connector.event_types.partitions(name)
    )
    return {part.name: part for part in partitions}


def _chosen(partitions: Mapping[str, Partition], names: Sequence[str]) -> list[Partition]:
    known = {*partitions, *(part.event_type for part in partitions.values())}
    if unknown := [name for name in names if name not in known]:
        kind = "partition" if ":" in unknown[0] else "event type"
        raise SettingsError(
            [f"the subscription has no {kind} {unknown[0]}; it has {', '.join(partitions)}"]
        )
    return [part for part in partitions.values() if part.name in names or part.event_type in names]


def _notes_on_time(moment: datetime, targets: Mapping[Partition, str]) -> list[str]:
    time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    notes = [f"Reading resumes with the first event that Nakadi received at {time} or later."]
    if whole := [part.name for part, offset in targets.items() if offset == BEGIN]:
        notes.append(
            f"No earlier event is left in {', '.join(whole)}. Events that have expired since that "
            "time, if there are any, cannot be replayed."
        )
    return notes


def _moves(connector: HttpConnector, targets: Mapping[Partition, str]) -> list[_PartitionMove]:
    arithmetic = CursorArithmetic(connector.api)
    places = [
        part.at(offset)
        for part, to in targets.items()
        for offset in (part.position, to, part.span.newest_available_offset)
    ]
    counts = iter(events_through(arithmetic, places))
    return [_move(part, to, *islice(counts, 3)) for part, to in targets.items()]


def _move(
    part: Partition, to: str, before: int | None, after: int | None, held: int | None
) -> _PartitionMove:
    """Plan the move of one partition's cursor to the offset `to`.

    `before`, `after` and `held` count the events through the present position, through `to` and
    through the newest offset.
    """
    if (events_between(held, after) or 0) > 0:
        newest = part.span.newest_available_offset
        raise SettingsError([f"{to} is past the end of {part.name}, which is {newest}"])
    expired = has_expired(after)
    if expired:  # Nakadi would refuse the offset, and the whole reset with it
        to = BEGIN
    ahead = 0 if to == part.position else events_between(before, after)
    replayed, skipped = (None, None) if ahead is None else (max(0, -ahead), max(0, ahead))
    return _PartitionMove(
        part.event_type, part.span.partition, part.committed, to, replayed, skipped, expired
    )


def _carry_out(
    connector: HttpConnector,
    subscription_id: str,
    moves: Sequence[_PartitionMove],
    notes: Sequence[str],
    consent: Consent,
    move: MoveCursors,
) -> None:
    # Move to the offsets that were shown. Asking for "end" again would also skip the events that
    # arrive while the user thinks it over.
    offsets = {(each.event_type, each.partition): each.to for each in moves}
    proposal = _proposal(subscription_id, moves, notes)
    consent.carry_out(proposal, lambda: move(connector, subscription_id, offsets))


def _proposal(
    subscription_id: str, moves: Sequence[_PartitionMove], notes: Sequence[str]
) -> Proposal:
    replayed = total(move.replayed for move in moves)
    skipped = total(move.skipped for move in moves)
    named = {f"{move.event_type}:{move.partition}": move for move in moves}
    summary = [
        f"The offset for {name} has expired, so it goes to the oldest event that is left."
        for name, move in named.items()
        if move.expired
    ]
    summary += [
        *notes,
        f"This replays {counted(replayed, 'event')} and skips {counted(skipped, 'event')}.",
        f"It closes the streams of {subscription_id}, which can take a minute.",
    ]
    facts = {"subscription_id": subscription_id, "replayed": replayed, "skipped": skipped}
    rows = [
        (name, move.start or "not started", move.to, move.replayed, move.skipped)
        for name, move in named.items()
    ]
    headers = ("PARTITION", "FROM", "TO", ">REPLAY", ">SKIP")
    return Proposal({**facts, "partitions": moves}, headers, rows, summary)
