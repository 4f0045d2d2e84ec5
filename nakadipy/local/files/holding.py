"""Tells when a run to the end of the events should give up on a handler that does not commit."""

import math


class HoldTimeout:
    """A handler that holds all that it can get has `timeout_secs` to commit some of it."""

    def __init__(self, max_uncommitted_events: int, timeout_secs: float) -> None:
        self._max_uncommitted_events = max_uncommitted_events
        self._timeout_secs = timeout_secs
        self._counts = (0, 0)
        self._since = math.inf

    def is_stuck(self, now: float, *, committed: int, held: int, left: float) -> bool:
        """`left` counts the events not committed yet, and is infinite while more may come."""
        holds_all = held >= min(left, self._max_uncommitted_events)
        if not holds_all or (committed, held) != self._counts:
            self._counts, self._since = (committed, held), math.inf
        if holds_all:
            self._since = min(self._since, now)
        return now >= self._since + self._timeout_secs
