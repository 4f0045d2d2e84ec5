"""The running counts from which the snapshots in `metrics` are taken."""

import bisect
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate

from nakadipy.monitoring.metrics import Metrics, Timings

_BOUNDS_SECS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, math.inf)


class Histogram:
    """The running counts behind `Timings`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = [0] * len(_BOUNDS_SECS)
        self._total_secs = 0.0

    def record(self, seconds: float) -> None:
        """Count one duration. Any thread may call this."""
        with self._lock:
            self._counts[bisect.bisect_left(_BOUNDS_SECS, seconds)] += 1
            self._total_secs += seconds

    def record_all(self, durations: Iterable[float]) -> None:
        """Count several durations, at less cost than one by one."""
        with self._lock:
            for seconds in durations:
                self._counts[bisect.bisect_left(_BOUNDS_SECS, seconds)] += 1
                self._total_secs += seconds

    def snapshot(self) -> Timings:
        """Return the counts so far."""
        with self._lock:
            buckets = dict(zip(_BOUNDS_SECS, accumulate(self._counts), strict=True))
            return Timings(buckets[math.inf], self._total_secs, buckets)


class Counters:
    """The running counts behind `Metrics`."""

    def __init__(self) -> None:
        # Readers add to these four without a lock: Python changes threads only at calls and loops.
        self.events = 0
        self.batches = 0
        self.keep_alives = 0
        self.received_bytes = 0
        self.batch_call_time = Histogram()
        self.event_call_time = Histogram()
        self.event_batch_time = Histogram()  # how long a partition takes for a batch of such calls
        self.commit_time = Histogram()
        self.queued_batches: Callable[[], int] = lambda: 0
        self._lock = threading.Lock()
        self._set_aside: Counter[str] = Counter()
        self._committed_events = 0
        self._expired_events = 0
        self._commits: Counter[str] = Counter()
        self._disconnects: Counter[str] = Counter()
        self._handler_errors: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._handler_retries: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def batch_time(self) -> Timings:
        """How long batches have taken, whether in one call or in a call for each event."""
        return _sum(self.batch_call_time.snapshot(), self.event_batch_time.snapshot())

    def show_event_type(self, event_type: str) -> None:
        """Have an event type's errors shown from zero on."""
        with self._lock:
            for counts in (self._handler_errors, self._handler_retries):
                counts.setdefault(event_type, Counter())

    def count_handler_error(self, event_type: str, kind: str) -> None:
        """Count a failed attempt, by its `HandlerError.kind`."""
        with self._lock:
            self._handler_errors[event_type][kind] += 1

    def count_handler_retry(self, event_type: str, kind: str) -> None:
        """Count that another attempt follows a failure of this kind."""
        with self._lock:
            self._handler_retries[event_type][kind] += 1

    def count_commit(self, outcome: str) -> None:
        """Count a cursor as `committed` or `outdated`, or a request as `failed`."""
        with self._lock:
            self._commits[outcome] += 1

    def count_committed_events(self, events: int) -> None:
        """Count events whose commit Nakadi has confirmed."""
        with self._lock:
            self._committed_events += events

    def count_expired_events(self, events: int) -> None:
        """Count events that expired before they were read."""
        with self._lock:
            self._expired_events += events

    def count_set_aside(self, policy: str, events: int) -> None:
        """Count events that were set aside under the policy `skip` or `dead_letter`."""
        with self._lock:
            self._set_aside[policy] += events

    def count_disconnect(self, reason: str) -> None:
        """Count the end of a stream, by its `EndReason`."""
        with self._lock:
            self._disconnects[reason] += 1

    def snapshot(self) -> Metrics:
        """Return the counts so far, without the lag and the uncommitted events of the stream."""
        with self._lock:
            return Metrics(
                events=self.events,
                batches=self.batches,
                keep_alives=self.keep_alives,
                committed_events=self._committed_events,
                commits=dict(self._commits),
                disconnects=dict(self._disconnects),
                received_bytes=self.received_bytes,
                handler_time=_sum(self.batch_call_time.snapshot(), self.event_call_time.snapshot()),
                commit_time=self.commit_time.snapshot(),
                queued_batches=self.queued_batches(),
                skipped_events=self._set_aside["skip"],
                dead_lettered_events=self._set_aside["dead_letter"],
                expired_events=self._expired_events,
                handler_errors={name: dict(it) for name, it in self._handler_errors.items()},
                handler_retries={name: dict(it) for name, it in self._handler_retries.items()},
            )


def _sum(one: Timings, other: Timings) -> Timings:
    buckets = {bound: count + other.buckets[bound] for bound, count in one.buckets.items()}
    return Timings(one.count + other.count, one.total_secs + other.total_secs, buckets)
