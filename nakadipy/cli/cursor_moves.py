"""Works out where a subscription's cursors are to go, shows that, and moves them with consent.

`cursors reset`, `cursors restore` and `bridge replay` share this.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec

from nakadipy.cli.consent import Consent, Proposal
from nakadipy.cli.finding import connected
from nakadipy.cli.offsets import BEGIN, Partition, events_between
from nakadipy.cli.output import counted, total
from nakadipy.cli.saved_files import read_export
from nakadipy.connector import HttpConnector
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
        wishes = read_export(file, subscription_id)
        moves = _moves(read_partitions(connector, subscription_id), wishes)
        _carry_out(connector, subscription_id, moves, consent, _move_in_nakadi)


def reset_cursors(
    given: str | None,
    to: str,
    chosen: Sequence[str],
    consent: Consent,
    move: MoveCursors = _move_in_nakadi,
) -> None:
    """Move the cursors of the `chosen` partitions, or of all, to begin, end or an offset.

    `move` makes the change. `bridge replay` passes one that also changes the cursors in Kafka.
    """
    with connected(given) as (connector, subscription_id):
        partitions = read_partitions(connector, subscription_id)
        if not chosen and len(partitions) > 1 and to.lower() not in ("begin", "end"):
            raise SettingsError(
                [f"give --to begin or end, or an offset with --partition {next(iter(partitions))}"]
            )
        moves = _moves(partitions, dict.fromkeys(chosen or partitions, to))
        _carry_out(connector, subscription_id, moves, consent, move)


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


def _moves(partitions: Mapping[str, Partition], wishes: Mapping[str, str]) -> list[_PartitionMove]:
    if strange := [name for name in wishes if name not in partitions]:
        raise SettingsError(
            [f"the subscription has no partition {strange[0]}; it has {', '.join(partitions)}"]
        )
    return [_move(part, wishes[name]) for name, part in partitions.items() if name in wishes]


def _move(part: Partition, wish: str) -> _PartitionMove:
    to = part.target(wish)
    expired = part.has_expired(to)
    if expired:  # Nakadi would refuse the offset, and the whole reset with it
        to = BEGIN
    ahead = events_between(part.position, to, part.span)
    replayed, skipped = (None, None) if ahead is None else (max(0, -ahead), max(0, ahead))
    return _PartitionMove(
        part.event_type, part.span.partition, part.committed, to, replayed, skipped, expired
    )


def _carry_out(
    connector: HttpConnector,
    subscription_id: str,
    moves: Sequence[_PartitionMove],
    consent: Consent,
    move: MoveCursors,
) -> None:
    # Move to the offsets that were shown. Asking for "end" again would also skip the events that
    # arrive while the user thinks it over.
    offsets = {(each.event_type, each.partition): each.to for each in moves}
    proposal = _proposal(subscription_id, moves)
    consent.carry_out(proposal, lambda: move(connector, subscription_id, offsets))


def _proposal(subscription_id: str, moves: Sequence[_PartitionMove]) -> Proposal:
    replayed = total(move.replayed for move in moves)
    skipped = total(move.skipped for move in moves)
    named = {f"{move.event_type}:{move.partition}": move for move in moves}
    summary = [
        f"The offset for {name} has expired, so it goes to the oldest event that is left."
        for name, move in named.items()
        if move.expired
    ]
    summary += [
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
