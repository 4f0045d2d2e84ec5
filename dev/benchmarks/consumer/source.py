"""The load source: just enough Nakadi to stream a tape as fast as it is committed."""

import functools
import json
import socket
import socketserver
import ssl
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from urllib.parse import parse_qsl, urlsplit

from dev.benchmarks.consumer import tape

_BYTES_PER_WRITE = 256 * 1024
_TRICKLE_SECS = 0.002
_KEEP_ALIVE_SECS = 30


@dataclass(frozen=True)
class Load:
    """The kind of stream that the source is to serve, and how long it takes over a commit."""

    batch_limit: int = 100
    partitions: int = 8
    commit_secs: float = 0.005
    gzip: bool = False
    tls: bool = False
    pace: str = "backlog"
    """Or `trickle`, single events that carry the time of their sending, or `idle`."""

    @property
    def max_uncommitted(self) -> int:
        return 20_000 if self.batch_limit >= 1000 else 10_000


@dataclass(frozen=True)
class Address:
    """Where a contender finds the subscription that serves a `Load`."""

    url: str
    subscription_id: str
    ca_file: str


class _Stream:
    """Batch number n goes to partition n modulo their count."""

    def __init__(self, load: Load, played: tape.Tape, max_uncommitted: int) -> None:
        self._load = load
        self._tape = played
        self._room = max_uncommitted // load.batch_limit
        self._sent = 0
        self._committed = [0] * load.partitions
        self._changed = threading.Condition()

    def next_bytes(self) -> memoryview:
        most = max(1, _BYTES_PER_WRITE // (self._load.batch_limit * tape.EVENT_BYTES))
        with self._changed:
            if not self._changed.wait_for(self._free, timeout=300):
                raise TimeoutError
            start = self._sent % self._tape.batches
            end = min(start + min(most, self._free()), self._tape.batches)
            self._sent += end - start
        return self._tape.play(start, end)

    def commit(self, cursor_tokens: list[str]) -> None:
        with self._changed:
            for cursor_token in cursor_tokens:
                last = self._sent - 1
                number = last - (last - tape.index_of(cursor_token)) % self._tape.batches
                rounds, partition = divmod(number, self._load.partitions)
                self._committed[partition] = max(self._committed[partition], rounds + 1)
            self._changed.notify()

    def _free(self) -> int:
        return self._room - self._sent + sum(self._committed)


_loads: dict[str, Load] = {}
_streams: dict[str, _Stream] = {}
_tape = functools.lru_cache(maxsize=8)(tape.Tape)


class _Requests(socketserver.StreamRequestHandler):
    """Parsed by hand, because `http.server` would add a tenth of a millisecond to each commit."""

    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):
            while request := self.rfile.readline().decode():
                fields = (text.decode().lower().partition(":") for text in iter(self._header, b""))
                headers = {name: value.strip() for name, _, value in fields}
                target = urlsplit(request.split()[1])
                _, kind, subscription_id, resource = [*target.path.split("/"), "", ""][:4]
                if resource == "events":
                    self._stream(_loads[subscription_id], dict(parse_qsl(target.query)))
                elif resource == "cursors" and request.startswith("POST"):
                    self._commit(_loads[subscription_id], headers)
                else:
                    body = json.dumps(_described(kind, subscription_id, resource)).encode()
                    self.wfile.write(
                        b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
                    )

    def _header(self) -> bytes:
        return self.rfile.readline().strip()

    def _commit(self, load: Load, headers: dict[str, str]) -> None:
        body = self.rfile.read(int(headers["content-length"]))
        if load.commit_secs:
            time.sleep(load.commit_secs)
        # The answer goes first, or it would wait for the batches that the commit lets through.
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        if stream := _streams.get(headers["x-nakadi-streamid"]):
            stream.commit([cursor["cursor_token"] for cursor in json.loads(body)["items"]])

    def _stream(self, load: Load, query: dict[str, str]) -> None:
        stream_id = str(uuid.uuid4())
        played = _tape(load.batch_limit, load.partitions, gzip=load.gzip)
        coding = "Content-Encoding: gzip\r\n" * load.gzip
        self.wfile.write(
            f"HTTP/1.1 200 OK\r\nX-Nakadi-StreamId: {stream_id}\r\n{coding}"
            "Content-Type: application/x-json-stream\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
        )
        time.sleep(0.05)  # pyNakadi loses a batch that arrives along with the headers
        if load.pace != "backlog":
            self._drip(load)
        max_uncommitted = int(query["max_uncommitted_events"])
        stream = _streams[stream_id] = _Stream(load, played, max_uncommitted)
        self.wfile.write((played.prelude + stream.next_bytes())[2:])
        while True:
            self.wfile.write(stream.next_bytes())

    def _drip(self, load: Load) -> None:
        self.wfile.write(tape.chunked(tape.line(0, 1, []))[2:])
        for index in range(10**9):
            events = []
            if load.pace == "trickle":
                time.sleep(_TRICKLE_SECS)
                padding = b"x" * (tape.EVENT_BYTES - 40)
                events = [b'{"remark":"%b","sent":%d}' % (padding, time.monotonic_ns())]
            elif index % load.partitions == 0:
                time.sleep(_KEEP_ALIVE_SECS)
            self.wfile.write(tape.chunked(tape.line(index, load.partitions, events)))


def _described(kind: str, name: str, resource: str) -> object:
    """What a client or bridge asks as it begins to stream, and empty statistics and cursors."""
    if kind == "subscriptions" and not name:
        return {"items": [_described(kind, each, "") for each in list(_loads)]}
    if kind == "subscriptions":
        described = {"id": name, "owning_application": "bench", "event_types": [tape.EVENT_TYPE]}
        return {"items": []} if resource else described
    if resource:
        return [{"partition": "0", "oldest_available_offset": "", "newest_available_offset": ""}]
    return {"name": name, "schema": {"schema": "{}"}, "partition_key_fields": ["order_number"]}


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), _Requests)
        self._tls = tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def get_request(self) -> tuple[socket.socket, object]:
        plain, peer = super().get_request()
        return self._tls.wrap_socket(plain, server_side=True) if self._tls else plain, peer


def serve(parent: Connection) -> None:
    """Answer each `Load` from the pipe with an `Address`, until the pipe is closed."""
    import trustme  # not at the top, where it would count towards each contender's memory

    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    plain, secure = _Server(None), _Server(context)
    with authority.cert_pem.tempfile() as ca_file, suppress(EOFError, KeyboardInterrupt):
        while True:
            load = _loads[subscription_id := str(uuid.uuid4())] = parent.recv()
            _tape(load.batch_limit, load.partitions, gzip=load.gzip)
            parent.send(Address((secure if load.tls else plain).url, subscription_id, ca_file))
