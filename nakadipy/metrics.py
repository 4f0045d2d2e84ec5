"""What a client has done so far."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Metrics:
    """Counts since the client started. Events that come twice are counted twice."""

    events: int
    batches: int
    keep_alives: int
    committed_events: int
    commits: Mapping[str, int]
    """By outcome: `committed` and `outdated` count cursors, `failed` counts requests."""
    disconnects: Mapping[str, int]
    """By the reason that the log gives."""
    uncommitted_events: int = 0
    """Received on the current stream and not committed yet."""
    held_events: int = 0
    """Those of `uncommitted_events` for which the handler returned `CONTINUE_NO_CHECKPOINT`."""
    queued_batches: int = 0
    """Waiting for a thread of the concurrent worker."""
    skipped_events: int = 0
    dead_lettered_events: int = 0
    """A line that is not valid JSON counts as one, here and in `skipped_events`."""


class Tally:
    """The running counts behind `Metrics`."""

    def __init__(self) -> None:
        # Only the thread that reads the stream writes these three, so they need no lock.
        self.events = 0
        self.batches = 0
        self.keep_alives = 0
        self.queued_batches: Callable[[], int] = lambda: 0
        self._lock = threading.Lock()
        self._set_aside: Counter[str] = Counter()
        self._committed_events = 0
        self._commits: Counter[str] = Counter()
        self._disconnects: Counter[str] = Counter()

    def count_commit(self, outcome: str) -> None:
        with self._lock:
            self._commits[outcome] += 1

    def count_committed_events(self, events: int) -> None:
        with self._lock:
            self._committed_events += events

    def count_set_aside(self, policy: str, events: int) -> None:
        with self._lock:
            self._set_aside[policy] += events

    def count_disconnect(self, reason: str) -> None:
        with self._lock:
            self._disconnects[reason] += 1

    def snapshot(self) -> Metrics:
        with self._lock:
            return Metrics(
                events=self.events,
                batches=self.batches,
                keep_alives=self.keep_alives,
                committed_events=self._committed_events,
                commits=dict(self._commits),
                disconnects=dict(self._disconnects),
                queued_batches=self.queued_batches(),
                skipped_events=self._set_aside["skip"],
                dead_lettered_events=self._set_aside["dead_letter"],
            )
