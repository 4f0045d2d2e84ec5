"""Keeps input coming while a benchmark measures."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def sending(send: Callable[[threading.Event], None]) -> Iterator[None]:
    """Runs `send` on a thread. The end of the block sets its event, and raises its error if any."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(send, stop)
        try:
            yield
        finally:
            stop.set()
            sent.result()
