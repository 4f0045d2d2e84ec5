"""Decides which run may start next. It does no I/O, and is told the time."""

import math
from collections import deque
from collections.abc import Callable, Hashable
from heapq import heapify, heappop, heappush

from nakadipy.handlers.per_event.work import Run


class Lanes:
    """A queue of runs for each key that has any.

    The head of a lane is ready, waiting for its retry, or taken. A retry that is due goes
    first, and then the oldest that is ready, because those are what the next commit needs.
    """

    def __init__(self) -> None:
        self._ready: list[tuple[int, Run]] = []
        self._waiting: list[tuple[float, int, Run]] = []
        self._taken: set[Run] = set()
        self._lanes: dict[Hashable, deque[Run]] = {}
        self._arrivals = 0
        self._retries_from = -math.inf

    @property
    def next_retry_at(self) -> float:
        return max(self._waiting[0][0], self._retries_from) if self._waiting else math.inf

    def add(self, run: Run) -> None:
        run.rank = self._arrivals = self._arrivals + 1
        if (lane := self._lanes.get(run.lane)) is None:
            self._lanes[run.lane] = deque((run,))
            self._offer(run)
        else:
            lane.append(run)

    def add_taken(self, run: Run) -> None:
        """Add a run that has been started already, to a lane that is empty."""
        run.rank = self._arrivals = self._arrivals + 1
        self._lanes[run.lane] = deque((run,))
        self._taken.add(run)

    def peek(self, now: float) -> Run | None:
        """The run that `take` would give."""
        if self.next_retry_at <= now:
            return self._waiting[0][-1]
        return self._ready[0][-1] if self._ready else None

    def take(self, now: float) -> Run:
        """The next run. Its lane is closed until it is put back or finished."""
        is_retry = self.next_retry_at <= now
        run = heappop(self._waiting)[-1] if is_retry else heappop(self._ready)[-1]
        self._taken.add(run)
        return run

    def rest_retries(self, now: float, seconds: float) -> None:
        """Start no retry for that much longer."""
        self._retries_from = max(self._retries_from, now) + seconds

    def put_back(self, run: Run) -> None:
        self._taken.remove(run)
        self._offer(run)

    def finish(self, run: Run) -> None:
        self._taken.remove(run)
        lane = self._lanes[run.lane]
        lane.popleft()
        if lane:
            self._offer(lane[0])
        else:
            del self._lanes[run.lane]

    def remove(self, is_obsolete: Callable[[Run], bool]) -> list[Run]:
        """Take out and return the runs that are obsolete, except those that are taken."""
        removed = [
            run
            for lane in self._lanes.values()
            for run in lane
            if run not in self._taken and is_obsolete(run)
        ]
        if not removed:
            return removed
        gone = set(removed)
        self._ready = [entry for entry in self._ready if entry[-1] not in gone]
        self._waiting = [entry for entry in self._waiting if entry[-1] not in gone]
        heapify(self._ready)
        heapify(self._waiting)
        for key in dict.fromkeys(run.lane for run in removed):
            before = self._lanes.pop(key)
            if lane := deque(run for run in before if run not in gone):
                self._lanes[key] = lane
                if lane[0] is not before[0]:
                    self._offer(lane[0])
        return removed

    def _offer(self, run: Run) -> None:
        outcome = run.delivery.outcomes[run.index]
        if outcome.retry_at and not outcome.is_done:
            heappush(self._waiting, (outcome.retry_at, run.rank, run))
        else:
            heappush(self._ready, (run.rank, run))
