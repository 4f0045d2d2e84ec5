"""Reads a time from the command line: an ISO time with its zone, or a span for that long ago."""

import re
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from nakadipy.connector.admin.time_search import past_moment
from nakadipy.errors import SettingsError

if TYPE_CHECKING:
    from nakadipy.streams.runtime.plan import Start

TIME_FORMS = "a time such as 2026-03-01T09:30:00Z, or a span such as 90s, 15m, 24h or 7d"

_UNIT_SECS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TERM = r"([0-9]{1,6}(?:\.[0-9]+)?)([smhdw])"
_ENDS: dict[str, "Start"] = {
    "begin": "earliest",
    "earliest": "earliest",
    "end": "latest",
    "latest": "latest",
}


def moment_of(text: str) -> datetime | None:
    """Return the moment that the text names, or None if it is no time.

    Raises:
        SettingsError: The time has no zone, or is in the future.
    """
    if re.fullmatch(f"(?:{_TERM}){{1,5}}", text):
        seconds = sum(float(count) * _UNIT_SECS[unit] for count, unit in re.findall(_TERM, text))
        return past_moment(timedelta(seconds=seconds))
    if re.fullmatch(r"[0-9]+", text):  # an offset, even if it could be read as a date
        return None
    try:
        return past_moment(datetime.fromisoformat(text.upper()))
    except ValueError:
        return None


def start_of(text: str) -> "Start":
    """Read `streams reset --to`, which takes the words of `cursors reset` and those of `start=`."""
    if (start := _ENDS.get(text.lower()) or moment_of(text)) is None:
        raise SettingsError([f"--to {text!r}: expected begin, end, {TIME_FORMS}"])
    return start
