"""Aggregates in sliding windows.

With a window size d, a record at time t defines two windows. Its left window [t-d, t] ends with it.
Its right window [t+1, t+1+d] starts just after it, and exists only once another record falls into
it. A new record is added to every window that holds it, and may create its own two windows and the
right window of the record before it.

A window's timestamp is that of its latest record, which is how earlier records' times are found.
"""

from nakadipy.streams.operators.windowed import MovingWindowOperator
from nakadipy.streams.records import Record, detached
from nakadipy.streams.state.timestamped import TimestampedWindowStore
from nakadipy.streams.windows import Sliding


class SlidingAggregateOperator(MovingWindowOperator[Sliding, TimestampedWindowStore]):
    """Aggregates in sliding windows. Unlike the other kinds, it drops null values."""

    def process(self, record: Record) -> None:
        if record.value is None:
            self.context.drop("null_value")
        else:
            super().process(record)

    def take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        if record.timestamp_ms <= last_closed_ms:
            self.closing.drop_late(record, max(0, record.timestamp_ms - self.window.size_ms))
            return
        time_ms, size_ms = record.timestamp_ms, self.window.size_ms
        nearby = self.store.fetch(key, time_ms - 2 * size_ms, time_ms + 1)
        update = _Update(self, record, key, last_closed_ms, nearby)
        if time_ms < size_ms:
            update.near_time_zero()
        else:
            update.newest_first()


class _Update:
    """Applies one record to the windows around it. `nearby` has them as they were before it."""

    def __init__(
        self,
        owner: SlidingAggregateOperator,
        record: Record,
        key: bytes,
        last_closed_ms: int,
        nearby: dict[int, bytes],
    ) -> None:
        self._owner = owner
        self._record = record
        self._key = key
        self._last_closed_ms = last_closed_ms
        self._time_ms = record.timestamp_ms
        self._size_ms = owner.window.size_ms
        self._stored = nearby
        self._was_late = False
        self._starts = [start_ms for start_ms in self._stored if start_ms <= self._time_ms]

    def newest_first(self) -> None:
        """Handles a record at d or later, updating the windows in Kafka Streams' order."""
        left_ms = self._time_ms - self._size_ms
        for start_ms in reversed(self._starts):
            if start_ms >= left_ms:
                self._add_to(start_ms, self._stored[start_ms])
        earlier = [start_ms for start_ms in self._starts if start_ms <= left_ms]
        if left_ms in self._stored and self._latest_in(left_ms) >= self._time_ms:
            return  # a record of this very time has made all the windows
        # The record before this one: the latest in the newest window that ends before it.
        ended = [start_ms for start_ms in earlier if start_ms < left_ms] or earlier
        previous_ms = self._latest_in(ended[-1]) if ended else None
        if previous_ms is not None and previous_ms + 1 + self._size_ms >= self._time_ms:
            self._open_after(previous_ms)
        if left_ms not in self._stored:
            is_near = previous_ms is not None and previous_ms >= left_ms
            self._add_to(left_ms, self._stored[earlier[-1]] if is_near else None)
        self._open_own_right_window([start_ms for start_ms in self._starts if start_ms > left_ms])

    def near_time_zero(self) -> None:
        """Handles a record before d. No window starts before 0, so its left window is [0, d]."""
        for start_ms in self._starts:
            if start_ms > 0:
                self._add_to(start_ms, self._stored[start_ms])
        self._open_own_right_window(self._starts)
        if 0 in self._stored and self._latest_in(0) < self._time_ms:
            self._open_after(self._latest_in(0))
        self._add_to(0, self._stored.get(0))

    def _latest_in(self, start_ms: int) -> int:
        """Returns the time of the latest record in the window with this start."""
        return self._owner.store.codec.timestamp(self._stored[start_ms])

    def _open_after(self, previous_ms: int) -> None:
        """Creates the previous record's right window, with this record in it, unless it exists."""
        if previous_ms + 1 not in self._stored:
            self._add_to(previous_ms + 1, None)

    def _open_own_right_window(self, holding: list[int]) -> None:
        """Creates this record's right window, if later records are already in its span.

        `holding` has the starts of the windows that hold the record. The new window is a copy of
        the newest of them.
        """
        start_ms, owner = self._time_ms + 1, self._owner
        if holding and start_ms not in self._stored and self._latest_in(holding[-1]) >= start_ms:
            stored = self._stored[holding[-1]]
            owner.store.put_stored(self._key, start_ms, stored)
            aggregate, time_ms, _ = owner.store.codec.load(stored)
            change = owner.change(aggregate, None)
            owner.emit(self._record, start_ms, start_ms + self._size_ms, change, time_ms)

    def _add_to(self, start_ms: int, seed: bytes | None) -> None:
        """Writes the window with this start as the stored aggregate `seed` plus the record."""
        owner, record = self._owner, self._record
        if start_ms <= self._last_closed_ms:
            own_ms = max(0, self._time_ms - self._size_ms)  # the first of its windows to close
            owner.closing.drop_late(record, own_ms, is_first=not self._was_late)
            self._was_late = True
            return
        aggregate, time_ms, _ = owner.store.codec.load(seed)
        time_ms = max(time_ms, self._time_ms)
        aggregate = owner.folding.added(record.key, detached(record.value), aggregate)
        owner.store.put(self._key, start_ms, aggregate, time_ms)
        change = owner.change(aggregate, self._stored.get(start_ms))
        owner.emit(record, start_ms, start_ms + self._size_ms, change, time_ms)
