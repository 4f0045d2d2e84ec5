"""Keeps one handler's hooks from running during its `handle`, on however many threads."""

import math
import threading
import time

from nakadipy.handlers.calling import StartedHandler
from nakadipy.handlers.runner import Runner
from nakadipy.service.waiting import TICK_SECS
from nakadipy.subscription.job import Job

# A tick holds new calls back until the running ones end, so it gives way to a slow one.
_SLOWEST_CALL_TO_AWAIT_SECS = 0.5


class HookLock:
    """One handler behind a readers-writer lock: batches share it, and a hook has it alone.

    An error fails the client before the lock is released. Otherwise another thread's hook could
    commit what has just failed.
    """

    def __init__(self, runner: Runner) -> None:
        self.handler: StartedHandler = runner.start_handler()
        self._ticks = self.handler.defines("on_tick")
        self.tick_at = time.monotonic() + TICK_SECS if self._ticks else math.inf
        self._runner = runner
        self._context = runner.context
        self._changed = threading.Condition()
        self._running_since: dict[Job, float] = {}
        self._hook_waits = False

    def run(self, job: Job) -> None:
        if not self._ticks:  # the other hooks come only when no batch is left
            self._run(job)
            return
        with self._changed:
            self._changed.wait_for(lambda: not self._hook_waits)
            self._running_since[job] = time.monotonic()
        self._run(job)
        with self._changed:
            del self._running_since[job]
            self._changed.notify_all()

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
        self._take_turn("on_tick" if alone else None)

    def hook(self, name: str) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._hook_waits)
            self._hook_waits = True
        self._take_turn(name)

    def _take_turn(self, hook: str | None) -> None:
        if hook is not None:
            with self._context.failing_on_error():
                self.handler.hook(hook)
        with self._changed:
            self._hook_waits = False
            if hook == "on_tick":
                self.tick_at = time.monotonic() + TICK_SECS
            self._changed.notify_all()

    def _run(self, job: Job) -> None:
        try:
            self._runner.run(job, self.handler)
        except BaseException as error:
            self._context.fail(error)
