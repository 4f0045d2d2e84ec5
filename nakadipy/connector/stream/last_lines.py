"""Gives an ending stream a moment to deliver its last lines, and then interrupts it."""

import threading

from nakadipy.connector.protocols import ByteStream

_LAST_LINES_SECS = 0.3


class LastLines:
    """A timer that interrupts a stream's read a moment after it is begun."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._is_closed = False

    def begin(self, secs: float = _LAST_LINES_SECS) -> bool:
        """Start the timer, unless it is running. Returns False once it has run out."""
        with self._lock:
            if self._is_closed:
                return False
            if self._timer is None:
                self._timer = threading.Timer(secs, self._stream.interrupt)
                self._timer.name, self._timer.daemon = "nakadipy-last-lines", True
                self._timer.start()
            return not self._timer.finished.is_set()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()
