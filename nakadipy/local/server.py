"""The broker on a socket: HTTP/1.1, with a thread for each connection."""

import secrets
import socket
import socketserver
import threading
import zlib
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

import structlog

from nakadipy.local.bodies import read_body
from nakadipy.local.broker import Broker
from nakadipy.local.json_text import dumps
from nakadipy.local.open_stream import OpenStream
from nakadipy.local.problems import ProblemError
from nakadipy.local.routes import Answer, Request, Response, answer

_CHECK_SECS = 0.1
_IDLE_CONNECTION_SECS = 120
_GZIP_WINDOW_BITS = 31

log = structlog.get_logger("nakadipy.local")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, host: str, port: int, broker: Broker) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.broker = broker
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        super().__init__((host, port), _Exchange)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.discard(request)
        super().shutdown_request(request)

    def server_close(self) -> None:
        self.broker.close()
        with self._lock:
            for connection in self._connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        super().server_close()


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _IDLE_CONNECTION_SECS
    server: Server

    def handle(self) -> None:
        with suppress(OSError):  # the client has gone
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        flow_id = self.headers.get("X-Flow-Id", "")
        if not flow_id or not flow_id.isprintable():
            flow_id = secrets.token_hex(12)
        result = self._answer(flow_id)
        if isinstance(result, OpenStream):
            self._stream(result, flow_id)
        else:
            self._respond(result, flow_id)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def _answer(self, flow_id: str) -> Answer:
        body = None
        try:
            body = read_body(self.headers, self.rfile)
            stream_id = self.headers.get("X-Nakadi-StreamId")
            authorization = self.headers.get("Authorization", "")
            request = Request(self.command, self.path, body, flow_id, stream_id, authorization)
            return answer(self.server.broker, request)
        except ProblemError as error:
            problem = error
        except OSError:
            raise
        except Exception as error:
            log.error("the embedded Nakadi failed", error=repr(error), flow_id=flow_id)
            problem = ProblemError(500, "An internal error happened")
        self.close_connection |= body is None  # or the unread body would pass for a request
        return Response(problem.status, problem.body, {"Content-Type": problem.media_type})

    def _respond(self, response: Response, flow_id: str) -> None:
        body = b"" if response.body is None else dumps(response.body).encode()
        headers = {"Content-Type": "application/json"} if body else {}
        if response.status != HTTPStatus.NO_CONTENT:
            headers["Content-Length"] = str(len(body))
        self.wfile.write(
            self._head(response.status, flow_id, headers | {**response.headers}) + body
        )

    def _head(self, status: int, flow_id: str, headers: Mapping[str, str]) -> bytes:
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"X-Flow-Id: {flow_id}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        if self.close_connection:
            lines.append("Connection: close")
        return "\r\n".join([*lines, "", ""]).encode("latin-1")

    def _stream(self, stream: OpenStream, flow_id: str) -> None:
        self.close_connection = True
        headers = {
            "Content-Type": "application/x-json-stream",
            "X-Nakadi-StreamId": stream.id,
            "Transfer-Encoding": "chunked",
        }
        deflater = None
        if "gzip" in self.headers.get("Accept-Encoding", "").lower():
            headers["Content-Encoding"] = "gzip"
            deflater = zlib.compressobj(1, wbits=_GZIP_WINDOW_BITS)
        try:
            self._send(self._head(200, flow_id, headers), stream)
            while (lines := stream.next_lines(_CHECK_SECS)) is not None:
                if self._client_left():
                    return
                if lines and deflater:
                    lines = deflater.compress(lines) + deflater.flush(zlib.Z_SYNC_FLUSH)
                self._send(_chunk(lines), stream)
            self._send(_chunk(deflater.flush() if deflater else b"") + b"0\r\n\r\n", stream)
        finally:
            stream.disconnected()

    def _send(self, data: bytes, stream: OpenStream) -> None:
        """A client may pause for as long as its stream lives, but no longer."""
        self.connection.settimeout(10 * _CHECK_SECS)
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self.connection.send(unsent) :]
            except TimeoutError:
                if stream.is_cut or stream.is_over():
                    raise

    def _client_left(self) -> bool:
        self.connection.settimeout(0)
        try:
            return not self.connection.recv(1024)
        except BlockingIOError:
            return False


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""
