"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import io
import queue
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from nakadipy.cli import admin, everyday
from nakadipy.cli.commands import bridge, streams
from nakadipy.cli.options import FormatOption, LevelOption, LogFormat, LogLevel, examples

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(everyday.app)
app.add_typer(admin.subscriptions, name="subscriptions", no_args_is_help=True)
app.add_typer(admin.event_types, name="event-types", no_args_is_help=True)
app.add_typer(admin.cursors, name="cursors", no_args_is_help=True)
app.add_typer(bridge.app, name="bridge")
app.add_typer(streams.app, name="streams", no_args_is_help=True)

HandlerArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODULE:HANDLER",
        help="A Handler class, an instance or a function, found from the current folder.",
    ),
]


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


@app.command(
    epilog=examples(
        "nakadipy run app:Orders --local orders.jsonl",
        "NAKADION_USE_CONCURRENT_WORKER=true nakadipy run app:Orders",
        "NAKADION_ON_ERROR=dead_letter NAKADION_DEAD_LETTER_PATH=dead.jsonl \\",
        "    nakadipy run app:Orders",
    )
)
def run(
    target: HandlerArgument,
    local: Annotated[
        Path | None,
        typer.Option(
            metavar="EVENTS",
            help="Feed this file through the embedded broker, and end when all is committed. "
            "JSON Lines or a JSON array, gzipped or not.",
        ),
    ] = None,
    log_format: FormatOption = LogFormat.AUTO,
    log_level: LevelOption = LogLevel.INFO,
) -> None:
    """Run a handler until it, or a signal, asks for a stop.

    Without --local it needs NAKADION_NAKADI_HOST and NAKADION_SUBSCRIPTION_ID.
    `nakadipy check` lists all settings, and tries them out.
    """
    from nakadipy.cli.exits import client_logs_errors, reporting_errors
    from nakadipy.cli.loading import load_handler
    from nakadipy.cli.logs import configure_logging
    from nakadipy.client import NakadiClient

    configure_logging(log_format, log_level)
    # Else a kill would lose what the handler printed for batches that are already committed.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with reporting_errors():
        handler = load_handler(target)
        if local is not None:
            from nakadipy.cli.local_run import run_local

            run_local(handler, local)
            return
        client = NakadiClient(handler)
        with client_logs_errors(client):
            client.run()


@app.command()
def replay(
    target: HandlerArgument,
    file: Annotated[
        Path | None, typer.Argument(help="A file of dead letters. It is left as it is.")
    ] = None,
    event_type: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Read this event type instead. It is left as it is."),
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(
            formats=[
                "%Y-%m-%d",
                "%Y-%m-%dT%H:%M:%S",
                "%Y-%m-%dT%H:%M:%S%z",
                "%Y-%m-%dT%H:%M:%S.%f%z",
            ],
            metavar="TIME",
            help="Only letters that failed at this time or later; UTC unless it says otherwise.",
        ),
    ] = None,
    failed: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add the letters that fail again to this file."),
    ] = None,
    log_format: FormatOption = LogFormat.AUTO,
    log_level: LevelOption = LogLevel.INFO,
) -> None:
    """Put dead letters through a handler. Ends with 1 unless all of them were handled.

    Without a file or an event type, it reads where NAKADION_DEAD_LETTER_* points.

    Example: nakadipy replay app:Orders dead-letters.jsonl --failed still-dead.jsonl
    """
    from nakadipy.cli.commands.replay import replay_letters
    from nakadipy.cli.exits import reporting_errors
    from nakadipy.cli.loading import load_handler
    from nakadipy.cli.logs import configure_logging

    configure_logging(log_format, log_level)
    with reporting_errors():
        replay_letters(load_handler(target), file, event_type, since=since, failed=failed)


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8080,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    event_type: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Create this event type at the start. Repeatable."),
    ] = None,
    partitions: Annotated[
        int, typer.Option(min=1, max=100, help="Partitions of each such event type.")
    ] = 1,
    max_bytes: Annotated[
        int | None,
        typer.Option(min=1, help="Forget the oldest events once all take more. Unset: 256 MiB."),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Let in only the bearer tokens in it, one on each line."),
    ] = None,
    log_format: FormatOption = LogFormat.AUTO,
    log_level: LevelOption = LogLevel.INFO,
) -> None:
    """Serve the embedded Nakadi: in memory, for development and tests.

    Example: nakadipy serve --event-type orders --partitions 4
    """
    import structlog

    from nakadipy.cli.exits import reporting_errors
    from nakadipy.cli.logs import configure_logging
    from nakadipy.local import LocalNakadi
    from nakadipy.local.access import read_tokens
    from nakadipy.local.event_types.retention import DEFAULT_MAX_BYTES
    from nakadipy.service.signals import next_item, stop_on_signals

    log = structlog.get_logger("nakadipy")
    configure_logging(log_format, log_level)
    signals: queue.SimpleQueue[str] = queue.SimpleQueue()
    with (
        reporting_errors(),
        stop_on_signals(signals.put),
        closing(LocalNakadi(host, port, max_bytes=max_bytes or DEFAULT_MAX_BYTES)) as nakadi,
    ):
        if token_file is not None:
            nakadi.accept_tokens(*read_tokens(token_file))
        for name in dict.fromkeys(event_type or ()):
            nakadi.create_event_type(name, partitions=partitions)
        nakadi.start()
        log.info("the embedded Nakadi is listening", url=nakadi.url)
        log.info("stopping", signal=next_item(signals))
