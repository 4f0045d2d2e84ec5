"""Reaches the socket behind a response, for what requests does not offer: a timeout for the body
that differs from the one for the headers, ending a wait at once, and reading many chunks in a call.
"""

import functools
import http.client
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse

from nakadipy.connector.stream.framing import dechunk

# urllib3 drops a connection that comes back to a full pool, so its next user pays for a handshake.
# Each of a subscription's 100 partitions can have a stream and a commit open. None opens unasked.
_POOL_SIZE = 256


class _Response(http.client.HTTPResponse):
    _pieces: Iterator[bytes] | None = None

    def read1(self, n: int = -1) -> bytes:
        """All that has arrived. The original stops at the end of a chunk, so after each batch."""
        if not self.chunked or self.isclosed() or n == 0:
            return super().read1(n)
        if self._pieces is None:
            self._pieces = dechunk(iter(functools.partial(self.fp.read1, n), b""))
        try:
            return next(self._pieces, b"")
        except ValueError:
            raise http.client.IncompleteRead(b"") from None


class SocketKeepingAdapter(HTTPAdapter):
    """Serves one host, with one set of proxies and certificates."""

    def __init__(self) -> None:
        super().__init__(pool_maxsize=_POOL_SIZE)
        self._lock = threading.Lock()
        self._connections: weakref.WeakSet[Any] = weakref.WeakSet()
        self._pool: Any = None
        self._pool_closed = threading.Event()
        self._last_target: tuple[str | None, str] = (None, "")

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self._pool is None:
                self._pool = pool = super().get_connection_with_tls_context(*args, **kwargs)
                self._pool_closed = threading.Event()
                pool.ConnectionCls = self._keeping(pool.ConnectionCls)
            return self._pool

    def request_url(self, request: PreparedRequest, proxies: Any) -> str:
        url, target = self._last_target
        if url != request.url:
            target = super().request_url(request, proxies)
            self._last_target = request.url, target
        return target

    def build_response(self, req: PreparedRequest, resp: Any) -> Response:
        # The original copies the headers and looks for cookies and a charset, for every commit.
        response = Response()
        response.status_code, response.headers, response.raw = resp.status, resp.headers, resp
        response.request = req
        return response

    def close(self) -> None:
        with self._lock:
            connections, pool, self._pool = list(self._connections), self._pool, None
            self._pool_closed.set()
            super().close()
        for connection in connections:
            _end_reads(connection.kept_socket)
        # Left to itself, urllib3 closes a pool's idle connections only when it is collected.
        if pool is not None:
            pool.close()

    def _keeping(self, connection_class: Any) -> Any:
        lock, connections, closed = self._lock, self._connections, self._pool_closed

        class Connection(connection_class):  # type: ignore[misc]
            kept_socket = None
            response_class = _Response
            gathered: list[bytes] | None = None

            def request(self, *args: Any, **kwargs: Any) -> None:
                # The original sends headers and body apart, which costs a commit a second packet.
                parts: list[bytes] = []
                self.gathered = parts
                try:
                    super().request(*args, **kwargs)
                finally:
                    self.gathered = None
                self.send(b"".join(parts))

            def send(self, data: bytes) -> None:
                if self.gathered is None:
                    super().send(data)
                else:
                    self.gathered.append(data)

            def getresponse(self) -> Any:
                # `sock` is cleared when the server says that it will close after this response.
                self.kept_socket = self.sock
                with lock:
                    connections.add(self)
                if closed.is_set():  # while this request was on its way, so `close` missed it
                    _end_reads(self.kept_socket)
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
