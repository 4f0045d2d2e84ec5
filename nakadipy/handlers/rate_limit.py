"""`MAX_EVENTS_PER_SEC`: hands out the times at which calls of the handler may start."""

import math
import threading

from pyrate_limiter import InMemoryBucket, Rate, RateItem

# Short, so that events are spread over each second and do not come in one burst.
_INTERVAL_SECS = 0.1


class RateLimit:
    """One client's rate limit. Any thread may use it, and each does its own waiting."""

    def __init__(self, events_per_sec: float) -> None:
        self.events_per_sec = events_per_sec
        self._burst = max(1, int(events_per_sec * _INTERVAL_SECS))
        interval_ms = math.ceil(1000 * self._burst / events_per_sec)
        self._bucket = InMemoryBucket([Rate(self._burst, interval_ms)])
        self._booked_until_ms = 0
        self._lock = threading.Lock()

    def reserve(self, events: int, now: float) -> float:
        """Book the earliest time for a call with that many events, after all earlier bookings."""
        now_ms = int(now * 1000)
        with self._lock:
            at_ms = max(now_ms, self._booked_until_ms)
            for booked in range(0, events, self._burst):
                weight = min(self._burst, events - booked)
                while not self._bucket.put(item := RateItem("events", at_ms, weight)):
                    wait_ms = self._bucket.waiting(item)
                    assert isinstance(wait_ms, int)
                    at_ms += max(1, wait_ms)
            self._bucket.leak(at_ms)
            self._booked_until_ms = at_ms
        return at_ms / 1000
