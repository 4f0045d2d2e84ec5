"""One Kafka broker in a process of its own."""

import atexit
import base64
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from dev import maven

_START_SECS = 120
_API_VERSIONS = 18
# The wrapper ends the broker when this process's end of the pipe closes, however that comes about.
# It passes on the signals that are written to the pipe, so that it is never frozen itself.
WATCHED = """
import os, subprocess, sys, threading
broker = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
def watch():
    while number := os.read(0, 1):
        broker.send_signal(number[0])
    broker.kill()
threading.Thread(target=watch, daemon=True).start()
sys.exit(broker.wait())
"""


class Host(NamedTuple):
    """Where a process runs: its IP address, and what to put before a command to run it there."""

    ip: str
    prefix: tuple[str, ...] = ()


LOOPBACK = Host("127.0.0.1")


class Broker:
    """A Kafka broker in KRaft mode, which runs within a `with` block, by default on its own.

    `settings` add to its server.properties, or replace them. A `light` broker starts sooner and
    leaves the processors to others, but is unfit for benchmarks.
    """

    def __init__(
        self,
        port: int | None = None,
        settings: Mapping[str, str] | None = None,
        *,
        light: bool = False,
        cluster_id: str | None = None,
        host: Host = LOOPBACK,
    ) -> None:
        self._cluster_id = cluster_id or new_cluster_id()
        self.port = port or reserve_port()
        self.host = host
        self.address = f"{host.ip}:{self.port}"
        self._temporary = tempfile.TemporaryDirectory(prefix="nakadipy-kafka-")
        self.folder = Path(self._temporary.name)
        self.log = self.folder / "broker.log"
        self._properties = self.folder / "server.properties"
        self._java = [*host.prefix, "java", "-Xmx1g", "-XX:+UseSerialGC"]
        self._java += ["-XX:TieredStopAtLevel=1"] if light else []
        self._java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self._java += ["-cp", maven.class_path(Path(__file__).resolve().parent)]
        self._process: subprocess.Popen[bytes] | None = None
        chosen = self._usual_settings(reserve_port()) | dict(settings or {})
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in chosen.items()))

    def start(self) -> None:
        """Start the broker, and wait until it answers. After `kill`, it has its earlier data."""
        if not (self.folder / "data").exists():
            cluster = self._cluster_id
            command = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", self._properties]
            subprocess.run([*self._java, *command], check=True, capture_output=True)
        with self.log.open("ab") as log:
            command = [sys.executable, "-c", WATCHED, *self._java, "kafka.Kafka", self._properties]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )
        self._await_ready()

    def kill(self) -> None:
        if self._process is not None:
            self._process.communicate()
            self._process = None

    def stop(self) -> None:
        """Shut down in good order, as for a rolling restart: other brokers take over first."""
        assert self._process is not None
        self._signal(signal.SIGTERM)
        self._process.wait(_START_SECS)
        self.kill()

    def freeze(self) -> None:
        """Halt the process until `thaw`. Its connections stay open, and nothing answers on them."""
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def ask(self, api_key: int, version: int, body: bytes = b"") -> bytes:
        """Make one request in Kafka's protocol, so that starting a broker needs no client library.

        Raises:
            OSError: The broker has not answered within two seconds.
        """
        request = struct.pack(">hhih", api_key, version, 0, 0) + body
        with socket.create_connection((self.host.ip, self.port), timeout=2) as connection:
            connection.sendall(len(request).to_bytes(4) + request)
            with connection.makefile("rb") as stream:
                if not (answer := stream.read(int.from_bytes(stream.read(4)))):
                    raise ConnectionResetError
        return answer[4:]  # after the correlation id

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._temporary.cleanup()

    def _signal(self, number: signal.Signals) -> None:
        assert self._process is not None
        assert self._process.stdin is not None
        self._process.stdin.write(bytes([number]))
        self._process.stdin.flush()

    def _usual_settings(self, controller_port: int) -> dict[str, str]:
        return {
            "process.roles": "broker,controller",
            "node.id": "1",
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{controller_port}",
            "log.dirs": str(self.folder / "data"),
            "offsets.topic.replication.factor": "1",
            "offsets.topic.num.partitions": "2",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "transaction.state.log.num.partitions": "2",
            # Quicker than Kafka's defaults, so that faults and expiry take seconds, not minutes.
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            "broker.session.timeout.ms": "4000",
            "broker.heartbeat.interval.ms": "500",
            "log.cleaner.dedupe.buffer.size": str(16 * 1024 * 1024),
        }

    def _await_ready(self) -> None:
        """The port opens before the broker answers, so ask it for the API's versions."""
        assert self._process is not None
        deadline = time.monotonic() + _START_SECS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                self.ask(_API_VERSIONS, 0)
                return
            time.sleep(0.1)
        raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")


def new_cluster_id() -> str:
    return base64.b32encode(uuid.uuid4().bytes).decode()[:21] + "A"


def reserve_port() -> int:
    """A loopback port that refuses connections until a server with SO_REUSEADDR listens on it.

    It stays bound while this process lives: a released one may go to whoever next asks for a
    free port, before its server has started or between two starts.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port: int = holder.getsockname()[1]
    if sys.platform != "linux":  # only Linux lets a server bind beside the holder
        holder.close()
    return port
