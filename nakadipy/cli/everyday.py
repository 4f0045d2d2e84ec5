"""Declares `check`, `lag`, `tail` and `publish`. Each imports its work only when it runs."""

from typing import Annotated

import typer

from nakadipy.cli.options import (
    Edge,
    EventTypeArgument,
    EventTypesArgument,
    Json,
    SubscriptionOption,
    examples,
    operating,
)

app = typer.Typer()


@app.command(epilog=examples("nakadipy check", "nakadipy check --json | jq .checks"))
def check(subscription: SubscriptionOption = None, as_json: Json = False) -> None:
    """Show the settings, and try them out.

    It tries host, token, subscription and free slots, and Kafka's brokers if a NAKADION_KAFKA_*
    variable is set. It changes nothing on the servers.
    """
    from nakadipy.cli.commands.check import check_all

    with operating():
        raise typer.Exit(check_all(subscription, as_json))


@app.command(epilog=examples("nakadipy lag --watch", "nakadipy lag --json | jq .unconsumed_events"))
def lag(
    watch: Annotated[
        bool, typer.Option("--watch", help="Go on, with rate, trend and time to catch up.")
    ] = False,
    interval: Annotated[
        float, typer.Option(metavar="SECS", help="Between the samples of --watch.")
    ] = 2,
    subscription: SubscriptionOption = None,
    as_json: Json = False,
) -> None:
    """Show who reads each partition, and how far behind it is."""
    from nakadipy.cli.commands.lag import show_lag, watch_lag

    if not 0.05 <= interval <= 86_400:
        raise typer.BadParameter("expected 0.05 to 86400 seconds", param_hint="--interval")
    with operating():
        if watch:
            watch_lag(subscription, interval, as_json)
        else:
            show_lag(subscription, as_json)


@app.command(
    epilog=examples("nakadipy tail orders | jq .metadata", "nakadipy tail orders --from begin -n 5")
)
def tail(
    event_types: EventTypesArgument,
    start: Annotated[Edge, typer.Option("--from", help="Where to start.")] = Edge.END,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="End after N events.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The output is JSON anyway.")] = False,
) -> None:
    """Print events as JSON Lines.

    It reads through a temporary subscription, which it deletes at the end.
    """
    from nakadipy.cli.commands.tail import tail_events

    with operating():
        tail_events(list(dict.fromkeys(event_types)), start.value, limit)


@app.command(
    epilog=examples("nakadipy publish orders orders.jsonl", "./export | nakadipy publish orders -")
)
def publish(
    event_type: EventTypeArgument,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="JSON Lines or a JSON array, gzipped or not; - is standard input."
        ),
    ],
    as_json: Json = False,
) -> None:
    """Publish a file of events. Ends with 1 unless all were stored."""
    from nakadipy.cli.commands.publish import publish_file

    with operating():
        raise typer.Exit(publish_file(event_type, file, as_json))
