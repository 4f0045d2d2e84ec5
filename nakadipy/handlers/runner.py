"""Takes one batch through the handler, its retries and `ON_ERROR`, and acts on the outcome."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from nakadipy.dead_letters.policy import ErrorPolicy, Redeliver
from nakadipy.errors import (
    AbortedError,
    HandlerError,
    StreamGoneError,
    UnparsableBatchError,
)
from nakadipy.handlers.attempts import Attempts, is_excused
from nakadipy.handlers.bisection import Bisection, Verdict
from nakadipy.handlers.calling import StartedHandler, lost_its_stream, not_an_action
from nakadipy.handlers.handler import HandlerSource
from nakadipy.model import AfterBatchAction
from nakadipy.monitoring.metrics import EndReason
from nakadipy.monitoring.tracebacks import traceback_field
from nakadipy.monitoring.tracing import batch_span, is_tracing
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.waiting import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.late_commits import LateCommits
from nakadipy.subscription.ledger import Receipt
from nakadipy.subscription.session import StreamSession

_SETTING_ASIDE_ADVICE = (
    "Nothing was committed past it. NAKADION_ON_ERROR=dead_letter would set bad events aside."
)
_UNSETTLED = (Redeliver, Stopped)
# Looking an enum's member up is slow, and these are needed for every batch.
_CONTINUE, _STOP = AfterBatchAction.CONTINUE, AfterBatchAction.STOP


@dataclass
class Runner:
    """One for each client. Several threads may run batches, each of a different partition."""

    context: ClientContext
    source: HandlerSource
    event_loop: EventLoop
    set_aside: ErrorPolicy
    late_commits: LateCommits

    def start_handler(self) -> StartedHandler:
        return StartedHandler(self.source, self.context.calls, self.event_loop, self.context.log)

    def run(self, job: Job, handler: StartedHandler) -> None:
        """What it raises ends the client."""
        session = job.session
        if self.context.stop.requested or not session.starts_batches:
            return
        try:
            if job.receipt.is_first and self.late_commits.takes(job):
                return
            if is_tracing():
                with _span(job):
                    self._settle(job, handler)
            else:
                self._settle(job, handler)
        except BaseException as error:
            # A handler that merely let a refused checkpoint() pass has not taken its request back.
            session.block(job.receipt, unless_requested=_follows_refusal(error))
            if not isinstance(error, _UNSETTLED):
                raise
            _ask_again(session, error)

    def run_unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        """For a line that belongs to no known partition."""
        try:
            self.set_aside.settle(error, session, None, None, error.raw)
        except _UNSETTLED as unsettled:
            _ask_again(session, unsettled)

    def _settle(self, job: Job, handler: StartedHandler) -> None:
        if job.error is not None:
            self.set_aside.settle(job.error, job.session, job.error.cursor, None, job.error.raw)
            self._act(Verdict.ALL_SET_ASIDE, job)
            return
        info = job.info(functools.partial(job.session.checkpoint, job.receipt))
        # The first try is made without tenacity, which would slow every batch down.
        try:
            action = handler.handle(job.batch, info)
        except HandlerError as error:
            first_error = error  # handled below, so that later errors are not chained to it
        else:
            self.set_aside.succeeded(job.receipt.progress.key)
            self._act(action, job)
            return
        attempt = _failing_first(first_error, functools.partial(handler.handle, job.batch, info))
        try:
            self._recover(attempt, job, handler)
        except HandlerError as error:
            if is_excused(error, job.session):
                raise Redeliver(str(error)) from error
            raise

    def _recover(self, attempt: Callable[[], object], job: Job, handler: StartedHandler) -> None:
        policy = self.context.settings.on_error
        attempts = Attempts(self.context, job.session)
        try:
            if policy == "retry":
                action = attempts.while_stream_lasts(
                    attempt, "the batch failed; retrying", attempts.worth_retrying
                )
            else:
                action = attempts.of_batch(attempt)
        except HandlerError as error:
            if policy == "retry" and attempts.worth_retrying(error):
                raise Redeliver(str(error)) from error
            if policy == "stop" and attempts.blames_the_events(error):
                error.remedy = error.remedy or _SETTING_ASIDE_ADVICE
            if policy == "stop" or not attempts.blames_the_events(error):
                raise
            last_error = error
        else:
            self.set_aside.succeeded(job.receipt.progress.key)
            self._act(action, job)
            return
        bisection = Bisection(self.context, handler, self.set_aside, job)
        self._act(bisection.run(last_error), job, stop=bisection.stop_asked)

    def _act(self, action: object, job: Job, *, stop: bool = False) -> None:
        session, lost = job.session, None
        if stop := stop or action is _STOP:
            session.starts_batches = False
        try:
            if action is _CONTINUE:
                session.acknowledge_soon(job.receipt)
            else:
                _answer(action, session, job.receipt)
        except StreamGoneError as error:
            lost = session.lost_commit or error
        if stop:  # only now, because it would cut the commit's retries short
            self.context.stop.request()
        if lost is not None:
            self.context.fail_if_stopping(lost)


def _answer(action: object, session: StreamSession, receipt: Receipt) -> None:
    match action:
        case Verdict.ALL_SET_ASIDE:
            session.acknowledge_soon(receipt, set_aside=True)
        case AfterBatchAction.STOP:
            session.acknowledge(receipt)
        case AfterBatchAction.CONTINUE_NO_CHECKPOINT:
            session.hold(receipt)
        case AfterBatchAction.RECONNECT:
            session.block(receipt)
            session.discard(EndReason.RECONNECT_REQUESTED)
        case AfterBatchAction.ABORT:
            message = f"the handler returned ABORT for the batch at {receipt.cursor}"
            raise AbortedError(message, receipt.cursor)
        case _:
            raise not_an_action(action, receipt.cursor)


def _span(job: Job) -> AbstractContextManager[None]:
    return batch_span(job.session.subscription_id, job.batch.cursor, job.batch.raw_events)


def _ask_again(session: StreamSession, cause: BaseException) -> None:
    """Nothing that follows on this stream is started."""
    if isinstance(cause, Stopped):  # the stream stays, for `on_stop` to commit what came before
        session.log.info("a stop came before the batch was settled; it will come again")
        return
    detail = str(cause)
    if session.ending and not _follows_refusal(cause):
        log = session.log.bind(error=detail, **traceback_field(cause.__cause__))
        log.warning("the batch failed after its stream had ended")
    session.discard(EndReason.BATCH_FAILED, detail)


def _follows_refusal(error: BaseException) -> bool:
    return error.__cause__ is not None and lost_its_stream(error.__cause__)


def _failing_first(error: HandlerError, attempt: Callable[[], object]) -> Callable[[], object]:
    errors = [error]

    def next_attempt() -> object:
        if errors:
            raise errors.pop()
        return attempt()

    return next_attempt
