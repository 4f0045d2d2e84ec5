"""`nakadipy event-types`: lists, shows, creates and deletes event types."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nakadipy.cli.consent import Consent, Proposal
from nakadipy.cli.exits import plain_errors
from nakadipy.cli.finding import connect
from nakadipy.cli.options import (
    NO_APPLICATION,
    ApplicationOption,
    DryRun,
    EventTypeArgument,
    Json,
    Yes,
    examples,
)
from nakadipy.cli.output import counted, print_fields, print_json, print_table, say, total
from nakadipy.errors import SettingsError

if TYPE_CHECKING:
    from nakadipy.connector import HttpConnector

_PARTITION_HEADERS = ("PARTITION", "OLDEST", "NEWEST", ">EVENTS")

app = typer.Typer(help="List, show, create and delete event types.")


class Category(StrEnum):
    """The values of `--category`."""

    BUSINESS = "business"
    DATA = "data"
    UNDEFINED = "undefined"


@app.command("list", epilog=examples("nakadipy event-types list --application shop"))
def list_all(application: ApplicationOption = None, as_json: Json = False) -> None:
    """List event types."""
    with plain_errors(), connect() as connector:
        everything = sorted(connector.event_types.list(), key=lambda item: item.name)
    found = [item for item in everything if application in (None, item.owning_application)]
    if as_json:
        print_json(found)
        return
    rows = [(item.name, item.owning_application, item.category) for item in found]
    print_table(("NAME", "APPLICATION", "CATEGORY"), rows)


@app.command("show", epilog=examples("nakadipy event-types show orders --json"))
def show(name: EventTypeArgument, as_json: Json = False) -> None:
    """Show an event type's definition."""
    from msgspec.structs import asdict

    with plain_errors(), connect() as connector:
        print_fields(asdict(connector.event_types.get(name)), as_json)


@app.command(
    "create", epilog=examples("nakadipy event-types create orders --application shop --key id")
)
def create(
    name: EventTypeArgument,
    application: ApplicationOption = None,
    category: Annotated[
        Category | None,
        typer.Option(help="By default business, or that of a definition in --schema."),
    ] = None,
    schema: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A JSON Schema or an Avro record, or a whole definition. By default, any object.",
        ),
    ] = None,
    partitions: Annotated[int, typer.Option(min=1, help="Nakadi may cap them.")] = 1,
    key: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Partition by it. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Create an event type."""
    from msgspec.structs import asdict

    from nakadipy.resources import EventTypeDefinition

    with plain_errors():
        json_schema, saved_category = _schema_in(schema) if schema else (None, None)
        definition = EventTypeDefinition(
            name=name,
            owning_application=application,
            category=(category or saved_category or Category.BUSINESS).value,
            schema=json_schema,
            partition_key_fields=tuple(key) if key else None,
        )
        with connect() as connector:
            if not (definition.owning_application or connector.settings.owning_application):
                raise SettingsError([NO_APPLICATION])
            created = connector.event_types.create(definition, partitions=partitions)
            granted = len(connector.event_types.partitions(created.name))
    if granted != partitions:
        say(f"Nakadi gave it {counted(granted, 'partition')}, not {partitions}.", err=True)
    if as_json:
        print_json(asdict(created) | {"partitions": granted})
    else:
        say(f"Created the event type {created.name} with {counted(granted, 'partition')}.")


@app.command("delete", epilog=examples("nakadipy event-types delete orders --dry-run"))
def delete(
    name: EventTypeArgument, yes: Yes = False, dry_run: DryRun = False, as_json: Json = False
) -> None:
    """Delete an event type and all its events."""
    consent = Consent(yes, dry_run, as_json)
    with plain_errors(), connect() as connector:
        items = _partitions(connector, name)
        readers = [item.id for item in connector.subscriptions.list(event_types=name)]
        events = total(item["events"] for item in items)
        summary = [f"This deletes {name} and its {counted(events, 'event')}, for good."]
        if readers:
            summary.append(
                f"It has {counted(len(readers), 'subscription')}, so Nakadi either refuses or "
                f"deletes those too. See: nakadipy subscriptions list --event-type {name}"
            )
        facts = {"name": name, "events": events, "partitions": items, "subscriptions": readers}
        proposal = Proposal(
            facts, _PARTITION_HEADERS, [list(item.values()) for item in items], summary
        )
        consent.carry_out(proposal, lambda: connector.event_types.delete(name))


@app.command("partitions", epilog=examples("nakadipy event-types partitions orders"))
def show_partitions(name: EventTypeArgument, as_json: Json = False) -> None:
    """Show each partition's oldest and newest offset."""
    with plain_errors(), connect() as connector:
        items = _partitions(connector, name)
    if as_json:
        print_json(items)
    else:
        print_table(_PARTITION_HEADERS, [list(item.values()) for item in items])


def _schema_in(path: Path) -> tuple[dict[str, Any], Category | None]:
    """Return the file's schema, and any category, which says what part of an event it checks."""
    from nakadipy.cli.saved_files import read_schema

    schema, definition = read_schema(path)
    if definition is None:
        return schema, None
    say(f"{path} defines a whole event type; only its schema and category are read.", err=True)
    named = definition.get("category")
    try:
        return schema, None if named is None else Category(str(named).lower())
    except ValueError:
        known = ", ".join(Category)
        raise SettingsError([f"{path} has the category {named!a}; use one of {known}"]) from None


def _partitions(connector: "HttpConnector", name: str) -> list[dict[str, Any]]:
    from msgspec.structs import asdict

    from nakadipy.cli.offsets import events_between, events_through
    from nakadipy.connector.admin.cursor_arithmetic import CursorArithmetic

    spans = connector.event_types.partitions(name)
    ends = [(name, span, span.newest_available_offset) for span in spans]
    counts = events_through(CursorArithmetic(connector.api), ends)
    return [
        asdict(span) | {"events": events_between(0, held)}
        for span, held in zip(spans, counts, strict=True)
    ]
