"""The sequential worker: one handler, called on the thread that hands it the batch."""

import functools
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from nakadipy.connector import Batch
from nakadipy.connector.decoding import decode_events
from nakadipy.connector.retries import Backoff, last_error, retry_fields
from nakadipy.errors import (
    AbortedError,
    EventDecodeError,
    HandlerError,
    SettingsError,
    StreamGoneError,
    UnparsableBatchError,
)
from nakadipy.model import AfterBatchAction, BatchInfo, Cursor
from nakadipy.text import printable
from nakadipy.worker.context import Context
from nakadipy.worker.endings import Reason
from nakadipy.worker.handler import HandlerParts
from nakadipy.worker.ledger import Receipt
from nakadipy.worker.session import Session
from nakadipy.worker.tracebacks import traceback_field
from nakadipy.worker.waiting import Stopped

T = TypeVar("T")

_ALL_ATTEMPTS_SECS = 2.0
_RETRY_CAP_SECS = 10.0
_MAX_SUMMARY_CHARS = 500


class SequentialWorker:
    _handler: HandlerParts

    def __init__(self, context: Context, make_handler: Callable[[], HandlerParts]) -> None:
        self._context = context
        self._make_handler = make_handler
        self._retries_for_ever = context.settings.on_error == "retry"

    def start(self) -> Callable[[], None] | None:
        try:
            self._handler = self._call("creating the handler", None, self._make_handler)
        except HandlerError as error:
            if isinstance(error.__cause__, SettingsError):
                raise error.__cause__ from None
            raise
        self._hook("on_start")
        ticks = "on_tick" in self._handler.hooks
        return functools.partial(self._hook, "on_tick") if ticks else None

    def dispatch(self, batch: Batch, receipt: Receipt, session: Session) -> None:
        commit = functools.partial(session.acknowledge, receipt)
        info = BatchInfo(
            session.subscription_id, session.stream_id, batch.cursor, commit, batch.note
        )
        try:
            action = self._attempt(batch, info)
        except HandlerError as error:
            first_error = error  # handled below, so that later errors are not chained to it
        else:
            self._act(action, receipt, session)
            return
        try:
            action = self._retry(first_error, batch, info, session)
        except HandlerError as error:
            self._give_up(error, session)
        except Stopped:
            session.discard(Reason.BATCH_FAILED, "a stop came before the next try")
        else:
            self._act(action, receipt, session)

    def unparsable(self, error: UnparsableBatchError, session: Session) -> None:
        if not self._retries_for_ever:
            raise error
        session.discard(Reason.BATCH_FAILED, str(error))

    def stream_ended(self, session: Session) -> None:
        self._hook("on_stream_end")

    def close(self) -> None:
        self._hook("on_stop")

    def _attempt(self, batch: Batch, info: BatchInfo) -> object:
        # Decoded anew for each attempt, because a failed one may have changed the events.
        events = decode_events(batch.raw_events, self._handler.decode, batch.cursor)
        return self._call("the handler", batch.cursor, self._handler.handle, events, info)

    def _act(self, action: object, receipt: Receipt, session: Session) -> None:
        cursor = receipt.cursor
        match action:
            case AfterBatchAction.CONTINUE:
                with suppress(StreamGoneError):  # the session tells the loop what happened
                    session.acknowledge(receipt)
            case AfterBatchAction.CONTINUE_NO_CHECKPOINT:
                session.hold(receipt)
            case AfterBatchAction.RECONNECT:
                session.discard(Reason.RECONNECT_REQUESTED)
            case AfterBatchAction.STOP:
                with suppress(StreamGoneError):
                    session.acknowledge(receipt)
                self._context.stop.request()
            case AfterBatchAction.ABORT:
                raise AbortedError(f"the handler returned ABORT for the batch at {cursor}", cursor)
            case _:
                got = "None" if action is None else f"a {type(action).__name__}"
                raise HandlerError(
                    f"the handler returned {got} for the batch at {cursor}, which was not "
                    "committed. Return an AfterBatchAction, such as AfterBatchAction.CONTINUE",
                    cursor,
                )

    def _retry(
        self, error: HandlerError, batch: Batch, info: BatchInfo, session: Session
    ) -> object:
        """There are no ticks meanwhile: one might commit the batch that has just failed."""

        def worth_retrying(error: BaseException) -> bool:
            hopeless = isinstance(error, EventDecodeError) and not self._retries_for_ever
            return not (hopeless or _is_exit(error) or session.ending)

        retrying = self._schedule(session).copy(
            retry=retry_if_exception(worth_retrying),
            sleep=self._pause,
            before_sleep=functools.partial(self._log_retry, session),
        )
        for attempt in retrying:
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    # The first try was made without tenacity, which would slow every batch down.
                    raise error
                return self._attempt(batch, info)
        raise AssertionError("tenacity raises the last error")

    def _schedule(self, session: Session) -> Retrying:
        settings = self._context.settings
        if self._retries_for_ever:
            # Past the commit timeout the partition may be another consumer's, so ask for it anew.
            return Retrying(
                wait=Backoff(first=0.5, cap=min(settings.max_backoff_secs, _RETRY_CAP_SECS)),
                stop=lambda _: time.monotonic() > session.ledger.deadline,
                reraise=True,
            )
        doublings = min(max(settings.handler_max_attempts - 1, 1), 30)
        return Retrying(
            wait=Backoff(first=_ALL_ATTEMPTS_SECS / (2**doublings - 1), cap=_ALL_ATTEMPTS_SECS),
            stop=stop_after_attempt(settings.handler_max_attempts),
            reraise=True,
        )

    def _pause(self, seconds: float) -> None:
        if self._context.stop.wait(seconds):
            raise Stopped

    def _log_retry(self, session: Session, state: RetryCallState) -> None:
        error = last_error(state)
        log = session.log.bind(error=str(error), **retry_fields(state))
        # Otherwise the traceback comes with the error that ends the client.
        if self._retries_for_ever and state.attempt_number == 1:
            log = log.bind(**traceback_field(error))
        log.warning("the batch failed; retrying")

    def _give_up(self, error: HandlerError, session: Session) -> None:
        """Either way, nothing that follows the batch on this stream is handled."""
        if _is_exit(error) or not (self._retries_for_ever or session.ending):
            raise error
        if session.ending and not isinstance(error.__cause__, StreamGoneError):
            session.log.warning(
                "the batch failed after its stream had ended",
                error=str(error),
                **traceback_field(error),
            )
        session.discard(Reason.BATCH_FAILED, str(error))

    def _hook(self, name: str) -> None:
        if (hook := self._handler.hooks.get(name)) is None:
            return
        try:
            self._call(name, None, hook)
        except HandlerError as error:
            if not isinstance(error.__cause__, StreamGoneError):
                raise
            self._context.log.warning(f"{name} could not commit", error=str(error.__cause__))

    def _call(
        self, name: str, cursor: Cursor | None, function: Callable[..., T], *args: object
    ) -> T:
        try:
            return self._context.calls.make(name, cursor, function, *args)
        except BaseException as error:
            place = f" on the batch at {cursor}" if cursor else ""
            summary = " ".join(line.strip() for line in traceback.format_exception_only(error))
            raise HandlerError(
                f"{name} failed{place}: {printable(summary, _MAX_SUMMARY_CHARS)}", cursor
            ) from error


def _is_exit(error: BaseException) -> bool:
    """`sys.exit()` and its like ask for the end, not for another try."""
    return not isinstance(error.__cause__, Exception | None)
