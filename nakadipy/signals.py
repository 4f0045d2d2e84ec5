"""Turns the first SIGTERM or SIGINT into a request, and the second into an exit."""

import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def stop_on_signals(ask_to_stop: Callable[[str], object]) -> Iterator[None]:
    """`ask_to_stop` gets the signal's name, and must take no lock. A no-op off the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    asked = False

    def on_signal(number: int, _frame: object) -> None:
        nonlocal asked
        if asked:
            # An exception would leave Python waiting for the very handler call that is stuck.
            os._exit(128 + number)
        asked = True
        ask_to_stop(signal.Signals(number).name)

    previous = {
        number: signal.signal(number, on_signal) for number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def next_item(news: queue.SimpleQueue[T]) -> T:
    while True:
        # A signal that lands on another thread is handled only once this one wakes.
        with suppress(queue.Empty):
            return news.get(timeout=0.25)
