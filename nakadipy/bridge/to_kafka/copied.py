"""Finds out which of an event type's partitions are in Kafka up to where they ended a moment ago.

It goes by the subscription's stored cursors, so it covers the bridges of all instances. A bridge
commits a cursor to Nakadi only once Kafka has committed the events.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.errors import NakadiError
from nakadipy.model import SubscriptionId
from nakadipy.service.deadlines import RequestScope
from nakadipy.subscription.catch_up.backlog import Backlog
from nakadipy.subscription.checks.lookups import Lookups, partition_name
from nakadipy.subscription.ledger import PartitionKey

_BETWEEN_LOOKS_SECS = 0.18
_AFTER_A_FAILURE_SECS = 1.0
_RESTING_SECS = 1.5
_LONGEST_LOOK_SECS = 30.0


@dataclass
class _Goal:
    """The ends that some partitions had at one survey, and have yet to reach."""

    survey: int
    backlog: Backlog
    ends: dict[PartitionKey, str]


class Copied:
    """Follows one event type. Each partition has one goal at a time, and then gets the next."""

    def __init__(self, bridge: BridgeContext, event_type: str) -> None:
        self._bridge = bridge
        self._event_type = event_type
        self._lookups = Lookups(bridge.connector)
        self._reached: dict[str, int] = {}
        self._goals: list[_Goal] = []
        self._resting: dict[PartitionKey, tuple[str, float]] = {}
        self._without_events: dict[PartitionKey, tuple[str, str]] = {}
        self._look_at = 0.0
        self._has_looked = False
        self._failure: NakadiError | None = None

    def look(self, survey: int) -> Mapping[str, int]:
        """A `CopyProgress`. It spares Nakadi by repeating its last answer if that is fresh."""
        subscription_id, now = self._bridge.subscription_id, time.monotonic()
        if subscription_id is not None and now >= self._look_at:
            self._look_at, self._failure = now + _BETWEEN_LOOKS_SECS, None
            try:
                with RequestScope(self._bridge, secs=_LONGEST_LOOK_SECS, retries=False):
                    self._set_goal(subscription_id, survey)
                    self._check_goals(self._lookups.stored(subscription_id))
            except NakadiError as error:
                self._look_at, self._failure = time.monotonic() + _AFTER_A_FAILURE_SECS, error
        if self._failure is not None:
            raise self._failure.with_traceback(None)
        if self._has_looked and not self._reached:  # the settings name none of its partitions
            return {"none": survey}
        return dict(self._reached)

    def _set_goal(self, subscription_id: SubscriptionId, survey: int) -> None:
        pending = {key for goal in self._goals for key in goal.ends}
        if self._reached and len(pending) == len(self._reached):
            return
        ranges = self._lookups.ranges(self._event_type)
        # Perhaps nobody reads the partitions that the settings leave out.
        chosen = self._bridge.settings.partitions
        ranges = {
            key: span
            for key, span in ranges.items()
            if key not in pending and (not chosen or partition_name(key) in chosen)
        }
        self._reached = {key[1]: 0 for key in ranges} | self._reached
        backlog = Backlog(self._bridge, self._lookups, subscription_id, ranges)
        ends = {key: span.newest_available_offset for key, span in ranges.items()}
        self._has_looked = True
        self._goals.append(_Goal(survey, backlog, ends))

    def _check_goals(self, stored: Mapping[PartitionKey, str]) -> None:
        for goal in self._goals:
            known = {key: stored[key] for key in goal.ends.keys() & stored.keys()}
            doubtful = {
                key: offset
                for key, offset in known.items()
                if self._without_events.get(key) != (offset, goal.ends[key])
            }
            left = goal.backlog.left_after(doubtful)
            if resting := {key: known[key] for key in left if self._rests(key, known[key])}:
                # No cursor ever reaches the end if only expired events or tombstones lie before it.
                goal.backlog.drop_expired(resting)
                goal.backlog.drop_tombstones(resting)
                left = goal.backlog.left_after(doubtful)
                for key in resting.keys() - left.keys():
                    self._without_events[key] = known[key], goal.ends[key]
            for key in known.keys() - left.keys():
                self._reached[key[1]] = goal.survey
                self._resting.pop(key, None)
                del goal.ends[key]
        self._goals = [goal for goal in self._goals if goal.ends]

    def _rests(self, key: PartitionKey, offset: str) -> bool:
        """Whether a partition that is behind has not moved for a while. That wait then restarts."""
        now = time.monotonic()
        before, since = self._resting.get(key, (None, now))
        is_resting = before == offset and now - since >= _RESTING_SECS
        if is_resting or before != offset:
            self._resting[key] = offset, now
        return is_resting
