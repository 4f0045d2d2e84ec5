"""One partition's events, and the offsets that name them."""

import bisect
import re

from nakadipy.local.problems import ProblemError

_OFFSET = re.compile(r"(?:001-([0-9a-f]{4})-)?(-1|[0-9]{1,18})")
_ONLY_TIMELINE = "0001"


def offset_text(position: int) -> str:
    return f"001-{_ONLY_TIMELINE}-{position:018d}" if position >= 0 else f"001-{_ONLY_TIMELINE}--1"


class PartitionLog:
    def __init__(self, event_type: str, partition: str) -> None:
        self.event_type = event_type
        self.partition = partition
        self.oldest = 0
        self.size_bytes = 0
        self._events: list[bytes] = []
        self._times: list[float] = []

    @property
    def newest(self) -> int:
        return self.oldest + len(self._events) - 1

    def append(self, event: bytes, now: float) -> None:
        self._events.append(event)
        self._times.append(now)
        self.size_bytes += len(event)

    def read_after(self, position: int, count: int) -> list[bytes]:
        start = position + 1 - self.oldest
        return self._events[start : start + count]

    def time_of(self, position: int) -> float:
        return self._times[position - self.oldest]

    def last_before(self, moment: float) -> int:
        return self.oldest + bisect.bisect_left(self._times, moment) - 1

    def forget_through(self, position: int) -> None:
        count = max(0, position + 1 - self.oldest)
        self.size_bytes -= sum(map(len, self._events[:count]))
        del self._events[:count], self._times[:count]
        self.oldest += count

    def position_of(self, offset: str) -> int:
        if offset.upper() == "BEGIN":
            return self.oldest - 1
        found = _OFFSET.fullmatch(offset)
        if not found:
            raise ProblemError(422, f"invalid offset {offset} for partition {self.partition}")
        if found[1] not in (None, _ONLY_TIMELINE):
            raise self._unavailable(422, offset)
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
