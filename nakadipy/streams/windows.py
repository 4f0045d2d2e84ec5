"""The kinds of window, and their arithmetic.

A windowed step has a clock: the latest timestamp that has reached it on its partition. A window is
closed once that clock is its grace period past its end, and a record for it is then late.

`retention_ms` is the least retention that a user may ask of an aggregate's store. Where a window
includes its end, an open one needs `edge_ms` more than that, so the store keeps that much too.
"""

from datetime import timedelta
from typing import TypeAlias

from nakadipy.streams.checks import millis
from nakadipy.streams.errors import TopologyError


class Hopping:
    """Windows of one size, of which a new one starts at every multiple of `advance` since 1970.

    They overlap if `advance` is less than `size`, and a record then counts in several. A window
    includes its start and excludes its end.

    Args:
        size: The length of each window.
        advance: The time from one window's start to the next's.
        grace: How long after its end a window still takes records. Later ones are dropped.

    Raises:
        TopologyError: `advance` is longer than `size`, or a duration is not a whole number of
            milliseconds, or is too short. Only `grace` may be zero.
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
        """Returns the starts of the windows that hold this time, oldest first."""
        step = self.advance_ms
        return range(
            max(0, timestamp_ms - self.size_ms + step) // step * step, timestamp_ms + 1, step
        )

    def last_closed(self, now_ms: int) -> int:
        """Returns the start of the newest window that is closed at this time.

        The end is exclusive, so reaching the end of the grace period is enough to close a window.
        """
        return (now_ms - self.grace_ms - self.size_ms) // self.advance_ms * self.advance_ms


class Tumbling(Hopping):
    """Windows of one size that follow each other with no gap and no overlap.

    A window starts at each multiple of `size` since 1970. It includes its start and excludes its
    end, so each record is in exactly one.

    Args:
        size: The length of each window.
        grace: How long after its end a window still takes records. Later ones are dropped.

    Raises:
        TopologyError: A duration is not a whole number of milliseconds, or is too short. Only
            `grace` may be zero.
    """

    def __init__(self, size: timedelta, *, grace: timedelta) -> None:
        super().__init__(size, size, grace=grace)


class Sliding:
    """A window for each distinct set of a key's records that lie within `difference`.

    The records' own times place the windows: one ends at each record, and one starts a millisecond
    after it if another record falls into that. A window includes both of its ends.

    Args:
        difference: The longest time between two records of one window.
        grace: How long after its end a window still takes records. Later ones are dropped.

    Raises:
        TopologyError: A duration is not a whole number of milliseconds, or is too short. Only
            `grace` may be zero.
    """

    def __init__(self, difference: timedelta, *, grace: timedelta) -> None:
        self.size_ms = millis(difference, "a sliding window's difference")
        self.grace_ms = millis(grace, "grace", least=0)
        self.retention_ms = 2 * self.size_ms + self.grace_ms  # new windows start from older ones
        self.edge_ms = 2  # both that older window and the new one include their ends

    def last_closed(self, now_ms: int) -> int:
        """Returns the start of the newest window that is closed at this time.

        The end is inclusive, so the clock must pass the end of the grace period.
        """
        return now_ms - self.grace_ms - self.size_ms - 1


class Session:
    """Windows of activity: a key's records share one while each is within `gap` of the next.

    A session runs from its first record to its last, and includes both. When it grows, or a record
    joins two sessions, the old rows are deleted from the result and a new one is added.

    Args:
        gap: The longest pause within a session.
        grace: How much longer than `gap` after its end a session still takes records.

    Raises:
        TopologyError: A duration is not a whole number of milliseconds, or is too short. Only
            `grace` may be zero.
    """

    def __init__(self, gap: timedelta, *, grace: timedelta) -> None:
        self.gap_ms = millis(gap, "a session's gap")
        self.grace_ms = millis(grace, "grace", least=0)
        self.retention_ms = self.gap_ms + self.grace_ms
        self.edge_ms = 1  # a session is still open at the instant at which that would drop it

    def last_closed(self, now_ms: int) -> int:
        """Returns the end of the newest session that is closed at this time."""
        return now_ms - self.grace_ms - self.gap_ms - 1


class JoinWindow:
    """How far apart in time two records may be and still match, in a join of two streams.

    A right record matches a left one if its time is from `before` earlier to `after` later, both
    included.

    Args:
        within: The default for both `before` and `after`.
        grace: How much longer a record is kept for matches that arrive out of order. A left or
            outer join waits this long too, before it emits a record as unmatched.
        before: How much earlier than the left record the right one may be.
        after: How much later it may be.

    Raises:
        TopologyError: A duration is negative, or not a whole number of milliseconds.
    """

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
    """Returns how long after its `end_ms` a window first refuses records."""
    if isinstance(window, Hopping):
        return window.grace_ms
    # The other kinds include their end, which keeps them open for one more millisecond.
    if isinstance(window, Session):
        return window.gap_ms + window.grace_ms + 1
    return window.grace_ms + 1
