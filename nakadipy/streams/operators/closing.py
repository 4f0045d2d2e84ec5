"""What windowed steps remember between restarts: their windows' shape, and which have closed."""

import zlib
from collections.abc import Iterable, Iterator

from nakadipy.kafka.messages import Headers
from nakadipy.streams.errors import StateError
from nakadipy.streams.records import NO_TIME, Record
from nakadipy.streams.runtime.operator import NodeContext
from nakadipy.streams.runtime.progress import REFUSAL_MARK, SHAPE_MARK, checksum
from nakadipy.streams.state.timestamped import ClosedWindow, ClosingStore, closed_mark
from nakadipy.streams.windows import Hopping, Session, Window, calendar_in


class WindowClock:
    """A windowed step's clock, and which of its windows are closed.

    A window that has closed stays closed, also if a later version of the program has more grace.

    Args:
        awaits_closing: Whether the step emits its windows as they close.
        deletes: Whether it deletes each window that it has emitted.

    Raises:
        StateError: The step's store was written with windows of another shape.
    """

    def __init__(
        self,
        context: NodeContext,
        clock_name: str,
        window: Window,
        *,
        awaits_closing: bool,
        deletes: bool = False,
    ) -> None:
        self.clock = context.clock(clock_name)
        self.window = window
        self._context = context
        self._metadata = metadata = context.task.metadata
        self._awaits_closing = awaits_closing
        store = context.stores[0]
        _pin_shape(metadata, store, window, awaits_closing=awaits_closing)
        self._mark = closed_mark(store) if awaits_closing else checksum(clock_name) + REFUSAL_MARK
        self.closed_before_ms = metadata.setdefault(self._mark, NO_TIME)
        self._slices, self._slices_name = context.task.slices, checksum(store)
        self._deletes = deletes
        self._scan = self._slices.scans[store]
        if (count := self._slices.emitted.get(self._slices_name)) is not None:
            self.closed_before_ms += 1
            self._scan.last = self.closed_before_ms, count

    def last_closed(self, now_ms: int) -> int:
        """The window's `last_closed`, or what an earlier version has closed if that is later."""
        last_ms = self.window.last_closed(now_ms)
        return last_ms if last_ms > self.closed_before_ms else self.closed_before_ms

    def newly_closed(
        self, store: ClosingStore, now_ms: int, headers: Headers
    ) -> Iterable[ClosedWindow]:
        """The closed windows that are yet to be emitted, in their order, as far as a slice goes."""
        through_ms = self.window.last_closed(now_ms)
        if through_ms < self.closed_before_ms:
            through_ms = self.closed_before_ms
        is_due = through_ms > self._metadata[self._mark]
        return self._next_slice(store, through_ms, headers) if is_due else ()

    def drop_late(self, record: Record, window_ms: int, *, is_first: bool = True) -> None:
        """Drops a record for the closed window that `last_closed` would name `window_ms`.

        It is counted for each of its windows, but goes to `on_late_record` only for the first.
        """
        if not is_first:
            self._context.task.failures.count("late")
            return
        now_ms, window = self.clock.now_ms, self.window
        if isinstance(window, Hopping):
            last_ms = window.end_of(window_ms) - 1
        else:
            last_ms = window_ms + (window.gap_ms if isinstance(window, Session) else window.size_ms)
        self._context.drop_late(record, now_ms, now_ms - last_ms)

    def earliest_result_ms(self) -> int | None:
        is_waiting = self._awaits_closing and self.clock.seen_ms != NO_TIME
        return self._metadata[self._mark] + 1 if is_waiting else None

    def save(self) -> None:
        """Notes what has closed, before a commit."""
        if not self._awaits_closing:
            self._metadata[self._mark] = self.last_closed(self.clock.now_ms)
        elif (order_ms := self._scan.last[0]) > self._metadata[self._mark]:
            self._metadata[self._mark] = order_ms - 1
            self._slices.emitted[self._slices_name] = 0 if self._deletes else self._scan.last[1]
        else:
            self._slices.emitted.pop(self._slices_name, None)

    def _next_slice(
        self, store: ClosingStore, through_ms: int, headers: Headers
    ) -> Iterator[ClosedWindow]:
        while through_ms > self._metadata[self._mark] and not self._slices.is_cut:
            if self._scan.rest is None:
                self._scan.rest = self._closed(store, through_ms)
            yield from filter(None, self._slices.take(self._scan.rest, headers))

    def _closed(self, store: ClosingStore, through_ms: int) -> Iterator[ClosedWindow | None]:
        """Gives None for a window that was emitted before a restart: passing it takes time too."""
        order_ms, count = NO_TIME, 0
        for closed in store.closed(self._metadata[self._mark] + 1, through_ms):
            count = count + 1 if closed.order_ms == order_ms else 1
            order_ms = closed.order_ms
            if is_new := (order_ms, count) > self._scan.last:
                self._scan.last = order_ms, count
            yield closed if is_new else None
        self._metadata[self._mark] = through_ms  # only now may the store let them expire
        self._scan.rest = None


def _pin_shape(
    metadata: dict[str, int], store: str, window: Window, *, awaits_closing: bool
) -> None:
    """Notes the shape of a store's windows, and raises `StateError` if it had another before.

    The mark `window` is that of the first release, which still checks it during an upgrade. It
    includes the grace of a step that awaits closing, and so is used only if `shape` is missing.
    """
    sizes = [getattr(window, name, None) for name in ("size_ms", "advance_ms", "gap_ms")]
    if calendar := calendar_in(window):
        sizes += calendar.shape
    with_grace = _as_number([*sizes, window.grace_ms] if awaits_closing else sizes)
    found = metadata.get(f"{store} window", with_grace)
    shape = _as_number([*sizes, "final"]) if awaits_closing else with_grace
    shape_mark = checksum(store) + SHAPE_MARK
    if found != with_grace and metadata.get(shape_mark) != shape:
        raise StateError(
            f"store {store!r} holds windows of another size or way to emit, or of another offset "
            "or zone. Put the earlier ones back, or give the step a new name to start empty. If "
            "only the grace has changed, run this version of nakadipy once with the earlier grace"
        )
    metadata[f"{store} window"] = with_grace
    if awaits_closing:
        metadata[shape_mark] = shape


def _as_number(values: list[object]) -> int:
    return zlib.crc32(repr(values).encode())
