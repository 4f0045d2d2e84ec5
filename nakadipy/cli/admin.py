"""Declares `subscriptions`, `event-types` and `cursors`. Each imports its work when it runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nakadipy.cli.options import (
    DryRun,
    Edge,
    EventTypeArgument,
    Json,
    PartitionsOption,
    SubscriptionOption,
    ToOption,
    Yes,
    event_type_name,
    examples,
    operating,
)

subscriptions = typer.Typer(help="List, show, create and delete subscriptions.")
event_types = typer.Typer(help="List, show, create and delete event types.")
cursors = typer.Typer(help="Show, save and move a subscription's position.")

IdArgument = Annotated[str | None, typer.Argument(metavar="ID", help="As --subscription.")]
Application = Annotated[
    str | None, typer.Option("--application", metavar="NAME", help="The owning application.")
]


class Category(StrEnum):
    BUSINESS = "business"
    DATA = "data"
    UNDEFINED = "undefined"


def _one_id(argument: str | None, option: str | None) -> str | None:
    if argument is not None and option not in (None, argument):
        raise typer.BadParameter("give either ID or --subscription, not both")
    return option if argument is None else argument


@subscriptions.command("list", epilog=examples("nakadipy subscriptions list --event-type orders"))
def list_subscriptions(
    application: Application = None,
    event_type: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only those that read it. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List subscriptions, newest first."""
    from nakadipy.cli.commands.subscriptions import list_all

    with operating():
        list_all(application, event_type or [], as_json)


@subscriptions.command("show", epilog=examples("nakadipy subscriptions show --json"))
def show_subscription(
    given: IdArgument = None, subscription: SubscriptionOption = None, as_json: Json = False
) -> None:
    """Show a subscription's definition."""
    from nakadipy.cli.commands.subscriptions import show

    with operating():
        show(_one_id(given, subscription), as_json)


@subscriptions.command(
    "create", epilog=examples("nakadipy subscriptions create orders --application shop")
)
def create_subscription(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="EVENT_TYPE", parser=event_type_name)
    ] = None,
    application: Application = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="The consumer group.")] = None,
    start: Annotated[Edge | None, typer.Option("--from", help="Where a new one starts.")] = None,
    as_json: Json = False,
) -> None:
    """Create a subscription, unless it exists. The settings fill in what is not given."""
    from nakadipy.cli.commands.subscriptions import create

    with operating():
        create(names or [], application, group, start, as_json)


@subscriptions.command("delete", epilog=examples("nakadipy subscriptions delete ID --dry-run"))
def delete_subscription(
    given: IdArgument = None,
    subscription: SubscriptionOption = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Delete a subscription and its cursors."""
    from nakadipy.cli.commands.subscriptions import delete
    from nakadipy.cli.consent import Consent

    with operating():
        delete(_one_id(given, subscription), Consent(yes, dry_run, as_json))


@event_types.command("list", epilog=examples("nakadipy event-types list --application shop"))
def list_event_types(application: Application = None, as_json: Json = False) -> None:
    """List event types."""
    from nakadipy.cli.commands.event_types import list_all

    with operating():
        list_all(application, as_json)


@event_types.command("show", epilog=examples("nakadipy event-types show orders --json"))
def show_event_type(name: EventTypeArgument, as_json: Json = False) -> None:
    """Show an event type's definition."""
    from nakadipy.cli.commands.event_types import show

    with operating():
        show(name, as_json)


@event_types.command(
    "create", epilog=examples("nakadipy event-types create orders --application shop --key id")
)
def create_event_type(
    name: EventTypeArgument,
    application: Application = None,
    category: Annotated[Category, typer.Option(help="Nakadi's category.")] = Category.BUSINESS,
    schema: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON Schema. Without one, any object.")
    ] = None,
    partitions: Annotated[int, typer.Option(min=1, help="Nakadi may cap them.")] = 1,
    key: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Partition by it. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Create an event type."""
    from nakadipy.cli.commands.event_types import create
    from nakadipy.cli.saved_files import read_object
    from nakadipy.resources import EventTypeDefinition

    with operating():
        definition = EventTypeDefinition(
            name=name,
            owning_application=application,
            category=category.value,
            schema=read_object(schema) if schema else None,
            partition_key_fields=tuple(key) if key else None,
        )
        create(definition, partitions, as_json)


@event_types.command("delete", epilog=examples("nakadipy event-types delete orders --dry-run"))
def delete_event_type(
    name: EventTypeArgument, yes: Yes = False, dry_run: DryRun = False, as_json: Json = False
) -> None:
    """Delete an event type and all its events."""
    from nakadipy.cli.commands.event_types import delete
    from nakadipy.cli.consent import Consent

    with operating():
        delete(name, Consent(yes, dry_run, as_json))


@event_types.command("partitions", epilog=examples("nakadipy event-types partitions orders"))
def event_type_partitions(name: EventTypeArgument, as_json: Json = False) -> None:
    """Show each partition's oldest and newest offset."""
    from nakadipy.cli.commands.event_types import show_partitions

    with operating():
        show_partitions(name, as_json)


@cursors.command("show", epilog=examples("nakadipy cursors show"))
def show_cursors(subscription: SubscriptionOption = None, as_json: Json = False) -> None:
    """Show where each partition is committed to."""
    from nakadipy.cli.commands.cursors import show

    with operating():
        show(subscription, as_json)


@cursors.command("export", epilog=examples("nakadipy cursors export > before.json"))
def export_cursors(
    subscription: SubscriptionOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="The output is JSON anyway.")] = False,
) -> None:
    """Print the cursors in the form that restore reads."""
    from nakadipy.cli.commands.cursors import export

    with operating():
        export(subscription)


@cursors.command("restore", epilog=examples("nakadipy cursors restore before.json --dry-run"))
def restore_cursors(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What export printed.")],
    subscription: SubscriptionOption = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Move the cursors to where an export has them."""
    from nakadipy.cli.commands.cursors import restore
    from nakadipy.cli.consent import Consent

    with operating():
        restore(subscription, file, Consent(yes, dry_run, as_json))


@cursors.command(
    "reset",
    epilog=examples(
        "nakadipy cursors reset --to begin --dry-run",
        "nakadipy cursors reset --to 001-0001-000000000000000041 --partition orders:0",
    ),
)
def reset_cursors(
    to: ToOption,
    partition: PartitionsOption = None,
    subscription: SubscriptionOption = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Replay or skip events. Nakadi closes the subscription's streams for it."""
    from nakadipy.cli.commands.cursors import reset
    from nakadipy.cli.consent import Consent

    with operating():
        reset(subscription, to, partition or [], Consent(yes, dry_run, as_json))
