"""Whether the client of a stream is still there."""

import socket
from contextlib import suppress

from nakadipy.local.subscriptions.open_stream import Hangup


class Peer:
    """The client's end of a connection, as far as the broker's own socket tells of it."""

    def __init__(self, connection: socket.socket) -> None:
        # A duplicate, so that a look never blocks, whatever timeout the writing thread has set.
        self._socket = connection.dup()
        self._socket.setblocking(False)

    def hangup(self) -> Hangup | None:
        """Return how the client has left, or None if it has not."""
        try:
            return None if self._socket.recv(1024) else Hangup.FIN
        except BlockingIOError:
            return None
        except OSError:
            return Hangup.RESET

    def cut(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
