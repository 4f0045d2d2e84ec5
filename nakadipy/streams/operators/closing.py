"""Finds the windows that have closed since it was last asked."""

from collections.abc import Iterator

from nakadipy.streams.records import NO_TIME
from nakadipy.streams.runtime.operator import Site
from nakadipy.streams.state.layouts import Entry
from nakadipy.streams.windows import Window


def newly_closed(site: Site, window: Window, now_ms: int) -> Iterator[Entry]:
    """Ask before storing a newer window, which would push these out of the store's retention."""
    store = site.stores[0]
    mark, marks = f"{store} closed", site.task.marks
    done_ms, through_ms = marks.get(mark, NO_TIME), window.last_closed(now_ms)
    if through_ms <= done_ms:
        return iter(())
    marks[mark] = through_ms
    return site.store(store).layout.by_time(done_ms + 1, through_ms)  # type: ignore[no-any-return]
