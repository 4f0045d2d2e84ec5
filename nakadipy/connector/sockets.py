"""Reaches the socket behind a response, for the two things that requests does not offer:
a timeout for the body that differs from the one for the headers, and ending a wait at once.
"""

import socket
import threading
import weakref
from contextlib import suppress
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse


class SocketKeepingAdapter(HTTPAdapter):
    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._connections: weakref.WeakSet[Any] = weakref.WeakSet()
        self._pools: weakref.WeakSet[Any] = weakref.WeakSet()

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        with self._lock:
            if pool not in self._pools:
                self._pools.add(pool)
                pool.ConnectionCls = self._keeping(pool.ConnectionCls)
        return pool

    def close(self) -> None:
        with self._lock:
            connections, pools = list(self._connections), list(self._pools)
        for connection in connections:
            _end_reads(connection.kept_socket)
        # Left to itself, urllib3 closes a pool's idle connections only when it is collected.
        for pool in pools:
            pool.close()
        super().close()

    def _keeping(self, connection_class: Any) -> Any:
        lock, connections = self._lock, self._connections

        class Connection(connection_class):  # type: ignore[misc]
            kept_socket = None

            def getresponse(self) -> Any:
                # `sock` is cleared when the server says that it will close after this response.
                self.kept_socket = self.sock
                with lock:
                    connections.add(self)
                return super().getresponse()

        Connection.__name__ = connection_class.__name__
        return Connection


def set_read_timeout(response: BaseHTTPResponse, seconds: float) -> None:
    if (kept := _socket_of(response)) is not None:
        with suppress(OSError):
            kept.settimeout(seconds)


def interrupt(response: BaseHTTPResponse) -> None:
    """Wake a thread that is blocked reading the response."""
    _end_reads(_socket_of(response))


def _socket_of(response: BaseHTTPResponse) -> Any:
    # None once the connection is back in its pool, where it may be serving another request.
    return getattr(response.connection, "kept_socket", None)


def _end_reads(kept: Any) -> None:
    # Beneath TLS, unlike urllib3's `shutdown()`. That one drops the TLS layer from under a reader,
    # and does not work inside an HTTPS proxy's tunnel, whose outer socket is `kept.socket`.
    if kept is not None:
        with suppress(OSError):
            socket.socket.shutdown(getattr(kept, "socket", kept), socket.SHUT_RD)
