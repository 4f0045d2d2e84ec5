"""Keeps track of running calls that might never return: the user's code, and requests."""

import time
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")


class Call(msgspec.Struct, eq=False, gc=False):
    """One running call."""

    name: str
    """What is running, as the subject of a sentence: "the handler", "on_tick"."""
    started_at: float
    batch: object = None
    """For a call of the handler, the cursor of its batch."""
    is_request: bool = False
    """Whether it waits for a server, and not for the user's code alone."""
    warnings: int = 0
    """How often the watchdog has logged it."""

    def restart(self) -> None:
        """Count its time from now, because it has shown that it is not stuck."""
        self.started_at, self.warnings = time.monotonic(), 0


class CallTracker:
    """The running calls of one service. Any thread may add its own, and read all."""

    def __init__(self) -> None:
        self._running: set[Call] = set()

    def running(self) -> set[Call]:
        return self._running.copy()

    def begin(self, name: str, batch: object = None, is_request: bool = False) -> Call:
        call = Call(name, time.monotonic(), batch, is_request)
        self._running.add(call)
        return call

    def end(self, call: Call) -> None:
        self._running.remove(call)

    def make(self, name: str, function: Callable[..., T], *args: object) -> T:
        """Call the user's `function`, and track it for as long as it runs."""
        call = self.begin(name)
        try:
            return function(*args)
        finally:
            self.end(call)
