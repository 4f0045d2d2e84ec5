"""Gives an ending stream a moment to deliver its last lines, and then interrupts it."""

import threading

from nakadipy.connector.protocols import ByteStream

_LAST_LINES_SECS = 0.3


class LastLines:
    """A timer that interrupts a stream's read a moment after it is begun."""

    def __init__(self, stream: ByteStream) -> None:
        self._lock = threading.Lock()
        self._timer = threading.Timer(_LAST_LINES_SECS, stream.interrupt)
        self._timer.name, self._timer.daemon = "nakadipy-last-lines", True

    def begin(self) -> bool:
        """Start the moment, unless it has begun. False once it is over."""
        with self._lock:
            over = self._timer.finished.is_set()
            if not over and self._timer.ident is None:
                self._timer.start()
        return not over

    def close(self) -> None:
        with self._lock:
            self._timer.cancel()
        if self._timer.ident is not None:
            self._timer.join()
