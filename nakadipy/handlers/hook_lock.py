"""Keeps one handler's hooks from running during its `handle`, on however many threads."""

import math
import threading
import time

from nakadipy.handlers.routes import StartedRoutes
from nakadipy.handlers.runner import Runner
from nakadipy.service.waiting import TICK_SECS
from nakadipy.subscription.context import PAUSE_POLL_SECS
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionProgress
from nakadipy.subscription.session import StreamSession

# A tick holds new calls back until the running ones end, so it gives way to a slow one.
_SLOWEST_CALL_TO_AWAIT_SECS = 0.5


class HookLock:
    """Handlers behind a readers-writer lock: batches share them, and a hook has them alone.

    An error fails the client before the lock is released. Otherwise another thread's hook could
    commit what has just failed.
    """

    def __init__(self, runner: Runner, routes: StartedRoutes) -> None:
        self.routes = routes
        self._ticks = routes.defines("on_tick")
        self.tick_at = time.monotonic() + TICK_SECS if self._ticks else math.inf
        self.hears_of_stream_ends = routes.defines("on_stream_end")
        self._holding: dict[PartitionProgress, StreamSession] = {}
        self._runner = runner
        self._context = runner.context
        self._changed = threading.Condition()
        self._running_since: dict[Job, float] = {}
        self._hook_waits = False

    def run(self, job: Job) -> None:
        if not (self._ticks or self.hears_of_stream_ends):  # `on_stop` follows the last batch
            self._run(job)
            return
        while not self._begin(job):
            self._context.stop.wait(PAUSE_POLL_SECS)
            self.tick_if_due()
        self._run(job)
        with self._changed:
            if self.hears_of_stream_ends and job.receipt.progress.held_back:
                self._holding[job.receipt.progress] = job.session
            del self._running_since[job]
            self._changed.notify_all()

    def _begin(self, job: Job) -> bool:
        """Wait for any running hook, and count the batch in. False if the client is paused."""
        with self._changed:
            self._changed.wait_for(lambda: not self._hook_waits)
            if self._context.holds_back(job.session):
                return False
            self._running_since[job] = time.monotonic()
            return True

    def tick_if_due(self) -> None:
        with self._changed:
            now = time.monotonic()
            if now < self.tick_at:
                return
            self.tick_at = now + TICK_SECS
            if self._hook_waits or self._context.stop.requested:
                return
            self._hook_waits = True
            oldest = min(self._running_since.values(), default=now)
            wait_secs = max(0, oldest + _SLOWEST_CALL_TO_AWAIT_SECS - now)
            alone = self._changed.wait_for(lambda: not self._running_since, wait_secs)
        if alone:
            self._call("on_tick")
            self.tick_at = time.monotonic() + TICK_SECS
        self._unlock()

    def stop(self) -> None:
        self._lock_for_hook()
        self._call("on_stop")
        self._unlock()

    def end_stream(self, ended: StreamSession) -> None:
        """Call `on_stream_end`, which names no stream, so the handler drops all that it holds.

        What it held of the client's other streams must therefore come again. If the ended stream
        has left nothing to forget, that would be for nothing, and the hook is left out.
        """
        if not self.hears_of_stream_ends:
            return
        self._lock_for_hook()
        holding = {each: session for each, session in self._holding.items() if each.held_back}
        others = self._holding = {
            progress: session
            for progress, session in holding.items()
            if session is not ended and session.state.takes_commits
        }
        if ended.ledger.uncommitted or holding != others or not others:
            self._call("on_stream_end")
            for progress, session in others.items():
                session.forget_held(progress)
        self._unlock()

    def _lock_for_hook(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._hook_waits)
            self._hook_waits = True
            self._changed.wait_for(lambda: not self._running_since)

    def _call(self, hook: str) -> None:
        with self._context.failing_on_error():
            self.routes.hook(hook)

    def _unlock(self) -> None:
        with self._changed:
            self._hook_waits = False
            self._changed.notify_all()

    def _run(self, job: Job) -> None:
        try:
            self._runner.run(job, self.routes[job.batch.cursor.event_type])
        except BaseException as error:
            self._context.fail(error)
