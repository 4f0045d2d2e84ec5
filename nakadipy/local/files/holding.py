"""Tells when a run to the end of the events should give up on a handler that does not commit."""

import math


class Holding:
    """A handler that holds all that it can get has `patience_secs` to commit some of it."""

    def __init__(self, window: int, patience_secs: float) -> None:
        self._window = window
        self._patience_secs = patience_secs
        self._counts = (0, 0)
        self._since = math.inf

    def is_stuck(self, now: float, *, committed: int, held: int, left: float) -> bool:
        """`left` counts the events not committed yet, and is infinite while more may come."""
        holds_all = held >= min(left, self._window)
        if not holds_all or (committed, held) != self._counts:
            self._counts, self._since = (committed, held), math.inf
        if holds_all:
            self._since = min(self._since, now)
        return now >= self._since + self._patience_secs
