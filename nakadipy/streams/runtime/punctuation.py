"""Schedules: callbacks that fall due by stream time or by the wall clock."""

import heapq
import itertools
import math
from collections.abc import Callable


class Schedule:
    """A punctuator that is called at intervals. `ProcessorContext.schedule` returns one."""

    def __init__(self, interval_ms: int, callback: Callable[[int], None]) -> None:
        self.interval_ms = interval_ms
        self.callback = callback
        self.cancelled = False

    def cancel(self) -> None:
        """Stops all further calls. The punctuator may call this itself."""
        self.cancelled = True


class Schedules:
    """A task's schedules on one clock. None is due before `next_due_ms`."""

    def __init__(self) -> None:
        self.next_due_ms: float = math.inf
        self._queue: list[tuple[int, int, Schedule]] = []
        self._numbers = itertools.count()

    def add(self, schedule: Schedule, due_ms: int) -> None:
        """Adds a schedule whose first call is due at this time."""
        heapq.heappush(self._queue, (due_ms, next(self._numbers), schedule))
        self.next_due_ms = self._queue[0][0]

    def run_due(self, now_ms: int) -> None:
        """Calls each schedule that is due once, however many intervals it has missed.

        A schedule that a callback adds is not run before the next call.
        """
        due = []
        while self._queue and self._queue[0][0] <= now_ms:
            due.append(heapq.heappop(self._queue))
        for due_ms, number, schedule in due:
            if not schedule.cancelled:
                schedule.callback(now_ms)
            if not schedule.cancelled:
                steps = (now_ms - due_ms) // schedule.interval_ms + 1
                heapq.heappush(
                    self._queue, (due_ms + steps * schedule.interval_ms, number, schedule)
                )
        self.next_due_ms = self._queue[0][0] if self._queue else math.inf
