"""Runs events on the caller's own thread, one at a time, for the sequential worker."""

import contextvars
import math
import time
from collections.abc import Callable

from nakadipy.handlers.calling import StartedHandler
from nakadipy.handlers.per_event.calls import EventCalls
from nakadipy.handlers.per_event.intake import Intake
from nakadipy.handlers.per_event.scheduler import Scheduler
from nakadipy.handlers.per_event.work import Run
from nakadipy.handlers.runner import Runner
from nakadipy.subscription.job import Job
from nakadipy.subscription.session import StreamSession


class InlineEvents:
    """Handles a batch's events at once. Those that must wait for a retry are left for `work`.

    Attributes:
        wake_at: When `work` is next to be called.
    """

    def __init__(self, runner: Runner) -> None:
        self.wake_at = math.inf
        self._context = context = runner.context
        self._has_rate_limit = runner.rate_limit is not None
        self._intake = Intake(context, may_overtake_keyless=runner.policy.sets_aside)
        self._scheduler = Scheduler(context, runner.policy, runner.rate_limit)
        self._calls = EventCalls(context, runner.event_loop, self._scheduler.may_call)
        self._taken_bytes = 0
        self._variables = contextvars.Context()

    def start(self) -> None:
        """Call this after `on_start`, whose context variables the calls are to see."""
        self._variables = contextvars.copy_context()

    def dispatch(self, job: Job, handler: StartedHandler) -> None:
        runs, scheduler = self._intake.runs_of(job, handler), self._scheduler
        if scheduler.batches or self._has_rate_limit:
            scheduler.add(runs)
        elif self._run_directly(runs):
            return
        self._taken_bytes += runs[0].delivery.size
        self._work_while(self._is_full)

    def _run_directly(self, runs: list[Run]) -> bool:
        """Spare a batch the lanes while all goes well, and say whether that has finished it."""
        scheduler, delivery = self._scheduler, runs[0].delivery
        for number, run in enumerate(runs, 1):
            self._variables.run(self._calls.make, run, delivery.handler)
            if run.index < run.stop:
                scheduler.adopt(run, runs[number:])
                return False
            delivery.runs_left -= 1
            if run.has_succeeded:
                scheduler.succeeded_directly(run)
        scheduler.acknowledge(delivery)
        return True

    def work(self) -> None:
        """Make all calls that are due, and wait only for the rate limit."""
        scheduler = self._scheduler
        while scheduler.batches:
            if runs := scheduler.take(1):
                self._variables.run(self._calls.make, runs[0], runs[0].delivery.handler)
                scheduler.settle(runs)
            elif scheduler.is_held_up:
                self._sleep()
            else:
                break
        self.wake_at = scheduler.wake_at

    def stream_ended(self, session: StreamSession) -> None:
        """Retries go on only if Nakadi waits for them. Otherwise they wait for the next stream."""
        assert session.ending is not None
        if self._scheduler.has_work_of(session) and not session.ending.awaits_commits:
            session.halt()
        self._work_while(lambda: self._scheduler.has_work_of(session))

    def close(self) -> None:
        self._work_while(lambda: self._scheduler.batches > 0)

    def _is_full(self) -> bool:
        held_bytes = self._taken_bytes - self._scheduler.finished_bytes
        return held_bytes >= self._context.settings.worker_buffer_bytes

    def _work_while(self, is_needed: Callable[[], bool]) -> None:
        self.work()
        while is_needed() and self._context.failure is None:
            self._sleep()
            self.work()

    def _sleep(self) -> None:
        time.sleep(max(0, self._scheduler.wake_at - time.monotonic()))
