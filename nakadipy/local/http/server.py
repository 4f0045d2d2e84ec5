"""The broker on a socket: HTTP/1.1, with a thread for each connection."""

import secrets
import selectors
import socket
import socketserver
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from nakadipy.local.broker import Broker
from nakadipy.local.http.bodies import StreamBody, decode_body, read_body
from nakadipy.local.http.messages import Request, Response
from nakadipy.local.http.peers import Peer
from nakadipy.local.http.routes import Answer, answer
from nakadipy.local.json_text import dumps
from nakadipy.local.problems import ProblemError
from nakadipy.local.subscriptions.open_stream import AnyOpenStream

_CHECK_SECS = 0.1
_EXPIRY_SECS = 10
_DRAIN_SECS = 2
_FIRST_LINE_SECS = 0.01
"""The pause after a stream's headers, as in Nakadi. pyNakadi misses a line that comes with them."""
_IDLE_CONNECTION_SECS = 120
_AS_THE_CLIENTS_FAULT = {501: 405, 505: 400}  # an unknown method, an unknown version of HTTP


class Server(socketserver.ThreadingTCPServer):
    """Listens for a broker. It tracks its connections, so that closing it can end them all."""

    allow_reuse_address = True
    request_queue_size = 128
    timeout = 0

    def __init__(self, host: str, port: int, broker: Broker) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.broker = broker
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._stop_asked, self._stop_heard = socket.socketpair()
        super().__init__((host, port), _ApiRequestHandler)

    def serve(self) -> None:
        """Accept connections until `stop`, and expire old events now and then.

        `serve_forever` polls for its stop, which would delay the end of every test.
        """
        expired_at = time.monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(self, selectors.EVENT_READ)
            selector.register(self._stop_heard, selectors.EVENT_READ)
            while all(key.fileobj is self for key, _ in selector.select(_EXPIRY_SECS)):
                self.handle_request()
                if time.monotonic() >= expired_at + _EXPIRY_SECS:
                    self.broker.expire_events()
                    expired_at = time.monotonic()

    def stop(self) -> None:
        self._stop_asked.close()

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
        self._stop_asked.close()
        self._stop_heard.close()


class _ApiRequestHandler(BaseHTTPRequestHandler):
    """Serves the requests of one connection."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _IDLE_CONNECTION_SECS
    server: Server
    _body_is_read = False

    def handle(self) -> None:
        with suppress(OSError):  # the client has gone
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def parse_request(self) -> bool:
        if self.raw_requestline.isspace():  # type: ignore[attr-defined]
            self.close_connection = False  # RFC 9112, 2.2: blank lines may precede a request
            return False
        return super().parse_request()

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Refuse malformed HTTP with a 4xx and problem JSON.

        The inherited method answers in HTML, at times with a 5xx or without a status line.
        """
        status = _AS_THE_CLIENTS_FAULT.get(code, code)
        self.close_connection = True
        problem = ProblemError(status, message or HTTPStatus(status).phrase)
        self._respond(_refusal(problem), secrets.token_hex(12))
        self._drain()

    def do_GET(self) -> None:
        flow_id = self.headers.get("X-Flow-Id", "")
        if not flow_id or not flow_id.isprintable():
            flow_id = secrets.token_hex(12)
        result = self._answer(flow_id)
        if isinstance(result, Response):
            self._respond(result, flow_id)
        else:
            self._stream(result, flow_id)
        if not self._body_is_read:
            self._drain()

    do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_GET  # noqa: N815

    def _answer(self, flow_id: str) -> Answer:
        self._body_is_read = False
        try:
            raw = read_body(self.headers, self.rfile)
            self._body_is_read = True
            body = decode_body(self.command, self.headers, raw)
            request = Request(self.command, self.path, body, flow_id, self.headers)
            return answer(self.server.broker, request)
        except ProblemError as error:
            problem = error
        except RecursionError:
            problem = ProblemError(400, "The body is nested too deeply")
        except OSError:
            raise
        except Exception as error:
            _log_failure(error, flow_id)
            problem = ProblemError(500, "An internal error happened")
        if not self._body_is_read:  # the rest of the body would be taken for the next request
            self.close_connection = True
        return _refusal(problem)

    def _drain(self) -> None:
        """Discard what the client still sends, for a short while.

        Closing a socket with unread data resets the connection, and the client would miss the
        reply.
        """
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(_DRAIN_SECS)
        deadline = time.monotonic() + _DRAIN_SECS
        while time.monotonic() < deadline and self.connection.recv(1024 * 1024):
            pass

    def _respond(self, response: Response, flow_id: str) -> None:
        body = b"" if response.body is None else response.body
        body = body if isinstance(body, bytes) else dumps(body).encode()
        headers = {"Content-Type": "application/json"} if body else {}
        if response.status != HTTPStatus.NO_CONTENT:
            headers["Content-Length"] = str(len(body))
        head = self._head(response.status, flow_id, headers | {**response.headers})
        self.wfile.write(head if self.command == "HEAD" else head + body)

    def _head(self, status: int, flow_id: str, headers: Mapping[str, str]) -> bytes:
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"X-Flow-Id: {flow_id}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        if self.close_connection:
            lines.append("Connection: close")
        return "\r\n".join([*lines, "", ""]).encode("latin-1")

    def _stream(self, stream: AnyOpenStream, flow_id: str) -> None:
        headers = {
            "Content-Type": "application/x-json-stream",
            **stream.headers,
            "Transfer-Encoding": "chunked",
        }
        body = StreamBody(gzipped="gzip" in self.headers.get("Accept-Encoding", "").lower())
        if body.gzipped:
            headers["Content-Encoding"] = "gzip"
        self.connection.settimeout(10 * _CHECK_SECS)
        with closing(Peer(self.connection)) as peer:
            stream.hangup = peer.hangup
            try:
                self._send(self._head(200, flow_id, headers), stream)
                time.sleep(_FIRST_LINE_SECS)
                while (lines := stream.next_lines(_CHECK_SECS)) is not None:
                    self._send(body.chunk(lines), stream)
                self._send(body.end(), stream)
            except BaseException:
                peer.cut()  # now, because the stream may outlive its connection by a minute
                raise
            finally:
                stream.finish(_CHECK_SECS)
        self.connection.settimeout(self.timeout)

    def _send(self, data: bytes, stream: AnyOpenStream) -> None:
        """Send all of `data`. A client that does not read is waited for while its stream lives."""
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self.connection.send(unsent) :]
            except TimeoutError:
                if stream.is_lost or stream.is_over():
                    raise


def _refusal(problem: ProblemError) -> Response:
    return Response(problem.status, problem.body, {"Content-Type": problem.media_type})


def _log_failure(error: Exception, flow_id: str) -> None:
    # Imported late, as structlog would double the time that a start takes.
    from nakadipy.support.logs import Logger

    log = Logger("nakadipy.local")
    log.error("the embedded Nakadi failed", error=repr(error), flow_id=flow_id)
