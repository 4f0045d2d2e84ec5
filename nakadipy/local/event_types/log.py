"""One partition's events, and the offsets that name them."""

import bisect
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from nakadipy.local.problems import ProblemError

PartitionKey: TypeAlias = tuple[str, str]
"""The name of an event type, and the id of one of its partitions."""

NO_READER = ""
"""The reader of a tombstone, which takes up a position but is never streamed."""

_OFFSET = re.compile(r"(?:001-([0-9a-f]{4})-)?(-1|[0-9]{1,18})")
_ONLY_TIMELINE = "0001"


def offset_text(position: int) -> str:
    return f"001-{_ONLY_TIMELINE}-{position:018d}" if position >= 0 else f"001-{_ONLY_TIMELINE}--1"


class PartitionLog:
    """The events of one partition, in order.

    An event's position is its number in the partition, counted from 0, and an offset is a position
    in Nakadi's text form. Positions stay the same when old events are forgotten.

    An event that was published with a consumer tag has a reader: the one subscription that may see
    it. It is hidden from all others.
    """

    def __init__(self, event_type: str, partition: str) -> None:
        self.event_type = event_type
        self.partition = partition
        self.oldest = 0
        self.size_bytes = 0
        self.is_pinned = False
        """Whether retention spares this log. A `FileFeed` sets it, and limits the size itself."""
        self._events: list[bytes] = []
        self._times = array("d")
        self._serials = array("q")
        self._readers: dict[int, str] = {}

    @property
    def count(self) -> int:
        return len(self._events)

    @property
    def newest(self) -> int:
        return self.oldest + len(self._events) - 1

    def append(self, event: bytes, now: float, serial: int = 0, reader: str | None = None) -> None:
        """Add an event. Its `serial` orders it among the events of all partitions."""
        self._events.append(event)
        self._times.append(now)
        self._serials.append(serial)
        self.size_bytes += len(event)
        if reader is not None:
            self._readers[self.newest] = reader

    def rewrite(self, change: Callable[[bytes], bytes]) -> None:
        """Replace each event with what `change` makes of it, as a test does to add metadata."""
        self._events = list(map(change, self._events))
        self.size_bytes = sum(map(len, self._events))

    def entries(self) -> Iterator[tuple[int, bytes]]:
        return zip(self._serials, self._events, strict=True)

    def positions_for(self, reader: str, after: int, through: int, count: int) -> Sequence[int]:
        """Return up to `count` positions in (`after`, `through`] whose events `reader` may see."""
        positions = range(after + 1, through + 1)
        if not self._readers:
            return positions[:count]
        visible = (at for at in positions if self._readers.get(at, reader) == reader)
        return list(islice(visible, count))

    def read(self, positions: Sequence[int]) -> list[bytes]:
        if isinstance(positions, range):
            return self._events[positions.start - self.oldest : positions.stop - self.oldest]
        return [self._events[position - self.oldest] for position in positions]

    def last_hidden_after(self, position: int, reader: str) -> int:
        """Return where the run of hidden events after `position` ends.

        That is `position` itself if none follows. A tombstone ends the run, because Nakadi never
        commits past one by itself.
        """
        while self._readers.get(position + 1, reader) not in (reader, NO_READER):
            position += 1
        return position

    def tombstones_after(self, position: int) -> int:
        return sum(1 for at, name in self._readers.items() if at > position and name == NO_READER)

    def time_of(self, position: int) -> float:
        return self._times[position - self.oldest]

    def last_before(self, moment: float) -> int:
        return self.oldest + bisect.bisect_left(self._times, moment) - 1

    def forget_through(self, position: int) -> None:
        count = max(0, position + 1 - self.oldest)
        self.size_bytes -= sum(map(len, self._events[:count]))
        del self._events[:count], self._times[:count], self._serials[:count]
        if self._readers:
            for forgotten in range(self.oldest, position + 1):
                self._readers.pop(forgotten, None)
        self.oldest += count

    def position_of(self, offset: str, status: int = 422) -> int:
        if offset.upper() == "BEGIN":
            return self.oldest - 1
        found = _OFFSET.fullmatch(offset)
        if not found:
            raise ProblemError(status, f"invalid offset {offset} for partition {self.partition}")
        if found[1] not in (None, _ONLY_TIMELINE):
            raise self._unavailable(status, offset)
        return int(found[2])

    def require_readable_after(self, position: int, status: int) -> None:
        if not self.oldest - 1 <= position <= self.newest:
            raise self._unavailable(status, offset_text(position))

    def describe(self) -> dict[str, str]:
        return {
            "partition": self.partition,
            "oldest_available_offset": offset_text(self.oldest),
            "newest_available_offset": offset_text(self.newest),
        }

    def _unavailable(self, status: int, offset: str) -> ProblemError:
        return ProblemError(
            status,
            f"offset {offset} for partition {self.partition} event type {self.event_type} is "
            "unavailable as retention time of data elapsed. "
            "PATCH partition offset with valid and available offset",
        )
