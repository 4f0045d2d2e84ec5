"""A wait on a `SimpleQueue` that ends in time, however short it is."""

from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")


def get_within(items: SimpleQueue[T], seconds: float | None) -> T:
    """Take the next item, or raise `Empty` after `seconds`. Only one thread may take items.

    Before Python 3.13, `items.get(timeout=seconds)` can wait for ever. After an item has been
    taken, the next `get` begins by taking the queue's lock back, and then works out how much time
    is left. If the timeout has passed by then, the result is negative, which means no limit. A
    `get` that does not wait takes the lock back safely, so one goes first.

    On the main thread, a signal handler that runs past the timeout can still leave the wait without
    a limit. The next item ends it.
    """
    try:
        return items.get_nowait()
    except Empty:
        pass
    return items.get(timeout=seconds)
