"""Which of a store's windows have closed, and whether they are still the windows that it holds."""

import zlib
from collections.abc import Iterator

from nakadipy.streams.errors import StateError
from nakadipy.streams.records import NO_TIME
from nakadipy.streams.runtime.operator import NodeContext
from nakadipy.streams.state.layouts import Entry
from nakadipy.streams.windows import Window


def pin_window(site: NodeContext, window: Window, *, awaits_closing: bool) -> None:
    """A step that awaits the close would lose or repeat results after a change of grace, too."""
    names = ("size_ms", "advance_ms", "gap_ms", *["grace_ms"] * awaits_closing)
    shape = zlib.crc32(repr([getattr(window, name, None) for name in names]).encode())
    if site.task.marks.setdefault(f"{site.stores[0]} window", shape) != shape:
        raise StateError(
            f"store {site.stores[0]!r} holds windows of another size, grace or way to emit. Put "
            "the earlier ones back, or give the step a new name to start empty"
        )


def newly_closed(site: NodeContext, window: Window, now_ms: int) -> Iterator[Entry]:
    """Ask before storing a newer window, which would push these out of the store's retention."""
    store = site.stores[0]
    mark, marks = f"{store} closed", site.task.marks
    done_ms, through_ms = marks.get(mark, NO_TIME), window.last_closed(now_ms)
    if through_ms <= done_ms:
        return iter(())
    marks[mark] = through_ms
    return site.store(store).layout.by_time(done_ms + 1, through_ms)  # type: ignore[no-any-return]
