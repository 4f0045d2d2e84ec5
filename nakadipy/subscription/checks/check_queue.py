"""Runs checks that a stream waits for a little, and that can neither end nor stall it."""

import threading
from collections import deque
from collections.abc import Callable

from nakadipy.service.context import ServiceContext
from nakadipy.service.deadlines import RequestScope
from nakadipy.service.stop import Stopped
from nakadipy.support.clock import LogThrottle

_LONGEST_CHECK_SECS = 10.0
_WAIT_AFTER_FAILURE_SECS = 0.25
_MOST_QUEUED = 1024
_FAILURES_UNTIL_NOTABLE = 3


class CheckQueue:
    """Runs checks of one kind in turn, on a thread that lives only while there are any.

    A check that outlasts its caller's wait goes on until it ends or the client stops. Any thread
    may use the queue.

    Args:
        subject: Completes the log's "the check for ... failed".
        wait_secs: The longest that a caller waits.
    """

    def __init__(self, context: ServiceContext, subject: str, wait_secs: float) -> None:
        self._context = context
        self._subject = subject
        self._wait_secs = wait_secs
        self._lock = threading.Lock()
        self._queued: deque[tuple[Callable[[], None], threading.Event]] = deque(maxlen=_MOST_QUEUED)
        self._has_thread = False
        self._is_behind = False
        self._has_failed = False
        self._has_worked = False
        self._failures = 0
        self._throttle = LogThrottle()

    def run(self, check: Callable[[], None]) -> None:
        """Queue the check, and wait for it, unless an earlier one shows that to be useless."""
        done = threading.Event()
        with self._lock:
            if self._is_behind:
                wait_secs = 0.0
            else:
                wait_secs = _WAIT_AFTER_FAILURE_SECS if self._has_failed else self._wait_secs
            self._queued.append((check, done))
            if not self._has_thread:
                threading.Thread(target=self._serve, name="nakadipy-checks", daemon=True).start()
                self._has_thread = True
        if wait_secs and not done.wait(wait_secs):
            with self._lock:
                self._is_behind = self._has_thread  # until the queue is empty

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._queued:
                    self._has_thread = self._is_behind = False
                    return
                check, done = self._queued.popleft()
            with self._context.failing_on_error():
                self._has_failed = not self._attempt(check)
            done.set()

    def _attempt(self, check: Callable[[], None]) -> bool:
        context = self._context
        if context.stop.requested:
            return False
        try:
            with RequestScope(context, secs=_LONGEST_CHECK_SECS):
                check()
        except Stopped:
            return False
        except Exception as error:
            if not context.stop.requested:
                self._report(error)
            return False
        self._has_worked = True
        return True

    def _report(self, error: Exception) -> None:
        """Log a failure. The first few are quiet, as a user's mock server may lack the routes."""
        self._failures += 1
        is_notable = self._has_worked or self._failures >= _FAILURES_UNTIL_NOTABLE
        log = self._context.log
        (log.info if is_notable and self._throttle.due() else log.debug)(
            f"the check for {self._subject} failed; going on without it", error=str(error)
        )
