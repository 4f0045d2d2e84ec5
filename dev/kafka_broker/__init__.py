"""A real Apache Kafka broker on loopback, for `make kafka`, tests, soaks and benchmarks."""

import atexit
import base64
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from dev import maven

_START_SECS = 120
# The wrapper ends the broker when this process's end of the pipe closes, however that comes about.
_WATCHED = """
import subprocess, sys, threading
broker = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
threading.Thread(target=lambda: (sys.stdin.read(), broker.kill()), daemon=True).start()
sys.exit(broker.wait())
"""


class Broker:
    """A Kafka broker of one node in KRaft mode, which runs within a `with` block.

    `settings` add to its server.properties, or replace them. A `light` broker starts sooner and
    leaves the processors to others, but is unfit for benchmarks.
    """

    def __init__(
        self,
        port: int | None = None,
        settings: Mapping[str, str] | None = None,
        *,
        light: bool = False,
    ) -> None:
        self.port = port or reserve_port()
        self.address = f"127.0.0.1:{self.port}"
        self._temporary = tempfile.TemporaryDirectory(prefix="nakadipy-kafka-")
        self.folder = Path(self._temporary.name)
        self.log = self.folder / "broker.log"
        self._properties = self.folder / "server.properties"
        self._java = ["java", "-Xmx1g", "-XX:+UseSerialGC"]
        self._java += ["-XX:TieredStopAtLevel=1"] if light else []
        self._java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self._java += ["-cp", maven.class_path(Path(__file__).resolve().parent)]
        self._process: subprocess.Popen[bytes] | None = None
        chosen = self._usual_settings(reserve_port()) | dict(settings or {})
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in chosen.items()))

    def start(self) -> None:
        """Start the broker, and wait until it answers. After `kill`, it has its earlier data."""
        if not (self.folder / "data").exists():
            cluster = base64.b32encode(uuid.uuid4().bytes).decode()[:21] + "A"
            command = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", self._properties]
            subprocess.run([*self._java, *command], check=True, capture_output=True)
        with self.log.open("ab") as log:
            command = [sys.executable, "-c", _WATCHED, *self._java, "kafka.Kafka", self._properties]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )
        self._await_ready()

    def kill(self) -> None:
        if self._process is not None:
            self._process.communicate()
            self._process = None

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
        request = (10).to_bytes(4) + (18).to_bytes(2) + bytes(8)
        deadline = time.monotonic() + _START_SECS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                with socket.create_connection(("127.0.0.1", self.port), timeout=2) as connection:
                    connection.sendall(request)
                    if connection.recv(1):
                        return
            except OSError:
                pass
            time.sleep(0.1)
        raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")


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
