"""`nakadipy subscriptions`: lists, shows, creates and deletes subscriptions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from nakadipy.cli.consent import Consent, Proposal
from nakadipy.cli.exits import plain_errors
from nakadipy.cli.finding import connect, connected
from nakadipy.cli.options import (
    NO_APPLICATION,
    ApplicationOption,
    DryRun,
    Edge,
    Json,
    SubscriptionOption,
    Yes,
    event_type_name,
    examples,
)
from nakadipy.cli.output import counted, print_fields, print_json, print_table, total
from nakadipy.errors import ClientError, NoSubscriptionError, SettingsError

if TYPE_CHECKING:
    from nakadipy.cli.samples import PartitionLag
    from nakadipy.resources import Subscription

IdArgument = Annotated[str | None, typer.Argument(metavar="ID", help="As --subscription.")]

app = typer.Typer(help="List, show, create and delete subscriptions.")


@app.command("list", epilog=examples("nakadipy subscriptions list --event-type orders"))
def list_all(
    application: ApplicationOption = None,
    event_type: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only those that read it. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List subscriptions, newest first."""
    with plain_errors(), connect() as connector:
        found = list(
            connector.subscriptions.list(
                owning_application=application, event_types=event_type or []
            )
        )
    if as_json:
        print_json(found)
        return
    rows = [
        (item.id, item.owning_application, item.consumer_group, ", ".join(item.event_types))
        for item in found
    ]
    print_table(("ID", "APPLICATION", "GROUP", "EVENT TYPES"), rows)


@app.command("show", epilog=examples("nakadipy subscriptions show --json"))
def show(
    given: IdArgument = None, subscription: SubscriptionOption = None, as_json: Json = False
) -> None:
    """Show a subscription's definition."""
    from msgspec.structs import asdict

    with plain_errors(), connected(_one_id(given, subscription)) as (connector, subscription_id):
        print_fields(asdict(connector.subscriptions.get(subscription_id)), as_json)


@app.command("create", epilog=examples("nakadipy subscriptions create orders --application shop"))
def create(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="EVENT_TYPE", parser=event_type_name)
    ] = None,
    application: ApplicationOption = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="The consumer group.")] = None,
    start: Annotated[Edge | None, typer.Option("--from", help="Where a new one starts.")] = None,
    as_json: Json = False,
) -> None:
    """Create a subscription, unless it exists. The settings fill in what is not given."""
    from msgspec.structs import asdict

    with plain_errors(), connect() as connector:
        settings = connector.settings
        application = application or settings.owning_application
        if not application:
            raise SettingsError([NO_APPLICATION])
        event_types = names or settings.event_types
        if not event_types:
            raise SettingsError(["name the event types, or set NAKADION_EVENT_TYPES"])
        created = connector.subscriptions.create(
            application,
            event_types,
            consumer_group=group or settings.consumer_group,
            read_from=start.value if start else settings.read_from,
        )
    print_fields(asdict(created), as_json)


@app.command("delete", epilog=examples("nakadipy subscriptions delete ID --dry-run"))
def delete(
    given: IdArgument = None,
    subscription: SubscriptionOption = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Delete a subscription and its cursors."""
    from nakadipy.cli.samples import lags_of

    consent = Consent(yes, dry_run, as_json)
    with plain_errors(), connected(_one_id(given, subscription)) as (connector, subscription_id):
        definition = connector.subscriptions.get(subscription_id)
        try:
            lags = lags_of(connector.subscriptions.stats(subscription_id))
        except NoSubscriptionError:
            raise
        except ClientError:  # a broken subscription has no statistics, and must be deletable
            lags = []
        proposal = _deletion(definition, lags)
        consent.carry_out(proposal, lambda: connector.subscriptions.delete(subscription_id))


def _one_id(argument: str | None, option: str | None) -> str | None:
    if argument is not None and option not in (None, argument):
        raise typer.BadParameter("give either ID or --subscription, not both")
    return option if argument is None else argument


def _deletion(subscription: "Subscription", lags: "Sequence[PartitionLag]") -> Proposal:
    unread = total(lag.unconsumed_events for lag in lags) if lags else None
    streams = len({lag.stream_id for lag in lags} - {None}) if lags else None
    return Proposal(
        {"subscription_id": subscription.id, "unconsumed_events": unread, "partitions": lags},
        ("PARTITION", "OWNER", ">UNREAD"),
        [(lag.name, lag.stream_id or "none", lag.unconsumed_events) for lag in lags],
        [
            f"This deletes {subscription.id} of {subscription.owning_application} "
            f"(group {subscription.consumer_group}) and its cursors.",
            f"It leaves {counted(unread, 'event')} unread, and ends {counted(streams, 'stream')}.",
        ],
    )
