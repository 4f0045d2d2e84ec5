"""`nakadipy tail`: prints events as they arrive, through a temporary subscription."""

import os
import queue
import select
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, cast

import typer

from nakadipy.cli.exits import plain_errors
from nakadipy.cli.finding import connect
from nakadipy.cli.options import TIME_HELP, EventTypesArgument, JsonAnyway, examples
from nakadipy.cli.output import harmless_json, say
from nakadipy.errors import (
    ClientError,
    ConflictError,
    ConnectionFailedError,
    CursorUnprocessableError,
    InvalidResponseError,
    NakadiError,
    ServerError,
    TokenError,
    UnauthorizedError,
)
from nakadipy.support.queues import get_within

if TYPE_CHECKING:
    from nakadipy.connector import Batch, HttpConnector
    from nakadipy.model import StreamId, SubscriptionId

_Start: TypeAlias = Literal["begin", "end"] | datetime

# Nakadi has answered before any stream is read, so an answer that is not its own is an outage.
_TRANSIENT = (ConnectionFailedError, ServerError, ConflictError, InvalidResponseError)
_STEP_SECS = 0.1
_RECONNECT_SECS = 1.0


app = typer.Typer()


@app.command(
    epilog=examples(
        "nakadipy tail orders | jq .metadata",
        "nakadipy tail orders --from begin -n 5",
        "nakadipy tail orders --from 15m",
    )
)
def tail(
    event_types: EventTypesArgument,
    start: Annotated[
        str,
        typer.Option(
            "--from",
            metavar="begin|end|TIME",
            help=f"Where to start. {TIME_HELP}",
        ),
    ] = "end",
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="End after N events.")
    ] = None,
    as_json: JsonAnyway = False,
) -> None:
    """Print events as JSON Lines.

    It reads through a temporary subscription, which it deletes at the end.
    """
    with plain_errors():
        _tail_events(list(dict.fromkeys(event_types)), _parse_start(start), limit)


def _parse_start(text: str) -> _Start:
    from nakadipy.cli.times import TIME_FORMS, moment_of

    if text in ("begin", "end"):
        return cast(_Start, text)
    if (moment := moment_of(text)) is None:
        raise typer.BadParameter(f"{text!a} is not begin, end, {TIME_FORMS}", param_hint="--from")
    return moment


def _tail_events(event_types: Sequence[str], start: _Start, limit: int | None) -> None:
    from nakadipy.dead_letters.download import temporary_subscription
    from nakadipy.service.signals import stop_on_signals

    endings: queue.SimpleQueue[object] = queue.SimpleQueue()
    with connect() as connector, ExitStack() as signals:
        # While signals still end the command at once, because the search leaves nothing behind.
        where = (
            start if isinstance(start, str) else connector.cursors.offsets_at(event_types, start)
        )
        signals.enter_context(stop_on_signals(endings.put))
        signals.enter_context(_on_hang_up(endings))
        _report_leftovers(connector)
        if not endings.empty():
            return
        with temporary_subscription(connector, "tail", event_types, where) as subscription_id:
            reader = _EventPrinter(connector, subscription_id, limit)
            # A daemon, so that neither a full pipe nor a silent server holds up the deletion.
            threading.Thread(
                target=lambda: endings.put(reader.run()), name="nakadipy-tail", daemon=True
            ).start()
            ending = _wait(endings)
            reader.stopped.set()
            if isinstance(ending, Exception):
                raise ending


@contextmanager
def _on_hang_up(endings: queue.SimpleQueue[object]) -> Iterator[None]:
    # SIGHUP is kept out of `stop_on_signals`, where a second signal exits at once: a closing
    # terminal can send two, and the subscription has yet to be deleted.
    if not hasattr(signal, "SIGHUP") or signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        yield
        return
    before = signal.signal(signal.SIGHUP, lambda *_: endings.put("SIGHUP"))
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, before)


def _report_leftovers(connector: "HttpConnector") -> None:
    from nakadipy.dead_letters.download import deletion_command, leftovers

    with suppress(ClientError):  # a courtesy; a lasting fault shows in the next request
        for item in leftovers(connector):
            say(
                f"nakadipy: {item.consumer_group} is left from an earlier run, and has no reader. "
                f"Delete it: {deletion_command(item.id)}",
                err=True,
            )


def _wait(endings: queue.SimpleQueue[object]) -> object:
    while not _output_is_closed():
        with suppress(queue.Empty):
            return get_within(endings, _STEP_SECS)
    return None


def _output_is_closed() -> bool:
    """Say whether the output's reader has gone. On a quiet stream, no write would show that."""
    if not hasattr(select, "poll"):
        return False
    poll = select.poll()
    poll.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poll.poll(0))


class _EventPrinter:
    """Copies a subscription's events to standard output, reconnecting after a transient error."""

    def __init__(
        self, connector: "HttpConnector", subscription_id: "SubscriptionId", limit: int | None
    ) -> None:
        self.stopped = threading.Event()
        self._connector = connector
        self._subscription_id = subscription_id
        self._left = limit
        self._has_connected = False
        self._is_troubled = False

    def run(self) -> Exception | None:
        """Copy until the limit, a stop or a closed output. Return any other error that ends it."""
        try:
            self._read_for_ever()
        except BrokenPipeError:
            return None
        except OSError as error:
            return NakadiError(f"cannot write the events: {error.strerror}")
        except Exception as error:
            return error
        return None

    def _read_for_ever(self) -> None:
        while True:
            try:
                self._read_stream()
            except CursorUnprocessableError:
                pass
            except _TRANSIENT as error:
                if not (self._is_troubled or self.stopped.is_set()):
                    say(f"nakadipy: reconnecting: {error}", err=True)
                self._is_troubled = True
            if self._left == 0 or self.stopped.wait(_RECONNECT_SECS):
                return

    def _read_stream(self) -> None:
        import structlog

        from nakadipy.connector import Batch
        from nakadipy.connector.stream.batches import read_batches
        from nakadipy.model import StreamParameters

        log = structlog.get_logger("nakadipy")
        # The commit timeout is short, because Nakadi holds the partitions of a broken connection
        # for that long.
        parameters = StreamParameters(
            batch_limit=100, max_uncommitted_events=1000, batch_flush_timeout=1, commit_timeout=10
        )
        connector, subscription_id = self._connector, self._subscription_id
        opened = connector.api.retry(lambda: connector.read(subscription_id, parameters))
        with closing(opened) as stream:
            if not self._has_connected:
                say(f"nakadipy: reading through the subscription {subscription_id}", err=True)
            self._has_connected, self._is_troubled = True, False
            for batch in read_batches(stream, connector.settings.line_limit, log):
                if not isinstance(batch, Batch):
                    raise NakadiError(batch.message)
                if batch.raw_events:
                    self._pass_on(batch, stream.stream_id)
                if self._left == 0 or self.stopped.is_set():
                    return

    def _pass_on(self, batch: "Batch", stream_id: "StreamId") -> None:
        # The commit comes first: a pager can hold up the write for longer than Nakadi waits, and
        # a batch whose commit is refused comes again.
        try:
            self._connector.checkpoint(stream_id, self._subscription_id, [batch.cursor])
        except (*_TRANSIENT, UnauthorizedError, TokenError) as error:
            self._write(batch)  # it may have been stored, and a repeat is better than a gap
            raise ConnectionFailedError(error.message, status=error.status) from None
        self._write(batch)

    def _write(self, batch: "Batch") -> None:
        # In valid JSON, a carriage return or a tab can only be white space.
        events = [bytes(raw).translate(None, b"\r\t") for raw in batch.raw_events[: self._left]]
        if self._left is not None:
            self._left -= len(events)
        if sys.stdout.isatty():
            events = [harmless_json(event).encode() for event in events]
        rest = memoryview(b"\n".join(events) + b"\n")
        while rest:  # past Python's buffer, whose lock this thread must not hold at exit
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
