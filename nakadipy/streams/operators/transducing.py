"""Runs a transducer stack, with its state in a store."""

from typing import Any

from nakadipy.kafka.messages import Headers
from nakadipy.streams.operators.closing import WindowClock
from nakadipy.streams.operators.tables import optional_store
from nakadipy.streams.records import Record, Windowed, detached
from nakadipy.streams.runtime.operator import Forward, NodeContext, Operator, forward_each
from nakadipy.streams.state.timestamped import ClosedWindow, TimestampedWindowStore
from nakadipy.streams.transducers.stack import Stack
from nakadipy.streams.windows import Hopping


class TransduceOperator(Operator):
    """Runs each record through the stack, with one state for each key if the stack has state."""

    def __init__(self, context: NodeContext, stack: Stack) -> None:
        super().__init__(context)
        self._stack = stack
        self._store = optional_store(context)

    def process(self, record: Record) -> None:
        if self._store is None:
            _emit(self.forward, record, self._stack.take(record.key, None, record.value)[1])
        elif record.key is None:
            self.context.drop("null_key")
        else:
            key = self._store.codec.dump_key(record.key)
            before, _ = self._store.get_bytes(key)
            state, outputs = self._stack.take(record.key, before, record.value)
            if state != before:
                self._store.put_bytes(key, state, record.timestamp_ms)
            _emit(self.forward, record, outputs)


class TransduceInWindowsOperator(Operator):
    """Runs each record through the stack once for each of its windows, with a state for each.

    What the stack still holds when a window closes is forwarded with the timestamp of the window's
    latest record.
    """

    def __init__(self, context: NodeContext, stack: Stack, window: Hopping) -> None:
        super().__init__(context)
        self._stack = stack
        self._window = window
        self._closing = WindowClock(
            context, context.stores[0], window, awaits_closing=True, deletes=True
        )
        self._slices = context.task.slices
        self._store = TimestampedWindowStore(context.store(context.stores[0]))
        # Each window on its own, so that a failure in one costs the others nothing.
        self._take = context.task.failures.guard(context.name, self._take_into_window)

    def process(self, record: Record) -> None:
        if record.key is None:
            self.context.drop("null_key")
            return
        last_closed_ms = self._closing.last_closed(
            self._close_windows(record.timestamp_ms, record.headers)
        )
        if self._slices.is_cut:  # the record's results must not overtake those of its own key
            key = self._store.codec.dump_key(record.key)
            for closed in self._store.closed(0, last_closed_ms, key):
                self._close(closed, record.headers)
        starts = self._window.starts(record.timestamp_ms)
        for start_ms in starts:
            if start_ms <= last_closed_ms:
                self._closing.drop_late(record, start_ms, is_first=start_ms == starts[0])
            else:
                window = Windowed(record.key, start_ms, self._window.end_of(start_ms))
                self._take(
                    detached(Record(window, record.value, record.timestamp_ms, record.headers))
                )

    def advance(self, now_ms: int) -> None:
        self._close_windows(now_ms, self._slices.headers)

    def flush(self) -> None:
        self._closing.save()

    def earliest_result_ms(self) -> int | None:
        return self._closing.earliest_result_ms()

    def _take_into_window(self, record: Record) -> None:
        key, start_ms = self._store.codec.dump_key(record.key.key), record.key.start_ms
        before, latest_ms = self._store.get_bytes(key, start_ms)
        state, outputs = self._stack.take(record.key, before, record.value)
        if state != before or record.timestamp_ms > latest_ms:
            self._store.put_bytes(key, start_ms, state, max(latest_ms, record.timestamp_ms))
        _emit(self.forward, record, outputs)

    def _close_windows(self, timestamp_ms: int, headers: Headers) -> int:
        """Moves the clock on, flushes the windows that close, and returns the clock's time."""
        now_ms = self._closing.clock.observe(timestamp_ms)
        is_resumed = self._slices.is_closing  # then a window may have been closed out of turn
        for closed in self._closing.newly_closed(self._store, now_ms, headers):
            if not is_resumed or self._store.get_bytes(closed.key, closed.order_ms)[0] is not None:
                self._close(closed, headers)
        return now_ms

    def _close(self, closed: ClosedWindow, headers: Headers) -> None:
        self._store.delete(closed.key, closed.window.start_ms)
        closing = Record(closed.window, closed.value, closed.timestamp_ms, headers)
        try:
            outputs = self._stack.flush(closed.value)
        except Exception as error:
            self.context.fail(error, closing)
        else:
            _emit(self.forward, closing, outputs)


def _emit(forward: Forward, like: Record, values: list[Any]) -> None:
    forward_each(
        forward, [Record(like.key, value, like.timestamp_ms, like.headers) for value in values]
    )
