"""`nakadipy cursors`: shows, exports, restores and resets a subscription's cursors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from nakadipy.cli.consent import Consent
from nakadipy.cli.exits import plain_errors
from nakadipy.cli.finding import connected
from nakadipy.cli.options import (
    DryRun,
    Json,
    JsonAnyway,
    PartitionsOption,
    SubscriptionOption,
    ToOption,
    Yes,
    examples,
)
from nakadipy.cli.output import print_json, print_table
from nakadipy.errors import NakadiError

app = typer.Typer(help="Show, save and move a subscription's position.")


@app.command("show", epilog=examples("nakadipy cursors show"))
def show(subscription: SubscriptionOption = None, as_json: Json = False) -> None:
    """Show where each partition is committed to."""
    from nakadipy.cli.cursor_moves import read_partitions
    from nakadipy.cli.offsets import events_between, events_through, has_expired
    from nakadipy.connector.admin.cursor_arithmetic import CursorArithmetic

    with plain_errors(), connected(subscription) as (connector, subscription_id):
        partitions = read_partitions(connector, subscription_id).values()
        ends = [part.at(part.span.newest_available_offset) for part in partitions]
        places = [part.at(part.committed) for part in partitions]
        counts = events_through(CursorArithmetic(connector.api), places + ends)
    done_counts, held_counts = counts[: len(places)], counts[len(places) :]
    items = [
        {
            "event_type": part.event_type,
            "partition": part.span.partition,
            "offset": part.committed,
            "newest_available_offset": part.span.newest_available_offset,
            "unconsumed_events": events_between(done, held),
            "expired": has_expired(done),
        }
        for part, done, held in zip(partitions, done_counts, held_counts, strict=True)
    ]
    if as_json:
        print_json({"subscription_id": subscription_id, "cursors": items})
        return
    rows = [
        (part.name, _committed(item), item["newest_available_offset"], item["unconsumed_events"])
        for part, item in zip(partitions, items, strict=True)
    ]
    print_table(("PARTITION", "COMMITTED", "NEWEST", ">BEHIND"), rows)


def _committed(item: Mapping[str, object]) -> object:
    if not item["offset"]:
        return "not started"
    return f"{item['offset']} (expired)" if item["expired"] else item["offset"]


@app.command("export", epilog=examples("nakadipy cursors export > before.json"))
def export(
    subscription: SubscriptionOption = None,
    as_json: JsonAnyway = False,
) -> None:
    """Print the cursors in the form that restore reads."""
    from nakadipy.cli.saved_files import exported

    with plain_errors(), connected(subscription) as (connector, subscription_id):
        cursors = connector.cursors.get(subscription_id)
        if not cursors:
            raise NakadiError(f"{subscription_id} has no cursors until its first stream or reset")
    print_json(exported(subscription_id, cursors))


@app.command("restore", epilog=examples("nakadipy cursors restore before.json --dry-run"))
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What export printed.")],
    subscription: SubscriptionOption = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Move the cursors to where an export has them."""
    from nakadipy.cli.cursor_moves import restore_cursors

    with plain_errors():
        restore_cursors(subscription, file, Consent(yes, dry_run, as_json))


@app.command(
    "reset",
    epilog=examples(
        "nakadipy cursors reset --to begin --dry-run",
        "nakadipy cursors reset --to 24h --event-type orders",
        "nakadipy cursors reset --to 2026-03-01T09:30:00+01:00",
        "nakadipy cursors reset --to 001-0001-000000000000000041 --partition orders:0",
    ),
)
def reset(
    to: ToOption,
    partition: PartitionsOption = None,
    subscription: SubscriptionOption = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Replay or skip events. Nakadi closes the subscription's streams for it."""
    from nakadipy.cli.cursor_moves import reset_cursors

    with plain_errors():
        reset_cursors(subscription, to, partition or [], Consent(yes, dry_run, as_json))
