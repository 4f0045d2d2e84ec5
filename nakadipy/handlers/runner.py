"""Takes one batch through the handler, its retries and `ON_ERROR`, and acts on the outcome."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from nakadipy.dead_letters.policy import ErrorPolicy, FailedEvent, Redeliver
from nakadipy.errors import HandlerError, StreamGoneError, UnparsableBatchError
from nakadipy.handlers.actions import carry_out
from nakadipy.handlers.attempts import BATCH_FAILED, Attempts
from nakadipy.handlers.bisection import ALL_SET_ASIDE, Bisection
from nakadipy.handlers.calling import StartedHandler
from nakadipy.handlers.failures import RECOVERED, SETTING_ASIDE_ADVICE, lost_its_stream
from nakadipy.handlers.rate_limit import RateLimit
from nakadipy.model import AfterBatchAction
from nakadipy.monitoring.metrics import EndReason
from nakadipy.monitoring.tracebacks import traceback_field
from nakadipy.monitoring.tracing import batch_span, is_tracing
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.stop import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.late_commits import LateCommits
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession

_UNSETTLED = (Redeliver, Stopped)
# Looking an enum's member up is slow, and this one is needed for every batch.
_STOP = AfterBatchAction.STOP


@dataclass
class Runner:
    """Runs a client's batches. Several threads may use it, each for a different partition."""

    context: ClientContext
    event_loop: EventLoop
    policy: ErrorPolicy
    late_commits: LateCommits
    rate_limit: RateLimit | None
    # By partition and not by batch, because an outage may outlast the stream.
    _failing: set[PartitionKey] = field(default_factory=set, init=False)

    def run(self, job: Job, handler: StartedHandler) -> None:
        """Run one batch, unless its stream no longer starts any. What it raises ends the client."""
        session, batch = job.session, job.batch
        if self.context.stop.requested or not session.state.starts_batches:
            return
        try:
            if job.receipt.is_first and self._begin_partition(job, handler):
                return
            if is_tracing():
                with batch_span(session.subscription_id, batch.cursor, batch.raw_events):
                    self._settle(job, handler)
            else:
                self._settle(job, handler)
        except BaseException as error:
            # A handler that merely let a refused checkpoint() pass has not taken its request back.
            session.block(job.receipt, unless_requested=_is_refused_checkpoint(error))
            if not isinstance(error, _UNSETTLED):
                raise
            _have_redelivered(session, error)

    def run_unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        """Apply `ON_ERROR` to a line that belongs to no known partition."""
        try:
            self.policy.settle(error, FailedEvent.of_line(error, session.subscription_id), session)
        except _UNSETTLED as unsettled:
            _have_redelivered(session, unsettled)

    def _begin_partition(self, job: Job, handler: StartedHandler) -> bool:
        """Says whether the batch is taken care of already."""
        self.context.counters.show_event_type(job.batch.cursor.event_type)
        # An event handler gets here only for an unreadable line, and has a memory of its own.
        return not handler.per_event and self.late_commits.takes(job)

    def _attempts_of(self, job: Job) -> Attempts:
        on_retry = functools.partial(self._failing.add, job.receipt.progress.key)
        return Attempts(self.context, job, self.policy.backoff, self.rate_limit, on_retry)

    def _succeeded(self, job: Job) -> None:
        self.policy.succeeded(job.receipt.progress.key)
        if self._failing:
            self._log_recovery(job)

    def _log_recovery(self, job: Job) -> None:
        if (key := job.receipt.progress.key) in self._failing:
            self._failing.discard(key)
            job.session.log.info(RECOVERED, cursor=str(job.batch.cursor))

    def _settle(self, job: Job, handler: StartedHandler) -> None:
        session = job.session
        if (error := job.error) is not None:
            self.policy.settle(error, FailedEvent.of_line(error, session.subscription_id), session)
            self._act(ALL_SET_ASIDE, job)
            return
        # A first batch may have waited for a request about late commits, and a pause come since.
        if self.rate_limit is not None or (self.context.is_paused and job.receipt.is_first):
            self._attempts_of(job).await_turn(len(job.batch.raw_events))
            if not session.state.starts_batches:
                return
        info = job.info(functools.partial(session.checkpoint, job.receipt))
        try:
            action = handler.handle(job.batch, info)
        except HandlerError as raised:
            first_error = raised  # handled below, so that later errors are not chained to it
        else:
            self._succeeded(job)
            self._act(action, job)
            return
        attempts, events = self._attempts_of(job), len(job.batch.raw_events)
        attempt = functools.partial(attempts.one, lambda: handler.handle(job.batch, info), events)
        try:
            self._recover(job, handler, attempts, attempt, first_error)
        except HandlerError as last_error:
            if attempts.may_follow_refusal(last_error):
                raise Redeliver(str(last_error)) from last_error
            raise

    def _recover(
        self,
        job: Job,
        handler: StartedHandler,
        attempts: Attempts,
        attempt: Callable[..., object],
        first_error: HandlerError,
    ) -> None:
        policy, errors = self.policy, [first_error]

        def resume() -> object:  # the first attempt has been made, but may have asked for a retry
            return attempt(errors.pop() if errors else None)

        try:
            if policy.retries_for_ever:
                action = attempts.until_expiry(resume, BATCH_FAILED, attempts.is_worth_retrying)
            else:
                action = attempts.of_batch(resume)
        except HandlerError as error:
            if policy.retries_for_ever and attempts.is_worth_retrying(error):
                raise Redeliver(str(error)) from error  # its stream has expired
            if not attempts.blames_the_events(error):
                raise
            if not policy.sets_aside:
                error.remedy = error.remedy or SETTING_ASIDE_ADVICE
                raise
            last_error = error
        else:
            self._succeeded(job)
            self._act(action, job)
            return
        bisection = Bisection(self.context, handler, policy, attempts, job)
        action = bisection.run(last_error)
        if action is not ALL_SET_ASIDE:
            self._log_recovery(job)
        self._act(action, job, stop=bisection.stop_asked)

    def _act(self, action: object, job: Job, *, stop: bool = False) -> None:
        """`stop` says that a part of the batch answered `STOP`, whatever the whole comes to."""
        session, lost = job.session, None
        if stop:
            session.halt()
        try:
            if action is ALL_SET_ASIDE:
                session.acknowledge_soon(job.receipt, set_aside=True)
            else:
                carry_out(action, session, job.receipt)
        except StreamGoneError as error:
            lost = session.lost_commit or error
        if stop or action is _STOP:  # only now, because it would cut the commit's retries short
            self.context.stop.request()
        if lost is not None:
            self.context.fail_if_stopping(lost)


def _have_redelivered(session: StreamSession, cause: BaseException) -> None:
    """See to it that the batch comes again, and that nothing after it starts on this stream."""
    if isinstance(cause, Stopped):  # the stream stays, for `on_stop` to commit what came before
        session.log.info("a stop came before the batch was settled; it will come again")
        return
    detail = str(cause)
    if session.ending and not _is_refused_checkpoint(cause):
        log = session.log.bind(error=detail, **traceback_field(cause.__cause__))
        log.warning("the batch failed after its stream had ended")
    session.discard(EndReason.BATCH_FAILED, detail)


def _is_refused_checkpoint(error: BaseException) -> bool:
    return error.__cause__ is not None and lost_its_stream(error.__cause__)
