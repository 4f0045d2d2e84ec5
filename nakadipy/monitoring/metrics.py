"""What a client has done so far."""

import bisect
import math
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate
from typing import TypeAlias

from nakadipy.monitoring.health import AppState

_BOUNDS_SECS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, math.inf)


class EndReason(StrEnum):
    """Why a subscription stream ended: the `reason` in the log and in the disconnects metric."""

    STREAM_TIMEOUT = "stream_timeout"
    """Nakadi closed the stream because it had been open for as long as a stream may be."""
    STREAM_LIMIT = "stream_limit"
    """Nakadi had sent the `NAKADION_STREAM_LIMIT` events that were asked for."""
    KEEP_ALIVE_LIMIT = "keep_alive_limit"
    """Every partition had sent `NAKADION_STREAM_KEEP_ALIVE_LIMIT` keep-alives in a row."""
    CLOSED_BY_SERVER = "closed_by_server"
    """Nakadi closed the stream and gave no reason, as it does when it restarts."""
    CURSORS_RESET = "cursors_reset"
    """Someone reset the subscription's cursors."""
    RECONNECT_REQUESTED = "reconnect_requested"
    """The handler asked for a new stream."""
    CAUGHT_UP = "caught_up"
    """The client committed past events that this stream would repeat, and so gave it up.

    That follows a slow batch's late commit, or a bridge moving Nakadi's cursors up to Kafka's.
    """
    STOPPING = "stopping"
    """The client was asked to stop."""

    COMMIT_TIMEOUT = "commit_timeout"
    """An event stayed uncommitted for longer than the stream's commit timeout."""
    BLOCKED = "blocked"
    """Nakadi's operator has blocked this consumer."""
    CONNECTION_LOST = "connection_lost"
    """The connection broke."""
    SILENCE = "silence"
    """No line arrived in time, not even a keep-alive, so the connection was taken for dead."""
    COMMIT_REJECTED = "commit_rejected"
    """Nakadi refused a commit, usually because it no longer knew the stream."""
    COMMIT_FAILED = "commit_failed"
    """A commit did not get through."""
    BATCH_FAILED = "batch_failed"
    """A batch failed, and the client gave up the stream so that Nakadi sends the batch again."""
    CLIENT_FAILED = "client_failed"
    """An error ended the client."""


@dataclass(frozen=True, slots=True)
class Timings:
    count: int = 0
    total_secs: float = 0
    buckets: Mapping[float, int] = field(default_factory=dict)
    """How many took at most that many seconds."""


@dataclass(frozen=True, slots=True)
class Lag:
    """How far the commits are behind the newest event. `None` is unknown, which is not 0."""

    events: int | None
    seconds: int | None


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
    # Sizes and times differ from run to run, so two snapshots are equal if their counts are.
    received_bytes: int = field(default=0, compare=False)
    uncommitted_age_secs: float = field(default=0, compare=False)
    handler_time: Timings = field(default_factory=Timings, compare=False)
    commit_time: Timings = field(default_factory=Timings, compare=False)
    lag: Mapping[tuple[str, str], Lag] = field(default_factory=dict, compare=False)
    """By event type and partition, for those that the client has, as of the last poll."""


@dataclass(frozen=True, slots=True)
class BridgeMetrics(Metrics):
    records: int = 0
    """Those that Kafka has committed."""
    transactions: int = 0
    lost_transactions: int = 0
    """Each was made again, unless it had succeeded after all."""
    catch_ups: int = 0
    """Streams that were given up, because Nakadi's cursors were behind Kafka's."""
    undone_resets: int = 0
    """Partitions whose cursor had been reset in Nakadi alone."""
    replaced_timestamps: int = 0
    """Events whose `occurred_at` was missing, or was a time that their topic refuses."""
    expiring_records: int = 0
    """Those that were older than their topic's retention."""


@dataclass(frozen=True)
class ReverseMetrics:
    """Counts since the start. A record that is published again counts again."""

    published_events: int = 0
    skipped_events: int = 0
    dead_lettered_events: int = 0
    tombstones: int = 0
    """Records with no value, of which no event can be made."""
    lag: Mapping[tuple[str, int], int] = field(default_factory=dict)
    """Offsets not published yet, as of the last fetch."""


@dataclass(frozen=True)
class StreamsMetrics:
    """Counts since the start. A record that is processed again after a failure counts again."""

    state: AppState
    processed: int
    dropped: Mapping[str, int]
    """By reason."""
    commits: int
    lost_commits: int
    """Each made it go back to the last one."""
    rebalances: int
    active_tasks: tuple[str, ...]
    standby_tasks: tuple[str, ...]
    restored_records: int
    restore_remaining: int
    """Changelog offsets that active tasks still wait for."""
    incomplete_restores: int
    """Stores of which Kafka may have deleted entries that were still needed."""
    lag: Mapping[tuple[str, int], int]
    """Offsets not processed yet, as of the last fetch."""
    commit_time: Timings
    sources: Mapping[str, BridgeMetrics] = field(default_factory=dict)
    """Those of its bridges from Nakadi, by their event types."""
    sinks: Mapping[str, ReverseMetrics] = field(default_factory=dict)


AnyMetrics: TypeAlias = Metrics | ReverseMetrics | StreamsMetrics


class Histogram:
    """The running counts behind `Timings`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = [0] * len(_BOUNDS_SECS)
        self._total_secs = 0.0

    def record(self, seconds: float) -> None:
        with self._lock:
            self._counts[bisect.bisect_left(_BOUNDS_SECS, seconds)] += 1
            self._total_secs += seconds

    def snapshot(self) -> Timings:
        with self._lock:
            buckets = dict(zip(_BOUNDS_SECS, accumulate(self._counts), strict=True))
            return Timings(buckets[math.inf], self._total_secs, buckets)


class Counters:
    """The running counts behind `Metrics`."""

    def __init__(self) -> None:
        # Only the thread that reads the stream writes these four, so they need no lock.
        self.events = 0
        self.batches = 0
        self.keep_alives = 0
        self.received_bytes = 0
        self.handler_time = Histogram()
        self.commit_time = Histogram()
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
                received_bytes=self.received_bytes,
                handler_time=self.handler_time.snapshot(),
                commit_time=self.commit_time.snapshot(),
                queued_batches=self.queued_batches(),
                skipped_events=self._set_aside["skip"],
                dead_lettered_events=self._set_aside["dead_letter"],
            )
