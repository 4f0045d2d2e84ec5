"""`nakadipy serve`: runs the embedded Nakadi until a signal stops it."""

import queue
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from nakadipy.cli.exits import reporting_errors
from nakadipy.cli.options import FormatOption, LevelOption, LogFormat, LogLevel

app = typer.Typer()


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
