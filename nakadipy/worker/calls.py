"""Keeps track of running calls into code that might never return."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nakadipy.metrics import Stopwatch
from nakadipy.model import Cursor

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Call:
    name: str
    cursor: Cursor | None
    """The batch that is being handled, if this is a call of the handler."""
    started_at: float
    warnings: int = 0


class Calls:
    def __init__(self, handler_time: Stopwatch | None = None) -> None:
        self._handler_time = handler_time or Stopwatch()
        self._running: set[Call] = set()

    def running(self) -> set[Call]:
        return self._running.copy()

    def make(
        self, name: str, cursor: Cursor | None, function: Callable[..., T], *args: object
    ) -> T:
        call = Call(name, cursor, time.monotonic())
        self._running.add(call)
        try:
            return function(*args)
        finally:
            self._running.remove(call)
            if cursor is not None:
                self._handler_time.record(time.monotonic() - call.started_at)
