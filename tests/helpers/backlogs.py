"""A handler that takes its time, for backlogs on the embedded broker."""

import threading
import time
from collections import Counter, defaultdict

from nakadipy import AfterBatchAction
from tests.helpers.waiting import wait_until


class Waiting:
    """A handler function that waits for each batch, and notes what it has finished."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.finished = []
        self.threads = defaultdict(set)
        self.streams = defaultdict(set)
        self.finished_on = Counter()
        self.running = set()
        self.most_at_once = 0
        self.overlaps = 0
        self._lock = threading.Lock()

    def __call__(self, events, info):
        partition = int(info.cursor.partition)
        with self._lock:
            self.overlaps += partition in self.running
            self.running.add(partition)
            self.most_at_once = max(self.most_at_once, len(self.running))
            self.threads[partition].add(threading.get_ident())
            self.streams[partition].add(info.stream_id)
        time.sleep(self.seconds)
        with self._lock:
            self.running.discard(partition)
            self.finished += [(partition, event["n"]) for event in events]
            self.finished_on[info.stream_id] += len(events)
        return AfterBatchAction.CONTINUE

    def wait_for(self, events, timeout=20):
        wait_until(lambda: len(self.finished) >= events, timeout, progress=self.finished.__len__)


def assert_each_once_and_in_order(*handlers):
    """Together, the handlers have each partition's events from 0 on, with no gap and no repeat."""
    records = [handler.finished.copy() for handler in handlers]  # they may still be at work
    counts = Counter(event for finished in records for event in finished)
    repeated = [event for event, count in counts.items() if count > 1]
    assert not repeated, f"repeated: {repeated[:5]}"
    after_gaps = [(p, n) for p, n in counts if n and (p, n - 1) not in counts]
    assert not after_gaps, f"after a gap: {after_gaps[:5]}"
    for handler, finished in zip(handlers, records, strict=True):
        assert handler.overlaps == 0
        assert sorted(finished, key=lambda event: event[0]) == sorted(finished)


def concurrently(orders, **settings):
    """The default settings of a concurrent worker. The `start` fixture turns the lag off."""
    return {**orders.where, "use_concurrent_worker": True, "lag_interval_secs": 15, **settings}
