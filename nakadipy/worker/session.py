"""One stream's life as Nakadi sees it: the only place from which its cursors are committed."""

import functools
import threading
import time
from collections.abc import Sequence

from tenacity import RetryCallState, Retrying, retry_if_exception

from nakadipy.connector import Batch, ByteStream
from nakadipy.connector.retries import Backoff, Patience, last_error, retry_fields
from nakadipy.errors import CursorUnprocessableError, NakadiError, StreamGoneError
from nakadipy.model import CommitResult, Cursor, SubscriptionId
from nakadipy.worker.context import Context, Reminder
from nakadipy.worker.endings import STILL_TAKES_COMMITS, Ending, Reason
from nakadipy.worker.ledger import Ledger, Receipt

_STOP_GRACE_SECS = 3.0
_LONGEST_SLEEP_WHEN_STOPPING_SECS = 0.5

SLOW_HANDLER_ADVICE = (
    "make the handler faster, lower NAKADION_BATCH_LIMIT, "
    "or raise NAKADION_COMMIT_TIMEOUT_SECS as far as Nakadi allows"
)


class Session:
    """Safe to use from any thread. A receipt is good only with the session that issued it."""

    def __init__(
        self,
        context: Context,
        subscription_id: SubscriptionId,
        stream: ByteStream,
        patience: Patience,
    ) -> None:
        self.subscription_id = subscription_id
        self.stream_id = stream.stream_id
        self.stream = stream
        self.log = context.log.bind(stream_id=self.stream_id)
        self.ledger = Ledger(context.settings.commit_timeout)
        self.ending: Ending | None = None
        """Once it is set, no further batch of this stream is started."""
        self.lost_commit: StreamGoneError | None = None
        self.fatal_error: BaseException | None = None
        """A commit's error that a new stream would not cure."""
        self._context = context
        self._patience = patience
        self._takes_commits = True
        self._window_warning = Reminder()
        self._lock = threading.Lock()
        self._commit_lock = threading.Lock()
        self._retrying = Retrying(
            retry=retry_if_exception(patience.allows_retry),
            wait=Backoff(first=0.1, cap=min(5.0, context.settings.commit_timeout / 4)),
            stop=self._out_of_time,
            sleep=self._sleep,
            before_sleep=self._log_retry,
            reraise=True,
        )

    def receive(self, batch: Batch) -> Receipt:
        with self._lock:
            return self.ledger.receive(batch.cursor, len(batch.raw_events), time.monotonic())

    def hold(self, receipt: Receipt) -> None:
        with self._lock:
            self.ledger.hold(receipt)
        window = self._context.settings.window
        if self.ledger.held >= window and self._window_warning.due():
            self.log.warning(
                "batches held back by CONTINUE_NO_CHECKPOINT fill the window, "
                "so Nakadi sends no more until the handler commits",
                held_events=self.ledger.held,
                window=window,
                advice="commit more often, or raise NAKADION_MAX_UNCOMMITTED_EVENTS",
            )

    def acknowledge(self, *receipts: Receipt) -> None:
        """Commit these batches, and with them all earlier ones of their partitions.

        May be called long after they arrived. Retries while that can help. If it fails, the
        session is discarded and `StreamGoneError` raised.
        """
        with self._commit_lock:
            self._require_commits()
            with self._lock:
                due = self.ledger.worth_committing(receipts)
            if not due:
                return
            try:
                results = self._retrying(self.commit_once, [receipt.cursor for receipt in due])
            except StreamGoneError:
                raise
            except Exception as error:
                raise self._give_up(due[0].cursor, error) from error
            advanced = not all(result.outdated for result in results)
            with self._lock:
                events = self.ledger.commit(due, time.monotonic(), advanced=advanced)
            self._context.tally.count_committed_events(events)

    def commit_once(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        """One request, for a caller to whom the result matters: a repeat would be `outdated`."""
        self._require_commits()
        tally = self._context.tally
        commit = functools.partial(
            self._context.connector.checkpoint, self.stream_id, self.subscription_id, cursors
        )
        try:
            results = self._context.calls.make("the token provider or the commit", None, commit)
        except Exception:
            tally.count_commit("failed")
            raise
        self._patience.succeeded()
        for result in results:
            tally.count_commit("outdated" if result.outdated else "committed")
            if result.outdated:
                self.log.info("commit was outdated", cursor=str(result.cursor))
        return results

    def end(self, ending: Ending) -> None:
        """Record that the stream is over. The first reason given is the one that is kept."""
        with self._lock:
            self.ending = self.ending or ending
            self._takes_commits &= ending.reason in STILL_TAKES_COMMITS

    def discard(self, reason: Reason, detail: str | None = None) -> None:
        """Give up this stream and all that is uncommitted on it. The loop opens a new one."""
        self.end(Ending(reason, detail))
        self.stream.interrupt()

    def close(self) -> None:
        self._takes_commits = False
        self.stream.close()

    def _require_commits(self) -> None:
        if not self._takes_commits:
            raise StreamGoneError(
                f"stream {self.stream_id} is over, so its batches cannot be committed, and "
                "Nakadi will send them again. Forget a stream's BatchInfos in on_stream_end"
            )

    def _give_up(self, cursor: Cursor, error: Exception) -> StreamGoneError:
        rejected = isinstance(error, CursorUnprocessableError)
        if not rejected and not self._patience.allows_retry(error):
            self.fatal_error = error
        cause = error if isinstance(error, NakadiError) else NakadiError(repr(error))
        message = f"the batch at {cursor} will come again"
        if rejected and time.monotonic() > self.ledger.deadline:
            timeout = self._context.settings.commit_timeout
            message += f", as it outlasted the commit timeout of {timeout} s "
            message += f"({SLOW_HANDLER_ADVICE})"
        self.lost_commit = StreamGoneError(
            f"{message}: {cause.message}",
            status=cause.status,
            detail=cause.detail,
            flow_id=cause.flow_id,
            retry_after=cause.retry_after,
        )
        reason = Reason.COMMIT_REJECTED if rejected else Reason.COMMIT_FAILED
        self.discard(reason, str(self.lost_commit))
        return self.lost_commit

    def _out_of_time(self, state: RetryCallState) -> bool:
        now = time.monotonic()
        stopping_for = now - max(self._context.stop.requested_at, state.start_time)
        return now + state.upcoming_sleep > self.ledger.deadline or stopping_for > _STOP_GRACE_SECS

    def _sleep(self, seconds: float) -> None:
        if self._context.stop.requested:
            time.sleep(min(seconds, _LONGEST_SLEEP_WHEN_STOPPING_SECS))
        else:
            self._context.stop.wait(seconds)

    def _log_retry(self, state: RetryCallState) -> None:
        self.log.warning(
            "commit failed; retrying", error=str(last_error(state)), **retry_fields(state)
        )
