"""Runs the events of different lanes at the same time, for the concurrent worker."""

import contextvars
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from nakadipy.handlers.calling import StartedHandler
from nakadipy.handlers.per_event.calls import EventCalls
from nakadipy.handlers.per_event.intake import Intake
from nakadipy.handlers.per_event.scheduler import POLL_SECS, Scheduler
from nakadipy.handlers.per_event.tasks import TaskPool
from nakadipy.handlers.per_event.work import Run
from nakadipy.handlers.routes import StartedRoutes
from nakadipy.handlers.runner import Runner
from nakadipy.service.event_loop import LoopClosed
from nakadipy.subscription.context import running_for
from nakadipy.subscription.job import Job
from nakadipy.subscription.session import StreamSession
from nakadipy.support.queues import get_within

_Message: TypeAlias = list[Run] | Run | StreamSession | None
"""A new batch, a run that has come back, a stream that has ended, or the client's end."""


class EventPool:
    """Keeps up to `MAX_WORKERS` runs under way, as calls on threads or as tasks on the event loop.

    One thread owns the scheduler, and all others send it messages. Commits and dead letters are
    made there, so that they never block the event loop. Threads are started as they are needed.

    Args:
        start_own: Starts the handlers that a new thread is to have for itself.
        has_a_thread: Whether the caller will give one thread to `serve`.
        is_all_async: Whether all event handlers are async.
    """

    def __init__(
        self,
        runner: Runner,
        start_own: Callable[[], StartedRoutes],
        *,
        has_a_thread: bool,
        is_all_async: bool,
    ) -> None:
        self._context = context = runner.context
        self._event_loop = runner.event_loop
        self._start_own = start_own
        self._intake = Intake(context, may_overtake_keyless=runner.policy.sets_aside)
        self._scheduler = Scheduler(context, runner.policy, runner.rate_limit)
        self._calls = EventCalls(context, runner.event_loop, self._scheduler.may_call)
        self._inbox: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._for_threads: queue.SimpleQueue[Run | None] = queue.SimpleQueue()
        self._workers = self._scheduler.workers = workers = context.settings.max_workers
        # A task that finds its next run waiting costs far less than one that must be woken.
        reads_ahead = is_all_async and runner.rate_limit is None
        self._most_under_way = 3 * workers if reads_ahead else workers
        self._on_threads = 0
        self._on_loop: set[Run] = set()
        self._tasks: TaskPool | None = None
        self._threads: list[threading.Thread] = []
        self._serving = 1 if has_a_thread else 0
        self._taken_bytes = 0
        self._has_room = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._schedule, name="nakadipy-events", daemon=True)
        self._thread.start()

    @property
    def batches(self) -> int:
        return self._scheduler.batches

    def dispatch(self, job: Job, handler: StartedHandler) -> None:
        """Take a batch from a stream's reader, which then waits for as long as there is no room."""
        runs, session = self._intake.runs_of(job, handler), job.session
        self._taken_bytes += runs[0].delivery.size
        self._inbox.put(runs)
        while self._is_full and not (self._context.stop.requested or session.ending):
            self._has_room.wait(POLL_SECS)
            self._has_room.clear()

    def stream_ended(self, session: StreamSession) -> None:
        """Retain the session, until its batches are finished or dropped."""
        session.retain()
        self._inbox.put(session)

    def close(self) -> None:
        """After a stop, wait until all runs have come back and the threads have ended."""
        self._inbox.put(None)
        self._thread.join()
        for thread in self._threads:
            thread.join()

    def serve(self, own: StartedRoutes | None) -> None:
        """Make plain calls on this thread until the pool is closed."""
        variables = contextvars.copy_context()
        for run in iter(self._for_threads.get, None):
            delivery = run.delivery
            handler = None if own is None else own.find(delivery.job.batch.cursor.event_type)
            variables.run(self._calls.make, run, handler or delivery.handler)
            self._inbox.put(run)
            del run, delivery  # an idle thread must not keep a batch

    @property
    def _is_full(self) -> bool:
        held_bytes = self._taken_bytes - self._scheduler.finished_bytes
        return held_bytes >= self._context.settings.worker_buffer_bytes

    def _schedule(self) -> None:
        running_for.set(self._context)
        with self._context.failing_on_error():
            while not self._is_closing or self._scheduler.batches:
                self._round()
        for _ in range(self._serving):
            self._for_threads.put(None)
        if self._tasks is not None:
            self._event_loop.call_soon(self._tasks.close)

    def _round(self) -> None:
        scheduler, back, was_full = self._scheduler, [], self._is_full
        for message in self._messages():
            if isinstance(message, Run):
                back.append(message)
            elif isinstance(message, list):
                scheduler.add(message)
            elif message is None:
                self._is_closing = True
            else:
                scheduler.release_when_done(message)
        scheduler.settle(self._count_back(back))
        free = self._most_under_way - self._on_threads - len(self._on_loop)
        self._start(scheduler.take(free))
        if was_full and not self._is_full:
            self._has_room.set()

    def _messages(self) -> list[_Message]:
        wait = max(0, self._scheduler.wake_at - time.monotonic())
        try:
            first = get_within(self._inbox, None if wait == math.inf else wait)
        except queue.Empty:
            return []
        return [first, *(self._inbox.get() for _ in range(self._inbox.qsize()))]

    def _count_back(self, runs: list[Run]) -> list[Run]:
        """The runs that have come back, and those that a dead event loop will never give back."""
        of_threads = [run for run in runs if not run.delivery.handler.is_async]
        self._on_threads -= len(of_threads)
        of_loop = [run for run in runs if run in self._on_loop]
        if self._on_loop and self._event_loop.has_died:
            self._context.fail(LoopClosed())
            of_loop = list(self._on_loop)
        self._on_loop.difference_update(of_loop)
        return of_threads + of_loop

    def _start(self, runs: list[Run]) -> None:
        for_loop = []
        for run in runs:
            if run.delivery.handler.is_async:
                for_loop.append(run)
                continue
            self._on_threads += 1
            if self._on_threads > self._serving:
                self._add_thread()
            self._for_threads.put(run)
        if for_loop:
            self._on_loop.update(for_loop)
            self._tasks = self._tasks or TaskPool(self._calls, self._workers, self._inbox.put)
            self._event_loop.call_soon(self._tasks.start, for_loop)

    def _add_thread(self) -> None:
        name = f"nakadipy-event-handler-{self._serving}"
        thread = threading.Thread(target=self._serve_with_own, name=name, daemon=False)
        thread.start()
        self._serving += 1
        self._threads.append(thread)

    def _serve_with_own(self) -> None:
        context, own = self._context, None
        running_for.set(context)
        with context.failing_on_error():
            own = self._start_own()
        # Also after a failure, when it only gives runs back.
        self.serve(own)
        if own is not None:
            with context.failing_on_error():
                own.hook("on_stop")
