"""A stream together with its connection, which can break or go silent while the stream lives."""

import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from nakadipy.local.subscriptions.low_level import LowLevelStream
from nakadipy.local.subscriptions.streams import ServedStream, ServedStreamState
from nakadipy.local.subscriptions.subscription import StoredSubscription

_SOCKET_BUFFER_BYTES = 256 * 1024
_DEPRECATION = (
    "299 - nakadi - the Low-level API is deprecated and will be removed from a future release. "
    "Please consider migrating to the Subscriptions API."
)


class OpenStream:
    """A stream together with its connection, as the thread that writes the response sees it.

    A fault can cut or stall the connection while the stream itself lives on in its subscription.
    """

    def __init__(
        self,
        changed: threading.Condition,
        subscription: StoredSubscription,
        stream: ServedStream,
        on_disconnect: Callable[["OpenStream"], None],
    ) -> None:
        self.headers = {"X-Nakadi-StreamId": stream.id}
        self.subscription_id = subscription.id
        self.is_stalled = False
        self.is_cut = False
        self._changed = changed
        self._subscription = subscription
        self._stream = stream
        self._on_disconnect = on_disconnect
        self._unsent = b""

    def next_lines(self, timeout: float) -> bytes | None:
        """Return the lines to write, or None once the stream is over.

        If no line is due, this waits up to `timeout` for a change, and returns an empty result.
        """
        with self._changed:
            if self.is_cut:
                raise ConnectionAbortedError
            over = self.is_over()
            now = time.monotonic()
            # A server cannot tell that its peer is cut off, and writes until its buffer is full.
            if len(self._unsent) < _SOCKET_BUFFER_BYTES:
                self._unsent += self._stream.take_lines(now)
            if self.is_stalled:
                self._changed.wait(timeout)
                return b""
            lines, self._unsent = self._unsent, b""
            if not lines and not over:
                self._changed.wait(min(timeout, self._stream.next_event_at() - now))
            return None if over and not lines else lines

    def is_over(self) -> bool:
        with self._changed:
            if self._subscription.advance(time.monotonic()):
                self._changed.notify_all()
            return self._stream.state is ServedStreamState.CLOSED

    def cut(self) -> None:
        with self._changed:
            self.is_cut = True
            self.disconnected()

    def disconnected(self) -> None:
        with self._changed:
            self._on_disconnect(self)
            self._stream.close_gracefully()
            self.is_over()


class OpenLowLevelStream:
    """A low-level stream together with its connection, without which nothing of it remains."""

    is_cut = False

    def __init__(self, changed: threading.Condition, stream: LowLevelStream) -> None:
        self.headers = {"Warning": _DEPRECATION}
        self._changed = changed
        self._stream = stream

    def next_lines(self, timeout: float) -> bytes | None:
        """Return the lines to write, as `OpenStream.next_lines` does."""
        with self._changed:
            if self._stream.is_over:
                return None
            now = time.monotonic()
            lines = self._stream.take_lines(now)
            if not lines and not self._stream.is_over:
                self._changed.wait(min(timeout, self._stream.next_event_at() - now))
            return lines

    def is_over(self) -> bool:
        return False  # Nakadi waits for a slow reader, however long that takes

    def disconnected(self) -> None:
        self._stream.is_over = True


AnyOpenStream: TypeAlias = OpenStream | OpenLowLevelStream
