"""A subscription's view of one partition."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from nakadipy.local.event_types.log import PartitionLog, offset_text


@dataclass(eq=False)
class Slot:
    """How far a subscription has got in one partition, and which stream reads it.

    `committed` is the stored cursor. The other positions are the owner's, and begin anew with each
    owner: `settled <= sent <= read`.

    `owner` is the id of the stream that reads it. A rebalance sets `next_owner`, and the partition
    goes to that stream once nothing is outstanding.
    """

    log: PartitionLog
    subscription_id: str
    committed: int
    owner: str | None = None
    next_owner: str | None = None
    hand_over_asked_at: float = math.inf
    settled: int = -1
    """The position through which the owner awaits no commit: it has seen one, or events expired."""
    sent: int = -1
    read: int = -1
    """The end of the owner's read-ahead buffer, which holds the events after `sent`."""
    jumped_to: int = -1
    """Where the owner went on after retention had overtaken it. It sends nothing up to there."""
    expired: int = 0
    """How many uncommitted events retention had taken when the owner began to read."""
    misses_commits: bool = False
    """Whether the owner has stopped learning of this partition's commits."""
    last_line_at: float = 0.0
    keep_alives: int = 0
    failures: int = 0
    """How many streams in a row left events uncommitted. Only `dead_letter_mode` counts them."""
    isolated_through: int | None = None
    """The position through which `dead_letter_mode` sends one event at a time."""

    @property
    def outstanding(self) -> int:
        return self.sent - self.settled

    def buffered(self, through: int, count: int) -> Sequence[int]:
        after = max(self.sent, self.jumped_to, self.log.oldest - 1)
        return self.log.positions_for(self.subscription_id, after, through, count)

    def jump_if_overtaken(self) -> None:
        """Go on from the partition's end if the next event to be read has expired.

        That is what Nakadi's Kafka consumer does. It passes over the events that are left too, and
        nothing shows it until the next batch, since keep-alives have the last offset that was sent.
        """
        if self.read < self.log.oldest - 1:
            self.read = self.jumped_to = self.log.newest

    def store(self, position: int) -> bool:
        """Move the stored cursor to a position, if that is forward. Return whether it was."""
        is_forward = position > self.committed
        self.committed = max(self.committed, position)
        return is_forward

    def settle(self) -> int:
        """Let the owner see the stored cursor, and return for how many events that is news."""
        news = max(0, self.committed - self.settled)
        self.settled += news
        self.sent = max(self.sent, self.settled)
        self.read = max(self.read, self.sent)
        return news

    def forget_failures(self) -> None:
        self.failures, self.isolated_through = 0, None

    def promise_to(self, stream_id: str, now: float) -> None:
        self.next_owner, self.hand_over_asked_at = stream_id, min(self.hand_over_asked_at, now)

    def give_to(self, stream_id: str | None, now: float) -> None:
        self.owner, self.next_owner, self.hand_over_asked_at = stream_id, None, math.inf
        self.settled = self.sent = self.read = max(self.committed, self.log.oldest - 1)
        self.jumped_to, self.expired = -1, self.settled - self.committed
        self.misses_commits = False
        self.last_line_at, self.keep_alives = now, 0

    def cursor(self, position: int) -> dict[str, str]:
        return {
            "partition": self.log.partition,
            "offset": offset_text(position),
            "event_type": self.log.event_type,
            "cursor_token": str(uuid.uuid4()),
        }
