"""One stream, for the threads that work on its batches: the only place that commits its cursors."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from nakadipy.connector import Batch
from nakadipy.errors import (
    CursorUnprocessableError,
    NakadiError,
    NoSubscriptionError,
    StreamGoneError,
    UnparsableBatchError,
)
from nakadipy.model import CommitResult, Cursor, StreamId, SubscriptionId
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.commits import CommitSender
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import Ledger, PartitionKey, PartitionProgress, Receipt
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.state import Ending, NextStep, StreamMachine, StreamState
from nakadipy.support.clock import LogThrottle

SLOW_HANDLER_ADVICE = (
    "make the handler faster, lower NAKADION_BATCH_LIMIT, "
    "or raise NAKADION_COMMIT_TIMEOUT_SECS as far as Nakadi allows"
)
HELD_TO_THE_LIMIT = "batches held back by CONTINUE_NO_CHECKPOINT reach the uncommitted limit"
_LOWEST_LIMIT_WITH_RESERVE = 8  # in batches
_POLL_SECS = 0.05


class StreamSession:
    """A stream's `StreamMachine` behind a lock, together with the requests that it calls for.

    Any thread may use it, also after the stream's connection has ended. A receipt is good only with
    the session that issued it. Others may read the `ledger`, but only the session changes it.

    Args:
        on_discard: Called, on any thread, when the stream is given up.
        on_finish: Called by the last thread to `release` it, while it still takes commits.

    Attributes:
        is_mid_line: Whether a part of a line has arrived. Only the reader writes it.
        partition_count: How many partitions it was last seen to have, or 0 if that is not known.
        left_at: When the session left its slot.
    """

    def __init__(
        self,
        context: ClientContext,
        subscription_id: SubscriptionId,
        stream_id: StreamId,
        plan: StreamPlan,
        on_discard: Callable[[], None] = lambda: None,
        on_finish: Callable[[], None] = lambda: None,
    ) -> None:
        settings = context.settings
        self.subscription_id = subscription_id
        self.stream_id = stream_id
        self.log = context.log.bind(stream_id=stream_id)
        self.plan = plan
        self.partition_count = plan.partition_count
        self.wait_for_stop = context.stop.wait
        self.opened_at, self.left_at = time.monotonic(), math.inf
        self.is_mid_line = self._is_committing = False
        self._keeps_reserve = (
            settings.commits_in_background
            and not plan.is_extra
            and plan.uncommitted_limit >= _LOWEST_LIMIT_WITH_RESERVE * plan.batch_limit
        )
        self.ledger = Ledger(
            plan.commit_timeout, plan.uncommitted_limit, keeps_reserve=self._keeps_reserve
        )
        self._machine = StreamMachine(plan, self.ledger, self.opened_at)
        self._context = context
        self._on_discard = on_discard
        self._on_finish = on_finish
        self._cursor_doubts_before = context.cursor_doubts
        self._in_background = settings.commits_in_background
        self._limit_warning = LogThrottle()
        self._lock = threading.Lock()
        self._commit_lock = threading.Lock()  # keeps the requests in order
        self._sender = CommitSender(context, subscription_id, stream_id, self.log, self.has_expired)

    @property
    def state(self) -> StreamState:
        return self._machine.state

    @property
    def ending(self) -> Ending | None:
        return self._machine.ending

    @property
    def lost_commit(self) -> StreamGoneError | None:
        return self._machine.lost_commit

    @property
    def has_refused_checkpoint(self) -> bool:
        return self._machine.has_refused_checkpoint

    @property
    def is_retained(self) -> bool:
        """Whether a thread other than the reader's has yet to `release` it."""
        return self._machine.holders > 1

    @property
    def has_timed_out(self) -> bool:
        return self._machine.has_timed_out

    @property
    def is_in_doubt(self) -> bool:
        """Whether the stored cursors may have moved unseen since the stream was opened."""
        return self._cursor_doubts_before != self._context.cursor_doubts

    @property
    def commit_due_at(self) -> float:
        return self._machine.commit_due_at

    @property
    def silent_since(self) -> float | None:
        return self._machine.silent_since()

    @property
    def quiet_since(self) -> float:
        return math.inf if self.is_mid_line else self._machine.quiet_since

    @property
    def has_run_dry(self) -> bool:
        return self._machine.has_run_dry

    @property
    def last_partition(self) -> PartitionKey | None:
        return self._machine.last_partition

    @property
    def is_saturated(self) -> bool:
        """Whether over half of the uncommitted limit is in use. A commit briefly frees some."""
        return 2 * self.ledger.uncommitted > self.plan.uncommitted_limit

    @property
    def drains_soon(self) -> bool:
        """Whether giving this releasable stream back would be quick."""
        return self.is_saturated and not self._has_slowed_down

    @property
    def _has_slowed_down(self) -> bool:
        return self.uncommitted_age() > 2 * self.plan.release_secs

    @property
    def is_at_limit(self) -> bool:
        """Whether Nakadi can send no more. A commit that is under way may be making room."""
        return not self._is_committing and self._machine.is_at_limit

    @property
    def is_leaving(self) -> bool:
        """Whether it is on its way to its end, or has ended."""
        return self.state is not StreamState.OPEN or self.ledger.closing or self._is_withholding

    @property
    def _is_withholding(self) -> bool:
        return time.monotonic() < self._machine.withheld_until

    def partitions_at_work(self) -> list[PartitionKey]:
        """The partitions that have events outstanding."""
        partitions = self.ledger.partitions.copy().values()
        return [each.key for each in partitions if each.received > each.committed]

    def has_expired(self, within_secs: float = 0) -> bool:
        """Whether its partitions may be another consumer's, now or that many seconds from now."""
        return self._machine.has_expired(time.monotonic() + within_secs)

    def uncommitted_age(self) -> float:
        with self._lock:
            return self.ledger.uncommitted_age(time.monotonic())

    # For the reader.

    def take_line(self, batch: Batch, key: PartitionKey, events: int) -> bool:
        """Note a line, given its partition and its number of events. False if it was resent."""
        machine, now = self._machine, time.monotonic()
        is_early = now < machine.resends_until or key not in machine.line_came_at
        if is_early and events and machine.is_resent(batch.cursor, now):
            return False
        if (ending := machine.count_line(key, events, batch.note, now)) is not None:
            with self._lock:
                machine.announce(ending)
            self._after(ending)
        elif self.ledger.closing:
            self._context.commit_wanted.set()  # what was withheld is due sooner
        return True

    def take_unreadable_line(self) -> None:
        self._machine.count_unreadable_line()

    def receive(self, batch: Batch, events: int, error: UnparsableBatchError | None = None) -> Job:
        with self._lock:
            receipt = self.ledger.receive(batch.cursor, events, time.monotonic())
        return Job(batch, receipt, self, error)

    def note_delay(self, began_at: float) -> None:
        with self._lock:
            self.ledger.note_delay(began_at, time.monotonic())

    def end_of_lines(self, broken: Ending | None) -> None:
        self.end(self._machine.explain_end(broken))

    def next_step(self) -> NextStep:
        stop_at_end = self._context.settings.stop_at_stream_end
        return self._machine.next_step(time.monotonic(), stop_at_stream_end=stop_at_end)

    # What has become of a batch.

    def acknowledge(self, *receipts: Receipt) -> None:
        """Commit these batches, and with them all earlier ones of their partitions.

        It retries while that can help. If it fails, the stream is gone, and `StreamGoneError` is
        raised.
        """
        with self._lock:
            for receipt in receipts:
                self.ledger.request_commit(receipt, time.monotonic())
        self.flush()

    def acknowledge_soon(self, receipt: Receipt, *, set_aside: bool = False) -> None:
        """`acknowledge`, in the background if the settings allow it and there is time."""
        ledger, now = self.ledger, time.monotonic()
        with self._lock:
            was_due_at = ledger.commit_due_at
            if set_aside:
                ledger.skip(receipt, now)
            else:
                ledger.request_commit(receipt, now)
            is_due_sooner = ledger.commit_due_at < was_due_at
        machine = self._machine
        if now < machine.withheld_until:
            self._context.commit_wanted.set()
            if machine.is_parting and machine.has_enough_to_part:
                self._finish_parting()
        elif not self._in_background or machine.commit_is_urgent(now):
            self.flush()
        elif is_due_sooner:
            self._context.commit_wanted.set()

    def checkpoint(self, receipt: Receipt) -> None:
        """`acknowledge` on the handler's own request, which is refused after a failure."""
        has_failed = self._context.failure is not None
        try:
            if not self._machine.allows_checkpoint(receipt, client_has_failed=has_failed):
                raise self._gone()
            if not (receipt.is_committed and self._context.sessions.has_had_extras):
                self._await_giving_back()
                self.acknowledge(receipt)
        except StreamGoneError:
            self._machine.refuse_checkpoint()
            raise

    def hold(self, receipt: Receipt) -> None:
        """The batch was handled, but only a later request on its partition may commit it."""
        with self._lock:
            self.ledger.hold(receipt, time.monotonic())
        # Not the plan's limit: where that is lower, it is raised without a warning.
        limit = self._context.settings.uncommitted_limit
        if self.ledger.held >= limit and self._limit_warning.due():
            self.log.warning(
                f"{HELD_TO_THE_LIMIT}, so Nakadi sends no more until the handler commits",
                held_events=self.ledger.held,
                window=limit,  # the first release's name for this field
                advice="commit more often, or raise NAKADION_MAX_UNCOMMITTED_EVENTS",
            )

    def block(self, receipt: Receipt, *, unless_requested: bool = False) -> None:
        """The batch must come again. See `Ledger.block`."""
        with self._lock:
            self.ledger.block(receipt, unless_requested=unless_requested)

    def forget_held(self, progress: PartitionProgress) -> None:
        """The handler may have dropped what it held back of the partition, so that comes again."""
        with self._lock:
            if not progress.held_back:
                return
            self.ledger.block_held(progress)
        self.discard(EndReason.RECONNECT_REQUESTED, "on_stream_end was called for another stream")

    def expect_batches_every(self, seconds: float) -> None:
        self.ledger.batch_secs = seconds

    def withheld_commit_is_due(self) -> bool:
        """Whether a commit that was withheld may go out now, without waiting for the next batch."""
        machine = self._machine
        was_withheld = machine.withheld_until > -math.inf or self.ledger.closing
        return was_withheld and machine.commit_due_at <= time.monotonic()

    def flush(self, *, only_due: bool = False) -> None:
        """Commit all that has been asked for, in one request. `only_due` spares the reserve."""
        with self._commit_lock:
            if not self._machine.state.takes_commits:
                raise self._gone()
            self._is_committing = True
            try:
                self._flush(only_due)
            finally:
                self._is_committing = False

    def _flush(self, only_due: bool) -> None:
        machine = self._machine
        with self._lock:
            now = time.monotonic()
            if only_due and now < machine.withheld_until:
                return
            spares_reserve = only_due and not machine.commit_is_urgent(now)
            due = self.ledger.take_unsent(now if spares_reserve else math.inf)
        if due:
            results = self._send([receipt.cursor for receipt in due])
            machine.note_commit(now, time.monotonic())
            self.record_commit(due, advanced=not all(result.outdated for result in results))

    # What has become of the stream.

    def halt(self) -> None:
        """Start no further batch. Those that have started can still be committed."""
        with self._lock:
            self._machine.halt()

    def end(self, ending: Ending) -> None:
        """Read no further line. The first reason that is given is the one that is kept."""
        with self._lock:
            self._machine.end(ending)
        self._after(ending)

    def discard(self, reason: EndReason, detail: str | None = None) -> None:
        """Give up this stream and its batches that have not started, so that a new one opens."""
        self.halt()
        self.end(Ending(reason, detail))
        self._on_discard()

    def reconnect(self, receipt: Receipt) -> None:
        """Give up all of the client's streams, as the handler may have dropped all that it held."""
        self.block(receipt)
        self.discard(EndReason.RECONNECT_REQUESTED)
        for other in self._context.sessions.taking_commits():
            if other is not self and other.state.starts_batches:
                other.discard(EndReason.RECONNECT_REQUESTED)

    def abandon_closing(self) -> None:
        """`discard` a stream that Nakadi is closing, under Nakadi's reason."""
        ending = self._machine.explain_end(None)
        self.discard(ending.reason, ending.detail)

    def give_back(self, why: str) -> None:
        """Have Nakadi close this releasable stream, or leave it if its batches take too long."""
        self.log.debug("giving the stream back", detail=why)
        if self._has_slowed_down and not self.ledger.has_held:
            if self.partition_count == 1:
                self.discard(EndReason.HAND_OVER, why)
            else:
                self.part()
            return
        with self._lock:
            self._machine.give_back(time.monotonic())

    def part(self) -> None:
        """Leave this stream as soon as two batches are finished, so that its partitions move."""
        with self._lock:
            self._machine.part(time.monotonic())
        if self._machine.has_enough_to_part:
            self._finish_parting()

    def begin_stop(self) -> bool:
        """Withhold commits at a stop, if that may free the partitions sooner.

        Returns whether the client will part from this stream, and so must read on to its limit.
        It takes no lock, because a signal handler may call it.
        """
        ledger, machine, now = self.ledger, self._machine, time.monotonic()
        machine.withheld_until = -math.inf
        if self._context.failure is not None:
            return False
        if self.plan.is_extra and self._in_background:
            machine.withhold_for_main_stream(now)
            return False
        has_backlog = ledger.received >= self.plan.uncommitted_limit and ledger.uncommitted > 0
        # Its keep-alive limit frees such a stream for certain, whereas parting can fail.
        is_dropped_anyway = self.plan.is_releasable and self.partition_count == 1
        if self._keeps_reserve and has_backlog and not is_dropped_anyway:
            machine.part(now)
        return self._is_withholding

    def send_last_commit(
        self, hang_up: Callable[[bool], None], has_arrived: Callable[[], bool]
    ) -> None:
        """Commit what is left and hang up, in the way that frees the slot soonest.

        `hang_up` is told whether to reset the connection, and ignores a second call.
        """
        try:
            with self._commit_lock:  # a commit that is under way would let more events in
                wait = self._machine.secs_until_parting(time.monotonic())
                if wait is not None:
                    time.sleep(wait)
                    hang_up(True)
            self.flush()
            if wait is None:
                self._await_refill(has_arrived)
        finally:
            hang_up(not self._machine.wants_orderly_close(time.monotonic()))

    def _await_refill(self, has_arrived: Callable[[], bool]) -> None:
        arrived_at = None
        while True:
            now = time.monotonic()
            if arrived_at is None and has_arrived():
                arrived_at = now
            if not self._machine.awaits_refill(now, arrived_at=arrived_at):
                return
            time.sleep(_POLL_SECS)

    def retain(self) -> None:
        """Keep taking commits until the matching `release`."""
        with self._lock:
            self._machine.retain()

    def release(self) -> None:
        with self._lock:
            if self._machine.holders > 1:
                self._machine.release()
                return
        self._on_finish()
        with self._lock:
            self._machine.release()

    # For cursors that this stream has not delivered: late commits, and the bridge's claims.

    def commit_once(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        """One request, for a caller to whom the result matters: a repeat would be `outdated`."""
        if not self._machine.state.takes_commits:
            raise self._gone()
        return self._sender.send_once(cursors)

    def commit_earlier_work(self, cursors: Sequence[Cursor]) -> None:
        """Commit cursors of an earlier stream. This one's batches may overlap them, so it ends."""
        self.halt()
        with self._commit_lock:
            self._send(cursors)
        self.discard(EndReason.CAUGHT_UP)

    def lost_request(self, key: PartitionKey) -> Receipt | None:
        """The partition's last request for a commit, if only the commit timeout has voided it."""
        request = self.ledger.partitions[key].request
        if request is None or request.is_blocked or self.is_in_doubt:
            return None
        return request if self.has_timed_out else None

    def record_commit(self, receipts: Sequence[Receipt], *, advanced: bool) -> None:
        """Nakadi has accepted these batches' cursors, on this stream or a later one."""
        with self._lock:
            events = self.ledger.commit(receipts, time.monotonic(), advanced=advanced)
        self._context.counters.count_committed_events(events)

    def begin_survey(self) -> bool:
        with self._lock:
            return self._machine.begin_survey(time.monotonic())

    def record_stored(self, offsets: Mapping[PartitionKey, str]) -> None:
        with self._lock:
            self._machine.note_stored(offsets, time.monotonic())

    def _finish_parting(self) -> None:
        if not self._context.stop.requested:
            detail = "another consumer waits for a partition that has too much outstanding"
            self.discard(EndReason.HAND_OVER, detail)

    def _await_giving_back(self) -> None:
        """Wait while the stream is being given back, because a commit would keep it open."""
        while self._is_withholding and not self._machine.is_parting:
            if self._context.stop.wait(_POLL_SECS):
                return

    def _after(self, ending: Ending) -> None:
        if ending.reason is EndReason.CURSORS_RESET:
            self._context.cursor_doubts += 1
        self._context.commit_wanted.set()  # what waited is urgent now

    def _gone(self) -> StreamGoneError:
        return StreamGoneError(
            f"stream {self.stream_id} is over, so its batches cannot be committed now, and "
            "may come again. Forget a stream's BatchInfos in on_stream_end"
        )

    def _send(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        try:
            return self._sender.send(cursors)
        except Exception as error:
            raise self._lose_commit(cursors[0], error) from error

    def _lose_commit(self, cursor: Cursor, error: Exception) -> StreamGoneError:
        now, had_ended = time.monotonic(), self.ending is not None
        was_rejected = isinstance(error, CursorUnprocessableError)
        was_late = self._machine.has_timed_out or now > self.ledger.deadline
        lost = self._explain_loss(cursor, error, blames_handler=was_rejected and was_late)
        is_awaited = (
            isinstance(error, NoSubscriptionError) and self._context.settings.wait_for_subscription
        )
        if not (
            was_rejected or is_awaited or self._context.commit_retry_policy.allows_retry(error)
        ):
            self._context.fail(error)  # a new stream would not cure it
        if self._sender.is_in_doubt:
            # If it was stored, a later reset to the old cursor would look as if nothing had moved.
            self._context.cursor_doubts += 1
        reason = EndReason.COMMIT_REJECTED if was_rejected else EndReason.COMMIT_FAILED
        with self._lock:
            self._machine.lose_commit(lost, reason, now)
        if had_ended:
            self.log.warning("a commit after the stream's end was lost", error=str(lost))
        self._on_discard()
        return lost

    def _explain_loss(
        self, cursor: Cursor, error: Exception, *, blames_handler: bool
    ) -> StreamGoneError:
        cause = error if isinstance(error, NakadiError) else NakadiError(repr(error))
        message = f"the batch at {cursor} may come again"
        if blames_handler:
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
