"""A server on a real socket that does what a test tells it to, down to the byte."""

import itertools
import json
import select
import socket
import socketserver
import struct
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from tests.helpers.waiting import wait_until

SUBSCRIPTION = "5a1b2c3d-0000-4000-8000-000000000001"


def cursor(offset, partition="0"):
    return {
        "partition": partition,
        "offset": str(offset),
        "event_type": "orders",
        "cursor_token": f"token-{offset}",
    }


def line(offset, events=None, *, partition="0", note=None):
    """A batch, by default of the one event {"n": offset}. No events make a keep-alive."""
    fields = {"cursor": cursor(offset, partition)}
    if events is None or events:
        fields["events"] = events or [{"n": offset}]
    if note:
        fields["info"] = {"debug": note}
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def reply(status, body=b"", **headers):
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda exchange: exchange.write(
        exchange.head(status, {"Content-Length": len(body)} | headers) + body
    )


def problem(status, detail="no", **headers):
    return reply(status, {"title": "Problem", "status": status, "detail": detail}, **headers)


def stream(*steps, gzip=False):
    """Bytes are sent as a chunk each, and functions are called. Then the stream stays open."""

    def script(exchange):
        exchange.write(exchange.stream_head(gzip=gzip))
        for step in steps:
            exchange.send_chunk(step) if isinstance(step, bytes) else step(exchange)
            if step is end:  # the client may already be sending its next request this way
                return
        hang(exchange)

    return script


def end(exchange):
    exchange.write(b"0\r\n\r\n")
    exchange.deflater = None


def cut(exchange):
    raise ConnectionAbortedError


def reset(exchange):
    exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    exchange.rfile.close()
    exchange.connection.close()
    raise ConnectionAbortedError


def hang(exchange):
    """Say nothing until the client hangs up."""
    select.select([exchange.connection], [], [])
    raise ConnectionAbortedError


def drip(data, send=None, every=0.1):
    """Sends `data` again and again until the client hangs up, by default as a chunk."""

    def script(exchange):
        while not exchange.server.closing:
            (send or type(exchange).send_chunk)(exchange, data)
            time.sleep(every)

    return script


def drip_after(head, byte=b"x"):
    """A reply that begins with `head`, and never ends."""

    def script(exchange):
        exchange.write(head)
        drip(byte, type(exchange).write)(exchange)

    return script


def flood(exchange):
    for offset in itertools.count():
        exchange.send_chunk(line(offset))


def until(condition):
    return lambda exchange: wait_until(lambda: condition() or exchange.server.closing)


def pause(seconds):
    """For scenarios in which the server's own timing is the point."""
    return lambda exchange: time.sleep(seconds)


@dataclass
class Request:
    method: str
    target: str
    headers: object
    body: object
    at: float

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def cursors(self):
        stream_id = self.headers["X-Nakadi-StreamId"]
        return [(stream_id, item["offset"]) for item in self.body["items"]]


class Script:
    """Answers for one kind of request: those given, in order, and then the default."""

    def __init__(self, default):
        self.default = default
        self.requests = []
        self._queued = []
        self._lock = threading.Lock()

    def answer(self, *scripts, then=None):
        self._queued += scripts
        self.default = then or self.default

    def take(self, request):
        with self._lock:
            self.requests.append(request)
            return self._queued.pop(0) if self._queued else self.default

    def wait_for(self, count):
        wait_until(lambda: len(self.requests) >= count, progress=self.requests.__len__)

    def reach(self, count):
        return until(lambda: len(self.requests) >= count)


class ScriptedNakadi(socketserver.ThreadingTCPServer):
    request_queue_size = 256

    def __init__(self, tls=None, listening=True):
        super().__init__(("127.0.0.1", 0), _Exchange, bind_and_activate=False)
        self.server_bind()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.tls = tls
        self.streams = Script(stream())
        self.commits = Script(reply(204))
        self.others = Script(problem(503))
        self.definitions = self.others  # the `start` fixture gives them a script of their own
        self.stream_ids = (f"stream-{number}" for number in range(1, 10**6))
        self.accepted = 0
        self.open_sockets = set()
        self.closing = False
        self.lock = threading.Lock()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        if listening:
            self.listen()

    def listen(self):
        self.server_activate()
        self._thread.start()

    @property
    def committed(self):
        """Every cursor that was sent, accepted or not, as (stream id, offset)."""
        return [pair for request in self.commits.requests for pair in request.cursors]

    @property
    def reached(self):
        """The last cursor sent for each stream and partition, however commits were coalesced."""
        last = {}
        for request in self.commits.requests:
            for item, pair in zip(request.body["items"], request.cursors, strict=True):
                last[pair[0], item["partition"]] = pair
        return list(last.values())

    def wait_for_commit(self, offset, stream_id="stream-1"):
        wanted = stream_id, str(offset)
        wait_until(lambda: wanted in self.committed, progress=self.commits.requests.__len__)

    def get_request(self):
        connection, address = super().get_request()
        if self.tls:
            connection = self.tls.wrap_socket(connection, server_side=True)
        self.accepted += 1
        self.open_sockets.add(connection)
        return connection, address

    def shutdown_request(self, request):
        super().shutdown_request(request)
        self.open_sockets.discard(request)

    def __exit__(self, *_):
        self.closing = True
        if self._thread.is_alive():
            self.shutdown()
        for connection in self.open_sockets.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.server_close()


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    deflater = None

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        body = self.wire_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = zlib.decompress(body, wbits=31)
        # As sent: the base class tidies a doubled slash away.
        target = self.requestline.split()[1]
        self.asked = Request(
            self.command, target, self.headers, json.loads(body or "null"), time.monotonic()
        )
        scripts = {"events": self.server.streams} if "/subscriptions/" in target else {}
        if self.command == "POST":
            scripts["cursors"] = self.server.commits
        parent, _, resource = urlsplit(target).path.rpartition("/")
        if self.command == "GET" and parent.endswith("/subscriptions"):
            scripts[resource] = self.server.definitions
        scripts.get(resource, self.server.others).take(self.asked)(self)

    do_CONNECT = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def write(self, data):
        self.connection.sendall(data)

    def head(self, status, headers):
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {status} Scripted\r\n{fields}\r\n".encode()

    def stream_head(self, *, gzip=False, chunked=True):
        with self.server.lock:
            headers = {"X-Nakadi-StreamId": next(self.server.stream_ids)}
        headers |= {"Transfer-Encoding": "chunked"} if chunked else {"Connection": "close"}
        if gzip:
            headers["Content-Encoding"] = "gzip"
            self.deflater = zlib.compressobj(1, wbits=31)
        return self.head(200, headers)

    def send_chunk(self, data):
        if self.deflater:
            data = self.deflater.compress(data) + self.deflater.flush(zlib.Z_SYNC_FLUSH)
        self.write(chunk(data))
