"""Halves a failing batch, in order, until only the failing events are left."""

import functools
import threading
from dataclasses import dataclass
from enum import Enum, auto

from nakadipy.dead_letters.policy import (
    TOO_MANY_FAILURES,
    ErrorPolicy,
    Failure,
    Redeliver,
    failure_of,
)
from nakadipy.errors import HandlerError
from nakadipy.handlers.attempts import Attempts
from nakadipy.handlers.calling import StartedHandler
from nakadipy.model import AfterBatchAction
from nakadipy.service.waiting import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job

_COMMITTING = (AfterBatchAction.CONTINUE, AfterBatchAction.STOP)


class Verdict(Enum):
    ALL_SET_ASIDE = auto()


@dataclass(eq=False)
class _Part:
    events: range
    failed: bool = False


class Bisection:
    """The parts share one cursor, so nothing that they ask for is done until all are settled."""

    def __init__(
        self, context: ClientContext, handler: StartedHandler, set_aside: ErrorPolicy, job: Job
    ) -> None:
        self.stop_asked = False
        self._context = context
        self._handler = handler
        self._error_policy = set_aside
        self._job = job
        self._attempts = Attempts(context, job.session)
        self._size = len(job.batch.raw_events)
        self._pending = [range(self._size)]
        self._failures: list[Failure] = []
        self._streak: list[Failure] = []
        self._known_error: HandlerError | None = None
        self._lock = threading.Lock()
        self._asked_through = 0
        self._held_through = 0
        self._settled = False

    def run(self, error: HandlerError) -> object:
        """What to do with the whole batch, which failed with `error`."""
        self._job.receipt = self._job.receipt.reissue()
        self._known_error = error
        attempts = self._attempts
        try:
            interruption = attempts.while_stream_lasts(
                self._sift, TOO_MANY_FAILURES, attempts.blames_the_events
            )
        except HandlerError as last:
            if attempts.blames_the_events(last):
                raise Redeliver(f"{TOO_MANY_FAILURES}: {last}") from last
            raise
        if interruption:
            return interruption[0]
        self._error_policy.store(self._failures + self._streak, self._job.session)
        with self._lock:
            self._settled = True
            if self._held_through > self._asked_through:
                return AfterBatchAction.CONTINUE_NO_CHECKPOINT
            return AfterBatchAction.CONTINUE if self._asked_through else Verdict.ALL_SET_ASIDE

    def _sift(self) -> tuple[object] | None:
        """Ends early with an answer that leaves the batch uncommitted, if a part gives one."""
        while self._pending:
            if self._context.stop.requested:
                raise Stopped
            events = self._pending.pop()
            try:
                action = self._try(events)
            except HandlerError as error:
                if not self._attempts.blames_the_events(error):
                    raise
                self._failed(events, error)
                continue
            if action not in (*_COMMITTING, AfterBatchAction.CONTINUE_NO_CHECKPOINT):
                return (action,)
            self._handled(events, action)
        return None

    def _try(self, events: range) -> object:
        if (error := self._known_error) is not None:
            self._known_error = None
            raise error
        attempt = functools.partial(self._attempt, events)
        return self._attempts.of_event(attempt) if len(events) == 1 else attempt()

    def _attempt(self, events: range) -> object:
        part = _Part(events)
        info = self._job.info(functools.partial(self._checkpoint, part))
        try:
            return self._handler.handle(self._job.batch, info, events)
        except HandlerError:
            with self._lock:
                part.failed = True
                self._asked_through = min(self._asked_through, events.start)
            raise

    def _handled(self, events: range, action: object) -> None:
        self._error_policy.succeeded(self._job.receipt.progress.key)
        self._failures += self._streak
        self._streak = []
        self.stop_asked |= action is AfterBatchAction.STOP
        with self._lock:
            if action in _COMMITTING:
                self._asked_through = events.stop
            else:
                self._held_through = events.stop

    def _failed(self, events: range, error: HandlerError) -> None:
        if len(events) > 1:
            middle = len(events) // 2
            self._pending += [events[middle:], events[:middle]]
            return
        batch, index = self._job.batch, events.start
        raw = bytes(batch.raw_events[index])
        failure = failure_of(error, self._job.session, batch.cursor, index, raw)
        if self._error_policy.admit(failure):
            self._streak.append(failure)
            return
        # If it is an outage, the events just before this one were probably good too.
        self._error_policy.withdraw(self._job.receipt.progress.key, self._streak)
        self._pending = [range(index - len(self._streak), self._size)]
        self._streak = []
        raise error

    def _checkpoint(self, part: _Part) -> None:
        with self._lock:
            if part.failed:
                return
            self._asked_through = max(self._asked_through, part.events.stop)
            due = self._settled and self._asked_through >= self._held_through
        if due:
            self._job.session.checkpoint(self._job.receipt)
