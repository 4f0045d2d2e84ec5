"""The stop token, through which a stop reaches every thread of a service."""

import math
import threading
import time
from collections.abc import Callable

GRACE_SECS = 5.0
"""How long a stop waits for work whose loss would repeat events, such as the last commit."""


class Stopped(BaseException):
    """Unwinds a wait that a stop has ended.

    It is not an `Exception`, so that no retry or error policy takes it for the fault of an event.
    """


class StopToken:
    """Says whether a service has been asked to stop. Any thread may use it."""

    def __init__(self) -> None:
        self.requested = False
        self._requested_at = math.inf
        self._event = threading.Event()
        self._listeners: list[Callable[[], object]] = []

    def listen(self, listener: Callable[[], object]) -> None:
        """Have `listener` called at each request, on the thread that makes the request."""
        self._listeners.append(listener)

    def forget(self, listener: Callable[[], object]) -> None:
        self._listeners.remove(listener)

    def request(self) -> None:
        self._requested_at = min(self._requested_at, time.monotonic())
        self.requested = True
        self._event.set()
        for listener in self._listeners.copy():
            listener()

    def has_waited(self, grace_secs: float, since: float = -math.inf) -> bool:
        """Whether a stop has been waiting for `grace_secs`.

        Work that began after the request, such as the last commit, gives its start as `since`,
        and so gets the whole grace too.
        """
        return time.monotonic() - max(self._requested_at, since) >= grace_secs

    def wait(self, seconds: float) -> bool:
        """Sleep, and return early with `True` if a stop is requested."""
        return self._event.wait(seconds)

    def sleep(self, seconds: float) -> None:
        """Sleep, and raise `Stopped` as soon as a stop is requested."""
        if self.wait(seconds):
            raise Stopped
