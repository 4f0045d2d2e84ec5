"""Where tumbling windows begin and end, if an offset, a time zone or the months decide that.

A *local* time is what the zone's clocks show, in milliseconds since they showed the start of 1970.
Windows are even in local time. Each begins at the instant at which the clocks first reach its local
start, also if they jump over it, and ends where the next begins. If the clocks go back by a
window's size or more, the local starts that they repeat begin windows again. So no window is ever
twice as long as its size.
"""

import functools
from bisect import bisect_left, bisect_right
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from nakadipy.streams.checks import millis, unknown
from nakadipy.streams.errors import TopologyError

_DAY_MS = 86_400_000
_MILLISECOND = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1)
_CYCLE_MS, _CYCLE_MONTHS = 146_097 * _DAY_MS, 400 * 12
"""Dates, weekdays and with them a zone's rules repeat every 400 years.

That gives an answer for the times beyond `datetime`, such as the one that closes all windows.
"""
_UNITS = {"day": (1, 0), "week": (7, 0), "month": (31, 1), "quarter": (92, 3), "year": (366, 12)}
"""The most days that each unit has, and its months."""
_FIRST_MONDAY_MS = 4 * _DAY_MS
_SHORTEST_MONTH_MS = 28 * _DAY_MS


class Calendar(msgspec.Struct, frozen=True):
    """The boundaries of tumbling windows. Calendars that are equal have the same boundaries.

    Attributes:
        size_ms: A window's length in local time. For months, it is that of the longest.
        months: How many months a window has, or 0 if all have one length in local time.
        offset_ms: How much later than a multiple of the size, or a month's first day, each begins.
        zone: None if local time is UTC.
    """

    size_ms: int
    months: int
    offset_ms: int
    zone: ZoneInfo | None

    @property
    def is_plain(self) -> bool:
        """Whether the windows begin at the multiples of their size."""
        return not (self.months or self.offset_ms or self.zone)

    @property
    def stretch_ms(self) -> int:
        """The most by which clocks that go back can make a window longer than its size."""
        return min(self.size_ms, _DAY_MS) if self.zone else 0

    @property
    def shape(self) -> list[object]:
        """What tells it from other calendars of its size. This is a stored format."""
        return [self.months, self.offset_ms, self.zone and self.zone.key]

    def start_of(self, time_ms: int) -> int:
        """Returns the start of the window that holds this time. None starts before 1970."""
        boundaries = _boundaries(self, time_ms // self.size_ms)
        return max(0, boundaries[bisect_right(boundaries, time_ms) - 1])

    def end_of(self, time_ms: int) -> int:
        """Returns the end of the window that holds this time."""
        boundaries = _boundaries(self, time_ms // self.size_ms)
        return boundaries[bisect_right(boundaries, time_ms)]

    def number_at(self, local_ms: int) -> int:
        """Returns the number of the last window whose local start is no later than this."""
        if not self.months:
            return (local_ms - self.offset_ms) // self.size_ms
        cycles, rest_ms = divmod(local_ms - self.offset_ms, _CYCLE_MS)
        day = _EPOCH + rest_ms * _MILLISECOND
        return (cycles * _CYCLE_MONTHS + (day.year - 1970) * 12 + day.month - 1) // self.months

    def starts_of(self, number: int) -> list[int]:
        """Returns the instant at which the window of this number begins, or both if it repeats."""
        local_ms = self._local_start(number)
        local = _as_datetime(local_ms).replace(tzinfo=self.zone)
        first_ms, second_ms = (local_ms - _lead_ms(local.replace(fold=fold)) for fold in (0, 1))
        if first_ms <= second_ms:
            return [first_ms, second_ms] if second_ms - first_ms >= self.size_ms else [first_ms]
        # The clocks skip this time, and do so at some instant between its two readings.
        between = range(second_ms, first_ms + 1)
        return [between[bisect_left(between, local_ms, key=lambda it: it + self.lead_at(it))]]

    def lead_at(self, time_ms: int) -> int:
        """Returns how far local time is ahead of UTC at this instant."""
        return _lead_ms(_as_datetime(time_ms).replace(tzinfo=UTC).astimezone(self.zone or UTC))

    def _local_start(self, number: int) -> int:
        if not self.months:
            return number * self.size_ms + self.offset_ms
        cycles, months = divmod(number * self.months, _CYCLE_MONTHS)
        first_day = datetime(1970 + months // 12, months % 12 + 1, 1)
        return cycles * _CYCLE_MS + (first_day - _EPOCH) // _MILLISECOND + self.offset_ms


def calendar_of(size: timedelta | str, offset: timedelta, zone: str | tzinfo | None) -> Calendar:
    """Checks the arguments of `Tumbling`."""
    if isinstance(size, str):
        if size not in _UNITS:
            remedy = "Give any other size as a timedelta, such as timedelta(hours=1)"
            raise unknown(size, _UNITS, "size of window named", remedy)
        days, months = _UNITS[size]
        size_ms = days * _DAY_MS
    else:
        size_ms, months = millis(size, "a window's size"), 0
    bound = (_SHORTEST_MONTH_MS if months else size_ms) * _MILLISECOND
    if not isinstance(offset, timedelta) or offset % _MILLISECOND or abs(offset) >= bound:
        raise TopologyError(
            f"a window's offset is {offset!r}; make it a timedelta of whole milliseconds that is "
            f"shorter than {bound}"
        )
    offset_ms = offset // _MILLISECOND + (_FIRST_MONDAY_MS if size == "week" else 0)
    rules = _zone_of(zone)
    if isinstance(rules, timezone):
        offset_ms -= rules.utcoffset(None) // _MILLISECOND
    return Calendar(
        size_ms,
        months,
        offset_ms if months else offset_ms % size_ms,
        rules if isinstance(rules, ZoneInfo) else None,
    )


def _zone_of(zone: str | tzinfo | None) -> ZoneInfo | timezone:
    if isinstance(zone, timezone):
        return zone
    name = zone.key if isinstance(zone, ZoneInfo) else zone
    if zone is None or name == "UTC":
        return UTC
    # Only a name can be recorded with the state, and means the same on every instance.
    if not isinstance(name, str) or name == "localtime":
        raise TopologyError(f"{zone!r} is no zone for windows; give a name such as 'Europe/Berlin'")
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise TopologyError(
            f"there is no time zone {name!r}; give a name such as 'Europe/Berlin'. If this system "
            "knows no zones at all, install the package tzdata"
        ) from None


@functools.lru_cache(4096)  # a zone's arithmetic costs more than all the rest of a record does
def _boundaries(calendar: Calendar, period: int) -> list[int]:
    """Returns the boundaries in and around the span from `period` sizes after 1970 to one more."""
    from_ms, to_ms = period * calendar.size_ms, (period + 1) * calendar.size_ms
    reach_ms = 2 * calendar.size_ms
    numbers: set[int] = set()
    for lead_ms in {calendar.lead_at(it) for it in (from_ms - reach_ms, from_ms, to_ms + reach_ms)}:
        first, last = (calendar.number_at(it + lead_ms) for it in (from_ms, to_ms))
        numbers.update(range(first - 2, last + 3))
    return sorted({start_ms for number in numbers for start_ms in calendar.starts_of(number)})


def _as_datetime(time_ms: int) -> datetime:
    """Returns this time without a zone, or one at which every zone has the same offset."""
    if time_ms >= 2 * _CYCLE_MS:
        time_ms = _CYCLE_MS + time_ms % _CYCLE_MS
    return _EPOCH + max(time_ms, -_CYCLE_MS) * _MILLISECOND


def _lead_ms(moment: datetime) -> int:
    return (moment.utcoffset() or timedelta(0)) // _MILLISECOND
