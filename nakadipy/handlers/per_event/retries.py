"""Decides what follows when an event has failed: a wait, setting it aside, or the client's end."""

import math
from collections import defaultdict, deque

from nakadipy.dead_letters.policy import TOO_MANY_FAILURES, ErrorPolicy, FailedEvent
from nakadipy.errors import HandlerError
from nakadipy.handlers.failures import RECOVERED, SETTING_ASIDE_ADVICE, is_exit
from nakadipy.handlers.per_event.work import Outcome, Run
from nakadipy.monitoring.health import State
from nakadipy.monitoring.tracebacks import traceback_field
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.support.clock import LogThrottle
from nakadipy.support.text import printable

_EVENT_FAILED = "an event failed; retrying"
_FAILED_AT_STOP = "an event failed during the stop; it will come again"
_LOG_EVERY_SECS = 5.0
_MOST_SUCCESSES = 256


class EventRetries:
    """Judges failed events, and shows those that are being retried in the log and the health."""

    def __init__(self, context: ClientContext, policy: ErrorPolicy) -> None:
        self._context = context
        self._policy = policy
        self._successes: defaultdict[PartitionKey, deque[float]]  # when each of the last began
        self._successes = defaultdict(lambda: deque(maxlen=_MOST_SUCCESSES))
        self._retrying: dict[Run, Outcome] = {}
        # In an outage every key fails, which could be thousands of lines a second.
        self._throttle = LogThrottle(_LOG_EVERY_SECS)
        self._outage_throttle = LogThrottle(_LOG_EVERY_SECS)
        self._has_warned = False

    def succeeded(self, run: Run) -> None:
        partition = run.delivery.job.receipt.progress.key
        self._policy.succeeded(partition)
        self._successes[partition].append(run.started_at)
        self.log_recovery()

    def log_recovery(self) -> None:
        """After a success, tell the log if the retries that it has warned of are over."""
        if self._has_warned and all(outcome.is_done for outcome in self._retrying.values()):
            self._context.log.info(RECOVERED)
            self._has_warned = False
            # The next outage is news again, unless they follow each other so fast as to be a flood.
            if self._outage_throttle.due():
                self._throttle.reset()

    def judge(self, run: Run, error: BaseException, now: float) -> FailedEvent | None:
        """Return the event if it is to be set aside. Otherwise its retry is timed.

        Raises the error if that is to end the client.
        """
        if not isinstance(error, HandlerError) or is_exit(error):
            raise error
        context, policy, outcome, job = self._context, self._policy, run.outcome, run.delivery.job
        context.counters.count_handler_error(job.batch.cursor.event_type, error.kind)
        if error.kind == "error":
            outcome.failures += 1
        if outcome.failures == 1 and error.kind == "error":
            outcome.failing_since = now
        elif error.kind == "decode" and outcome.attempts == 1:
            outcome.failing_since = run.delivery.taken_at  # it was bound to fail from then on
        has_tries = (
            error.kind == "error" and outcome.failures < context.settings.handler_max_attempts
        )
        if has_tries or error.kind == "retry" or policy.retries_for_ever:
            self._retry(run, error, _EVENT_FAILED, now)
            return None
        if not policy.sets_aside:
            error.remedy = error.remedy or SETTING_ASIDE_ADVICE
            raise error
        # The outcome stands for the event, whose cursor and index can change when it comes again.
        partition = job.receipt.progress.key
        if error.kind == "reject" or self._fails_alone(run) or policy.admit(partition, outcome):
            return _failed_event(run, error)
        outcome.failures, outcome.failing_since = 0, now  # those say nothing about the event
        self._retry(run, error, TOO_MANY_FAILURES, now)
        return None

    def track(self, run: Run) -> None:
        """Show the run in the health if its next event is being retried, and otherwise not."""
        outcome = run.outcome if run.index < run.stop else None
        if outcome is not None and outcome.trouble is not None and not outcome.is_done:
            self._retrying[run] = outcome
            self._show()
        else:
            self.forget(run)

    def forget(self, run: Run) -> None:
        if self._retrying and self._retrying.pop(run, None) is not None:
            self._show()

    def _fails_alone(self, run: Run) -> bool:
        """Whether others of its partition have been begun and have succeeded while it was failing.

        Good events overtake bad ones, whose last attempts then come in a row although there is no
        outage. Each success vouches for only so many, or a moment's recovery would clear them all.
        """
        successes = self._successes[run.delivery.job.receipt.progress.key]
        each = self._context.settings.max_failures_in_a_row or 1
        needed = min(max(1, math.ceil(len(self._retrying) / each)), _MOST_SUCCESSES)
        return len(successes) >= needed and successes[-needed] >= run.outcome.failing_since

    def _retry(self, run: Run, error: HandlerError, announcement: str, now: float) -> None:
        outcome, job = run.outcome, run.delivery.job
        event_type = job.batch.cursor.event_type
        wait_secs = self._policy.backoff.secs(outcome.attempts, error)
        outcome.retry_at = now + wait_secs
        outcome.trouble = f"{announcement}: {printable(error.message)}"
        self._retrying[run] = outcome
        if self._context.stop.requested:
            if self._throttle.due(_FAILED_AT_STOP):
                job.session.log.warning(_FAILED_AT_STOP, error=printable(error.message))
            return
        self._context.counters.count_handler_retry(event_type, error.kind)
        if self._throttle.due((announcement, event_type, type(error.__cause__).__name__)):
            self._has_warned = True
            is_news = outcome.attempts == 1 and error.kind != "retry"
            job.session.log.warning(
                announcement,
                error=printable(error.message),
                attempt=outcome.attempts,
                wait_secs=round(wait_secs, 2),
                retrying_events=len(self._retrying),
                **(traceback_field(error) if is_news else {}),
            )

    def _show(self) -> None:
        if (oldest := next(iter(self._retrying.values()), None)) is None:
            self._context.troubles.pop(self, None)
            return
        others = len(self._retrying) - 1
        detail = f"{oldest.trouble} (and {others:,} more)" if others else oldest.trouble
        self._context.troubles[self] = State.RETRYING, detail


def _failed_event(run: Run, error: HandlerError) -> FailedEvent:
    job = run.delivery.job
    raw = bytes(job.batch.raw_events[run.index])
    return FailedEvent.of_event(
        error, job.session.subscription_id, job.batch.cursor, run.index, raw
    )
