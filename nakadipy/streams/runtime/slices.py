"""Closing in slices, so that no transaction has to hold all that one move of a clock makes due.

One record can close millions of windows. A step therefore emits what is due through
`Slices.take`, which *cuts* it short after a while. The record in hand still goes its way to the
end, since a commit cannot fall in the middle of a record. The task is then *closing*:

1. It takes no record and runs no punctuator, and is committed as often as usual.
2. All its clocks stand still. Or the record in hand could move a later step's clock past results
   that have yet to reach that step.
3. With each slice the steps go on, parents first. A step's clock moves again only once the steps
   before it have finished, as it does under watermarks.

A step that deletes what it emits needs nothing more to resume after a crash. One that keeps its
windows commits how many of them it has emitted.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from nakadipy.kafka.messages import Headers
from nakadipy.streams.records import NO_TIME

T = TypeVar("T")

_MOST_RESULTS = 10_000
_LONGEST_MS = 1000


@dataclass(slots=True)
class WindowScan:
    """How far the closed windows of one store have been emitted."""

    rest: Iterator[Any] | None = None
    """The rest of a scan that was cut short."""
    last: tuple[int, int] = NO_TIME, 0
    """The time of the last window that was emitted, and how many of that time have been."""


class Slices:
    """Decides when the steps of one task must stop emitting.

    Args:
        resumed: `emitted` as it was committed, or None if the task was not closing then.

    Attributes:
        is_closing: Whether some step may have results left that are due.
        is_cut: Whether the present slice is over.
        emitted: For a store whose windows of one time were cut short, how many have been emitted.
        scans: By the name of the store, because the steps of a cogroup share theirs.
        headers: Those of the record that began the closing, which its results get.
        may_cut: False while the task could move to an instance that cannot resume a closing.
        on_cut: Is called to stop the clocks.
    """

    def __init__(self, wall_clock: Callable[[], int], resumed: dict[str, int] | None) -> None:
        self.is_closing = self.is_cut = resumed is not None
        self.emitted = dict(resumed or {})
        self.scans: defaultdict[str, WindowScan] = defaultdict(WindowScan)
        self.headers: Headers = ()
        self.may_cut = True
        self.on_cut: Callable[[], None] = lambda: None
        self._wall_clock = wall_clock
        self._is_time_up: Callable[[], bool] = bool

    def take(self, due: Iterator[T], headers: Headers) -> Iterator[T]:
        """Yields from `due` until the slice is over. The step keeps the iterator for the next."""
        if self.is_cut:
            return
        until_ms = self._wall_clock() + _LONGEST_MS
        for count, result in enumerate(due, 1):
            yield result
            is_over = count >= _MOST_RESULTS or self._wall_clock() >= until_ms or self._is_time_up()
            if is_over and self.may_cut and not self.is_cut:
                self.is_closing = self.is_cut = True
                self.headers = headers
                self.on_cut()
            if self.is_cut:
                return

    def run_next(self, move_clocks: Callable[[], object], is_time_up: Callable[[], bool]) -> None:
        """Runs one more slice. It is the last unless a step is cut short again."""
        self.is_cut, self._is_time_up = False, is_time_up
        move_clocks()
        self.is_closing, self._is_time_up = self.is_cut, bool
        if not self.is_closing:
            self.headers = ()
