"""Counts the events between offsets by asking Nakadi, and reads the offsets that a user gives.

Counts are only there to be shown. One that Nakadi cannot or will not give is unknown: `None`.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from nakadipy.cli.times import TIME_FORMS
from nakadipy.connector.admin.cursor_arithmetic import BEGIN, CursorArithmetic
from nakadipy.errors import ClientError, RequestError, SettingsError
from nakadipy.resources import PartitionRange

# A timeline and a position within it, as in 001-0001-000000000000000041, or the position alone.
_OFFSET = re.compile(r"([0-9]{3}-[0-9a-f]{4}-|)(-1|[0-9]{1,19})")

PartitionOffset: TypeAlias = tuple[str, PartitionRange, str | None]
"""An event type, the range of one of its partitions, and an offset there, if that is known."""


class Interval(NamedTuple):
    """The events of a partition after the offset `start` and through `end`. None is unknown."""

    event_type: str
    partition: str
    start: str | None
    end: str | None


def count_events(arithmetic: CursorArithmetic, intervals: Sequence[Interval]) -> list[int | None]:
    """Count each interval, with one request for each event type. Negative if `end` comes first."""
    counts: list[int | None] = [None] * len(intervals)
    questions: dict[str, dict[int, tuple[str, str, str]]] = defaultdict(dict)
    for index, (event_type, partition, start, end) in enumerate(intervals):
        if start is not None and start == end:
            counts[index] = 0
        elif start is not None and end is not None:
            questions[event_type][index] = (partition, start, end)
    for event_type, by_index in questions.items():
        answers = _distances(arithmetic, event_type, list(by_index.values()))
        for index, count in zip(by_index, answers, strict=True):
            counts[index] = count
    return counts


def _distances(
    arithmetic: CursorArithmetic, event_type: str, bounds: Sequence[tuple[str, str, str]]
) -> Sequence[int | None]:
    try:
        return arithmetic.distances(event_type, bounds)
    except ClientError as error:
        if len(bounds) == 1 or not isinstance(error, RequestError):
            return [None] * len(bounds)
    # One offset that Nakadi cannot place makes it refuse the whole request.
    return [count for one in bounds for count in _distances(arithmetic, event_type, [one])]


def events_through(
    arithmetic: CursorArithmetic, places: Sequence[PartitionOffset]
) -> list[int | None]:
    """For each place, count the partition's unexpired events through the offset.

    The count is negative if events after the offset have expired too.
    """
    intervals = [
        Interval(name, span.partition, span.oldest_available_offset, None if at == BEGIN else at)
        for name, span, at in places
    ]
    gaps = count_events(arithmetic, intervals)
    return [
        0 if offset == BEGIN else None if gap is None else gap + 1
        for (_, _, offset), gap in zip(places, gaps, strict=True)
    ]


def events_between(first: int | None, second: int | None) -> int | None:
    """Count the unexpired events between two results of `events_through`."""
    return None if first is None or second is None else max(0, second) - max(0, first)


def has_expired(through: int | None) -> bool:
    """Say whether events after an offset have expired, given its result of `events_through`."""
    return through is not None and through < 0


@dataclass(frozen=True)
class Partition:
    """One partition of a subscription: the offsets that it holds, and how far it is committed."""

    event_type: str
    span: PartitionRange
    committed: str | None
    read_from: str

    @property
    def name(self) -> str:
        return f"{self.event_type}:{self.span.partition}"

    @property
    def position(self) -> str | None:
        """The offset after which a stream that opened now would start."""
        edges = {"begin": BEGIN, "end": self.span.newest_available_offset}
        return self.committed or edges.get(self.read_from)

    def at(self, offset: str | None) -> PartitionOffset:
        return self.event_type, self.span, offset

    def target(self, text: str) -> str:
        """Return the offset that `text` means: begin, end, a whole offset, or just its position."""
        newest = self.span.newest_available_offset
        if text.lower() in ("begin", "end"):
            return newest if text.lower() == "end" else BEGIN
        if not (found := _OFFSET.fullmatch(text)):
            raise SettingsError(
                [f"{text!r} is not begin, end, an offset such as {newest}, {TIME_FORMS}"]
            )
        return text if found[1] else self._in_full(int(text))

    def _in_full(self, number: int) -> str:
        # Nakadi would take the bare number too, but for one of the first timeline that there was.
        oldest = _OFFSET.fullmatch(self.span.oldest_available_offset)
        newest = _OFFSET.fullmatch(self.span.newest_available_offset)
        if oldest is None or newest is None or oldest[1] != newest[1]:
            raise SettingsError([f"{self.name} spans several timelines; give the whole offset"])
        return newest[1] + (f"{number:018d}" if number >= 0 else "-1")
