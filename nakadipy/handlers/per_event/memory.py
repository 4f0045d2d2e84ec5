"""Recognises the events that come again because their stream ended before they were committed.

To take a new event for a finished one would lose it, and two events can have the same bytes. So an
event is recognised only by its position and its bytes together. Offsets are opaque and batches may
be cut differently, so the position is counted from the subscription's stored cursor, and Nakadi is
asked whether that has moved. At any doubt the events are simply handled again.

Another consumer may have had the partition meanwhile, and have repeated only the first of the
finished events. To skip the later ones would then leave an old event as a key's last. So if any
other consumer has been seen, finished events are handled again, and only the waits are kept. The
exception is a batch that simply takes longer than the commit timeout, which would then never end.
"""

import threading
from collections import deque
from dataclasses import dataclass, field

import msgspec

from nakadipy.handlers.per_event.work import Outcome
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey, PartitionProgress, Receipt
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.stored_cursors import owned_partitions, stored_offsets

_SHARE_OF_TIME_TO_ASK = 0.25


@dataclass
class _History:
    """One partition's uncommitted events, on the stream that has delivered it last.

    Attributes:
        began_after: The stored offset at which that stream began, if Nakadi was asked.
        awaited: Those of earlier streams that this one has yet to deliver.
    """

    session: StreamSession
    progress: PartitionProgress
    began_after: str | None = None
    batches: deque[tuple[Receipt, list[Outcome]]] = field(default_factory=deque)
    awaited: deque[Outcome] = field(default_factory=deque)

    def uncommitted(self) -> list[Outcome]:
        delivered = (outcomes for receipt, outcomes in self.batches if not receipt.is_committed)
        return [outcome for outcomes in delivered for outcome in outcomes] + list(self.awaited)

    def to_await(self, context: ClientContext) -> list[Outcome]:
        """The outcomes that the next stream's events are to get."""
        outcomes = self.uncommitted()
        is_only_slow = self.session.has_timed_out and not any(
            outcome.trouble and not outcome.is_done for outcome in outcomes
        )
        has_other_consumers = context.sessions.others_seen_at >= self.session.opened_at
        if has_other_consumers and not is_only_slow:
            return list(map(_undone, outcomes))
        return outcomes

    def needs_proof_for(self, receipt: Receipt) -> bool:
        """Whether the batch may repeat events that were begun, from a position that is in doubt."""
        if receipt.progress is not self.progress:
            return any(outcome.attempts for outcome in self.uncommitted())
        # With nothing outstanding, the partition may have been with another consumer meanwhile.
        return bool(self.awaited) and self.progress.committed == receipt.start

    def stands_at(self, stored: str | None) -> bool:
        known = self.progress.stored or self.began_after
        return stored is not None and stored == known and not self.session.is_in_doubt


class Memory:
    """The outcomes of a client's uncommitted events. The reader of any stream may use it."""

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._histories: dict[PartitionKey, _History] = {}
        self._lock = threading.Lock()  # never held during a request

    def outcomes_of(self, job: Job) -> list[Outcome]:
        """An outcome for each event of the batch: the one that it already has, or a new one."""
        outcomes = [Outcome(hash(bytes(raw))) for raw in job.batch.raw_events]
        receipt, progress = job.receipt, job.receipt.progress
        self._context.sessions.watches_for_others = True
        with self._lock:
            history = self._histories.get(progress.key)
            if history is not None and history.progress is progress and not history.awaited:
                _add(history, receipt, outcomes)
                return outcomes
            needs_proof = history is not None and history.needs_proof_for(receipt)
        offsets = (
            stored_offsets(self._context, job.session, _SHARE_OF_TIME_TO_ASK) if needs_proof else {}
        )
        if (stored := offsets.get(progress.key)) is not None and receipt.is_first:
            owned_partitions(self._context, job.session)  # which shows any other consumer
        with self._lock:
            if not job.session.state.starts_batches:  # it must not displace its successor's history
                return outcomes
            if history is None or history.progress is not progress:
                is_intact = history is not None and receipt.is_first and history.stands_at(stored)
                awaited = deque(history.to_await(self._context) if history and is_intact else ())
                history = _History(job.session, progress, stored, awaited=awaited)
                self._histories[progress.key] = history
            elif needs_proof and not history.stands_at(stored):
                history.awaited.clear()
            _recognise(history, receipt, outcomes)
            _add(history, receipt, outcomes)
        return outcomes


def _undone(outcome: Outcome) -> Outcome:
    """A copy, so that a call which is still running cannot mark it as done."""
    return Outcome(outcome.digest) if outcome.is_done else msgspec.structs.replace(outcome)


def _recognise(history: _History, receipt: Receipt, outcomes: list[Outcome]) -> None:
    """Put the awaited outcomes in place of the new ones, for as long as their events match."""
    awaited, batches = history.awaited, history.batches
    if batches and batches[-1][0].through != receipt.start:  # an unreadable line lies between
        awaited.clear()
    for index, new in enumerate(outcomes):
        if not awaited or awaited[0].digest != new.digest:
            awaited.clear()
            return
        outcomes[index] = awaited.popleft()


def _add(history: _History, receipt: Receipt, outcomes: list[Outcome]) -> None:
    batches = history.batches
    committed = history.progress.committed
    while batches and batches[0][0].through <= committed:
        batches.popleft()
    batches.append((receipt, outcomes))
