"""Turns the first SIGTERM or SIGINT into a request, and the second into an exit."""

import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from nakadipy.service.stderr_guard import StderrGuard
from nakadipy.support.queues import get_within

T = TypeVar("T")

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_replaced_handlers: dict[signal.Signals, Any] = {}
_forking = threading.local()


@contextmanager
def stop_on_signals(ask_to_stop: Callable[[str], object]) -> Iterator[None]:
    """Handle the signals while the block runs. Off the main thread, this does nothing.

    `ask_to_stop` gets the signal's name. It must take no lock, because it interrupts the main
    thread, which may hold that lock.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    asked = False
    stderr_guard = StderrGuard()

    def on_signal(number: int, _frame: object) -> None:
        nonlocal asked
        if asked:
            # An exception would leave Python waiting for the very handler call that is stuck.
            os._exit(128 + number)
        asked = True
        stderr_guard.arm()
        ask_to_stop(signal.Signals(number).name)

    _replaced_handlers.update({number: signal.signal(number, on_signal) for number in _SIGNALS})
    try:
        with stderr_guard:
            yield
    finally:
        _restore_handlers()


def next_item(news: queue.SimpleQueue[T]) -> T:
    """`news.get()`, for a main thread that must go on handling signals meanwhile."""
    while True:
        # A signal that lands on another thread is handled only once this one wakes.
        with suppress(queue.Empty):
            return get_within(news, 0.25)


def _restore_handlers() -> None:
    while _replaced_handlers:
        number, handler = _replaced_handlers.popitem()
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _hold_signals() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS if _replaced_handlers else ())


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


# A forked child, such as a multiprocessing worker, must not inherit our handler: it would swallow
# the SIGTERM that is meant to end it. Signals are held back until the child has its own again.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_release_signals, after_in_child=_restore_handlers
    )
    os.register_at_fork(after_in_child=_release_signals)
