"""Closing in slices, so that no transaction has to hold all that one move of a clock makes due.

One record can close millions of windows. A step therefore emits what is due through
`Slices.take`, which *cuts* it short after a while. The record in hand still goes its way to the
end, since a commit cannot fall in the middle of a record. The task is then *closing*:

1. It takes no record and waits with its punctuators, but is committed as often as usual.
2. Its clocks stand still, and stream time is back where it was before the record. Or that record
   could make the remaining results late for a later step, or let the stores expire what they need.
3. With each slice the steps go on, parents first. A step's clock moves again only once the steps
   before it have finished, as it does under watermarks.

So the record overtakes results, as all records do under watermarks. Without watermarks, a program
may rely on the order in which two branches of one record meet again. Such a task therefore begins a
closing only when its transaction would otherwise be at risk.

A step that deletes what it emits needs nothing more to resume after a crash. One that keeps its
windows commits how many of them it has emitted.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from nakadipy.kafka.messages import Headers
from nakadipy.streams.records import NO_TIME

T = TypeVar("T")

_MOST_RESULTS = 10_000
_LONGEST_MS = 1000
_SHARE_OF_TRANSACTION = 1 / 3

NEVER: Callable[[], bool] = bool
"""The `is_time_up` of a slice without a deadline: `bool()` is False, and is quick to call."""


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
        self._first_slice_ms: float | None = None
        self._wall_clock = wall_clock
        self._is_time_up: Callable[[], bool] = NEVER

    def keep_order_within(self, transaction_timeout_ms: int) -> None:
        """Lets the first slice of a closing use a good part of a transaction."""
        self._first_slice_ms = transaction_timeout_ms * _SHARE_OF_TRANSACTION

    def take(self, due: Iterator[T], headers: Headers) -> Iterator[T]:
        """Yields from `due` until the slice is over. The step keeps the iterator for the next."""
        if self.is_cut:
            return
        if self._first_slice_ms is None or self.is_closing:
            most, until_ms = _MOST_RESULTS, self._wall_clock() + _LONGEST_MS
        else:
            most, until_ms = sys.maxsize, self._wall_clock() + int(self._first_slice_ms)
        for count, result in enumerate(due, 1):
            yield result
            is_over = count >= most or self._wall_clock() >= until_ms or self._is_time_up()
            if is_over and self.may_cut and not self.is_cut:
                self.is_closing = self.is_cut = True
                self.headers = headers
                self.on_cut()
            if self.is_cut:
                return

    def at_most_a_slice(self, due: Iterator[T]) -> Iterator[T]:
        """Bounds what a step emits out of turn, after the cut."""
        return islice(due, _MOST_RESULTS)

    def run_next(self, move_clocks: Callable[[], object], is_time_up: Callable[[], bool]) -> None:
        """Runs one more slice. It is the last unless a step is cut short again."""
        self.is_cut, self._is_time_up = False, is_time_up
        move_clocks()
        self.is_closing, self._is_time_up = self.is_cut, NEVER
        if not self.is_closing:
            self.headers = ()
