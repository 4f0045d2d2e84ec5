"""The kinds of window, and their arithmetic.

A windowed step has a clock: the latest timestamp that has reached it on its partition. A window is
closed once that clock is its grace period past its end, and a record for it is then late.

`retention_ms` is the least retention that a user may ask of an aggregate's store. Where a window
includes its end, or a time zone can stretch it, an open one needs `edge_ms` more than that, so the
store keeps that much too.
"""

from datetime import timedelta, tzinfo
from typing import Literal, TypeAlias

from nakadipy.streams.calendars import Calendar, calendar_of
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
        self.calendar: Calendar | None = None

    def starts(self, timestamp_ms: int) -> range:
        """Returns the starts of the windows that hold this time, oldest first."""
        if self.calendar is not None:
            start_ms = self.calendar.start_of(timestamp_ms)
            return range(start_ms, start_ms + 1)
        step = self.advance_ms
        return range(
            max(0, timestamp_ms - self.size_ms + step) // step * step, timestamp_ms + 1, step
        )

    def end_of(self, start_ms: int) -> int:
        """Returns the end of the window with this start."""
        return start_ms + self.size_ms if self.calendar is None else self.calendar.end_of(start_ms)

    def last_closed(self, now_ms: int) -> int:
        """Returns the start of the newest window that is closed at this time.

        The end is exclusive, so reaching the end of the grace period is enough to close a window.
        """
        if self.calendar is not None:
            open_ms = self.calendar.start_of(now_ms - self.grace_ms)
            return self.calendar.start_of(open_ms - 1) if open_ms else -1
        return (now_ms - self.grace_ms - self.size_ms) // self.advance_ms * self.advance_ms


class Tumbling(Hopping):
    """Windows that follow each other with no gap and no overlap.

    A window includes its start and excludes its end, so each record is in exactly one. By default,
    one starts at each multiple of `size` since 1970 in UTC.

    Args:
        size: The length of each window, or a unit of the calendar: `"day"`, `"week"`, which starts
            on Monday, `"month"`, `"quarter"` or `"year"`.
        grace: How long after its end a window still takes records. Later ones are dropped.
        offset: How much later each window starts, such as six hours for days that start at 06:00.
            It may be negative, and must be shorter than `size` and, for months, than 28 days.
        zone: The time zone on whose clocks `size` and `offset` are measured, so that a day can
            last 23 or 25 hours. Give a name such as `"Europe/Berlin"`, a `ZoneInfo` or a
            `datetime.timezone`.

    Raises:
        TopologyError: The unit or the zone is unknown, or a duration is not a whole number of
            milliseconds or is out of its range. `size` may not be zero.
    """

    def __init__(
        self,
        size: timedelta | Literal["day", "week", "month", "quarter", "year"],
        *,
        grace: timedelta,
        offset: timedelta = timedelta(0),
        zone: str | tzinfo | None = None,
    ) -> None:
        calendar = calendar_of(size, offset, zone)
        length = timedelta(milliseconds=calendar.size_ms)
        super().__init__(length, length, grace=grace)
        if not calendar.is_plain:
            self.calendar, self.edge_ms = calendar, calendar.stretch_ms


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


def calendar_in(window: Window) -> Calendar | None:
    """Returns what gives the windows' ends, if they do not follow from a start and a size."""
    return window.calendar if isinstance(window, Hopping) else None


def open_after_end_ms(window: Window) -> int:
    """Returns how long after its `end_ms` a window first refuses records."""
    if isinstance(window, Hopping):
        return window.grace_ms
    # The other kinds include their end, which keeps them open for one more millisecond.
    if isinstance(window, Session):
        return window.gap_ms + window.grace_ms + 1
    return window.grace_ms + 1
