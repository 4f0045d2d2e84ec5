"""A fresh broker on loopback for each case, so that a finding needs no earlier case."""

import io
import socket
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import structlog

from nakadipy.local import LocalNakadi

TIMEOUT_SECS = 10


@contextmanager
def watched_broker() -> Iterator[LocalNakadi]:
    """A broker with the event type `e`. The case fails if it logs or prints anything."""
    with structlog.testing.capture_logs() as logs, redirect_stderr(io.StringIO()) as printed:
        try:
            with LocalNakadi() as nakadi:
                nakadi.create_event_type("e")
                yield nakadi
        finally:
            assert not logs, logs
            assert not printed.getvalue(), printed.getvalue()


def port_of(nakadi: LocalNakadi) -> int:
    return int(nakadi.url.rpartition(":")[2])


def exchange(nakadi: LocalNakadi, wire: bytes) -> bytes:
    """All that the broker says to a client that sends this and no more."""
    with socket.create_connection(("127.0.0.1", port_of(nakadi)), TIMEOUT_SECS) as connection:
        connection.sendall(wire)
        connection.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: connection.recv(65536), b""))
