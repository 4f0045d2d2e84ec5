"""What the threads of one running service share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

from nakadipy.monitoring.health import State
from nakadipy.service.calls import CallTracker
from nakadipy.service.logs import get_logger
from nakadipy.service.stop import StopToken
from nakadipy.support.clock import LogThrottle

Activity: TypeAlias = tuple[State, str | None]
"""A state of health, with the detail that explains it."""

SLOW_CALL_SECS = 30.0
_REPEAT_SECS = 30.0


class ServiceContext:
    """The stop token, running calls and current activity of one service.

    The service's threads write to it as they work, and `health_of` reads it from any thread.

    Attributes:
        slow_call_secs: How long a call may run before the log and the health say so.
        phase: How far the main loop has got: starting, connecting, consuming and so on.
        troubles: What is being retried while the phase is `CONSUMING`. Each thread keeps its
            entry under a key of its own, and removes it when the trouble is over.
        failure: The first error that ended the service.
    """

    def __init__(self, slow_call_secs: float = SLOW_CALL_SECS) -> None:
        self.stop = StopToken()
        self.calls = CallTracker()
        self.log = get_logger()
        self.slow_call_secs = slow_call_secs
        self.phase: Activity = (State.STARTING, None)
        self.troubles: dict[object, Activity] = {}
        self.failure: BaseException | None = None
        self._failure_lock = threading.Lock()
        self._throttle = LogThrottle(_REPEAT_SECS)

    def activity(self) -> Activity:
        """What the health shows, unless a stop, a failure or a trouble says more."""
        return self.phase

    def warn(self, message: str, **fields: object) -> None:
        """Log a condition that lasts, or that many threads meet, at most twice a minute."""
        if self._throttle.due(message):
            self.log.warning(message, **fields)

    def fail(self, error: BaseException) -> None:
        """End the whole service, from any thread. The first error is the one that it raises."""
        with self._failure_lock:
            if self.failure is None:
                self.failure = error
        if error is not self.failure:
            with suppress(Exception):  # a broken log must not end a thread that others wait for
                self.log.error("another failure while ending", error=str(error))
        self.stop.request()

    @contextmanager
    def failing_on_error(self) -> Iterator[None]:
        """Pass whatever the block, or the decorated function, raises to `fail`."""
        try:
            yield
        except BaseException as error:
            self.fail(error)
