"""Says why nothing moves. It has a thread of its own, because a stuck thread cannot log."""

import threading
import time
from collections.abc import Callable
from typing import Self

from nakadipy.service.calls import Call
from nakadipy.service.context import ServiceContext

REPEAT_SECS = 60.0
_LONGEST_INTERVAL_SECS = 1.0
_ROUNDS_UNTIL_SLOW = 7


class Watchdog:
    """Looks at a service about every second, for as long as the `with` block runs.

    Args:
        warn: Gets a call and its duration once that call is slow, and again every minute.
        inspect: Makes the checks that are particular to the service.
    """

    def __init__(
        self,
        context: ServiceContext,
        warn: Callable[[Call, float], None],
        inspect: Callable[[], None],
    ) -> None:
        self._context = context
        self._warn = warn
        self._inspect = inspect
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nakadipy-watchdog", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        context = self._context
        interval = min(_LONGEST_INTERVAL_SECS, context.slow_call_secs / _ROUNDS_UNTIL_SLOW)
        with context.failing_on_error():
            while not self._closed.wait(interval):
                for call in context.calls.running():
                    self._check(call)
                self._inspect()

    def _check(self, call: Call) -> None:
        seconds = time.monotonic() - call.started_at
        if seconds >= self._context.slow_call_secs + call.warnings * REPEAT_SECS:
            call.warnings += 1
            self._warn(call, seconds)
