"""`nakadipy schemas`: lists, shows, checks and adds the versions of an event type's schema."""

from pathlib import Path
from typing import Annotated

import typer

from nakadipy.cli.exits import FAILURE, plain_errors
from nakadipy.cli.finding import connect
from nakadipy.cli.options import EventTypeArgument, Json, examples
from nakadipy.cli.output import print_json, print_table, say

app = typer.Typer(help="List, show, check and add the versions of a schema.")

SchemaFile = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="A JSON Schema or an Avro record, or a whole definition."),
]


@app.command("list", epilog=examples("nakadipy schemas list orders"))
def list_all(name: EventTypeArgument, as_json: Json = False) -> None:
    """List the versions of an event type's schema, the newest first."""
    from nakadipy.connector.avro.schemas import is_avro

    with plain_errors(), connect() as connector:
        versions = connector.event_types.schemas(name)
    if as_json:
        print_json(versions)
        return
    rows = [
        (each.version, "Avro" if is_avro(each.schema) else "JSON Schema", each.created_at)
        for each in versions
    ]
    print_table(("VERSION", "LANGUAGE", "CREATED"), rows)


@app.command("show", epilog=examples("nakadipy schemas show orders > orders.json"))
def show(
    name: EventTypeArgument,
    version: Annotated[str, typer.Option(help="A version, such as 1.2.0.")] = "latest",
) -> None:
    """Print a schema, as a file would hold it."""
    with plain_errors(), connect() as connector:
        print_json(connector.event_types.schema(name, version).schema)


@app.command("check", epilog=examples("nakadipy schemas check orders orders.json"))
def check(name: EventTypeArgument, file: SchemaFile, as_json: Json = False) -> None:
    """Ask whether Nakadi would take a schema as the next version. Ends with 1 if not."""
    from nakadipy.cli.saved_files import read_schema

    with plain_errors():
        schema, _ = read_schema(file)
        with connect() as connector:
            verdict = connector.event_types.check_schema(name, schema)
    if as_json:
        print_json(verdict)
    else:
        say(
            f"{file} {'can' if verdict.compatible else 'cannot'} follow version "
            f"{verdict.validated_against_version} of {name}, whose compatibility mode is "
            f"{verdict.compatibility_mode}. {verdict.error or ''}".rstrip()
        )
    raise typer.Exit(0 if verdict.compatible else FAILURE)


@app.command("add", epilog=examples("nakadipy schemas add orders orders.json"))
def add(name: EventTypeArgument, file: SchemaFile, as_json: Json = False) -> None:
    """Make a schema the event type's next version, unless it is the latest already."""
    from nakadipy.cli.saved_files import read_schema

    with plain_errors():
        schema, _ = read_schema(file)
        with connect() as connector:
            latest = connector.event_types.add_schema(name, schema)
    if as_json:
        print_json(latest)
    else:
        say(f"The schema of {name} is at version {latest.version}.")
