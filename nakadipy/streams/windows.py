"""The kinds of window, and their arithmetic.

`retention_ms` is the least that a user may ask of an aggregate's store. Open windows need `edge_ms`
more than that, so the store keeps that too.
"""

from datetime import timedelta
from typing import TypeAlias

from nakadipy.streams.checks import millis
from nakadipy.streams.errors import TopologyError


class Hopping:
    """Windows of one size, a new one every `advance` since the epoch. The end is not included.

    A window takes records until `grace` after its end.
    """

    def __init__(self, size: timedelta, advance: timedelta, *, grace: timedelta) -> None:
        self.size_ms = millis(size, "a window's size")
        self.advance_ms = millis(advance, "a window's advance")
        self.grace_ms = millis(grace, "grace", least=0)
        if advance > size:
            raise TopologyError(
                "records between the windows would be lost; make advance no longer than the size"
            )
        self.retention_ms = self.size_ms + self.grace_ms
        self.edge_ms = 0

    def starts(self, timestamp_ms: int) -> range:
        """Of the windows that hold this time, oldest first."""
        step = self.advance_ms
        return range(
            max(0, timestamp_ms - self.size_ms + step) // step * step, timestamp_ms + 1, step
        )

    def last_closed(self, now_ms: int) -> int:
        """The start of the newest closed window. The end is exclusive, so reaching it closes it."""
        return (now_ms - self.grace_ms - self.size_ms) // self.advance_ms * self.advance_ms


class Tumbling(Hopping):
    """Windows that follow each other with no gap and no overlap."""

    def __init__(self, size: timedelta, *, grace: timedelta) -> None:
        super().__init__(size, size, grace=grace)


class Sliding:
    """A window for each set of records that are at most `difference` apart."""

    def __init__(self, difference: timedelta, *, grace: timedelta) -> None:
        self.size_ms = millis(difference, "a sliding window's difference")
        self.grace_ms = millis(grace, "grace", least=0)
        self.retention_ms = 2 * self.size_ms + self.grace_ms  # new windows start from older ones
        self.edge_ms = 2  # both that older window and the new one include their ends

    def last_closed(self, now_ms: int) -> int:
        """The start of the newest closed window. The end is inclusive, so it must be passed."""
        return now_ms - self.grace_ms - self.size_ms - 1


class Session:
    """A key's records share a session for as long as each is at most `gap` from the next."""

    def __init__(self, gap: timedelta, *, grace: timedelta) -> None:
        self.gap_ms = millis(gap, "a session's gap")
        self.grace_ms = millis(grace, "grace", least=0)
        self.retention_ms = self.gap_ms + self.grace_ms
        self.edge_ms = 1  # a session is still open at the instant at which that would drop it

    def last_closed(self, now_ms: int) -> int:
        """The end of the newest closed session."""
        return now_ms - self.grace_ms - self.gap_ms - 1


class JoinWindow:
    """A right record matches from `before` a left one until `after` it. `within` sets both."""

    def __init__(
        self,
        within: timedelta = timedelta(0),
        *,
        grace: timedelta,
        before: timedelta | None = None,
        after: timedelta | None = None,
    ) -> None:
        self.before_ms = millis(within if before is None else before, "a join's window", least=0)
        self.after_ms = millis(within if after is None else after, "a join's window", least=0)
        self.grace_ms = millis(grace, "grace", least=0)
        # Both ends are included, so a record can still be matched when it is exactly that old.
        self.retention_ms = self.before_ms + self.after_ms + self.grace_ms + 1


Window: TypeAlias = Hopping | Sliding | Session


def open_after_end_ms(window: Window) -> int:
    """How long after its `end_ms` a window first refuses records."""
    if isinstance(window, Hopping):
        return window.grace_ms
    return window.grace_ms + 1 + (window.gap_ms if isinstance(window, Session) else 0)
