"""What one stream has delivered and what of it is committed. Offsets are opaque, so it counts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from nakadipy.model import Cursor


@dataclass(slots=True, eq=False)
class _Partition:
    received: int = 0
    held: int = 0
    committed: int = 0

    @property
    def held_back(self) -> int:
        return max(0, self.held - self.committed)


@dataclass(slots=True, eq=False)
class Receipt:
    """Stands for a batch, without its events, for as long as it may be committed."""

    cursor: Cursor
    partition: _Partition
    through: int
    """Events that its partition has delivered on this stream, the batch's own included."""


class Ledger:
    def __init__(self, commit_timeout: float) -> None:
        self._commit_timeout = commit_timeout
        self._partitions: dict[tuple[str, str], _Partition] = {}
        self.received = 0
        self.committed = 0
        self.held = 0
        # Nakadi has one clock for the stream. It starts when events become outstanding, and
        # starts again whenever a commit moves an offset.
        self.deadline = math.inf

    @property
    def uncommitted(self) -> int:
        return self.received - self.committed

    def receive(self, cursor: Cursor, events: int, now: float) -> Receipt:
        if not self.uncommitted:
            self.deadline = now + self._commit_timeout
        key = (cursor.event_type, cursor.partition)
        partition = self._partitions.get(key) or self._partitions.setdefault(key, _Partition())
        partition.received += events
        self.received += events
        return Receipt(cursor, partition, partition.received)

    def hold(self, receipt: Receipt) -> None:
        """The batch was handled, but only a later request on its partition may commit it."""
        partition = receipt.partition
        self.held -= partition.held_back
        partition.held = max(partition.held, receipt.through)
        self.held += partition.held_back

    def worth_committing(self, receipts: Iterable[Receipt]) -> list[Receipt]:
        """The newest receipt of each partition, unless an earlier commit covers it."""
        newest: dict[_Partition, Receipt] = {}
        for receipt in receipts:
            rival = newest.get(receipt.partition)
            if receipt.through > (rival.through if rival else receipt.partition.committed):
                newest[receipt.partition] = receipt
        return list(newest.values())

    def commit(self, receipts: Iterable[Receipt], now: float, *, advanced: bool) -> int:
        """Record what Nakadi has accepted, and return how many events that newly covers."""
        before = self.committed
        for receipt in self.worth_committing(receipts):
            partition = receipt.partition
            self.held -= partition.held_back
            self.committed += receipt.through - partition.committed
            partition.committed = receipt.through
            self.held += partition.held_back
        if not self.uncommitted:
            self.deadline = math.inf
        elif advanced:
            self.deadline = now + self._commit_timeout
        return self.committed - before
