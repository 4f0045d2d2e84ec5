"""Collects the values of each window, and forwards them as one list when the window closes.

Each value is an entry of its own, in a window store with duplicates. It is written once, read once
and then deleted, so the cost is linear and no changelog record holds more than one value.

The stores have no retention. An entry is not written again while its window grows, so Kafka would
otherwise drop the first values of a window that stays open for long.
"""

from abc import abstractmethod
from typing import Generic, TypeVar

from nakadipy.kafka.messages import Headers
from nakadipy.streams.operators.closing import WindowClock
from nakadipy.streams.records import Change, Record
from nakadipy.streams.runtime.operator import NodeContext, Operator
from nakadipy.streams.state.timestamped import (
    ClosedWindow,
    CollectedStore,
    TimestampedSessionStore,
)
from nakadipy.streams.windows import Hopping, Session

W = TypeVar("W", Hopping, Session)


class _CollectOperator(Operator, Generic[W]):
    """What all kinds of window share. The first of the step's stores has the values."""

    def __init__(self, context: NodeContext, window: W) -> None:
        super().__init__(context)
        name = context.stores[0]
        self._window: W = window
        self._values = CollectedStore(context.store(name))
        self._closing = WindowClock(context, name, window, awaits_closing=True, deletes=True)
        self._slices = context.task.slices

    def process(self, record: Record) -> None:
        if record.key is None or record.value is None:
            self.context.drop("null_key" if record.key is None else "null_value")
            return
        key = self._values.codec.dump_key(record.key)
        now_ms = self._closing.clock.observe(record.timestamp_ms)
        self._emit_closed(now_ms, record.headers)
        self._take(record, key, self._closing.last_closed(now_ms))

    def advance(self, now_ms: int) -> None:
        self._emit_closed(self._closing.clock.observe(now_ms), self._slices.headers)

    def earliest_result_ms(self) -> int | None:
        return self._closing.earliest_result_ms()

    def flush(self) -> None:
        self._closing.save()

    @abstractmethod
    def _take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        """Adds a record to its windows. `last_closed_ms` is from the window's `last_closed`."""

    @abstractmethod
    def _emit_closed(self, now_ms: int, headers: Headers) -> None:
        """Forwards and deletes the windows that have closed, as far as a slice goes."""

    def _emit(self, closed: ClosedWindow, from_ms: int, to_ms: int, headers: Headers) -> None:
        values, latest_ms = self._values.take(closed.key, from_ms, to_ms)
        if values:  # without transactions, a crash can leave a session whose values were emitted
            self.forward(Record(closed.window, Change(values), latest_ms, headers))


class HoppingCollectOperator(_CollectOperator[Hopping]):
    """Collects in tumbling or hopping windows. A value is kept under the start of each window."""

    def _take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        starts, stored = self._window.starts(record.timestamp_ms), None
        for start_ms in starts:
            if start_ms <= last_closed_ms:
                self._closing.drop_late(record, start_ms, is_first=start_ms == starts[0])
            else:
                stored = stored or self._values.codec.dump(record.value, record.timestamp_ms)
                self._values.append(key, start_ms, stored)

    def _emit_closed(self, now_ms: int, headers: Headers) -> None:
        for closed in self._closing.newly_closed(self._values, now_ms, headers):
            self._emit(closed, closed.order_ms, closed.order_ms, headers)


class SessionCollectOperator(_CollectOperator[Session]):
    """Collects in sessions.

    A value is kept under its own time, and a second store has only the sessions' bounds. So no
    value moves when its session grows, or merges with another.
    """

    def __init__(self, context: NodeContext, window: Session) -> None:
        super().__init__(context, window)
        self._sessions = TimestampedSessionStore(context.store(context.stores[1]))

    def _take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        sessions, time_ms, gap_ms = self._sessions, record.timestamp_ms, self._window.gap_ms
        if self._slices.is_cut:  # an open session can reach back over one that awaits its slice
            for closed in sessions.closed(0, last_closed_ms, key):
                self._close(closed, record.headers)
        from_ms = max(time_ms - gap_ms, last_closed_ms + 1)
        touched = sessions.touching(key, from_ms, time_ms + gap_ms)
        start_ms = min([time_ms, *(start for start, _, _ in touched)])
        end_ms = max([time_ms, *(end for _, end, _ in touched)])
        if end_ms <= last_closed_ms:
            self._closing.drop_late(record, end_ms)
            return
        # The value comes first, so that a serde which refuses it leaves the sessions as they were.
        self._values.append(key, time_ms, self._values.codec.dump(record.value, time_ms))
        for old_start_ms, old_end_ms, _ in touched:
            sessions.put_stored(key, old_start_ms, old_end_ms, None)
        sessions.put_stored(key, start_ms, end_ms, sessions.codec.dump(b"", end_ms))

    def _emit_closed(self, now_ms: int, headers: Headers) -> None:
        for closed in self._closing.newly_closed(self._sessions, now_ms, headers):
            if self._sessions.holds(closed):  # it may have been closed out of turn
                self._close(closed, headers)

    def _close(self, closed: ClosedWindow, headers: Headers) -> None:
        start_ms, end_ms = closed.window.start_ms, closed.window.end_ms
        self._sessions.put_stored(closed.key, start_ms, end_ms, None)
        self._emit(closed, start_ms, end_ms, headers)
