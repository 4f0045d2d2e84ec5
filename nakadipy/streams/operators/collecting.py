"""Collects the values of each window, and forwards them as one list when the window closes.

Each value is an entry of its own, in a window store with duplicates. It is written once, read once
and then deleted, so the cost is linear and no changelog record holds more than one value.

The stores have no retention. An entry is not written again while its window grows, so Kafka would
otherwise drop the first values of a window that stays open for long.

No transaction could read and delete millions of values, so a large window closes in parts, between
which a slice can end. Its values are read, the list is forwarded, and then they are deleted. While
some are left to delete, a mark has their highest rank, and the entry of that rank goes last. After
a crash, a window that has this entry is therefore known to have been emitted.
"""

from abc import abstractmethod
from collections.abc import Iterator
from operator import itemgetter
from typing import Generic, TypeVar

from nakadipy.kafka.messages import Headers
from nakadipy.streams.operators.closing import WindowClock
from nakadipy.streams.records import Change, Record
from nakadipy.streams.runtime.operator import NodeContext, Operator
from nakadipy.streams.runtime.progress import RANK_MARK, checksum
from nakadipy.streams.state.timestamped import (
    ClosedWindow,
    CollectedStore,
    TimestampedSessionStore,
)
from nakadipy.streams.windows import Hopping, Session

W = TypeVar("W", Hopping, Session)

_VALUES_IN_A_PART = 5000


class _CollectOperator(Operator, Generic[W]):
    """What all kinds of window share. The first of the step's stores has the values."""

    def __init__(self, context: NodeContext, window: W) -> None:
        super().__init__(context)
        name = context.stores[0]
        self._window: W = window
        self._values = CollectedStore(context.store(name))
        self._closing = WindowClock(context, name, window, awaits_closing=True, deletes=True)
        self._slices = context.task.slices
        self._mark = checksum(name) + RANK_MARK
        self._headers: Headers = ()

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
    def closed(self, from_ms: int, to_ms: int) -> Iterator[ClosedWindow]:
        """Forwards and deletes the windows in this range, and yields each after each part of it."""

    def _emit_closed(self, now_ms: int, headers: Headers) -> None:
        self._headers = headers
        for _ in self._closing.newly_closed(self, now_ms, headers):
            pass

    def _emit(self, closed: ClosedWindow, from_ms: int, to_ms: int) -> Iterator[ClosedWindow]:
        """Forwards and deletes the values in this range, and yields the window between parts."""
        store, marks = self._values, self.context.task.metadata
        rows, places = [], []
        for count, entry in enumerate(store.fetch(closed.key, from_ms, to_ms), 1):
            value, timestamp_ms, _ = store.codec.load(entry.stored)
            rows.append((timestamp_ms, entry.rank, value))
            places.append((entry.rank, entry.time_ms))
            if count % _VALUES_IN_A_PART == 0:
                yield closed
        places.sort()
        marked = marks.get(self._mark)
        if marked is not None and any(rank == marked for rank, _ in places):
            # Higher ranks are those of values that came after the clocks had been set back.
            rows = [row for row in rows if row[1] > marked]
            marked = None
        if rows:
            rows.sort(key=itemgetter(0))
            values, latest_ms = [value for _, _, value in rows], rows[-1][0]
            rows.clear()
            self.forward(Record(closed.window, Change(values), latest_ms, self._headers))
        for count, (rank, time_ms) in enumerate(places):
            if count and count % _VALUES_IN_A_PART == 0:
                marks[self._mark] = places[-1][0]
                yield closed
            store.delete(closed.key, time_ms, rank)
        if marked is None:
            marks.pop(self._mark, None)
        else:  # it belongs to a window that this one has overtaken
            marks[self._mark] = marked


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

    def closed(self, from_ms: int, to_ms: int) -> Iterator[ClosedWindow]:
        windows = self._values.closed(from_ms, to_ms)
        while closed := next(windows, None):
            is_large = False
            for _ in self._emit(closed, closed.order_ms, closed.order_ms):
                is_large = True
                yield closed
            if is_large:  # the scan would pass all its deleted values in one go
                windows = self._values.closed(closed.order_ms, to_ms, after=closed.key)
            yield closed


class SessionCollectOperator(_CollectOperator[Session]):
    """Collects in sessions.

    A value is kept under its own time, and a second store has only the sessions' bounds. So no
    value moves when its session grows, or merges with another.
    """

    def __init__(self, context: NodeContext, window: Session) -> None:
        super().__init__(context, window)
        self._sessions = TimestampedSessionStore(context.store(context.stores[1]))
        self._begun: tuple[ClosedWindow, Iterator[ClosedWindow]] | None = None

    def _take(self, record: Record, key: bytes, last_closed_ms: int) -> None:
        sessions, time_ms, gap_ms = self._sessions, record.timestamp_ms, self._window.gap_ms
        from_ms = max(time_ms - gap_ms, last_closed_ms + 1)
        touched = sessions.touching(key, from_ms, time_ms + gap_ms)
        start_ms = min([time_ms, *(start for start, _, _ in touched)])
        end_ms = max([time_ms, *(end for _, end, _ in touched)])
        if end_ms <= last_closed_ms:
            self._closing.drop_late(record, end_ms)
            return
        # An open session can reach back over one that awaits its slice.
        if self._slices.is_cut and next(sessions.closed(start_ms, last_closed_ms, key), None):
            for closed in sessions.closed(0, last_closed_ms, key):
                self._close_out_of_turn(closed)
        # The value comes first, so that a serde which refuses it leaves the sessions as they were.
        self._values.append(key, time_ms, self._values.codec.dump(record.value, time_ms))
        for old_start_ms, old_end_ms, _ in touched:
            sessions.put_stored(key, old_start_ms, old_end_ms, None)
        sessions.put_stored(key, start_ms, end_ms, sessions.codec.dump(b"", end_ms))

    def closed(self, from_ms: int, to_ms: int) -> Iterator[ClosedWindow]:
        for closed in self._sessions.closed(from_ms, to_ms):
            if self._sessions.holds(closed):  # it may have been closed out of turn
                self._begun = closed, self._close(closed)
                yield from self._begun[1]
                self._begun = None
            yield closed

    def _close_out_of_turn(self, closed: ClosedWindow) -> None:
        parts = self._close(closed)
        if self._begun is not None:
            begun, rest = self._begun
            if (begun.key, begun.order_ms) == (closed.key, closed.order_ms):
                parts = rest
        for _ in parts:
            pass

    def _close(self, closed: ClosedWindow) -> Iterator[ClosedWindow]:
        start_ms, end_ms = closed.window.start_ms, closed.window.end_ms
        yield from self._emit(closed, start_ms, end_ms)
        self._sessions.put_stored(closed.key, start_ms, end_ms, None)
