"""The sequential worker: one handler, called on the thread that reads the stream."""

import math
import time

from nakadipy.connector.stream.decoding import DecodeLine
from nakadipy.errors import UnparsableBatchError
from nakadipy.handlers.per_event.inline import InlineEvents
from nakadipy.handlers.routes import Routing, StartedRoutes
from nakadipy.handlers.runner import Runner
from nakadipy.service.waiting import TICK_SECS, Ticker
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession


class SequentialWorker:
    """A dispatcher that runs each batch before the next line is read.

    Only an event handler's retries come later. They are made at ticks, as `on_tick` is.
    """

    _routes: StartedRoutes
    decode_line: DecodeLine | None = None
    threads = 1
    may_buffer = False  # it matters only with several threads

    def __init__(self, runner: Runner, routing: Routing) -> None:
        self._runner = runner
        self._routing = routing
        self._events = InlineEvents(runner)
        self._on_tick_at = math.inf

    def thread_of(self, key: PartitionKey) -> int:
        return 0

    def start(self) -> Ticker | None:
        self._routes = routes = self._routing.start()
        self._events.start()
        if routes.names == {None}:
            self.decode_line = routes.handlers[None].parts.decode_line
        if routes.defines("on_tick"):
            self._on_tick_at = time.monotonic() + TICK_SECS
        has_events = any(handler.per_event for handler in routes.handlers.values())
        return self if has_events or routes.defines("on_tick") else None

    @property
    def tick_at(self) -> float:
        return min(self._on_tick_at, self._events.wake_at)

    def tick(self) -> None:
        self._events.work()
        if time.monotonic() >= self._on_tick_at and not self._runner.context.stop.requested:
            self._routes.hook("on_tick")
            self._on_tick_at = time.monotonic() + TICK_SECS

    def dispatch(self, job: Job) -> None:
        handler = self._routes[job.batch.cursor.event_type]
        if handler.per_event and job.error is None:
            self._events.dispatch(job, handler)
        else:
            self._runner.run(job, handler)

    def unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        self._runner.run_unparsable(error, session)

    def inspect(self, session: StreamSession) -> None:
        """Only the handler can hold it up, and the watchdog sees that for itself."""

    def stream_ended(self, session: StreamSession) -> None:
        self._events.stream_ended(session)
        self._routes.hook("on_stream_end")

    def close(self) -> None:
        self._events.close()
        self._routes.hook("on_stop")
