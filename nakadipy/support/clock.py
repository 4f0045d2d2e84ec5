"""The time, as records carry it and as logs are paced by it."""

import math
import threading
import time
from collections.abc import Hashable
from datetime import UTC, datetime, timedelta

_EPOCH = datetime.fromtimestamp(0, UTC)
_LONGEST_SPAN_MS = timedelta.max // timedelta(milliseconds=1)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def time_text(time_ms: int) -> str:
    """A timestamp in ISO form, or as a number if it lies beyond the calendar."""
    try:
        return (_EPOCH + timedelta(milliseconds=time_ms)).isoformat(timespec="milliseconds")
    except OverflowError:
        return f"{time_ms} ms"


def span_text(span_ms: int) -> str:
    return str(timedelta(milliseconds=span_ms)) if span_ms < _LONGEST_SPAN_MS else f"{span_ms} ms"


class LogThrottle:
    """Lets a lasting condition into the log when it begins, and then only now and again."""

    def __init__(self, every_secs: float = 300) -> None:
        self._every_secs = every_secs
        self._due_at: dict[Hashable, float] = {}
        self._lock = threading.Lock()

    def due(self, condition: Hashable = None) -> bool:
        with self._lock:
            if (now := time.monotonic()) < self._due_at.get(condition, -math.inf):
                return False
            self._due_at[condition] = now + self._every_secs
            return True

    def reset(self) -> None:
        """What comes next is news again."""
        self._due_at = {}
