"""The commands of `nakadipy`, one in each file, and the top-level command that gathers them.

A command's file has its options and its work, and offers them as a Typer `app`. The docstring of a
command's function is its `--help` text.

Every start imports all of these files, so their top level imports only what loads quickly: the
standard library, `nakadipy.errors`, `nakadipy.kafka.extra`, `queues` and `text` from
`nakadipy.support`, and `consent`, `exits`, `finding`, `letter_options`, `options` and `output` from
`nakadipy.cli`. Whatever needs requests, pydantic, structlog, rich or msgspec is imported inside the
function that uses it, because those take several times as long as all the rest of `--help`.
"""

from typing import Annotated

import typer

from nakadipy.cli.commands import (
    bridge,
    check,
    cursors,
    dead_letters,
    event_types,
    lag,
    publish,
    replay,
    run,
    schemas,
    serve,
    streams,
    subscriptions,
    tail,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# `--help` lists the commands in this order.
app.add_typer(run.app)
app.add_typer(replay.app)
app.add_typer(dead_letters.app, name="dead-letters", no_args_is_help=True)
app.add_typer(serve.app)
app.add_typer(check.app)
app.add_typer(lag.app)
app.add_typer(tail.app)
app.add_typer(publish.app)
app.add_typer(subscriptions.app, name="subscriptions", no_args_is_help=True)
app.add_typer(event_types.app, name="event-types", no_args_is_help=True)
app.add_typer(schemas.app, name="schemas", no_args_is_help=True)
app.add_typer(cursors.app, name="cursors", no_args_is_help=True)
app.add_typer(bridge.app, name="bridge")
app.add_typer(streams.app, name="streams", no_args_is_help=True)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        typer.echo(f"nakadipy {metadata.version('nakadipy')}")
        raise typer.Exit


@app.callback()
def _nakadipy(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Consume Nakadi subscriptions. Settings come from NAKADION_* variables, or from .env."""
