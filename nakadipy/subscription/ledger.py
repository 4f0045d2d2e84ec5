"""What one stream has delivered and what of it is committed. Offsets are opaque, so it counts."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import msgspec

from nakadipy.model import Cursor

PartitionKey: TypeAlias = tuple[str, str]

_COMMIT_DELAY_SECS = 0.05
_WINDOW_SHARE_PER_COMMIT = 0.25
_ARRIVAL_STEP_SECS = 0.1
_MOST_ARRIVALS = 1000


@dataclass(slots=True, eq=False)
class Account:
    """One partition on one stream. Each number counts events from the first that it delivered."""

    key: PartitionKey
    received: int = 0
    held: int = 0
    asked: int = 0
    committed: int = 0
    barred: float = math.inf
    request: "Receipt | None" = None
    """The newest batch whose commit was asked for, until Nakadi has accepted it."""
    passed_over: "Receipt | None" = None
    """A batch that was set aside behind held ones, and is committed along with them."""
    stored: str | None = None
    """The offset that the subscription has stored, if this stream has come to know it."""
    arrivals: deque[tuple[int, float]] = field(default_factory=deque)
    """When the uncommitted events came, coarsely: how many had come before, and the time."""

    @property
    def held_back(self) -> int:
        return max(0, self.held - self.asked)

    @property
    def unfinished(self) -> int:
        return self.received - max(self.held, self.asked)

    def forget_committed_arrivals(self) -> None:
        if self.committed == self.received:
            self.arrivals.clear()
        while len(self.arrivals) > 1 and self.arrivals[1][0] <= self.committed:
            self.arrivals.popleft()


class Receipt(msgspec.Struct, eq=False):
    """Stands for a batch, without its events, for as long as it may be committed."""

    cursor: Cursor
    account: Account
    through: int
    """Events that its partition has delivered on this stream, the batch's own included."""
    is_first: bool
    void: bool = False

    @property
    def is_barred(self) -> bool:
        return self.through >= self.account.barred

    def reissue(self) -> "Receipt":
        """A new receipt for the batch. Whoever kept this one can no longer commit with it."""
        twin = msgspec.structs.replace(self)
        self.void = True
        return twin


class Ledger:
    def __init__(self, commit_timeout: float, window: int) -> None:
        self.accounts: dict[PartitionKey, Account] = {}
        self._stored_before: dict[PartitionKey, str] = {}
        self.received = 0
        self.asked = 0
        self.committed = 0
        self.held = 0
        # Nakadi has one clock for the stream. It starts when events become outstanding, and
        # starts again whenever a commit moves an offset, unless the stream is closing.
        self.deadline = math.inf
        self.closing = False
        self.commit_due_at = math.inf
        self._commit_timeout = commit_timeout
        self._events_per_commit = window * _WINDOW_SHARE_PER_COMMIT
        self._unsent: dict[Account, Receipt] = {}
        self._unsent_events = 0

    @property
    def uncommitted(self) -> int:
        return self.received - self.committed

    def share_of_time_left(self, now: float) -> float:
        return (self.deadline - now) / self._commit_timeout

    def uncommitted_age(self, now: float) -> float:
        firsts = (account.arrivals[0][1] for account in self.accounts.values() if account.arrivals)
        return now - min(firsts, default=now)

    def receive(self, cursor: Cursor, events: int, now: float) -> Receipt:
        if self.received == self.committed:
            self.deadline = now + self._commit_timeout
        key = (cursor.event_type, cursor.partition)
        if (account := self.accounts.get(key)) is None:
            account = self.accounts[key] = Account(key, stored=self._stored_before.get(key))
        arrivals = account.arrivals
        is_later = not arrivals or now - arrivals[-1][1] >= _ARRIVAL_STEP_SECS
        if is_later and len(arrivals) < _MOST_ARRIVALS:
            arrivals.append((account.received, now))
        account.received += events
        self.received += events
        return Receipt(cursor, account, account.received, account.received == events)

    def note_stored(self, offsets: Mapping[PartitionKey, str]) -> None:
        """Also for the stream's partitions that have yet to deliver anything."""
        self._stored_before = dict(offsets)
        for key in offsets.keys() & self.accounts.keys():
            self.accounts[key].stored = offsets[key]

    def hold(self, receipt: Receipt) -> None:
        """The batch was handled, but only a later request on its partition may commit it."""
        account = receipt.account
        self.held -= account.held_back
        account.held = max(account.held, receipt.through)
        self.held += account.held_back

    def bar(self, receipt: Receipt, *, unless_asked: bool = False) -> None:
        """The batch must come again, so neither it nor a later one can be committed."""
        account = receipt.account
        spared = unless_asked and account.asked >= receipt.through
        account.barred = min(account.barred, receipt.through + spared)

    def pass_over(self, receipt: Receipt, now: float) -> None:
        """The batch was set aside, which is no reason to commit what the handler holds back."""
        if receipt.account.held_back:
            receipt.account.passed_over = receipt
        else:
            self.ask(receipt, now)

    def ask(self, receipt: Receipt, now: float) -> None:
        """Have the next commit cover this batch."""
        account = receipt.account
        if receipt.void or receipt.is_barred or receipt.through <= account.asked:
            return
        if account.passed_over and account.held <= receipt.through < account.passed_over.through:
            receipt = account.passed_over
        events = receipt.through - account.asked
        if self.held:
            self.held -= min(events, account.held_back)
        self.asked += events
        account.asked = receipt.through
        account.request = self._unsent[account] = receipt
        self._unsent_events += events
        is_plenty = self._unsent_events >= self._events_per_commit
        if (due_at := now if is_plenty else now + _COMMIT_DELAY_SECS) < self.commit_due_at:
            self.commit_due_at = due_at

    def take_unsent(self) -> list[Receipt]:
        """The newest request of each partition."""
        receipts = list(self._unsent.values())
        self._unsent.clear()
        self._unsent_events = 0
        self.commit_due_at = math.inf
        return receipts

    def commit(self, receipts: Iterable[Receipt], now: float, *, advanced: bool) -> int:
        """Record what Nakadi has accepted, and return how many events that newly covers."""
        before = self.committed
        for receipt in receipts:
            account = receipt.account
            self.committed += receipt.through - account.committed
            account.committed = receipt.through
            account.stored = receipt.cursor.offset
            account.forget_committed_arrivals()
            if account.request is receipt:
                account.request = None
        if not self.uncommitted:
            self.deadline = math.inf
        elif advanced and not self.closing:
            self.deadline = now + self._commit_timeout
        return self.committed - before
