"""Samples of a subscription's lag, and the rates that follow from them. No I/O, and no clock."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from nakadipy.model import Cursor, StreamInfo

# Commits come in bursts, so a rate between two neighbouring samples would jump about.
_RATE_SPAN_SECS = 30


class PartitionLag(msgspec.Struct, frozen=True):
    """One partition's entry in a subscription's statistics. A figure is None if it is unknown."""

    event_type: str
    partition: str
    state: str | None
    stream_id: str | None
    unconsumed_events: int | None
    lag_seconds: int | None

    @property
    def name(self) -> str:
        return f"{self.event_type}:{self.partition}"


class Pace(msgspec.Struct, frozen=True):
    """How fast a lag is changing.

    `rate` is the events committed per second, `trend` is the lag's growth per second, and
    `catch_up_seconds` is when the lag would reach 0 at that trend.
    """

    rate: float | None = None
    trend: float | None = None
    catch_up_seconds: int | None = None


class CommittedCursors(msgspec.Struct):
    """Nakadi's reply to a request for a subscription's cursors."""

    items: list[Cursor]


class _Point(NamedTuple):
    at: float
    behind: int
    position: int | None


def lags_of(info: StreamInfo) -> list[PartitionLag]:
    return [
        PartitionLag(
            item.event_type,
            part.partition,
            part.state,
            part.stream_id,
            part.unconsumed_events,
            part.consumer_lag_seconds,
        )
        for item in info.event_types
        for part in item.partitions
    ]


class History:
    """The recent samples of each partition's lag, from which its pace is worked out."""

    def __init__(self) -> None:
        self._points: dict[str, deque[_Point]] = {}

    def add(self, now: float, lag: PartitionLag, position: int | None) -> Pace:
        """Add a sample. `position` counts the committed events from any fixed offset."""
        points = self._points.setdefault(lag.name, deque())
        was_reset = points and (_moved(points[-1].position, position) or 0) < 0
        if was_reset or lag.unconsumed_events is None:
            points.clear()
        if lag.unconsumed_events is None:
            return Pace()
        points.append(_Point(now, lag.unconsumed_events, position))
        while len(points) > 2 and now - points[1].at >= _RATE_SPAN_SECS:
            points.popleft()
        return _pace(points[0], points[-1])


def _moved(first: int | None, last: int | None) -> int | None:
    return None if first is None or last is None else last - first


def _pace(first: _Point, last: _Point) -> Pace:
    if (seconds := last.at - first.at) <= 0:
        return Pace(catch_up_seconds=_catch_up(last.behind, None))
    moved = _moved(first.position, last.position)
    trend = (last.behind - first.behind) / seconds
    rate = None if moved is None else round(moved / seconds, 2)
    return Pace(rate, round(trend, 2), _catch_up(last.behind, trend))


def overall(behind: int | None, paces: Sequence[Pace]) -> Pace:
    """Return the pace of a whole subscription that is `behind` by so many events.

    The time to catch up comes from the summed trend, and not from the slowest partition, because
    Nakadi tends to drain a backlog one partition at a time.
    """
    trend = _sum([pace.trend for pace in paces])
    return Pace(_sum([pace.rate for pace in paces]), trend, _catch_up(behind, trend))


def _catch_up(behind: int | None, trend: float | None) -> int | None:
    if not behind:
        return behind
    return None if trend is None or trend >= 0 else max(1, round(behind / -trend))


def _sum(parts: Sequence[float | None]) -> float | None:
    return None if None in parts else round(sum(part or 0.0 for part in parts), 2)
