"""How much a bridge may put into its transactions, so that each ends well before its timeout."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nakadipy.kafka.throttling import Throttling

_RECENT_SECS = 10.0
_CAUTIOUS_SECS = 30.0
_USUAL_LEAST_BYTES = 2_000_000
_CAUTIOUS_LEAST_BYTES = 64_000
_LOOK_SECS = 1.0


class TransactionSizes:
    """Shares what Kafka can take among the writers of a stream, since a quota covers them all.

    The open transactions may hold a third of what was committed in the last ten seconds, which
    grows quickly while Kafka keeps up. After a throttle or a lost transaction, it is a tenth.
    """

    def __init__(self, throttling: Throttling) -> None:
        self._throttling = throttling
        self._changed = threading.Condition()
        self._commits: deque[tuple[float, int]] = deque()
        self._recent_bytes = 0
        self._lost_at = -math.inf
        self._busy_writers = 0
        self._open_bytes = 0
        self._queue: deque[object] = deque()

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Count a writer among those that have batches to write."""
        with self._changed:
            self._busy_writers += 1
        try:
            yield
        finally:
            with self._changed:
                self._busy_writers -= 1

    def share_bytes(self) -> int:
        """What the next transaction of a writer that is `sharing` may hold."""
        with self._changed:
            return self._most_bytes() // self._busy_writers

    @contextmanager
    def transaction(self, size: int, on_wait: Callable[[str], None]) -> Iterator[None]:
        """Hold room for a transaction, and count it as committed unless the block raises.

        A batch cannot be split, so it may exceed a writer's share. Under a throttle, writers
        therefore wait their turn here, where no transaction's timeout is running yet.
        """
        self._take_room(size, on_wait)
        try:
            yield
            with self._changed:
                self._commits.append((time.monotonic(), size))
                self._recent_bytes += size
        finally:
            with self._changed:
                self._open_bytes -= size
                self._changed.notify_all()

    def note_loss(self) -> None:
        self._lost_at = time.monotonic()

    def _take_room(self, size: int, on_wait: Callable[[str], None]) -> None:
        ticket = object()

        def may_begin() -> bool:
            fits = not self._open_bytes or self._open_bytes + size <= self._most_bytes()
            return not self._throttling.is_recent or (self._queue[0] is ticket and fits)

        with self._changed:
            self._queue.append(ticket)
            try:
                while not self._changed.wait_for(may_begin, _LOOK_SECS):
                    on_wait("other partitions are being written first")
                self._open_bytes += size
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()

    def _most_bytes(self) -> int:
        now = time.monotonic()
        while self._commits and now - self._commits[0][0] > _RECENT_SECS:
            self._recent_bytes -= self._commits.popleft()[1]
        if self._throttling.is_recent or now - self._lost_at < _CAUTIOUS_SECS:
            return max(_CAUTIOUS_LEAST_BYTES, self._recent_bytes // 10)
        return max(_USUAL_LEAST_BYTES, self._recent_bytes // 3)
