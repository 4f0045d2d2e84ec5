"""`nakadipy streams`: describes, runs, checks and resets a topology, and shows its stores."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from nakadipy.cli.consent import Consent
from nakadipy.cli.exits import FAILURE, plain_errors, service_logs_errors
from nakadipy.cli.options import (
    TIME_HELP,
    DryRun,
    FormatOption,
    Json,
    LevelOption,
    LogFormat,
    LogLevel,
    Yes,
    examples,
)
from nakadipy.errors import SettingsError
from nakadipy.kafka.extra import require_extra

if TYPE_CHECKING:
    from nakadipy.streams import StreamsApp


app = typer.Typer(help="Describe, run, check and reset stream topologies, and show their stores.")


TopologyArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODULE:TOPOLOGY",
        help="A Topology, a StreamsBuilder, a StreamsApp or a function that returns one, "
        "found from the current folder.",
    ),
]
IdOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Instances with the same name share the work. Instead of NAKADION_APPLICATION_ID.",
    ),
]
LocalOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[TOPIC=]FILE",
        help="Feed an input topic from this file, or from standard input for -. "
        "JSON Lines or a JSON array, gzipped or not. Repeatable.",
    ),
]
KeyOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[TOPIC=]FIELD.PATH",
        help="Where each event has its key. Unset: records have none. Repeatable.",
    ),
]
ValueOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[TOPIC=]FIELD.PATH",
        help="Where each event has its value. Unset: it is the whole event. Repeatable.",
    ),
]
PartitionCountOption = Annotated[
    int, typer.Option(min=1, max=100, metavar="N", help="Partitions of each topic.")
]
CloseWindowsOption = Annotated[
    bool, typer.Option("--close-windows", help="After the last event, close every open window.")
]

_NEED_LOCAL = "--key, --value, --partitions and --close-windows need --local FILE"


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
        "nakadipy streams run app:topology --application-id order-totals",
        "nakadipy streams run app:topology --application-id order-totals --processes 4",
        "nakadipy streams run app:topology --local orders.jsonl --key customer.id",
        "nakadipy streams run app:topology --local orders=orders.jsonl --local shops=shops.json \\",
        "    --key orders=shop_id --key shops=id --close-windows",
    )
)
def run(
    target: TopologyArgument,
    application_id: IdOption = None,
    local: LocalOption = None,
    key: KeyOption = None,
    value: ValueOption = None,
    partitions: PartitionCountOption = 1,
    close_windows: CloseWindowsOption = False,
    processes: Annotated[
        int,
        typer.Option(
            min=1, max=256, metavar="N", help="How many instances to run on Kafka, a core for each."
        ),
    ] = 1,
    log_format: FormatOption = LogFormat.AUTO,
    log_level: LevelOption = LogLevel.INFO,
) -> None:
    """Run a topology on Kafka, or with --local over files, printing what it writes.

    On Kafka it needs the `kafka` extra, NAKADION_KAFKA_BOOTSTRAP_SERVERS and an application id.
    A NakadiSource or NakadiSink also needs NAKADION_NAKADI_HOST.
    """
    from nakadipy.cli.logs import configure_logging
    from nakadipy.cli.streams.feeds import choose_feeds
    from nakadipy.cli.streams.local import run_local
    from nakadipy.cli.streams.target import load_topology, reporting_stream_errors
    from nakadipy.streams import TopologyError

    configure_logging(log_format, log_level)
    with reporting_stream_errors():
        if local and processes > 1:
            raise SettingsError(["--local runs in one process; leave out --processes"])
        if local:
            from nakadipy.cli.local_broker import local_broker

            with local_broker():
                plan = load_topology(target).plan()
                feeds = choose_feeds(plan, local, key or [], value or [])
                run_local(plan, feeds, partitions=partitions, close_windows=close_windows)
            return
        if key or value or close_windows or partitions != 1:
            raise SettingsError([_NEED_LOCAL])
        application = _load_app(target, application_id, to_run=True)
        _prepare(application, processes)
        if processes > 1:
            from nakadipy.cli.streams.child import Job
            from nakadipy.cli.streams.processes import run_processes

            job = Job(target, application_id, log_format, log_level)
            raise typer.Exit(run_processes(application, processes, job))
        with service_logs_errors(application, TopologyError):
            application.run()


@app.command(
    epilog=examples(
        "nakadipy streams show app:topology totals --application-id order-totals",
        "nakadipy streams show app:topology totals ada --application-id order-totals",
        "nakadipy streams show app:topology totals --local orders.jsonl --key customer.id",
    )
)
def show(
    target: TopologyArgument,
    store: Annotated[
        str, typer.Argument(metavar="STORE", help="Its name, as `streams describe` shows it.")
    ],
    only_key: Annotated[
        str | None,
        typer.Argument(metavar="[KEY]", help="Only this key: its text, or else its JSON."),
    ] = None,
    application_id: IdOption = None,
    local: LocalOption = None,
    key: KeyOption = None,
    value: ValueOption = None,
    partitions: PartitionCountOption = 1,
    close_windows: CloseWindowsOption = False,
) -> None:
    """Print a store's entries as JSON Lines. The application may be running or stopped.

    It reads what is committed in Kafka, and changes nothing. With --local, it first runs the
    topology over files. It exits with 1 if KEY has no entry.
    """
    from nakadipy.cli.streams.feeds import choose_feeds
    from nakadipy.cli.streams.local import show_local
    from nakadipy.cli.streams.showing import print_entries, require_store
    from nakadipy.cli.streams.target import load_topology, reporting_stream_errors

    with plain_errors():
        if local:
            from nakadipy.cli.local_broker import local_broker

            with reporting_stream_errors(), local_broker():
                require_store(plan := load_topology(target).plan(), store)
                feeds = choose_feeds(plan, local, key or [], value or [])
                show_local(
                    plan, feeds, store, only_key, partitions=partitions, close_windows=close_windows
                )
            return
        if key or value or close_windows or partitions != 1:
            raise SettingsError([f"{_NEED_LOCAL}; to show one key, put it after the store's name"])
        application = _load_app(target, application_id)
        from nakadipy.streams.cluster.inspection import copies_of

        require_store(plan := application.topology.plan(), store)
        copies = copies_of(application.application_id, plan, application.settings, store, only_key)
        with closing(copies):
            print_entries(store, copies, only_key)


@app.command(epilog=examples("nakadipy streams check app:topology --application-id order-totals"))
def check(
    target: TopologyArgument,
    application_id: IdOption = None,
    records: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="How many records to read at most of a store that changes."
        ),
    ] = 200_000,
    as_json: Json = False,
) -> None:
    """Say what a start of this topology would keep, start empty or refuse. It changes nothing.

    It exits with 1 if the start would be refused.
    """
    with plain_errors():
        application = _load_app(target, application_id)
        from nakadipy.cli.streams.checking import check_app

        if not check_app(application, records, as_json=as_json):
            raise typer.Exit(FAILURE)


@app.command(
    epilog=examples(
        "nakadipy streams reset app:topology --application-id order-totals --dry-run",
        "nakadipy streams reset app:topology --application-id order-totals --to 24h",
    )
)
def reset(
    target: TopologyArgument,
    application_id: IdOption = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="begin|end|TIME",
            help=f"Where its streams are then read from, instead of their start=. {TIME_HELP}",
        ),
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Delete an application's offsets and state, so that it starts afresh."""
    from nakadipy.cli.times import start_of

    with plain_errors():
        start = None if to is None else start_of(to)
        application = _load_app(target, application_id)
        from nakadipy.cli.streams.resetting import reset_app

        reset_app(application, start, Consent(yes, dry_run, as_json))


def _load_app(target: str, application_id: str | None, *, to_run: bool = False) -> "StreamsApp":
    """Load an application for Kafka. Call this before importing what needs the `kafka` extra."""
    from nakadipy.cli.streams.target import reporting_stream_errors

    with reporting_stream_errors():
        require_extra()
        from nakadipy.cli.streams.on_kafka import load_app

        return load_app(target, application_id, to_run=to_run)


def _prepare(application: "StreamsApp", processes: int) -> None:
    from nakadipy.streams.cluster.folder import StateFolder

    if application.is_running:
        application.close()
        raise SettingsError(["the module starts its StreamsApp; leave that to the command"])
    StateFolder(application.settings.state_dir, application.application_id).keep_processes(
        processes
    )
