"""Keeps a standard error that nobody reads from holding up the stop that a signal asked for."""

import os
import queue
import select
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, Self

_STDOUT, _STDERR = 1, 2
_POLL_SECS = 0.1
_BLOCKED_POLLS = 30


class StderrGuard:
    """Once armed, sends standard error to the null device if it takes nothing for three seconds.

    A write to a full pipe blocks, whether it is ours, the handler's or librdkafka's, and a thread
    that is blocked cannot commit. The last log lines matter less than the last commit does. Until
    the signal comes no line is dropped, and the health shows a write that hangs.
    """

    def __init__(self) -> None:
        self._is_armed: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._replaced_handler: Any = None
        self._thread = threading.Thread(target=self._watch, name="nakadipy-stderr", daemon=True)

    def arm(self) -> None:
        """Start watching. It takes no lock, so a signal handler may call it."""
        if sys.platform != "win32":
            # SIGURG is ignored by default, and a signal must be handled to interrupt a write.
            self._replaced_handler = signal.signal(signal.SIGURG, lambda *_: None)
            self._is_armed.put(True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._is_armed.put(False)
        self._thread.join()
        if self._replaced_handler is not None:
            signal.signal(signal.SIGURG, self._replaced_handler)

    def _watch(self) -> None:
        if not self._is_armed.get():
            return
        blocked_polls = 0
        with suppress(OSError):  # a standard error that is closed blocks nobody
            while not self._closed.wait(_POLL_SECS):
                _, writable, _ = select.select([], [_STDERR], [], 0)
                blocked_polls = 0 if writable else blocked_polls + 1
                if blocked_polls == _BLOCKED_POLLS:
                    _discard_stderr()


def _discard_stderr() -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    # After `2>&1` standard output is the same log. Otherwise it may carry results, which must wait.
    with suppress(OSError):
        if os.path.sameopenfile(_STDOUT, _STDERR):
            os.dup2(null, _STDOUT)
    os.dup2(null, _STDERR)
    os.close(null)
    # A write that is under way still has the pipe. Interrupted, Python makes it again.
    for thread in threading.enumerate():
        is_foreign = thread.name.startswith("Dummy-")  # Python cannot tell if those have ended
        if not is_foreign and thread.is_alive() and thread.ident:
            signal.pthread_kill(thread.ident, signal.SIGURG)
