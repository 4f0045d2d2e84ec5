"""`nakadipy lag`: shows how far behind each of a subscription's partitions is."""

import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from nakadipy.cli.exits import plain_errors
from nakadipy.cli.finding import connected
from nakadipy.cli.options import Json, SubscriptionOption, examples
from nakadipy.cli.output import (
    UNKNOWN,
    cell,
    console,
    print_json,
    print_table,
    printing_results,
    say,
    table,
    total,
    utc_time,
)
from nakadipy.errors import (
    ClientError,
    ConnectionFailedError,
    NakadiError,
    RequestError,
    ServerError,
)
from nakadipy.support.text import printable

if TYPE_CHECKING:
    from nakadipy.cli.samples import Pace, PartitionLag
    from nakadipy.connector import HttpConnector

_HEADERS = ("PARTITION", "OWNER", ">EVENTS", ">BEHIND")
_PACE_HEADERS = (">RATE", ">TREND", ">CATCH UP")
_SHORT_ID_CHARS = 8


app = typer.Typer()


@app.command(epilog=examples("nakadipy lag --watch", "nakadipy lag --json | jq .unconsumed_events"))
def lag(
    watch: Annotated[
        bool, typer.Option("--watch", help="Go on, with rate, trend and time to catch up.")
    ] = False,
    interval: Annotated[
        float, typer.Option(metavar="SECS", help="Between the samples of --watch.")
    ] = 2,
    subscription: SubscriptionOption = None,
    as_json: Json = False,
) -> None:
    """Show who reads each partition, and how far behind it is."""
    if not 0.05 <= interval <= 86_400:
        raise typer.BadParameter("expected 0.05 to 86400 seconds", param_hint="--interval")
    with plain_errors():
        if watch:
            _watch(subscription, interval, as_json)
        else:
            _show(subscription, as_json)


class _Sample(NamedTuple):
    """One reading of the lag. With an `error`, it has the figures of the last good reading."""

    at: datetime
    lags: "Sequence[PartitionLag]" = ()
    paces: "Sequence[Pace]" = ()
    error: str | None = None

    @property
    def pace(self) -> "Pace":
        from nakadipy.cli.samples import overall

        return overall(total(lag.unconsumed_events for lag in self.lags), self.paces)


def _show(given: str | None, as_json: bool) -> None:
    with connected(given) as (connector, subscription_id):
        lags = connector.api.retry(lambda: _read_lags(connector, subscription_id))
    if as_json:
        print_json({"subscription_id": subscription_id, **_totals(lags), "partitions": lags})
        return
    rows = [_row(lag, lag.stream_id) for lag in lags]
    print_table(_HEADERS, [*rows, _total_row(lags)])
    if all(lag.unconsumed_events is None for lag in lags):
        say("nakadipy: Nakadi counts the lag only once a subscription has been read", err=True)


def _watch(given: str | None, interval: float, as_json: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), connected(given) as (connector, subscription_id):
        samples = _samples(connector, subscription_id, interval)
        if sys.stdout.isatty() and not as_json and console().is_interactive:
            _show_live(subscription_id, samples)
        else:
            _print_lines(subscription_id, samples, as_json)


def _read_lags(connector: "HttpConnector", subscription_id: str) -> "list[PartitionLag]":
    from nakadipy.cli.samples import lags_of
    from nakadipy.connector.http.api import path
    from nakadipy.model import StreamInfo

    request = ("GET", path("subscriptions", subscription_id, "stats"), "read the lag")
    # The time lag costs Nakadi a read of each partition, and can fail where the counts do not.
    with suppress(ServerError, RequestError, ConnectionFailedError):
        query = {"show_time_lag": "true"}
        return lags_of(connector.api.ask_once(StreamInfo, *request, query=query))
    return lags_of(connector.api.ask_once(StreamInfo, *request))


def _read_positions(
    connector: "HttpConnector", subscription_id: str, origins: dict[str, str]
) -> dict[str, int | None]:
    """Count the events that each partition has committed since its first offset in `origins`."""
    from nakadipy.cli.offsets import Interval, count_events
    from nakadipy.cli.samples import CommittedCursors
    from nakadipy.connector.admin.cursor_arithmetic import CursorArithmetic
    from nakadipy.connector.http.api import path

    target = path("subscriptions", subscription_id, "cursors")
    try:
        cursors = connector.api.ask_once(CommittedCursors, "GET", target, "read the cursors").items
    except ClientError:  # only the rate depends on them
        return {}
    named = {f"{item.event_type}:{item.partition}": item for item in cursors}
    intervals = [
        Interval(
            item.event_type, item.partition, origins.setdefault(name, item.offset), item.offset
        )
        for name, item in named.items()
    ]
    counts = count_events(CursorArithmetic(connector.api, retries=False), intervals)
    return dict(zip(named, counts, strict=True))


def _samples(
    connector: "HttpConnector", subscription_id: str, interval: float
) -> Iterator[_Sample]:
    from nakadipy.cli.samples import History

    history, sample = History(), _Sample(datetime.now(UTC))
    origins: dict[str, str] = {}
    while True:
        try:
            lags = _read_lags(connector, subscription_id)
            positions, now = _read_positions(connector, subscription_id, origins), time.monotonic()
            paces = [history.add(now, lag, positions.get(lag.name)) for lag in lags]
            sample = _Sample(datetime.now(UTC), lags, paces)
        except NakadiError as error:
            if not (sample.lags or isinstance(error, ServerError | ConnectionFailedError)):
                raise  # a wrong id or token will not right itself
            sample = sample._replace(error=str(error))
        yield sample
        time.sleep(interval)


def _show_live(subscription_id: str, samples: Iterator[_Sample]) -> None:
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    with Live(console=console(), auto_refresh=False) as live:
        for sample in samples:
            title = Text(printable(f"{subscription_id} at {sample.at:%H:%M:%S} UTC; Ctrl-C ends"))
            if sample.error:
                title.append(f"\nNot up to date: {printable(sample.error)}", style="red")
            # The total comes first, because a short terminal cuts off the last rows.
            rows = [_total_row(sample.lags) + _pace_cells(sample.pace)] + [
                _row(lag, (lag.stream_id or "")[:_SHORT_ID_CHARS]) + _pace_cells(pace)
                for lag, pace in zip(sample.lags, sample.paces, strict=True)
            ]
            figures = table(_HEADERS + _PACE_HEADERS, rows if sample.lags else [])
            live.update(Group(title, figures), refresh=True)


def _print_lines(subscription_id: str, samples: Iterator[_Sample], as_json: bool) -> None:
    with printing_results():
        for sample in samples:
            now = utc_time(datetime.now(UTC))
            if as_json:
                head = {"time": now, "subscription_id": subscription_id}
                print_json(head | _facts(sample), one_line=True)
            else:
                say(f"{now} {_line(sample)}")


def _facts(sample: _Sample) -> dict[str, object]:
    from msgspec.structs import asdict

    if sample.error:
        return {"error": sample.error}
    pairs = zip(sample.lags, sample.paces, strict=True)
    partitions = [asdict(lag) | asdict(pace) for lag, pace in pairs]
    return {**_totals(sample.lags), **asdict(sample.pace), "partitions": partitions}


def _line(sample: _Sample) -> str:
    if sample.error:
        return f"failed: {sample.error}"
    _, owned, events, behind = _total_row(sample.lags)
    rate, trend, catch_up = _pace_cells(sample.pace)
    return (
        f"events {cell(events)}; behind {behind}; rate {rate}; trend {trend}; "
        f"catch up {catch_up}; {owned}"
    )


def _totals(lags: "Sequence[PartitionLag]") -> dict[str, int | None]:
    seconds = [lag.lag_seconds for lag in lags]
    return {
        "unconsumed_events": total(lag.unconsumed_events for lag in lags),
        "lag_seconds": None if None in seconds else max((s or 0 for s in seconds), default=0),
    }


def _row(lag: "PartitionLag", owner: str | None) -> list[object]:
    shown = owner or "none"
    if lag.state == "reassigning":
        shown += " (moving)"
    return [lag.name, shown, lag.unconsumed_events, _duration(lag.lag_seconds)]


def _total_row(lags: "Sequence[PartitionLag]") -> list[object]:
    totals = _totals(lags)
    owned = f"{sum(lag.stream_id is not None for lag in lags)}/{len(lags)} owned"
    return ["total", owned, totals["unconsumed_events"], _duration(totals["lag_seconds"])]


def _pace_cells(pace: "Pace") -> list[object]:
    rate = UNKNOWN if pace.rate is None else f"{pace.rate:,.1f}/s"
    trend = UNKNOWN
    if pace.trend is not None:
        trend = f"{pace.trend:+,.1f}/s" if pace.trend else "steady"
    if pace.catch_up_seconds is None:
        return [rate, trend, UNKNOWN if pace.trend is None else "never"]
    return [rate, trend, _duration(pace.catch_up_seconds) if pace.catch_up_seconds else "caught up"]


def _duration(seconds: int | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 60:
        return f"{seconds}s"
    if seconds < 3600:
        return f"{seconds // 60}m{seconds % 60:02}s"
    return f"{seconds // 3600}h{seconds // 60 % 60:02}m"
