"""What the parts of one running client share."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from structlog.typing import FilteringBoundLogger

from nakadipy.connector import NakadiConnector
from nakadipy.errors import StreamGoneError
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import Counters
from nakadipy.service.calls import CallTracker
from nakadipy.service.waiting import StopToken
from nakadipy.settings.client import ClientSettings

running_for: ContextVar["ClientContext | None"] = ContextVar("nakadipy_client", default=None)
"""Set wherever a client's handler runs."""


@dataclass
class ClientContext:
    settings: ClientSettings
    connector: NakadiConnector
    log: FilteringBoundLogger
    stop: StopToken = field(default_factory=StopToken)
    counters: Counters = field(default_factory=Counters)
    calls: CallTracker = field(init=False)
    clock: Callable[[], float] = time.monotonic
    commit_wanted: threading.Event = field(default_factory=threading.Event)
    phase: tuple[State, str | None] = (State.STARTING, None)
    """How far the loop has got towards a stream."""
    troubles: dict[object, tuple[State, str]] = field(default_factory=dict)
    """What is being retried, under the name of whoever retries it."""
    resets_seen: int = 0
    failure: BaseException | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.calls = CallTracker(self.counters.handler_time)

    def fail(self, error: BaseException) -> None:
        """End the whole client, from any thread. The first error is the one that it raises."""
        with self._lock:
            if self.failure is None:
                self.failure = error
        if error is not self.failure:
            with suppress(Exception):  # a broken log must not end a thread that others wait for
                self.log.error("another failure while ending", error=str(error))
        self.stop.request()

    def fail_if_stopping(self, lost_commit: StreamGoneError) -> None:
        """No new stream will make up for it, and a clean end promises that work is committed."""
        if self.stop.requested and self.failure is None:
            self.fail(lost_commit)

    @contextmanager
    def failing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.fail(error)
