"""Declares `streams describe` and `streams run`. Each imports its work only when it runs."""

from typing import Annotated

import typer

from nakadipy.cli.options import FormatOption, LevelOption, LogFormat, LogLevel, examples

app = typer.Typer(help="Describe and run stream topologies.")

TopologyArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODULE:TOPOLOGY",
        help="A Topology, a StreamsBuilder or a function that returns one, "
        "found from the current folder.",
    ),
]


@app.command(
    epilog=examples(
        "nakadipy streams describe app:topology",
        "nakadipy streams describe app:topology --mermaid > topology.mmd",
    )
)
def describe(
    target: TopologyArgument,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="As a Mermaid flowchart.")] = False,
) -> None:
    """Show a topology's steps, stores and topics."""
    from nakadipy.cli.logs import configure_logging
    from nakadipy.cli.streams.target import load_topology, reporting_stream_errors

    configure_logging(LogFormat.AUTO, LogLevel.WARNING)
    with reporting_stream_errors():
        typer.echo(load_topology(target).describe("mermaid" if mermaid else "text").rstrip("\n"))


@app.command(
    epilog=examples(
        "nakadipy streams run app:topology --local orders.jsonl --key customer.id",
        "nakadipy streams run app:topology --local orders=orders.jsonl --local shops=shops.json \\",
        "    --key orders=shop_id --key shops=id --close-windows",
    )
)
def run(
    target: TopologyArgument,
    local: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TOPIC=]FILE",
            help="Feed an input topic from this file, or from standard input for -. "
            "JSON Lines or a JSON array, gzipped or not. Repeatable.",
        ),
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TOPIC=]FIELD.PATH",
            help="Where each event has its key. Unset: records have none. Repeatable.",
        ),
    ] = None,
    value: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TOPIC=]FIELD.PATH",
            help="Where each event has its value. Unset: it is the whole event. Repeatable.",
        ),
    ] = None,
    partitions: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="Partitions of each topic.")
    ] = 1,
    close_windows: Annotated[
        bool,
        typer.Option("--close-windows", help="After the last event, close every open window."),
    ] = False,
    log_format: FormatOption = LogFormat.AUTO,
    log_level: LevelOption = LogLevel.INFO,
) -> None:
    """Run a topology over files, and print what it writes as JSON Lines."""
    from nakadipy.cli.logs import configure_logging
    from nakadipy.cli.streams.feeds import choose_feeds
    from nakadipy.cli.streams.local import run_local
    from nakadipy.cli.streams.target import load_topology, reporting_stream_errors
    from nakadipy.errors import SettingsError

    configure_logging(log_format, log_level)
    with reporting_stream_errors():
        if not local:
            raise SettingsError(
                ["streams run needs --local FILE; a topology cannot run on Kafka yet"]
            )
        plan = load_topology(target).plan()
        feeds = choose_feeds(plan, local, key or [], value or [])
        run_local(plan, feeds, partitions=partitions, close_windows=close_windows)
