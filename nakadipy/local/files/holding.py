"""Tells when a run to the end of the events should give up on a handler that does not commit."""

import math


class HoldTimeout:
    """Detects a handler that holds events back and will never commit them.

    Such a handler gets no more events once it holds all that are left, or `max_uncommitted_events`
    of them. From then on it has `timeout_secs` to commit some.
    """

    def __init__(self, max_uncommitted_events: int, timeout_secs: float) -> None:
        self._max_uncommitted_events = max_uncommitted_events
        self._timeout_secs = timeout_secs
        self._counts = (0, 0)
        self._since = math.inf

    def is_stuck(self, now: float, *, committed: int, held: int, left: float) -> bool:
        """Take the latest counts of events, and say whether the handler's time has run out.

        `left` counts the events that are not committed yet, and is infinite while more may come.
        """
        holds_all = held >= min(left, self._max_uncommitted_events)
        if not holds_all or (committed, held) != self._counts:
            self._counts, self._since = (committed, held), math.inf
        if holds_all:
            self._since = min(self._since, now)
        return now >= self._since + self._timeout_secs
