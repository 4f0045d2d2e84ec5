"""Chooses each stream's parameters, from the settings, the backlog and the handler's pace.

On a backlog Nakadi keeps a stream at its uncommitted limit: every commit lets more events in. Such
a stream can neither hand a partition over quickly nor be closed, because Nakadi holds on to a
stream with events outstanding until the commit timeout. And the limit of an open stream cannot be
changed. So the concurrent worker has three kinds of stream:

- A *lasting* stream has the settings' parameters. It serves live traffic and quick handlers, and is
  the only kind that the sequential worker and the bridge have. A handler that is known to be slow
  gets a lower limit.
- A *releasable* stream serves a slow handler on a backlog. Its limit is a few seconds of work, and
  Nakadi is asked to close it once it has sent nothing for as long. To give it back, the client
  withholds its commits for that time, finishes the batches that it has and commits them. Nothing is
  repeated and the slot is free at once. The stream also ends by itself when the backlog does.
- A *trial* stream delivers one batch and ends. It opens the work on a backlog, when the handler's
  pace is not known yet.

An extra stream is releasable, and names the one partition that it reads.
"""

import math
from dataclasses import replace

from nakadipy.model import EventType, PartitionId
from nakadipy.settings.client import ClientSettings
from nakadipy.settings.fields import JAVA_INT_MAX, MEGABYTE
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.steering.pace import Pace

# Nakadi learns that a client has hung up only when it writes, which at the uncommitted limit is a
# keep-alive. That bounds how soon the client can replace a stream that is stuck.
_SHORT_FLUSH_SECS = 5
# Whenever a stream comes or goes, Nakadi's other streams race to store the new assignment, and the
# losers sleep for up to 5 s. The events in hand must last through that, and the stream must not
# close for it.
_SHORTEST_RELEASE_SECS = 8
# A trickle of events keeps a releasable stream open, so it needs an end of its own.
_RELEASABLE_LIFE_SECS = 600
# A stream that waits for a hand-over can miss it, and then sends nothing for a commit timeout.
_SINGLE_BATCH_LIFE_SECS = 12
_LASTING_SHARE_OF_TIMEOUT = 1 / 3
_RELEASE_SHARE_OF_TIMEOUT = 0.7
_BACKLOG_BATCHES = 10
_EVENTS_WORTH_A_TRIAL = 500
_EXTRA_LIMIT_BATCHES = 20
_EXTRA_LIMIT_BYTES = 1.3 * MEGABYTE
_MISFIT_FACTOR = 3
_CALLS_BEFORE_RESIZING = 3


class Sizing:
    """Makes the plans of one client's streams.

    Attributes:
        threads: How many threads need partitions of their own.
        has_held: Whether the handler has held batches back. It may need the whole limit for that.
        awaits_hand_over: Whether the last main stream ended without having got a partition. The
            next must wait longer, since each new stream makes a hand-over begin again.
        server_counts_failures: Whether Nakadi's dead-letter mode is on. It takes every batch that
            is uncommitted when a stream closes for a failure, so nothing is to be read ahead.
    """

    def __init__(self, settings: ClientSettings, pace: Pace) -> None:
        has_bounds = (
            settings.stream_limit
            or settings.stream_keep_alive_limit
            or settings.stop_at_stream_end
            or settings.batch_timespan_secs
        )
        self._is_free = settings.max_streams != 1 and not has_bounds
        self.threads = 1
        self.has_held = self.awaits_hand_over = False
        self.server_counts_failures = False
        self._settings = settings
        self._pace = pace
        self._given = settings.stream_parameters()
        self._batch = self._given.batch_limit or 1

    @property
    def adapts(self) -> bool:
        """Whether the settings leave the number and the kinds of stream to the client."""
        return self.threads > 1 and self._is_free

    def is_backlog(self, events: int) -> bool:
        return events > _BACKLOG_BATCHES * self._batch

    def main(self, backlog: int, partitions: int, *, may_buffer: bool) -> StreamPlan:
        """The plan of the stream that takes the client's share of the partitions.

        A handler that `may_buffer` is spared the trial, whose one batch it might never commit.
        """
        settings = self._settings
        if settings.max_uncommitted_events or self.has_held:
            return self._lasting(settings.uncommitted_limit, backlog)
        if self.adapts and self.is_backlog(backlog):
            if self._pace.batch_secs is None:
                is_long = backlog > min(settings.uncommitted_limit, _EVENTS_WORTH_A_TRIAL)
                if is_long and not may_buffer:
                    return self._single_batch()
            elif self._can_release():
                uncommitted_limit = self._releasable_limit()
                # Only with one partition is a releasable stream sure to be dropped after a stop.
                if uncommitted_limit < settings.uncommitted_limit or partitions == 1:
                    count = 1 if partitions == 1 else 0
                    plan = self._for_backlog(uncommitted_limit, backlog)
                    return replace(plan, partition_count=count)
        return self._lasting(self._lasting_limit(partitions), backlog)

    def extra(self, key: PartitionKey, backlog: int, batch_bytes: float) -> StreamPlan:
        """The plan of a stream that works off one partition's backlog, and then ends."""
        if self._can_release():
            most_batches = max(_EXTRA_LIMIT_BATCHES, int(_EXTRA_LIMIT_BYTES / (batch_bytes or 1)))
            uncommitted_limit = self._releasable_limit()
            if not self.has_held:
                uncommitted_limit = min(uncommitted_limit, most_batches * self._batch)
            plan = self._for_backlog(uncommitted_limit, backlog)
        else:  # with batches this slow, a stream for each costs next to nothing
            plan = self._single_batch()
        named = ((EventType(key[0]), PartitionId(key[1])),)
        return replace(plan, parameters=replace(plan.parameters, partitions=named), is_extra=True)

    def has_too_low_a_limit(self, plan: StreamPlan) -> bool:
        """Whether the handler has become so much quicker that a releasable stream starves it.

        A limit that has become too high does no harm until the stream is to be left.
        """
        if not plan.is_releasable or self._pace.calls < _CALLS_BEFORE_RESIZING:
            return False
        wanted = self._releasable_limit()
        if plan.is_extra and not self.has_held:
            wanted = min(wanted, _EXTRA_LIMIT_BATCHES * self._batch)
        return plan.uncommitted_limit * _MISFIT_FACTOR <= wanted

    @property
    def release_secs(self) -> int:
        """How long a releasable stream may go without a commit. It must outlast a batch."""
        least = min(_SHORTEST_RELEASE_SECS, self._settings.commit_timeout // 3)
        secs = max(least, math.ceil(1.5 * (self._pace.batch_secs or 0) + 0.25))
        return secs if secs == 1 else 2 * math.ceil(secs / 2)

    def _can_release(self) -> bool:
        return self.release_secs <= self._settings.commit_timeout * _RELEASE_SHARE_OF_TIMEOUT

    def _releasable_limit(self) -> int:
        if self.has_held:
            return self._settings.uncommitted_limit
        if self.server_counts_failures:
            return self._batch
        # A second batch keeps the thread busy while the first one's commit is under way.
        least = min(2, self._batches_in(self._settings.commit_timeout * _RELEASE_SHARE_OF_TIMEOUT))
        batches = max(1, least, self._batches_in(self.release_secs))
        return min(batches * self._batch, self._settings.uncommitted_limit)

    def _lasting_limit(self, partitions: int) -> int:
        if self.server_counts_failures:
            return self._batch
        if not self.adapts or self._pace.batch_secs is None:
            return self._settings.uncommitted_limit
        # Live traffic is spread over the partitions, and must still keep their threads busy.
        least = min(partitions or self.threads, self.threads) + 2
        fitting = self._batches_in(self._settings.commit_timeout * _LASTING_SHARE_OF_TIMEOUT)
        return min(max(least, fitting) * self._batch, self._settings.uncommitted_limit)

    def _batches_in(self, seconds: float) -> int:
        return int(seconds / max(self._pace.batch_secs or 0, 1e-6))

    def _lasting(self, uncommitted_limit: int, backlog: int) -> StreamPlan:
        given = self._given
        parameters = replace(given, max_uncommitted_events=uncommitted_limit)
        # A batch of one is always full, so there the flush timeout only times the keep-alives.
        is_harmless = self.is_backlog(backlog) or self._batch == 1
        is_unset = self._settings.batch_flush_timeout_secs is None  # 0 asks for Nakadi's own
        if is_harmless and is_unset and not given.stream_keep_alive_limit:
            parameters = replace(parameters, batch_flush_timeout=_SHORT_FLUSH_SECS)
        return StreamPlan(parameters)

    def _single_batch(self) -> StreamPlan:
        life_secs = _RELEASABLE_LIFE_SECS if self.awaits_hand_over else _SINGLE_BATCH_LIFE_SECS
        return self._releasable(self._batch, _SHORTEST_RELEASE_SECS, self._batch, life_secs)

    def _for_backlog(self, uncommitted_limit: int, backlog: int) -> StreamPlan:
        """The stream limit also has Nakadi send the last batch at once, though it is not full."""
        plan = self._releasable(
            uncommitted_limit, self.release_secs, min(backlog, JAVA_INT_MAX), _RELEASABLE_LIFE_SECS
        )
        return replace(plan, backlog=backlog)

    def _releasable(
        self, uncommitted_limit: int, release_secs: int, stream_limit: int, life_secs: int
    ) -> StreamPlan:
        # Two keep-alives, because a proxy lets the first write to a closed connection succeed.
        keep_alives = min(2, release_secs)
        parameters = replace(
            self._given,
            max_uncommitted_events=uncommitted_limit,
            batch_flush_timeout=math.ceil(release_secs / keep_alives),
            stream_keep_alive_limit=keep_alives,
            stream_limit=stream_limit,
            stream_timeout=min(self._given.stream_timeout or life_secs, life_secs),
        )
        return StreamPlan(parameters, is_releasable=True)
