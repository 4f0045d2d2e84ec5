"""A stream together with its connection, which can break or go silent while the stream lives."""

import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import TypeAlias

from nakadipy.local.subscriptions.low_level import LowLevelStream
from nakadipy.local.subscriptions.streams import ServedStream, ServedStreamState
from nakadipy.local.subscriptions.subscription import StoredSubscription

_SOCKET_BUFFER_BYTES = 256 * 1024
_SHORTEST_WAIT_SECS = 0.001
_DEPRECATION = (
    "299 - nakadi - the Low-level API is deprecated and will be removed from a future release. "
    "Please consider migrating to the Subscriptions API."
)


class Hangup(Enum):
    """How a client has closed its connection."""

    FIN = auto()
    RESET = auto()


class OpenStream:
    """A stream together with its connection, as the thread that writes the response sees it.

    The client can leave, and a fault can cut or stall the connection, while the stream itself lives
    on in its subscription.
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
        self.is_lost = False
        """Whether the connection is gone, because the client has left or a fault has cut it."""
        self.hangup: Callable[[], Hangup | None] = lambda: None
        """Looks at the socket. The server sets it."""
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
            self.check_connection()
            if self.is_lost:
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
                self._changed.wait(min(timeout, self._stream.next_line_at() - now))
            return None if over and not lines else lines

    def is_over(self) -> bool:
        """Apply the timeouts that are due, and say whether the stream has ended."""
        with self._changed:
            self._advance()
            return self._stream.state is ServedStreamState.CLOSED

    def check_connection(self) -> None:
        """Let the stream's next writes fail if the client has left."""
        with self._changed:
            if hangup := self.hangup():
                self._lose(hangup)

    def reset(self) -> None:
        with self._changed:
            self._lose(Hangup.RESET)

    def cut(self) -> None:
        with self._changed:
            self.reset()
            self._stream.close_gracefully()
            self._advance()

    def finish(self, timeout: float) -> None:
        """Give up the connection, and keep the stream's clock running until it is over."""
        with self._changed:
            self.reset()
            while not self.is_over():
                due_in = self._stream.next_line_at() - time.monotonic()
                self._changed.wait(max(_SHORTEST_WAIT_SECS, min(timeout, due_in)))

    def _advance(self) -> None:
        if self._subscription.advance(time.monotonic()):
            self._changed.notify_all()

    def _lose(self, hangup: Hangup) -> None:
        if not self.is_lost:
            self.is_lost = True
            self.hangup = lambda: None
            self._on_disconnect(self)
            self._stream.lose_client(reset=hangup is Hangup.RESET)


class OpenLowLevelStream:
    """A low-level stream together with its connection, without which nothing of it remains."""

    is_lost = False

    def __init__(self, changed: threading.Condition, stream: LowLevelStream) -> None:
        self.headers = {"Warning": _DEPRECATION}
        self.hangup: Callable[[], Hangup | None] = lambda: None
        self._changed = changed
        self._stream = stream

    def next_lines(self, timeout: float) -> bytes | None:
        """Return the lines to write, as `OpenStream.next_lines` does."""
        with self._changed:
            if self.hangup():
                raise ConnectionAbortedError
            if self._stream.is_over:
                return None
            now = time.monotonic()
            lines = self._stream.take_lines(now)
            if not lines and not self._stream.is_over:
                self._changed.wait(min(timeout, self._stream.next_line_at() - now))
            return lines

    def is_over(self) -> bool:
        return False  # Nakadi waits for a slow reader, however long that takes

    def finish(self, timeout: float) -> None:
        pass


AnyOpenStream: TypeAlias = OpenStream | OpenLowLevelStream
