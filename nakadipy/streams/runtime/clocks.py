"""The clocks of a task's steps."""

from collections.abc import Iterable

from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.runtime.progress import Progress, checksum


class Clock:
    """The latest timestamp that has reached a step, as far as its watermark allows.

    Attributes:
        now_ms: Its time, which never goes back.
        seen_ms: The latest timestamp, even if that is beyond the limit.
        limit_ms: The watermark. The task sets it.
        inputs: The topics whose records can reach its steps.
    """

    __slots__ = ("inputs", "limit_ms", "name", "now_ms", "seen_ms")

    def __init__(self, name: str, now_ms: int, seen_ms: int) -> None:
        self.name = name
        self.now_ms = now_ms
        self.seen_ms = seen_ms
        self.limit_ms = LAST_TIME
        self.inputs: set[str] = set()

    def observe(self, timestamp_ms: int) -> int:
        """Takes a timestamp that has reached the step, and returns the clock's time."""
        if timestamp_ms > self.seen_ms:
            self.seen_ms = timestamp_ms
        if self.seen_ms > self.now_ms < self.limit_ms:
            self.now_ms = self.seen_ms if self.seen_ms < self.limit_ms else self.limit_ms
        return self.now_ms


class Clocks:
    """One task's clocks, by their names and by the nodes that use them."""

    def __init__(self, resumed: Progress) -> None:
        self.by_name: dict[str, Clock] = {}
        self.by_node: dict[str, Clock] = {}
        self._resumed = resumed

    def of(self, name: str, node: str, inputs: Iterable[str]) -> Clock:
        """The clock of this name, which several nodes can share. The name is a stored format."""
        if name not in self.by_name:
            now_ms = self._resumed.marks.get(name, NO_TIME)
            seen_ms = max(now_ms, self._resumed.seen.get(checksum(name), NO_TIME))
            self.by_name[name] = Clock(name, now_ms, seen_ms)
        clock = self.by_node[node] = self.by_name[name]
        clock.inputs.update(inputs)
        return clock

    def held_ms(self) -> int:
        """The time of the earliest clock that is held back, or the end of time."""
        earliest_ms = LAST_TIME
        for clock in self.by_name.values():
            if clock.seen_ms > clock.now_ms < earliest_ms:
                earliest_ms = clock.now_ms
        return earliest_ms

    def save(self, progress: Progress) -> None:
        progress.held_ms = self.held_ms()
        for name, clock in self.by_name.items():
            if clock.now_ms != NO_TIME:
                progress.marks[name] = clock.now_ms
            if clock.seen_ms > clock.now_ms:
                progress.seen[checksum(name)] = clock.seen_ms
