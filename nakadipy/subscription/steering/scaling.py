"""Decides when a client opens an extra stream, and when it gives one back. It does no I/O.

Nakadi sends a backlog one partition at a time, so one stream keeps one thread busy. A partition
that waits its turn on the main stream gets an extra stream that names it. Nothing is outstanding on
such a partition, so Nakadi moves it at once.

When the main stream is about to open and no other consumer is there, the extra streams go first.
Their partitions then need no hand-over, which on a busy Nakadi can take seconds each.

Every extra stream uses up a slot, and a process that finds no slot cannot make itself known. A
client that has filled the subscription therefore *offers* a slot now and then: it gives a stream
back, and leaves the slot free for longer than a new process waits between two tries. Once others
have joined, each client keeps to its share of the slots. One that has fewer also names partitions
that wait on another's main stream. It may so fill its share with extra streams alone, while its
main stream stands by.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nakadipy.settings.client import ClientSettings
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.steering.assignment import Assignment
from nakadipy.subscription.steering.pace import Pace
from nakadipy.subscription.steering.sightings import Sightings
from nakadipy.subscription.steering.sizing import Sizing

if TYPE_CHECKING:
    from nakadipy.subscription.session import StreamSession

_OFFER_SECS = 1.3
# A new process is to have work within 45 s. It gets an extra slot only by a hand-over.
_SECS_TO_OFFER_THE_MAIN_SLOT = 30.0
_SECS_TO_OFFER_AN_EXTRA_SLOT = 24.0
_SECS_TO_OFFER_AMONG_OTHERS = 40.0
_SHORTEST_TIME_BETWEEN_OFFERS_SECS = 10.0
# A consumer that is between two streams is missing from the statistics.
_CONSUMER_MEMORY_SECS = 15.0
_FIRST_LINE_WAIT_SECS = 0.5
_QUICKEST_BATCH_SECS = 0.002
_MOST_CPU_SHARE = 0.8  # Python's threads share one core
_LEAST_WORK_SECS = 1.0
_LEAST_BATCHES = 2


@dataclass(frozen=True)
class Situation:
    """A client's streams, with the statistics that were read while it had just these.

    Attributes:
        ours: The ids of its streams, and of those that it has left.
        main_waits: Whether the main stream is about to open, and lets extra streams go first.
    """

    assignment: Assignment
    main: "StreamSession | None"
    extras: Sequence["StreamSession"]
    ours: set[str]
    main_waits: bool
    now: float

    @property
    def sessions(self) -> list["StreamSession"]:
        return [session for session in (self.main, *self.extras) if session is not None]

    @property
    def consumers(self) -> int:
        """This client, and the others as far as their streams tell."""
        others = self.assignment.sharing_streams - self.ours
        has_other_streams = bool(self.assignment.streams - self.ours)
        return 1 + max(len(others), 1 if has_other_streams else 0)

    @property
    def is_settled(self) -> bool:
        """Whether every stream has its partitions. Nakadi is slow with streams opened at once."""
        return self.assignment.is_settled and all(
            has_settled(extra, self.now) for extra in self.extras
        )


def has_settled(extra: "StreamSession", now: float) -> bool:
    """Whether a new stream has had its first events, or its time for them."""
    return extra.silent_since is None or now - extra.silent_since > _FIRST_LINE_WAIT_SECS


class Scaling:
    """One client's policy for extra streams. Call `observe` with each new `Situation` first."""

    def __init__(
        self,
        settings: ClientSettings,
        pace: Pace,
        sizing: Sizing,
        thread_of: Callable[[PartitionKey], Hashable],
    ) -> None:
        self.is_offering = False
        self._settings = settings
        self._pace = pace
        self._sizing = sizing
        self._thread_of = thread_of
        self._consumer_counts: deque[tuple[float, int]] = deque()
        self._consumers = 1
        self._most_streams = 1
        self._sightings = Sightings()
        self._free_since = self._full_since = math.inf

    @property
    def is_on(self) -> bool:
        """Whether this client is one to have extra streams at all."""
        settings = self._settings
        # Giving a stream back would make a handler that buffers by size lose its buffer.
        minds_held_batches = self._sizing.has_held and not settings.max_streams
        return self._sizing.adapts and not settings.partitions and not minds_held_batches

    @property
    def would_help(self) -> bool:
        """Whether the handler waits for long enough that more threads would get more done."""
        is_slow = (self._pace.batch_secs or 0) >= _QUICKEST_BATCH_SECS
        return self.is_on and is_slow and self._pace.cpu_share < _MOST_CPU_SHARE

    def observe(self, situation: Situation) -> None:
        assignment, now, counts = situation.assignment, situation.now, self._consumer_counts
        counts.append((now, situation.consumers))
        while counts[0][0] < now - _CONSUMER_MEMORY_SECS:
            counts.popleft()
        self._consumers = max(count for _, count in counts)
        share, settings = math.ceil(len(assignment.partitions) / self._consumers), self._settings
        self._most_streams = min(share, settings.max_workers, settings.max_streams or share)
        self._sightings.observe(assignment, situation.ours, now)
        if assignment.free_slots > 0:
            self._free_since = min(self._free_since, now)
        else:
            self._free_since, self._full_since = math.inf, min(self._full_since, now)
            is_under_way = any(session.is_leaving for session in situation.sessions)
            listed = assignment.streams & situation.ours
            is_lingering = listed - {session.stream_id for session in situation.sessions}
            self.is_offering &= is_under_way or bool(is_lingering)  # or it has been taken
        if now - self._free_since >= _OFFER_SECS:
            self._full_since, self.is_offering = math.inf, False

    def to_give_back(self, situation: Situation) -> list["StreamSession"]:
        assignment, main, now = situation.assignment, situation.main, situation.now
        # The least lag is the least loss.
        staying = sorted(
            (extra for extra in situation.extras if not extra.is_leaving),
            key=lambda extra: (not extra.drains_soon, assignment.lag(_key_of(extra))),
        )
        if not self.is_on or (self._pace.batch_secs or 0) < _QUICKEST_BATCH_SECS / 2:
            return staying
        streams = len(staying) if main is None else 1 + len(staying)
        if (surplus := streams - self._most_streams) > 0:
            return staying[:surplus]
        is_full = assignment.free_slots <= 0
        if not (is_full and staying) or len(staying) < len(situation.extras) or self.is_offering:
            return []
        has_too_few = streams < len(assignment.partitions) // self._consumers
        if self._consumers > 1 and has_too_few:  # those who have more make the offers
            return []
        if self._consumers > 1:  # each offer disturbs them all, and they are at work already
            offered, secs = staying[0], _SECS_TO_OFFER_AMONG_OTHERS
        elif main and main.plan.is_releasable and main.drains_soon:
            # Its partition is then without an owner, and needs no hand-over.
            offered, secs = main, _SECS_TO_OFFER_THE_MAIN_SLOT
        else:
            offered, secs = staying[0], _SECS_TO_OFFER_AN_EXTRA_SLOT
        secs = max(secs - offered.plan.release_secs, _SHORTEST_TIME_BETWEEN_OFFERS_SECS)
        if now - self._full_since < secs:
            return []
        self._full_since, self.is_offering = math.inf, True
        return [offered]

    def to_open(self, situation: Situation) -> PartitionKey | None:
        """The partition that is to get an extra stream now, if any."""
        assignment, main = situation.assignment, situation.main
        if not (self.would_help and situation.is_settled and assignment.free_slots > 0):
            return None
        is_last_slot = assignment.free_slots == 1
        # In place of the main stream, whose return could take the partition that another consumer
        # is busy with. That one would then do the same, and so on.
        replaces_main = main is None and is_last_slot and bool(assignment.sharing_streams)
        streams = len(situation.extras) if replaces_main else 1 + len(situation.extras)
        may_be_offered = self.is_offering or (self._consumers > 1 and not situation.main_waits)
        if is_last_slot and may_be_offered and situation.now - self._free_since < _OFFER_SECS:
            return None
        if streams >= self._most_streams or not self._rate_allows(streams + 1):
            return None
        served = [*map(_key_of, situation.extras), *(main.partitions_at_work() if main else ())]
        busy_threads, least = set(map(self._thread_of, served)), self._least_backlog()
        waiting = [
            key
            for key in self._candidates(situation)
            if self._thread_of(key) not in busy_threads and assignment.lag(key) >= least
        ]
        if not assignment.sharing_streams and len(set(map(self._thread_of, waiting))) < 2:
            return None  # the main stream will take the last one
        return max(waiting, key=assignment.lag, default=None)

    def _candidates(self, situation: Situation) -> list[PartitionKey]:
        """The partitions that a stream could name, if they have a backlog and an idle thread."""
        assignment, main = situation.assignment, situation.main
        if not assignment.sharing_streams:
            return assignment.unowned if situation.main_waits else []
        own = []
        if main is not None and main.is_saturated and not main.is_leaving:
            own = assignment.owned_by(main.stream_id)
        others = assignment.sharing_streams - situation.ours
        theirs = self._sightings.waiting_with(others, self._sizing.release_secs, situation.now)
        return own + theirs if len(own) > 1 else theirs

    def _rate_allows(self, streams: int) -> bool:
        """Whether that many streams could each go at the handler's pace under the rate limit."""
        settings, batch_secs = self._settings, self._pace.batch_secs or 0
        rate = settings.max_events_per_sec
        return rate is None or streams * settings.batch_size <= rate * batch_secs

    def _least_backlog(self) -> float:
        batches = _LEAST_WORK_SECS / (self._pace.batch_secs or _QUICKEST_BATCH_SECS)
        return max(_LEAST_BATCHES, batches) * self._settings.batch_size


def _key_of(extra: "StreamSession") -> PartitionKey:
    return extra.plan.parameters.partitions[0]
