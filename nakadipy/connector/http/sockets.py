"""Reaches the sockets beneath requests, for what it does not offer.

That is a deadline for a whole exchange (its timeout starts again with every byte, so a server that
drips bytes never meets it), ending a wait from another thread, reading many chunks in one call, and
keeping a forked child away from its parent's connections.
"""

import functools
import http.client
import io
import math
import os
import socket
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import DEFAULT_POOLSIZE, HTTPAdapter
from urllib3 import BaseHTTPResponse

from nakadipy.connector.stream.framing import dechunk
from nakadipy.service.abandonable import AbandonableCall
from nakadipy.service.deadlines import POLL_SECS, is_in_scope, raise_if_stopped

# urllib3 drops a connection that comes back to a full pool, so its next user pays for a handshake.
# Each of a subscription's 100 partitions can have a stream and a commit open. None opens unasked.
_POOL_SIZE = 256
# Up to this size, a request fits into the socket's buffer, so that sending it does not block.
_BUFFERED_BYTES = 16 * 1024
_LAST_LOOK_SECS = 0.001
_DISCARD_BYTES = 256 * 1024
_MOST_DISCARDS = 256

_adapters: "weakref.WeakSet[SocketKeepingAdapter]" = weakref.WeakSet()
_held: "weakref.WeakSet[HeldConnection]" = weakref.WeakSet()


class _CurrentRequest(threading.local):
    """The request that this thread is making. urllib3 passes nothing of ours to a connection."""

    deadline = math.inf


_current = _CurrentRequest()


class _DeadlineReader(io.RawIOBase):
    """Reads one response until `deadline`, in short waits between which it looks for a stop."""

    def __init__(self, sock: Any, file: Any) -> None:
        self._wait_secs: float = sock.gettimeout()
        self.deadline = min(_current.deadline, time.monotonic() + self._wait_secs)
        self.is_overdue = self.is_interrupted = False
        self._sock = sock
        # It keeps the socket open. It is not read, because it refuses to go on after a timeout.
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (self.is_overdue or self.is_interrupted):
            raise_if_stopped()
            secs_left = self.deadline - time.monotonic()
            # It gets one last look: the answer may have come while this process was suspended.
            self.is_overdue = secs_left <= 0
            wait_secs = min(max(secs_left, _LAST_LOOK_SECS), POLL_SECS)
            if wait_secs != self._wait_secs:  # setting it is a system call
                self._wait_secs = wait_secs
                self._sock.settimeout(wait_secs)
            try:
                return self._sock.recv_into(buffer)  # type: ignore[no-any-return]
            except TimeoutError:
                continue
        raise TimeoutError("timed out")

    def close(self) -> None:
        self._file.close()
        super().close()


class _Response(http.client.HTTPResponse):
    _pieces: Iterator[bytes] | None = None

    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.reader = _DeadlineReader(sock, self.fp)
        self.fp = io.BufferedReader(self.reader)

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
    """An adapter that knows its connections' sockets.

    It serves one host, with one set of proxies and certificates.
    """

    def __init__(self) -> None:
        super().__init__(pool_maxsize=_POOL_SIZE)
        self._lock = threading.Lock()
        self._connections: weakref.WeakSet[Any] = weakref.WeakSet()
        self._pool: Any = None
        self._pool_closed = threading.Event()
        self._last_target: tuple[str | None, str] = (None, "")
        _adapters.add(self)

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        _current.deadline = time.monotonic() + kwargs["timeout"]
        return super().send(request, *args, **kwargs)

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
            _shut_down(connection.kept_socket, socket.SHUT_RD)
        # Left to itself, urllib3 closes a pool's idle connections only when it is collected.
        if pool is not None:
            pool.close()

    def disown_connections(self) -> None:
        """In a forked child: close the copies of the parent's sockets, and start with no pool.

        A copy would keep the parent's stream open at Nakadi after the parent has closed it, and a
        request on one would be mixed up with the parent's.
        """
        for connection in list(self._connections):
            with suppress(OSError):
                os.close(socket.socket.detach(_beneath_tunnel(connection.kept_socket)))
        self._lock, self._connections, self._pool = threading.Lock(), weakref.WeakSet(), None
        self.init_poolmanager(DEFAULT_POOLSIZE, _POOL_SIZE)
        self.proxy_manager = {}

    def _keeping(self, connection_class: Any) -> Any:
        lock, connections, closed = self._lock, self._connections, self._pool_closed

        class Connection(connection_class):  # type: ignore[misc]
            kept_socket = None
            reader: _DeadlineReader | None = None
            gathered: list[bytes] | None = None

            def response_class(self, *args: Any, **kwargs: Any) -> _Response:
                response = _Response(*args, **kwargs)
                self.reader = response.reader
                return response

            def connect(self) -> None:
                _interruptibly(self, super().connect)

            def _tunnel(self) -> None:
                super()._tunnel()
                # Reading the proxy's reply has left a short timeout, and the TLS handshake is next.
                self.sock.settimeout(self.timeout)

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
                if self.gathered is not None:
                    self.gathered.append(data)
                elif len(data) > _BUFFERED_BYTES:
                    _interruptibly(self, functools.partial(super().send, data))
                else:
                    super().send(data)

            def getresponse(self) -> Any:
                # `sock` is cleared when the server says that it will close after this response.
                self.kept_socket = self.sock
                with lock:
                    connections.add(self)
                if closed.is_set():  # while this request was on its way, so `close` missed it
                    _shut_down(self.kept_socket, socket.SHUT_RD)
                return super().getresponse()

        Connection.__name__ = connection_class.__name__
        return Connection


def set_deadline(response: BaseHTTPResponse, seconds: float) -> None:
    """Let reads of the response go on for that long from now."""
    if (reader := getattr(response.connection, "reader", None)) is not None:
        reader.deadline = time.monotonic() + seconds
        reader.is_overdue &= seconds <= 0


class HeldConnection:
    """Keeps a response's connection open until `close`, even after its reading has failed.

    urllib3 closes a connection as soon as a read of it fails, and an interrupted read does. Nakadi
    would take that for the client's leaving, and refuse the commits that are still to come.
    """

    def __init__(self, response: BaseHTTPResponse) -> None:
        self._copy: socket.socket | None = None
        if (sock := _socket_of(response)) is not None:
            with suppress(OSError):
                self._copy = socket.socket(fileno=socket.dup(_beneath_tunnel(sock).fileno()))
            _held.add(self)

    def end_with_reset(self, resets: bool) -> None:
        """Choose how the connection ends, also if the process is killed.

        After a reset the server's next write fails. After an orderly close only the second does.
        """
        if self._copy is not None:
            linger = struct.pack("hh" if sys.platform == "win32" else "ii", resets, 0)
            with suppress(OSError):
                self._copy.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def has_unread_bytes(self) -> bool:
        return bool(self._receive(1, socket.MSG_PEEK))

    def discard_unread_bytes(self) -> None:
        """Drop what has arrived unread, which would turn an orderly close into a reset."""
        for _ in range(_MOST_DISCARDS):
            if not self._receive(_DISCARD_BYTES):
                return

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()

    def _receive(self, size: int, flags: int = 0) -> bytes:
        if self._copy is not None:
            with suppress(OSError):
                self._copy.setblocking(False)
                return self._copy.recv(size, flags)
        return b""


def interrupt(response: BaseHTTPResponse) -> None:
    """End a thread's wait for the response, without a sign to the server."""
    if (reader := getattr(response.connection, "reader", None)) is not None:
        reader.is_interrupted = True
    # This spares the rest of a short wait. But TLS would answer it with an alert, and other systems
    # would reset the connection when more arrives.
    if sys.platform == "linux" and type(sock := _socket_of(response)) is socket.socket:
        _shut_down(sock, socket.SHUT_RD)


def hang_up(response: BaseHTTPResponse) -> None:
    """End an unfinished response's connection, even if another process has a copy of the socket."""
    _shut_down(_socket_of(response), socket.SHUT_RDWR)


def _interruptibly(connection: Any, step: Callable[[], None]) -> None:
    """Connect or send so that a stop and the timeout end the wait, even in a name look-up."""
    if not is_in_scope():
        step()
        return
    abandoned = threading.Event()

    def run() -> None:
        try:
            step()
        finally:
            if abandoned.is_set():
                connection.close()

    def check() -> None:
        raise_if_stopped()
        if time.monotonic() > _current.deadline:
            raise TimeoutError("timed out")

    try:
        AbandonableCall(run).result(check, POLL_SECS)
    except BaseException:
        abandoned.set()
        _shut_down(connection.sock, socket.SHUT_RDWR)
        raise


def _socket_of(response: BaseHTTPResponse) -> Any:
    # None once the connection is back in its pool, where it may be serving another request.
    return getattr(response.connection, "kept_socket", None)


def _beneath_tunnel(sock: Any) -> socket.socket:
    """Inside an HTTPS proxy's tunnel, urllib3 has a wrapper in place of the socket."""
    return getattr(sock, "socket", sock)  # type: ignore[no-any-return]


def _shut_down(sock: Any, how: int) -> None:
    # Beneath TLS, unlike urllib3's `shutdown()`. That one drops the TLS layer from under a reader,
    # and does not work inside a tunnel.
    if sock is not None:
        with suppress(OSError):
            socket.socket.shutdown(_beneath_tunnel(sock), how)


def _disown_all_connections() -> None:
    for held in list(_held):
        held.close()
    for adapter in list(_adapters):
        adapter.disown_connections()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all_connections)
