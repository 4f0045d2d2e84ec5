"""What an application is doing, and what it has done."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping

from nakadipy.kafka.messages import TopicPartition
from nakadipy.monitoring.counters import Histogram
from nakadipy.monitoring.health import AppState, State
from nakadipy.monitoring.metrics import ClockReading, StreamsMetrics
from nakadipy.service.calls import Call
from nakadipy.service.context import ServiceContext
from nakadipy.service.stop import GRACE_SECS, Stopped
from nakadipy.support.clock import LogThrottle
from nakadipy.support.unrun import require_run

STEP = "a step"
"""What health and the log call the work of the processing thread."""

_QUIET_SECS = 2
_REPEAT_SECS = 30
_OUTAGE = "outage"
_NEXT_STATES = {
    AppState.CREATED: {AppState.REBALANCING, AppState.PENDING_SHUTDOWN},
    AppState.REBALANCING: {AppState.RUNNING, AppState.PENDING_SHUTDOWN, AppState.ERROR},
    AppState.RUNNING: {AppState.REBALANCING, AppState.PENDING_SHUTDOWN, AppState.ERROR},
    AppState.PENDING_SHUTDOWN: {AppState.NOT_RUNNING, AppState.ERROR},
}


class Status:
    """An application's `AppState` and counters, and its way of reporting to the service's health.

    The processing thread writes to it, and any thread may read it.
    """

    def __init__(
        self,
        context: ServiceContext,
        on_state_change: Callable[[AppState, AppState], object] | None,
    ) -> None:
        self.stop = context.stop
        self.failing_on_error = context.failing_on_error
        self.state = AppState.CREATED
        self.counts: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self.commit_time = Histogram()
        self.active_tasks: tuple[str, ...] = ()
        self.standby_tasks: tuple[str, ...] = ()
        self.restore_remaining = 0
        self.lag: Mapping[TopicPartition, int] = {}
        self.clocks: Mapping[tuple[str, str], ClockReading] = {}
        self._context = context
        self._on_state_change = on_state_change
        self._state_lock = threading.RLock()
        self._logged_wait_for: str | None = None
        self._step: Call | None = None
        self._waiting_since: float | None = None
        self._throttle = LogThrottle(_REPEAT_SECS)

    def move_to(self, state: AppState) -> None:
        """Change the state, unless `_NEXT_STATES` has no way from the present one to this one.

        Any thread may call it. The listener is called under the lock, so that it hears of the
        changes in order.
        """
        with self._state_lock:
            if state not in _NEXT_STATES.get(self.state, ()):
                return
            old, self.state = self.state, state
            self._context.log.info("state changed", old=old.value, new=state.value)
            try:
                if (hook := self._on_state_change) is not None:
                    result = self._context.calls.make("on_state_change", hook, old, state)
                    require_run(TypeError, "the hook", hook, result)
            except Exception as error:
                self._context.log.error("on_state_change failed", error=repr(error))

    def track(self, work: Callable[[], None]) -> None:
        """Do work that may run the user's code as one tracked call, such as a turn of the loop.

        Tracking each of the user's functions would cost too much for each record. `doing` and
        `waiting` restart the call's time, so a long restore or wait is not taken for a hang.
        """
        self._step = step = self._context.calls.begin(STEP)
        try:
            work()
        finally:
            self._step = None
            self._context.calls.end(step)

    def doing(self, state: State, detail: str | None = None) -> None:
        """Report progress, which ends any wait."""
        self._show(state, detail)
        self._waiting_since = None
        self._throttle.reset()
        whom = self._logged_wait_for
        if whom is not None and state is State.CONSUMING and self.outage is None:
            self._logged_wait_for = None
            self._context.log.info(f"the wait for {whom} is over")

    def waiting(self, state: State, reason: str, whom: str = "Kafka") -> None:
        """Report each round of a wait for a server. A wait that lasts is logged.

        Raises:
            Stopped: A stop has been requested. A commit first gets a grace period.
        """
        self._show(state, reason)
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
        grace_secs = GRACE_SECS if state is State.COMMIT_FAILING else 0
        if self.stop.has_waited(grace_secs, since=self._waiting_since):
            raise Stopped(reason)
        if now - self._waiting_since >= _QUIET_SECS and self._throttle.due():
            self._logged_wait_for = whom
            self._context.log.warning(f"waiting for {whom}", reason=reason)

    @property
    def outage(self) -> str | None:
        """Why housekeeping cannot reach Kafka. An idle processing thread would not notice."""
        trouble = self._context.troubles.get(_OUTAGE)
        return None if trouble is None else trouble[1]

    @outage.setter
    def outage(self, reason: str | None) -> None:
        self.show_trouble(_OUTAGE, State.CONNECTING, reason)

    def show_trouble(self, key: str, state: State, detail: str | None) -> None:
        """Have the health show what hinders an application that runs, until `detail` is None."""
        if detail is None:
            self._context.troubles.pop(key, None)
        else:
            self._context.troubles[key] = state, detail

    def metrics(self) -> StreamsMetrics:
        counts = self.counts
        return StreamsMetrics(
            self.state,
            counts["processed"],
            dict(self.dropped),
            counts["commits"],
            counts["lost_commits"],
            counts["rebalances"],
            self.active_tasks,
            self.standby_tasks,
            counts["restored_records"],
            self.restore_remaining,
            counts["incomplete_restores"],
            self.lag,
            self.commit_time.snapshot(),
            clocks=self.clocks,
        )

    def _show(self, state: State, detail: str | None) -> None:
        self._context.phase = state, detail
        if self._step is not None:
            self._step.restart()
