"""Counts the events between offsets.

Nakadi calls its offsets opaque. In practice one is a timeline and a position within it, as in
`001-0001-000000000000000041`. Where an offset has another form, the count is unknown: `None`.
"""

import re
from dataclasses import dataclass

from nakadipy.errors import SettingsError
from nakadipy.resources import PartitionRange

BEGIN = "BEGIN"
_OFFSET = re.compile(r"([0-9]{3}-[0-9a-f]{4}-|)(-1|[0-9]{1,19})")


def distance(start: str | None, end: str | None) -> int | None:
    """Return `end`'s position less `start`'s, or None unless both are in the same timeline."""
    first, second = _OFFSET.fullmatch(start or ""), _OFFSET.fullmatch(end or "")
    if first and second and first[1] == second[1]:
        return int(second[2]) - int(first[2])
    return None


def events_held(span: PartitionRange) -> int | None:
    gap = distance(span.oldest_available_offset, span.newest_available_offset)
    return None if gap is None else max(0, gap + 1)


def events_between(start: str | None, end: str, span: PartitionRange) -> int | None:
    """Count the unexpired events after `start` and through `end`; negative if `end` comes first."""
    if start == end:
        return 0
    first, second = _events_through(start, span), _events_through(end, span)
    if first is None or second is None:
        return distance(start, end)
    return second - first


def _events_through(offset: str | None, span: PartitionRange) -> int | None:
    if offset is not None and offset.upper() == BEGIN:
        return 0
    gap = distance(span.oldest_available_offset, offset)
    return None if gap is None else max(0, gap + 1)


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

    def has_expired(self, offset: str | None) -> bool:
        return (distance(self.span.oldest_available_offset, offset) or 0) < -1

    def target(self, wish: str) -> str:
        """Return the offset that `wish` means: begin, end, a whole offset, or just its position."""
        newest = self.span.newest_available_offset
        if wish.lower() in ("begin", "end"):
            return newest if wish.lower() == "end" else BEGIN
        if not (found := _OFFSET.fullmatch(wish)):
            raise SettingsError([f"{wish!r} is not begin, end or an offset such as {newest}"])
        offset = wish if found[1] else self._in_full(int(wish))
        if (distance(newest, offset) or 0) > 0:
            raise SettingsError([f"{wish} is past the end of {self.name}, which is {newest}"])
        return offset

    def _in_full(self, number: int) -> str:
        newest = _OFFSET.fullmatch(self.span.newest_available_offset)
        if newest is None or events_held(self.span) is None:
            raise SettingsError([f"{self.name} spans several timelines; give the whole offset"])
        return newest[1] + (f"{number:018d}" if number >= 0 else "-1")
