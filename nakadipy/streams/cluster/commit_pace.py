"""Shortens the commit interval under a quota, so that a transaction holds what Kafka can take."""

from nakadipy.kafka.throttling import Throttling
from nakadipy.settings.kafka import KafkaSettings
from nakadipy.streams.cluster.status import Status

_SHORTEST_SECS = 0.001
_SHARE_OF_TIMEOUT = 0.1
_GROWTH = 1.05  # slow, because a broker lets bursts through between its throttles
_CUT_AFTER_LOSS = 8


class CommitPace:
    """The commit interval in force.

    A task can produce in half a second what a quota lets through in a minute. The commit then waits
    for it, so the time that commits take shows by how much the interval is too long.
    """

    def __init__(self, settings: KafkaSettings, throttling: Throttling, status: Status) -> None:
        self._settings = settings
        self._throttling = throttling
        self._status = status
        self._longest_secs = settings.commit_interval_secs(is_behind=True)
        self._most_secs = self._longest_secs
        self._seen = 0, 0
        self._seen_commit_secs = 0.0

    def interval_secs(self, *, is_behind: bool = False) -> float:
        counts = self._status.counts
        if (seen := (counts["commits"], counts["lost_commits"])) != self._seen:
            self._adjust(was_lost=seen[1] != self._seen[1])
            self._seen = seen
        return min(self._most_secs, self._settings.commit_interval_secs(is_behind=is_behind))

    def _adjust(self, *, was_lost: bool) -> None:
        total_secs = self._status.commit_time.snapshot().total_secs
        took_secs, self._seen_commit_secs = total_secs - self._seen_commit_secs, total_secs
        wanted_secs = int(self._settings.transaction_timeout_ms()) / 1000 * _SHARE_OF_TIMEOUT
        if not self._throttling.is_recent:
            factor = 2.0
        elif was_lost:
            factor = 1 / _CUT_AFTER_LOSS
        else:
            factor = min(_GROWTH, wanted_secs / max(took_secs, _SHORTEST_SECS))
        self._most_secs = min(self._longest_secs, max(_SHORTEST_SECS, self._most_secs * factor))
