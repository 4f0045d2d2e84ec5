"""A fresh HTTP server on loopback for each case, whose replies need not be valid HTTP."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer


@contextmanager
def replying(reply_to: Callable[[str], bytes]) -> Iterator[str]:
    """Yields the server's URL. `reply_to` gets a request's path, and gives all that is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(ConnectionError):  # a client may hang up on a bad reply
                self.wfile.write(reply_to(self.path))

        def do_POST(self) -> None:
            self.do_GET()

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.001,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def response(status: int, body: bytes, *headers: bytes) -> bytes:
    """A response whose body ends with the connection."""
    return b"\r\n".join([b"HTTP/1.1 %d Fuzzed" % status, b"Connection: close", *headers, b"", body])


def quoting(text: bytes) -> list[bytes]:
    """Responses that have the text in each part which an HTTP library's error may quote."""
    return [
        text + b"\r\n\r\n",
        b"HTTP/" + text + b" 200 OK\r\n\r\n",
        response(200, text + b"\r\n", b"Transfer-Encoding: chunked"),
        response(200, b"{}", b"Content-Length: " + text),
        response(200, text, b"Content-Encoding: gzip"),
        response(200, text),
        response(502, b"<html>" + text),
    ]
