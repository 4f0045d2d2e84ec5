"""What an application is doing, and what it has done."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import structlog

from nakadipy.kafka.messages import TopicPartition
from nakadipy.monitoring.health import AppState, State
from nakadipy.monitoring.metrics import Histogram, StreamsMetrics
from nakadipy.support.clock import LogThrottle

_QUIET_SECS = 2
_REPEAT_SECS = 30
_STOP_GRACE_SECS = 5


_NEXT_STATES = {
    AppState.CREATED: {AppState.REBALANCING, AppState.PENDING_SHUTDOWN},
    AppState.REBALANCING: {AppState.RUNNING, AppState.PENDING_SHUTDOWN, AppState.ERROR},
    AppState.RUNNING: {AppState.REBALANCING, AppState.PENDING_SHUTDOWN, AppState.ERROR},
    AppState.PENDING_SHUTDOWN: {AppState.NOT_RUNNING, AppState.ERROR},
}


class Stopped(BaseException):
    """Ends a wait for Kafka after a stop. No `Exception`, or a policy could skip the record."""


@dataclass
class Status:
    """Written by the processing thread, and read by any."""

    on_change: Callable[[AppState, AppState], object] | None
    state: AppState = AppState.CREATED
    stop: threading.Event = field(default_factory=threading.Event)
    stop_asked_at: float = 0
    activity: tuple[State, str | None] = (State.STARTING, None)
    trouble: str | None = None
    """Why Kafka cannot be reached."""
    beat_at: float = field(default_factory=time.monotonic)
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    commit_time: Histogram = field(default_factory=Histogram)
    active_tasks: tuple[str, ...] = ()
    standby_tasks: tuple[str, ...] = ()
    restore_remaining: int = 0
    lag: Mapping[TopicPartition, int] = field(default_factory=dict)
    _lock: threading.RLock = field(default_factory=threading.RLock)
    _waiting_since: float | None = None
    _throttle: LogThrottle = field(default_factory=lambda: LogThrottle(_REPEAT_SECS))

    def move_to(self, state: AppState) -> None:
        """Unless it is past that. The listener is called under the lock, so it hears in order."""
        with self._lock:
            if state not in _NEXT_STATES.get(self.state, ()):
                return
            old, self.state = self.state, state
            log = structlog.get_logger("nakadipy")
            log.info("state changed", old=old.value, new=state.value)
            try:
                if self.on_change is not None:
                    self.on_change(old, state)
            except Exception as error:
                log.error("on_state_change failed", error=repr(error))

    def ask_to_stop(self) -> None:
        self.stop_asked_at = self.stop_asked_at or time.monotonic()
        self.stop.set()

    def doing(self, state: State, detail: str | None = None) -> None:
        self.activity, self.beat_at, self._waiting_since = (state, detail), time.monotonic(), None
        self._throttle.reset()

    def waiting(self, state: State, reason: str) -> None:
        """For each turn of a wait for Kafka. A stop ends it, after a moment for a last commit."""
        self.activity, self.beat_at = (state, reason), (now := time.monotonic())
        if self.stop.is_set() and now - self.stop_asked_at >= _STOP_GRACE_SECS * (
            state is State.COMMIT_FAILING
        ):
            raise Stopped(reason)
        self._waiting_since = self._waiting_since or now
        if now - self._waiting_since >= _QUIET_SECS and self._throttle.due():
            structlog.get_logger("nakadipy").warning("waiting for Kafka", reason=reason)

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
        )
