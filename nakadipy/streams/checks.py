"""Checks of a topology's arguments. They raise at once, so the traceback shows the user's line."""

import re
from collections.abc import Collection
from datetime import timedelta

from nakadipy.streams.errors import TopologyError
from nakadipy.support.text import nearest

_MILLISECOND = timedelta(milliseconds=1)
_NAME = re.compile(r"(?!\.+$)[A-Za-z0-9._-]{1,249}")


def millis(duration: timedelta, what: str, *, least: int = 1) -> int:
    """Converts a duration to whole milliseconds. `what` is its name in the error."""
    if not isinstance(duration, timedelta):
        raise TopologyError(f"{what} must be a timedelta, such as timedelta(seconds=5)")
    if duration % _MILLISECOND or duration < least * _MILLISECOND:
        raise TopologyError(
            f"{what} is {duration.total_seconds():g} s; "
            f"make it a whole number of milliseconds, and at least {least}"
        )
    return duration // _MILLISECOND


def is_name(name: object) -> bool:
    """Returns whether this is a legal name for a Kafka topic."""
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def checked_name(name: object, what: str) -> str:
    """Returns the name if it is legal for a Kafka topic.

    Nodes and stores follow the same rule, because their names end up in topics and folders.
    """
    if not is_name(name):
        raise TopologyError(
            f"{name!r} cannot name {what}; use up to 249 ASCII letters, digits, '.', '_' and '-'"
        )
    return str(name)


def at_least(number: int, least: int, what: str) -> int:
    """Returns the number if it is an int of at least `least`."""
    if type(number) is not int or number < least:
        raise TopologyError(f"{what} is {number!r}; make it a whole number, and at least {least}")
    return number


def one_of(choice: object, known: Collection[str], what: str) -> None:
    """Raises unless the choice is one of the known strings."""
    if not isinstance(choice, str) or choice not in known:
        raise unknown(choice, known, what)


def unknown(name: object, known: Collection[str], what: str, remedy: str = "") -> TopologyError:
    """Makes the error for a name that does not exist, with the nearest that does or else all."""
    if guess := nearest(str(name), known):
        advice = f"Did you mean {guess!r}?"
    else:
        advice = f"Choose from {', '.join(map(repr, known))}." if known else ""
    return TopologyError(" ".join(filter(None, (f"there is no {what} {name!r}.", advice, remedy))))
