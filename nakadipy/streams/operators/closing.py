"""What windowed steps remember between restarts: their windows' shape, and which have closed."""

import zlib
from collections.abc import Iterable

from nakadipy.streams.errors import StateError
from nakadipy.streams.records import NO_TIME
from nakadipy.streams.runtime.operator import NodeContext
from nakadipy.streams.state.timestamped import (
    ClosedWindow,
    TimestampedSessionStore,
    TimestampedWindowStore,
)
from nakadipy.streams.windows import Window


def pin_window(context: NodeContext, window: Window, *, awaits_closing: bool) -> None:
    """Notes the shape of a store's windows, and raises `StateError` if it had another before.

    `awaits_closing` is for a step that emits as windows close. Its grace period is a part of the
    shape, because a change of that would lose or repeat results.
    """
    names = ["size_ms", "advance_ms", "gap_ms"]
    if awaits_closing:
        names.append("grace_ms")
    shape = zlib.crc32(repr([getattr(window, name, None) for name in names]).encode())
    if context.task.metadata.setdefault(f"{context.stores[0]} window", shape) != shape:
        raise StateError(
            f"store {context.stores[0]!r} holds windows of another size, grace or way to emit. Put "
            "the earlier ones back, or give the step a new name to start empty"
        )


def newly_closed(
    context: NodeContext,
    store: TimestampedWindowStore | TimestampedSessionStore,
    window: Window,
    now_ms: int,
) -> Iterable[ClosedWindow]:
    """Returns the windows that have closed since the last call, in the order in which to emit them.

    Call it before storing a newer window, which could push these out of the store's retention.
    """
    label, metadata = f"{context.stores[0]} closed", context.task.metadata
    done_ms, through_ms = metadata.get(label, NO_TIME), window.last_closed(now_ms)
    if through_ms <= done_ms:
        return ()
    metadata[label] = through_ms
    return store.closed(done_ms + 1, through_ms)
