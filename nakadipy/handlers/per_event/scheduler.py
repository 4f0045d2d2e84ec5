"""Starts runs in their turn, and acts on what has become of them."""

import math
import time
from collections.abc import Iterable

from nakadipy.dead_letters.policy import ErrorPolicy, FailedEvent, Redeliver
from nakadipy.errors import StreamGoneError
from nakadipy.handlers.per_event.lanes import Lanes
from nakadipy.handlers.per_event.retries import EventRetries
from nakadipy.handlers.per_event.streams import Phase, StreamWork
from nakadipy.handlers.per_event.work import Delivery, Run
from nakadipy.handlers.rate_limit import RateLimit
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.stop import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession

POLL_SECS = 0.05
"""How often to look for what changes without a notification: a stop, a pause, a deadline."""

_WORKING = Phase.WORKING


class Scheduler:
    """All of a client's unfinished events. Only one thread may use it, except for `may_call`.

    That thread gives it runs with `add`, takes those that may start with `take`, and gives them
    back with `settle`. It also commits and writes dead letters there. A failure that ends the
    client is not raised, so that the runs that are under way are still settled.

    Attributes:
        batches: How many batches are unfinished.
        finished_bytes: The size of all batches that it has been given and no longer holds.
        is_held_up: Whether the last `take` has left a run that waits only for the rate limit.
        workers: How many calls can be made at once.
    """

    def __init__(
        self, context: ClientContext, policy: ErrorPolicy, rate_limit: RateLimit | None
    ) -> None:
        self.batches = self.finished_bytes = 0
        self.is_held_up = False
        self.workers = 1
        self._has_room = True
        self._context = context
        self._policy = policy
        self._rate_limit = rate_limit
        self._booked_at: float | None = None
        self._lanes = Lanes()
        self._retries = EventRetries(context, policy)
        self._streams: dict[StreamSession, StreamWork] = {}
        self._last_finish: dict[PartitionKey, float] = {}

    def may_call(self, run: Run, now: float) -> bool:
        """Whether a run may make its next call. If not, it comes back to be decided on here."""
        context, session = self._context, run.delivery.job.session
        if context.is_paused or now > session.ledger.deadline:
            return False
        if session.state.starts_batches and not context.stop.requested:
            return self._rate_limit is None or not run.has_succeeded
        is_wanted = run.finishes_a_batch and not run.has_succeeded
        return is_wanted and context.failure is None and session.state.takes_commits

    def has_work_of(self, session: StreamSession) -> bool:
        return session in self._streams

    def add(self, runs: list[Run]) -> None:
        """Take the runs of one batch."""
        self._count_in(runs[0].delivery)
        for run in runs:
            self._lanes.add(run)
            if run.delivery.outcomes[run.index].retry_at:
                self._retries.track(run)

    def adopt(self, started: Run, later: list[Run]) -> None:
        """Take the rest of a batch that was begun while there was no other, and settle its run."""
        self._count_in(started.delivery)
        self._lanes.add_taken(started)
        for run in later:
            self._lanes.add(run)
        self.settle([started])

    def succeeded_directly(self, run: Run) -> None:
        """Note the success of a run that was made without being added."""
        self._policy.succeeded(run.delivery.job.receipt.progress.key)
        self._retries.log_recovery()

    def release_when_done(self, session: StreamSession) -> None:
        """Release a retained session, as soon as none of its batches is left."""
        if (work := self._streams.get(session)) is None:
            session.release()
        else:
            work.is_retained = True

    def take(self, most: int) -> list[Run]:
        """The runs that may start now."""
        lanes, now = self._lanes, time.monotonic()
        for work in list(self._streams.values()):
            work.review(self._context, now)
            if work.may_have_obsolete:
                self._drop_obsolete(work, now)
        runs: list[Run] = []
        self.is_held_up = False
        while len(runs) < most and not self._context.is_paused and (run := lanes.peek(now)):
            if self._rate_limit is not None and not self._has_turn(self._rate_limit, run, now):
                self.is_held_up = True
                break
            runs.append(lanes.take(now))
            if self._rate_limit is not None and run.outcome.retry_at:
                # The next turn is another event's, if there is any.
                lanes.rest_retries(now, 2 / self._rate_limit.events_per_sec)
            run.finishes_a_batch = self._streams[run.delivery.job.session].phase is not _WORKING
        self._has_room = len(runs) < most and not self._context.is_paused and not self.is_held_up
        return runs

    @property
    def wake_at(self) -> float:
        """When `take` is next to be called, even if nothing has happened by then."""
        if not self.batches:
            return math.inf
        now = time.monotonic()
        retry_at = self._lanes.next_retry_at if self._has_room else math.inf
        turn_at = self._booked_at if self._booked_at and self._booked_at > now else math.inf
        return min(now + POLL_SECS, retry_at, turn_at)

    def settle(self, runs: Iterable[Run]) -> None:
        """Take back runs that have been started."""
        finished: list[Delivery] = []
        bad: dict[StreamSession, list[tuple[Run, FailedEvent]]] = {}
        for run in runs:
            job = run.delivery.job
            if run.has_succeeded:
                self._retries.succeeded(run)
            if run.error is not None and (failure := self._judge(run, run.error)) is not None:
                bad.setdefault(job.session, []).append((run, failure))
            else:
                self._go_on(run, finished)
        for session, failed in bad.items():
            self._set_aside(session, failed)
            for run, _ in failed:
                self._go_on(run, finished)
        # Newest first: the ledger keeps those, and the oldest then commits all in one request.
        finished.sort(key=_end_of, reverse=True)
        for delivery in finished:
            try:
                self.acknowledge(delivery)
            finally:
                self._let_go(delivery)

    def _count_in(self, delivery: Delivery) -> None:
        session = delivery.job.session
        if (work := self._streams.get(session)) is None:
            work = self._streams[session] = StreamWork(session)
        work.deliveries.add(delivery)
        work.may_have_obsolete |= work.phase is not _WORKING
        self.batches += 1

    def _has_turn(self, rate_limit: RateLimit, run: Run, now: float) -> bool:
        if all(outcome.is_done for outcome in run.delivery.outcomes[run.index : run.stop]):
            return True
        if self._booked_at is None:
            self._booked_at = rate_limit.reserve(1, now)
        if now < self._booked_at:
            return False
        self._booked_at = None
        return True

    def _judge(self, run: Run, error: BaseException) -> FailedEvent | None:
        run.error = None  # its frames hold the decoded event
        now = time.monotonic()
        if run.outcome.attempts > 1:
            # Retries that fail slowly, as timeouts do, leave at least half the time to the others.
            self._lanes.rest_retries(now, (now - run.started_at) / self.workers)
        try:
            return self._retries.judge(run, error, now)
        except BaseException as fatal:
            if self._context.failure is None:  # many calls may be failing alike
                self._context.fail(fatal)
            return None

    def _set_aside(self, session: StreamSession, failed: list[tuple[Run, FailedEvent]]) -> None:
        try:
            self._policy.set_aside([failure for _, failure in failed], session)
        except (Redeliver, Stopped) as unsettled:
            for run, _ in failed:
                session.block(run.delivery.job.receipt)
            if isinstance(unsettled, Redeliver):
                session.discard(EndReason.BATCH_FAILED, str(unsettled))
        except BaseException as error:
            self._context.fail(error)
        else:
            for run, _ in failed:
                run.outcome.is_done = True
                run.index += 1

    def _go_on(self, run: Run, finished: list[Delivery]) -> None:
        delivery = run.delivery
        if run.index < run.stop:
            self._lanes.put_back(run)
            self._retries.track(run)
            work = self._streams[delivery.job.session]
            # Looking through all runs after each call would take long, so this looks at one.
            work.may_have_obsolete |= work.is_obsolete(run, time.monotonic())
            return
        self._lanes.finish(run)
        self._retries.forget(run)
        delivery.runs_left -= 1
        if not delivery.runs_left:
            finished.append(delivery)

    def acknowledge(self, delivery: Delivery) -> None:
        """Have a finished batch committed, also one that was never added."""
        session, receipt, now = delivery.job.session, delivery.job.receipt, time.monotonic()
        key = receipt.progress.key
        began_at = max(delivery.taken_at, self._last_finish.get(key, 0))
        self._context.counters.event_batch_time.record(now - began_at)
        self._last_finish[key] = now
        try:
            session.acknowledge_soon(receipt)
        except StreamGoneError as error:
            self._context.fail_if_stopping(session.lost_commit or error)

    def _drop_obsolete(self, work: StreamWork, now: float) -> None:
        session = work.session

        def is_obsolete(run: Run) -> bool:
            return run.delivery.job.session is session and work.is_obsolete(run, now)

        # Each run that is dropped blocks its partition, which can make later ones obsolete.
        while dropped := self._lanes.remove(is_obsolete):
            for run in dropped:
                session.block(run.delivery.job.receipt)
            if session.state.starts_batches and not self._context.stop.requested:
                detail = "events were still waiting or being retried"
                session.discard(EndReason.COMMIT_TIMEOUT, detail)
            for run in dropped:
                self._retries.forget(run)
                run.delivery.runs_left -= 1
                if not run.delivery.runs_left:
                    self._let_go(run.delivery)
        work.may_have_obsolete = False

    def _let_go(self, delivery: Delivery) -> None:
        work = self._streams[delivery.job.session]
        work.remove(delivery)
        self.batches -= 1
        self.finished_bytes += delivery.size
        if not work.deliveries:
            del self._streams[work.session]
            if work.is_retained:
                work.session.release()


def _end_of(delivery: Delivery) -> int:
    return delivery.job.receipt.through
