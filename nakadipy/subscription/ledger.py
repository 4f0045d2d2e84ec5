"""What one stream has delivered, and what of that is committed.

Offsets are opaque, so the ledger counts events instead. It follows the commit rules at the head of
`state`, does no I/O, and is told the time.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import msgspec

from nakadipy.model import Cursor

PartitionKey: TypeAlias = tuple[str, str]

_COMMIT_DELAY_SECS = 0.05
_LIMIT_SHARE_PER_COMMIT = 0.25
_RIGHT_AFTER_SECS = 0.1
_ARRIVAL_STEP_SECS = 0.1
_MOST_ARRIVALS = 1000


@dataclass(slots=True, eq=False)
class PartitionProgress:
    """One partition on one stream. Each number counts events from the first that it delivered."""

    key: PartitionKey
    received: int = 0
    finished: int = 0
    """How far the batches reach that are finished without a gap. No request goes beyond it."""
    ahead: "dict[int, tuple[_Report, Receipt]]" = field(default_factory=dict)
    """The reports on batches that have finished before an earlier one, by each batch's start."""
    held: int = 0
    """The end of the newest batch that the handler has held back."""
    requested: int = 0
    """The end of the newest batch whose commit was asked for."""
    committed: int = 0
    blocked_from: float = math.inf
    """No batch that ends here or later can be committed."""
    request: "Receipt | None" = None
    """The newest batch whose commit was asked for, until Nakadi has accepted it."""
    skipped: "Receipt | None" = None
    """A batch that was set aside behind held ones, and is committed along with them."""
    newest_held: "Receipt | None" = None
    stored: str | None = None
    """The offset that the subscription has stored, if this stream has come to know it."""
    arrivals: deque[tuple[int, float]] = field(default_factory=deque)
    """For the age of the oldest uncommitted event: how many events had come by which time."""

    @property
    def held_back(self) -> int:
        return max(0, self.held - self.requested)

    @property
    def held_cursor(self) -> Cursor | None:
        """How far the commit of all that the handler holds back would reach."""
        if not self.held_back or (newest := self.newest_held) is None:
            return None
        skipped = self.skipped
        return (skipped if skipped and skipped.through > newest.through else newest).cursor

    @property
    def unfinished(self) -> int:
        return self.received - max(self.held, self.requested)

    def forget_committed_arrivals(self) -> None:
        if self.committed == self.received:
            self.arrivals.clear()
        while len(self.arrivals) > 1 and self.arrivals[1][0] <= self.committed:
            self.arrivals.popleft()


class Receipt(msgspec.Struct, eq=False):
    """A batch's entry in the ledger, with which its commit is asked for. It holds no events."""

    cursor: Cursor
    progress: PartitionProgress
    start: int
    """Events that its partition had delivered on this stream before the batch."""
    through: int
    """That number with the batch's own events."""
    is_first: bool
    """Whether it is its partition's first batch on this stream."""
    void: bool = False
    """A request with a void receipt is ignored."""

    @property
    def is_committed(self) -> bool:
        return self.through <= self.progress.committed

    @property
    def is_blocked(self) -> bool:
        return self.through >= self.progress.blocked_from

    def reissue(self) -> "Receipt":
        """A new receipt for the batch. Whoever kept this one can no longer commit with it."""
        twin = msgspec.structs.replace(self)
        self.void = True
        return twin


_Report: TypeAlias = Callable[[Receipt, float], None]
"""`hold`, `skip` or `request_commit`, each of which says that a batch is finished."""

_Reserved: TypeAlias = tuple[Receipt, int] | None
"""A request in the reserve, with the number of events that it adds."""


class Ledger:
    """One stream's counts of events, by partition and in all, and its commit deadline.

    Attributes:
        deadline: When Nakadi will drop the stream, unless a commit comes first.
        closing: Whether Nakadi is closing the stream, which keeps the deadline from moving.
        commit_due_at: When the requests that have not been sent should go out.
        has_held: Whether the handler has held a batch back.
        batch_secs: How long the handler usually takes for a batch.

    Args:
        keeps_reserve: Whether the newest requests wait for later ones on a backlog (rule 8).
    """

    def __init__(
        self, commit_timeout: float, uncommitted_limit: int, *, keeps_reserve: bool = False
    ) -> None:
        self.partitions: dict[PartitionKey, PartitionProgress] = {}
        self._stored_before: dict[PartitionKey, str] = {}
        self.received = 0
        self.requested = 0
        self.committed = 0
        self.held = 0
        # Nakadi has one clock for the stream. It starts when events become outstanding, and
        # starts again whenever a commit moves an offset, unless the stream is closing.
        self.deadline = math.inf
        self.closing = False
        self.commit_due_at = math.inf
        self.has_held = False
        self.batch_secs = 0.0
        self._commit_timeout = commit_timeout
        self._delay_began_at = self._delay_ended_at = -math.inf
        self._uncommitted_limit = uncommitted_limit
        self._events_per_commit = uncommitted_limit * _LIMIT_SHARE_PER_COMMIT
        self._unsent: dict[PartitionProgress, Receipt] = {}
        self._unsent_events = 0
        self._reserve_from = uncommitted_limit if keeps_reserve else math.inf
        self._reserve: tuple[_Reserved, _Reserved] = None, None
        self._reserved_at = math.inf

    @property
    def uncommitted(self) -> int:
        return self.received - self.committed

    def share_of_time_left(self, now: float) -> float:
        return (self.deadline - now) / self._commit_timeout

    def uncommitted_age(self, now: float) -> float:
        firsts = (
            progress.arrivals[0][1] for progress in self.partitions.values() if progress.arrivals
        )
        return now - min(firsts, default=now)

    def receive(self, cursor: Cursor, events: int, now: float) -> Receipt:
        if self.received == self.committed:
            # A batch that is there right after a delay may have been sent at the start of that.
            was_waiting = now - self._delay_ended_at < _RIGHT_AFTER_SECS
            self.deadline = (self._delay_began_at if was_waiting else now) + self._commit_timeout
        key = (cursor.event_type, cursor.partition)
        if (progress := self.partitions.get(key)) is None:
            progress = self.partitions[key] = PartitionProgress(
                key, stored=self._stored_before.get(key)
            )
        arrivals = progress.arrivals
        is_later = not arrivals or now - arrivals[-1][1] >= _ARRIVAL_STEP_SECS
        if is_later and len(arrivals) < _MOST_ARRIVALS:
            arrivals.append((progress.received, now))
        start = progress.received
        progress.received += events
        self.received += events
        return Receipt(cursor, progress, start, progress.received, not start)

    def note_delay(self, began_at: float, now: float) -> None:
        """The reader has waited for a check, during which Nakadi's clock may have started."""
        if began_at - self._delay_ended_at >= _RIGHT_AFTER_SECS:
            self._delay_began_at = began_at
        self._delay_ended_at = now

    def note_stored(self, offsets: Mapping[PartitionKey, str]) -> None:
        """Note the subscription's offsets, also for partitions that have yet to deliver a batch."""
        self._stored_before = dict(offsets)
        for key in offsets.keys() & self.partitions.keys():
            self.partitions[key].stored = offsets[key]

    def hold(self, receipt: Receipt, now: float) -> None:
        """The batch was handled, but only a later request on its partition may commit it."""
        progress = receipt.progress
        if not _finish_in_turn(self.hold, receipt):
            return
        self.has_held = True
        self.held -= progress.held_back
        if receipt.through > progress.held:
            progress.held, progress.newest_held = receipt.through, receipt
        self.held += progress.held_back
        _make_waiting_reports(progress, now)

    def block(self, receipt: Receipt, *, unless_requested: bool = False) -> None:
        """The batch must come again, so neither it nor a later one can be committed.

        With `unless_requested`, a request that already covers the batch stays valid.
        """
        progress = receipt.progress
        first_blocked = receipt.through
        if unless_requested and progress.requested >= receipt.through:
            first_blocked += 1
        progress.blocked_from = min(progress.blocked_from, first_blocked)

    def block_held(self, progress: PartitionProgress) -> None:
        """The batches that the handler held back on this partition must come again."""
        progress.blocked_from = min(progress.blocked_from, progress.requested + 1)

    def skip(self, receipt: Receipt, now: float) -> None:
        """The batch was set aside, which is no reason to commit what the handler holds back."""
        if not _finish_in_turn(self.skip, receipt):
            return
        if receipt.progress.held_back:
            receipt.progress.skipped = receipt
            _make_waiting_reports(receipt.progress, now)
        else:
            self.request_commit(receipt, now)

    def request_commit(self, receipt: Receipt, now: float) -> None:
        """Have the next commit cover this batch, or the first after all earlier ones finish."""
        progress = receipt.progress
        if receipt.void or receipt.is_blocked or receipt.through <= progress.requested:
            return
        if receipt.start == progress.finished:  # as nearly always, so it is spared the call
            progress.finished = receipt.through
        elif not _finish_in_turn(self.request_commit, receipt):
            return
        self._request(receipt, now)
        if progress.ahead:
            _make_waiting_reports(progress, now)

    def _request(self, receipt: Receipt, now: float) -> None:
        progress = receipt.progress
        if progress.skipped and progress.held <= receipt.through < progress.skipped.through:
            receipt = progress.skipped
        events = receipt.through - progress.requested
        if self.held:
            self.held -= min(events, progress.held_back)
        self.requested += events
        progress.requested = receipt.through
        progress.request = receipt
        due: _Reserved = receipt, events
        if self.received >= self._reserve_from:
            newest, (due, newer) = due, self._reserve
            self._reserve, self._reserved_at = (newer, newest), now
        due_at = now + _COMMIT_DELAY_SECS
        if due is not None:
            receipt, events = due
            self._unsent[receipt.progress] = receipt
            self._unsent_events += events
            if self._unsent_events >= self._events_per_commit:
                due_at = now
        if due_at < self.commit_due_at:
            self.commit_due_at = due_at

    def take_unsent(self, now: float = math.inf) -> list[Receipt]:
        """What the next commit is to send: the newest request of each partition.

        Given the time, it leaves out the reserve if later batches will soon take its place.
        """
        self.commit_due_at = self._reserved_at + _COMMIT_DELAY_SECS
        if self.requested < self.received and 2 * self.uncommitted > self._uncommitted_limit:
            self.commit_due_at += min(2 * self.batch_secs, self._commit_timeout / 4)
        if reserve := [receipt for receipt, _ in filter(None, self._reserve)]:
            self.commit_due_at = min(self.commit_due_at, self.deadline - self._commit_timeout / 2)
        if now >= self.commit_due_at:
            self._unsent |= {receipt.progress: receipt for receipt in reserve}
            self._reserve = None, None
            self.commit_due_at = self._reserved_at = math.inf
        receipts = list(self._unsent.values())
        self._unsent.clear()
        self._unsent_events = 0
        return receipts

    def commit(self, receipts: Iterable[Receipt], now: float, *, advanced: bool) -> int:
        """Record what Nakadi has accepted, and return how many events that newly covers.

        `advanced` says that a cursor moved, which is what restarts Nakadi's clock.
        """
        before = self.committed
        for receipt in receipts:
            progress = receipt.progress
            self.committed += receipt.through - progress.committed
            progress.committed = receipt.through
            progress.stored = receipt.cursor.offset
            progress.forget_committed_arrivals()
            if progress.request is receipt:
                progress.request = None
        self._delay_ended_at = -math.inf  # any batch that waited has come by now
        if not self.uncommitted:
            self.deadline = math.inf
        elif advanced and not self.closing:
            self.deadline = now + self._commit_timeout
        return self.committed - before


def _finish_in_turn(report: _Report, receipt: Receipt) -> bool:
    """Count the batch as finished. False if an earlier one is not, so that the report must wait."""
    progress = receipt.progress
    if receipt.start > progress.finished:
        progress.ahead[receipt.start] = report, receipt
        return False
    progress.finished = max(progress.finished, receipt.through)
    return True


def _make_waiting_reports(progress: PartitionProgress, now: float) -> None:
    """Make the reports whose turn has come."""
    ahead, progress.ahead = progress.ahead, {}  # or each report would make the next, ever deeper
    while (waiting := ahead.pop(progress.finished, None)) is not None:
        report, receipt = waiting
        report(receipt, now)
    progress.ahead = ahead
