"""`nakadipy bridge`: runs a bridge between Nakadi and Kafka, or has it copy events again."""

import functools
from typing import Annotated, Any

import typer

from nakadipy.cli.consent import Consent
from nakadipy.cli.exits import plain_errors, reporting_errors, service_logs_errors
from nakadipy.cli.options import (
    DryRun,
    FormatOption,
    Json,
    LevelOption,
    LogFormat,
    LogLevel,
    PartitionsOption,
    SubscriptionOption,
    ToOption,
    Yes,
    examples,
)
from nakadipy.kafka.extra import require_extra

app = typer.Typer()


@app.callback(
    invoke_without_command=True,
    epilog=examples(
        "nakadipy bridge",
        "nakadipy bridge --topic shop.order-paid=orders --key customer.id",
        "nakadipy bridge --reverse --topic shop.daily-total=totals",
    ),
)
def bridge(
    context: typer.Context,
    topic: Annotated[
        list[str] | None,
        typer.Option(
            metavar="EVENT_TYPE=TOPIC",
            help="Unset: the topic has the event type's name. Repeatable.",
        ),
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[EVENT_TYPE=]FIELD.PATH",
            help="Unset: the event type's partition key fields or compaction key. Repeatable.",
        ),
    ] = None,
    subscription: SubscriptionOption = None,
    reverse: Annotated[
        bool, typer.Option("--reverse", help="Publish topics to event types, at least once.")
    ] = False,
    group: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --reverse, Kafka's consumer group."),
    ] = None,
    log_format: FormatOption = LogFormat.AUTO,
    log_level: LevelOption = LogLevel.INFO,
) -> None:
    """Copy a subscription into Kafka, exactly once, or topics back to Nakadi.

    It needs the `kafka` extra, NAKADION_KAFKA_BOOTSTRAP_SERVERS and NAKADION_NAKADI_HOST, and
    without --reverse a subscription.
    """
    if context.invoked_subcommand is not None:
        if topic or key or subscription or reverse or group:
            raise typer.BadParameter(f"give options after `{context.invoked_subcommand}`")
        return
    if (group and not reverse) or (reverse and (key or subscription)):
        raise typer.BadParameter("--group needs --reverse, which takes no --key or --subscription")
    _require_extra()
    from nakadipy.bridge import Bridge, ReverseBridge
    from nakadipy.cli.logs import configure_logging
    from nakadipy.cli.preflight import bridge_settings

    configure_logging(log_format, log_level)
    given: dict[str, Any] = {
        "bridge_topics": topic,
        "bridge_key": key,
        "subscription_id": subscription,
    }
    with reporting_errors():
        settings = bridge_settings(
            {n: value for n, value in given.items() if value}, reverse=reverse
        )
        service = (
            ReverseBridge(settings=settings, group=group) if reverse else Bridge(settings=settings)
        )
        with service_logs_errors(service):
            service.run()


@app.command(
    epilog=examples(
        "nakadipy bridge replay --to begin --dry-run",
        "nakadipy bridge replay --to 24h --event-type orders",
    )
)
def replay(
    to: ToOption,
    partition: PartitionsOption = None,
    subscription: SubscriptionOption = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Copy events into Kafka once more. Bridges may keep running."""
    _require_extra()
    from nakadipy.bridge.to_kafka.replay import replay as move_in_both
    from nakadipy.cli.cursor_moves import reset_cursors
    from nakadipy.cli.preflight import bridge_replay_settings

    with plain_errors():
        move = functools.partial(move_in_both, bridge_replay_settings(subscription))
        reset_cursors(subscription, to, partition or [], Consent(yes, dry_run, as_json), move)


def _require_extra() -> None:
    with reporting_errors():
        require_extra(with_stores=False)
