"""Keeps track of running calls into code that might never return."""

import time
from collections.abc import Callable
from typing import TypeVar

import msgspec

from nakadipy.model import Cursor
from nakadipy.monitoring.metrics import Histogram

T = TypeVar("T")


class Call(msgspec.Struct, eq=False, gc=False):
    name: str
    cursor: Cursor | None
    """The batch that is being handled, if this is a call of the handler."""
    started_at: float
    warnings: int = 0


class CallTracker:
    def __init__(self, handler_time: Histogram | None = None) -> None:
        self._handler_time = handler_time or Histogram()
        self._running: set[Call] = set()

    def running(self) -> set[Call]:
        return self._running.copy()

    def begin(self, name: str, cursor: Cursor | None) -> Call:
        call = Call(name, cursor, time.monotonic())
        self._running.add(call)
        return call

    def end(self, call: Call) -> None:
        self._running.remove(call)
        if call.cursor is not None:
            self._handler_time.record(time.monotonic() - call.started_at)

    def make(self, name: str, function: Callable[..., T], *args: object) -> T:
        call = self.begin(name, None)
        try:
            return function(*args)
        finally:
            self.end(call)
