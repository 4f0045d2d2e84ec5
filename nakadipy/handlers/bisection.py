"""Halves a failing batch, in order, until only the failing events are left."""

import functools
import threading
from dataclasses import dataclass

from nakadipy.dead_letters.policy import TOO_MANY_FAILURES, ErrorPolicy, FailedEvent, Redeliver
from nakadipy.errors import HandlerError
from nakadipy.handlers.attempts import Attempts
from nakadipy.handlers.calling import StartedHandler
from nakadipy.model import AfterBatchAction
from nakadipy.service.stop import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job

ALL_SET_ASIDE = object()
"""In place of the handler's answer, for a batch of which it has accepted no event."""

_COMMITTING = (AfterBatchAction.CONTINUE, AfterBatchAction.STOP)


@dataclass(eq=False)
class _Part:
    events: range
    failed: bool = False


class Bisection:
    """Finds the failing events of one batch, by giving the handler ever smaller parts of it.

    The parts share the batch's one cursor. So whatever they ask for, by their answer or by
    `checkpoint()`, is only noted, and done once every part is handled or set aside.

    Attributes:
        stop_asked: Whether a part has answered `STOP`.
    """

    def __init__(
        self,
        context: ClientContext,
        handler: StartedHandler,
        policy: ErrorPolicy,
        attempts: Attempts,
        job: Job,
    ) -> None:
        self.stop_asked = False
        self._context = context
        self._handler = handler
        self._policy = policy
        self._job = job
        self._attempts = attempts
        self._size = len(job.batch.raw_events)
        self._pending = [range(self._size)]
        self._failures: list[FailedEvent] = []
        self._streak: list[FailedEvent] = []  # the failures since the last part that was handled
        self._known_error: HandlerError | None = None
        self._lock = threading.Lock()
        self._asked_through = 0
        self._held_through = 0
        self._settled = False

    def run(self, error: HandlerError) -> object:
        """Settle the batch, which has failed with `error`, and return the answer for all of it."""
        # The handler may have kept the whole batch's info, whose checkpoint() would skip parts.
        self._job.receipt = self._job.receipt.reissue()
        self._known_error = error
        attempts = self._attempts
        try:
            interruption = attempts.until_expiry(
                self._handle_parts, TOO_MANY_FAILURES, attempts.blames_the_events
            )
        except HandlerError as last:
            if attempts.blames_the_events(last):
                raise Redeliver(f"{TOO_MANY_FAILURES}: {last}") from last
            raise
        if interruption:
            return interruption[0]
        self._policy.set_aside(self._failures + self._streak, self._job.session)
        with self._lock:
            self._settled = True
            if self._held_through > self._asked_through:
                return AfterBatchAction.CONTINUE_NO_CHECKPOINT
            return AfterBatchAction.CONTINUE if self._asked_through else ALL_SET_ASIDE

    def _handle_parts(self) -> tuple[object] | None:
        """Work the pending parts off, in order.

        If a part gives an answer that leaves the batch uncommitted, such as `RECONNECT`, this ends
        early and returns that answer in a tuple.
        """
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
        attempt = functools.partial(self._attempts.one, lambda: self._attempt(events), len(events))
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
        self._policy.succeeded(self._job.receipt.progress.key)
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
        failure = FailedEvent.of_event(
            error, self._job.session.subscription_id, batch.cursor, index, raw
        )
        if error.kind == "reject" or self._policy.admit(failure.partition, failure.identity):
            self._streak.append(failure)
            return
        # If it is an outage, the events just before this one were probably good too.
        self._policy.withdraw(self._job.receipt.progress.key, self._streak)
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
