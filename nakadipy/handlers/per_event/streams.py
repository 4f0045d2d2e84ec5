"""Decides which of a stream's runs may still start, once that stream or the client is ending.

A batch can only be committed whole, and only after those before it. So at a stop, the batches that
have begun are finished, together with all earlier ones, or else the next process would repeat what
is done of them. Nothing waits for a retry, and nothing starts that could not be committed. After a
stop, no retry starts at all, because in an outage each one could last as long as a timeout.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from nakadipy.handlers.per_event.work import Delivery, Run
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.ledger import PartitionProgress
from nakadipy.subscription.session import StreamSession

# Below the 30 s that Kubernetes and ECS leave a process after SIGTERM.
_WIND_DOWN_SECS = 20.0


class Phase(Enum):
    """How far a stream's work has come to its end. No phase leads back."""

    WORKING = auto()
    WINDING_DOWN = auto()
    OVER = auto()


@dataclass(eq=False)
class StreamWork:
    """The unfinished batches of one stream.

    Attributes:
        begun: For each partition, the end of the newest batch that has begun. It is complete
            once the work winds down.
        is_retained: Whether the session is to be released when no batch is left.
        may_have_obsolete: Whether its runs are to be looked through for `is_obsolete`.
    """

    session: StreamSession
    deliveries: set[Delivery] = field(default_factory=set)
    phase: Phase = Phase.WORKING
    begun: dict[PartitionProgress, int] = field(default_factory=dict)
    is_retained: bool = False
    may_have_obsolete: bool = False
    _over_at: float = math.inf
    _is_stopping: bool = False

    def remove(self, delivery: Delivery) -> None:
        self.deliveries.remove(delivery)
        if self.phase is Phase.WORKING:
            self._note_if_begun(delivery)

    def review(self, context: ClientContext, now: float) -> None:
        """Move on to the phase that the client and the stream now call for."""
        before, session = (self.phase, self._is_stopping), self.session
        self._is_stopping = context.stop.requested
        is_ending = self._is_stopping or not session.state.starts_batches
        if is_ending and self.phase is Phase.WORKING:
            self.phase, self._over_at = Phase.WINDING_DOWN, now + _WIND_DOWN_SECS
            for delivery in self.deliveries:
                self._note_if_begun(delivery)
        is_futile = context.failure is not None or session.has_expired()
        if is_futile or now >= self._over_at or (is_ending and context.is_paused):
            self.phase = Phase.OVER
        self.may_have_obsolete |= (self.phase, self._is_stopping) != before

    def is_obsolete(self, run: Run, now: float) -> bool:
        if self.phase is not Phase.WINDING_DOWN:
            return self.phase is Phase.OVER
        receipt = run.delivery.job.receipt
        is_needed = receipt.through <= self.begun.get(receipt.progress, 0)
        outcome = run.outcome
        needs_retry = outcome.retry_at > 0 and not outcome.is_done
        may_retry = outcome.retry_at <= now and not self._is_stopping
        return receipt.is_blocked or not is_needed or (needs_retry and not may_retry)

    def _note_if_begun(self, delivery: Delivery) -> None:
        receipt = delivery.job.receipt
        if delivery.has_begun and receipt.through > self.begun.get(receipt.progress, 0):
            self.begun[receipt.progress] = receipt.through
