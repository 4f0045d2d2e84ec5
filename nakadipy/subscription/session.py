"""One stream's life as Nakadi sees it: the only place from which its cursors are committed."""

import math
import threading
from collections.abc import Mapping, Sequence

from nakadipy.connector import Batch, ByteStream
from nakadipy.connector.http.retries import RetryPolicy
from nakadipy.connector.stream.last_lines import LastLines
from nakadipy.errors import (
    CursorUnprocessableError,
    NakadiError,
    StreamGoneError,
    UnparsableBatchError,
)
from nakadipy.model import CommitResult, Cursor, SubscriptionId
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.commits import CommitSender
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import Ledger, PartitionKey, Receipt
from nakadipy.subscription.state import ANNOUNCED, TAKES_NO_COMMITS, Ending
from nakadipy.support.clock import LogThrottle

_URGENT_SHARE_OF_TIME = 0.25

SLOW_HANDLER_ADVICE = (
    "make the handler faster, lower NAKADION_BATCH_LIMIT, "
    "or raise NAKADION_COMMIT_TIMEOUT_SECS as far as Nakadi allows"
)


class StreamSession:
    """Safe to use from any thread. A receipt is good only with the session that issued it.

    It outlives its connection: Nakadi takes commits for as long as events are outstanding, up to
    the commit timeout, and frees the slot as soon as none are.
    """

    def __init__(
        self,
        context: ClientContext,
        subscription_id: SubscriptionId,
        stream: ByteStream,
        patience: RetryPolicy,
    ) -> None:
        self.subscription_id = subscription_id
        self.stream_id = stream.stream_id
        self.stream = stream
        self.log = context.log.bind(stream_id=self.stream_id)
        self.ledger = Ledger(context.settings.commit_timeout, context.settings.window)
        self.last_lines = LastLines(stream)
        self.ending: Ending | None = None
        self.opened_at = context.clock()
        self.has_sent_a_line = False
        self.starts_batches = True
        self.takes_commits = True
        self.timed_out = False
        self.caught_up = False
        self.refused_checkpoint = False
        self.lost_commit: StreamGoneError | None = None
        self.resets_seen_before = context.resets_seen
        self.surveyed_deadline = 0.0
        self.users = 1
        self._context = context
        self._patience = patience
        self._in_background = context.settings.commits_in_background
        self._window_warning = LogThrottle()
        self._lock = threading.Lock()
        self._commit_lock = threading.Lock()
        self._sender = CommitSender(
            context, subscription_id, self.stream_id, patience, self.log, self._retry_deadline
        )

    def receive(self, batch: Batch, error: UnparsableBatchError | None = None) -> Job:
        with self._lock:
            events = len(batch.raw_events) or 1
            receipt = self.ledger.receive(batch.cursor, events, self._context.clock())
        return Job(batch, receipt, self, error)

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

    def block(self, receipt: Receipt, *, unless_requested: bool = False) -> None:
        with self._lock:
            self.ledger.block(receipt, unless_requested=unless_requested)

    def checkpoint(self, receipt: Receipt) -> None:
        """`acknowledge` for the handler's own use. After a failure, its buffer is not trusted."""
        try:
            if self._context.failure is not None or receipt.is_blocked:
                raise self._gone()
            self.acknowledge(receipt)
        except StreamGoneError:
            self.refused_checkpoint = True
            raise

    def acknowledge(self, *receipts: Receipt) -> None:
        """Commit these batches, and with them all earlier ones of their partitions.

        May be called long after they arrived. Retries while that can help. If it fails, the
        session is discarded and `StreamGoneError` raised.
        """
        with self._lock:
            for receipt in receipts:
                self.ledger.request_commit(receipt, self._context.clock())
        self.flush()

    def acknowledge_soon(self, receipt: Receipt, *, set_aside: bool = False) -> None:
        """`acknowledge`, in the background if the settings allow it and there is time."""
        ledger, now = self.ledger, self._context.clock()
        with self._lock:
            was_due_at = ledger.commit_due_at
            (ledger.skip if set_aside else ledger.request_commit)(receipt, now)
            sooner = ledger.commit_due_at < was_due_at
            # On a dying stream, the answer also decides whether its next batch is worth starting.
            urgent = self._is_dying or ledger.share_of_time_left(now) < _URGENT_SHARE_OF_TIME
        if urgent or not self._in_background:
            self.flush()
        elif sooner:
            self._context.commit_wanted.set()

    @property
    def commit_due_at(self) -> float:
        due_at = self.ledger.commit_due_at if self.takes_commits else math.inf
        return 0 if self._is_dying and due_at < math.inf else due_at

    def flush(self) -> None:
        """Commit all that has been asked for, in one request."""
        with self._commit_lock:
            if not self.takes_commits:
                raise self._gone()
            with self._lock:
                due = self.ledger.take_unsent()
            if due:
                results = self._send([receipt.cursor for receipt in due])
                self.record_commit(due, advanced=not all(result.outdated for result in results))

    def commit_earlier_work(self, cursors: Sequence[Cursor]) -> None:
        """Commit cursors of an earlier stream. This one's batches may overlap them, so it ends."""
        self.starts_batches = False
        with self._commit_lock:
            self._send(cursors)
        self.caught_up = True
        self.discard(EndReason.CAUGHT_UP)

    def commit_once(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        """One request, for a caller to whom the result matters: a repeat would be `outdated`."""
        if not self.takes_commits:
            raise self._gone()
        return self._sender.send_once(cursors)

    def record_commit(self, receipts: Sequence[Receipt], *, advanced: bool) -> None:
        with self._lock:
            events = self.ledger.commit(receipts, self._context.clock(), advanced=advanced)
        self._context.counters.count_committed_events(events)

    def record_stored(self, offsets: Mapping[PartitionKey, str]) -> None:
        with self._lock:
            if self.takes_commits and self._context.clock() < self.ledger.deadline:
                self.ledger.note_stored(offsets)

    def uncommitted_age(self) -> float:
        with self._lock:
            return self.ledger.uncommitted_age(self._context.clock())

    def wants_line(self) -> bool:
        """A stream that is given up is read on for a moment: its last line may tell of a reset."""
        self.last_lines.reader_waits = True
        return self.ending is None or self.last_lines.begin()

    def hear_closing(self, ending: Ending) -> None:
        """Nakadi has announced the end. If it still takes commits, a few batches may follow."""
        if ending.reason in TAKES_NO_COMMITS:
            self.end(ending)
        self.ledger.closing = True
        self._context.commit_wanted.set()

    def end(self, ending: Ending) -> None:
        """Record that no more batches come. The first reason given is the one that is kept."""
        with self._lock:
            self.ending = self.ending or ending
            self.ledger.closing |= ending.reason in ANNOUNCED
            self.timed_out |= ending.reason is EndReason.COMMIT_TIMEOUT
            if ending.reason in TAKES_NO_COMMITS:
                self.takes_commits = self.starts_batches = False
        if ending.reason is EndReason.CURSORS_RESET:
            self._context.resets_seen += 1
        self._context.commit_wanted.set()

    def discard(self, reason: EndReason, detail: str | None = None) -> None:
        """Give up this stream and its batches that have not started. The loop opens a new one."""
        self.starts_batches = False
        self.end(Ending(reason, detail))
        if self.last_lines.reader_waits:
            self.last_lines.begin()

    def retain(self) -> None:
        """Keep taking commits until the matching `release`."""
        with self._lock:
            self.users += 1

    def release(self) -> None:
        with self._lock:
            self.users -= 1
            self.takes_commits &= self.users > 0

    def hang_up(self) -> None:
        self.last_lines.close()
        self.stream.close()

    @property
    def _is_dying(self) -> bool:
        return self.ending is not None or self.ledger.closing

    def _retry_deadline(self) -> float:
        return self.ledger.deadline if self.takes_commits else 0

    def _gone(self) -> StreamGoneError:
        return StreamGoneError(
            f"stream {self.stream_id} is over, so its batches cannot be committed now, and "
            "may come again. Forget a stream's BatchInfos in on_stream_end"
        )

    def _send(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        try:
            return self._sender.send(cursors)
        except Exception as error:
            raise self._give_up(cursors[0], error) from error

    def _give_up(self, cursor: Cursor, error: Exception) -> StreamGoneError:
        rejected = isinstance(error, CursorUnprocessableError)
        self.timed_out |= self._context.clock() > self.ledger.deadline
        self.lost_commit = lost = self._explain_loss(cursor, error)
        if not rejected and not self._patience.allows_retry(error):
            self._context.fail(error)  # a new stream would not cure it
        if self.ending is not None:
            self.log.warning("a commit after the stream's end was lost", error=str(lost))
        self.discard(EndReason.COMMIT_REJECTED if rejected else EndReason.COMMIT_FAILED, str(lost))
        return lost

    def _explain_loss(self, cursor: Cursor, error: Exception) -> StreamGoneError:
        cause = error if isinstance(error, NakadiError) else NakadiError(repr(error))
        message = f"the batch at {cursor} may come again"
        if self.timed_out and isinstance(error, CursorUnprocessableError):
            timeout = self._context.settings.commit_timeout
            message += f", as it outlasted the commit timeout of {timeout} s "
            message += f"({SLOW_HANDLER_ADVICE})"
        return StreamGoneError(
            f"{message}: {cause.message}",
            status=cause.status,
            detail=cause.detail,
            flow_id=cause.flow_id,
            retry_after=cause.retry_after,
        )
