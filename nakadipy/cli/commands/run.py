"""`nakadipy run`: consumes a subscription, or files of events, with a handler."""

import io
import sys
from typing import Annotated

import typer

from nakadipy.cli.exits import reporting_errors, service_logs_errors
from nakadipy.cli.options import (
    FormatOption,
    HandlerArgument,
    LevelOption,
    LogFormat,
    LogLevel,
    examples,
)

app = typer.Typer()


@app.command(
    epilog=examples(
        "nakadipy run app:Orders --local orders.jsonl",
        "nakadipy run app:router --local order.paid=paid.jsonl --local order.sent=sent.jsonl",
        "nakadipy run app:Orders --until-caught-up",
        "NAKADION_USE_CONCURRENT_WORKER=true nakadipy run app:Orders",
        "NAKADION_ON_ERROR=dead_letter NAKADION_DEAD_LETTER_PATH=dead.jsonl \\",
        "    nakadipy run app:Orders",
    )
)
def run(
    target: HandlerArgument,
    local: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TYPE=]FILE",
            help="Feed this file through the embedded broker, and end when all is committed. "
            "JSON Lines or a JSON array, gzipped or not. Repeatable, once for each event type.",
        ),
    ] = None,
    until_caught_up: Annotated[
        bool,
        typer.Option(
            "--until-caught-up",
            help="End once all events that were there at the start are committed.",
        ),
    ] = False,
    log_format: FormatOption = LogFormat.AUTO,
    log_level: LevelOption = LogLevel.INFO,
) -> None:
    """Run a handler until it, or a signal, asks for a stop.

    Without --local it needs NAKADION_NAKADI_HOST and a subscription: NAKADION_SUBSCRIPTION_ID, or
    NAKADION_OWNING_APPLICATION and NAKADION_EVENT_TYPES. `nakadipy check` tries the settings out.
    """
    from nakadipy.cli.loading import load_handler
    from nakadipy.cli.logs import configure_logging
    from nakadipy.client import NakadiClient

    configure_logging(log_format, log_level)
    # With a fully buffered output, a kill would lose what was printed for committed batches.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with reporting_errors():
        if local:
            from nakadipy.cli.local_run import run_local

            run_local(target, local)
            return
        handler, factory = load_handler(target)
        client = NakadiClient(handler, handler_factory=factory, until_caught_up=until_caught_up)
        with service_logs_errors(client):
            client.run()
