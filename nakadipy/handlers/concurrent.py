"""The concurrent worker: the loop's thread only reads, and other threads call the handler."""

import math
import threading
import time
from collections.abc import Callable

from nakadipy.errors import UnparsableBatchError
from nakadipy.handlers.head_of_line import HeadOfLineBlocking
from nakadipy.handlers.hook_lock import HookLock
from nakadipy.handlers.queues import BatchQueues
from nakadipy.handlers.runner import Runner
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.context import running_for
from nakadipy.subscription.job import Job
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.state import Ending

# For what changes without a notification: a stop, a deadline, a stream that is given up.
_POLL_SECS = 0.05
_WIND_DOWN_SECS = 0.5
# Refilling each place as it comes free would cost quick handlers a change of thread per batch.
_REFILL_SECS = 0.004


class ConcurrentWorker:
    """A dispatcher that runs the batches of different partitions at the same time.

    A handler that was given as an instance is shared by all threads. Otherwise each thread makes
    its own. When a stream ends, its session is put into the queues behind its last batches, and a
    thread that reaches it there calls `on_stream_end` and releases it.
    """

    decode_line = None  # decoded events would take several times the room in the queues

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._context = context = runner.context
        settings = context.settings
        room = settings.max_workers * settings.worker_buffer_size
        self._queues = BatchQueues(settings.max_workers, room, settings.worker_buffer_bytes)
        self._head_of_line = HeadOfLineBlocking(context)
        self._shared: HookLock | None = None
        self._lock = threading.Lock()
        self._progress = threading.Condition(self._lock)
        self._drained = threading.Condition(self._lock)
        self._arrivals: list[threading.Condition] = []
        self._threads: list[threading.Thread] = []
        self._first_handler_started = threading.Event()
        self._closed = False
        context.counters.queued_batches = lambda: self._queues.batches

    def start(self) -> None:
        if self._runner.source.factory is None:
            self._shared = HookLock(self._runner)
        # One thread at once, so that a handler that cannot start says so before any event comes.
        with self._lock:
            self._add_thread()
        self._first_handler_started.wait()

    def dispatch(self, job: Job) -> None:
        backlog, stop = self._queues, self._context.stop
        with self._lock:
            number = backlog.put(job)
            if number == len(self._threads):
                self._add_thread()
            self._arrivals[number].notify()
            if not backlog.is_full:
                return
            self._drained.wait(_REFILL_SECS)
            while backlog.is_full and not (stop.requested or job.session.ending):
                if not self._progress.wait(_POLL_SECS):
                    backlog.drop_obsolete()

    def unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        self._runner.run_unparsable(error, session)

    def inspect(self, session: StreamSession) -> None:
        self._head_of_line.check(session, queues_full=self._queues.is_full)

    def stream_ended(self, session: StreamSession) -> None:
        """Queued batches go on while the stream takes their commits, which frees its slot."""
        with self._lock:
            for _ in range(self._queues.mark_end(session, len(self._threads))):
                session.retain()
            self._wake_all()
        if self._shared is not None and self._shared.handler.defines("on_stream_end"):
            # The hook would also drop what the handler held of the next stream, so that must wait.
            self._await_threads(session, lambda: False)
            self._shared.hook("on_stream_end")
            return
        assert session.ending is not None
        # Unless Nakadi waits for the commits, it may have let go of the stream already, and a
        # slow call must not delay the next one.
        wait_secs = math.inf if session.ending.awaits_commits else _WIND_DOWN_SECS
        until, stop = time.monotonic() + wait_secs, self._context.stop
        self._await_threads(
            session,
            lambda: stop.requested or not session.state.takes_commits or time.monotonic() > until,
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._wake_all()
        for thread in self._threads:
            thread.join()
        if self._shared is not None:
            self._shared.hook("on_stop")

    def _await_threads(self, session: StreamSession, give_up: Callable[[], bool]) -> None:
        with self._lock:
            while session.is_retained and not give_up():
                self._progress.wait(_POLL_SECS)
                if session.state.takes_commits and session.has_expired():
                    session.end(Ending(EndReason.COMMIT_TIMEOUT))

    def _wake_all(self) -> None:
        for arrival in self._arrivals:
            arrival.notify()

    def _add_thread(self) -> None:
        number = len(self._threads)
        serve = self._context.failing_on_error()(self._serve)
        thread = threading.Thread(
            target=serve, args=(number,), name=f"nakadipy-handler-{number}", daemon=False
        )
        self._arrivals.append(threading.Condition(self._lock))
        thread.start()
        self._threads.append(thread)

    def _serve(self, number: int) -> None:
        running_for.set(self._context)
        own = None
        if self._shared is None:
            with self._context.failing_on_error():
                own = HookLock(self._runner)
        self._first_handler_started.set()
        hook_lock = self._shared or own
        while (item := self._next_item(number, hook_lock)) is not None:
            if isinstance(item, StreamSession):
                self._leave(item, own)
            elif hook_lock is not None:
                hook_lock.run(item)
        if own is not None:
            own.hook("on_stop")

    def _leave(self, session: StreamSession, own: HookLock | None) -> None:
        if own is not None:
            own.hook("on_stream_end")
        session.release()
        with self._lock:
            self._progress.notify()

    def _next_item(self, number: int, hook_lock: HookLock | None) -> Job | StreamSession | None:
        """Wait for the queue's next item, with ticks. None once it is empty and closed."""
        while True:
            if hook_lock is not None and hook_lock.tick_at <= time.monotonic():
                hook_lock.tick_if_due()
            with self._lock:
                if self._queues.queues[number]:
                    if self._queues.is_full:
                        self._progress.notify()
                    if self._queues.batches == 1:
                        self._drained.notify()
                    return self._queues.take(number)
                if self._closed:
                    return None
                wait = hook_lock.tick_at - time.monotonic() if hook_lock else math.inf
                self._arrivals[number].wait(None if wait == math.inf else wait)
