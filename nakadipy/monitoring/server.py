"""`/metrics`, `/health/live` and `/health/ready`, for the clients that share a port."""

import dataclasses
import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from prometheus_client import REGISTRY
from prometheus_client.core import Metric
from prometheus_client.exposition import choose_encoder

from nakadipy.errors import SettingsError
from nakadipy.monitoring.collector import PREFIX, Collector, subscription_id_of
from nakadipy.monitoring.health import Health
from nakadipy.support.clock import LogThrottle
from nakadipy.support.logs import Logger

_PROBES = {"/health/live": "live", "/health/ready": "ready"}
_REQUEST_TIMEOUT_SECS = 10

log = Logger()


class Probed(NamedTuple):
    """A service or process, whose health counts towards a probe's verdict."""

    name: str
    subscription_id: str | None
    health: Health


class MonitoringServer(socketserver.ThreadingTCPServer):
    """An HTTP server for scrapes and probes, which serves on a thread from its creation."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, collector: Collector) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.collector = collector
        self._warning = LogThrottle()
        try:
            super().__init__((host, port), _Exchange)
        except OSError as error:
            raise SettingsError(
                [
                    f"cannot serve metrics on {host} port {port}: {error.strerror}. "
                    "Change NAKADION_METRICS_PORT or NAKADION_METRICS_HOST"
                ]
            ) from None
        self._thread = threading.Thread(
            target=self.serve_forever, args=(0.2,), name="nakadipy-monitoring", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self.shutdown()
        self._thread.join()
        self.server_close()

    def collect(self) -> Iterator[Metric]:
        return all_metrics(self.collector, self._warning)

    def probed(self) -> list[Probed]:
        clients = self.collector.clients().items()
        return [Probed(name, subscription_id_of(it), it.health()) for name, it in clients]


def all_metrics(collector: Collector, warning: LogThrottle) -> Iterator[Metric]:
    """Yield the clients' metrics, and then those of Prometheus's default registry."""
    yield from collector.collect()
    try:
        yield from (each for each in REGISTRY.collect() if not each.name.startswith(PREFIX))
    except Exception as error:
        if warning.due():
            log.warning("a collector in the default registry failed", error=repr(error))


class _Exchange(BaseHTTPRequestHandler):
    timeout = _REQUEST_TIMEOUT_SECS
    server: MonitoringServer

    def handle(self) -> None:
        with suppress(OSError):  # the prober has gone
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].rstrip("/")
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._respond(200, encode(self.server), content_type)
        elif path in _PROBES:
            self._probe(_PROBES[path])
        else:
            self._respond(404, b"Try /metrics, /health/live or /health/ready\n", "text/plain")

    do_HEAD = do_GET  # noqa: N815

    def _probe(self, verdict: str) -> None:
        clients = [
            {"name": name, "subscription_id": subscription_id} | dataclasses.asdict(health)
            for name, subscription_id, health in self.server.probed()
        ]
        body: dict[str, Any] = {
            key: all(client[key] for client in clients) for key in ("live", "ready", "consuming")
        }
        body["ready"] &= bool(clients)
        text = json.dumps(body | {"clients": clients}) + "\n"
        self._respond(200 if body[verdict] else 503, text.encode(), "application/json")

    def _respond(self, status: int, body: bytes, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
