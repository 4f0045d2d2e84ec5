"""A real Schema Registry on loopback: Apicurio, with its data in memory and Confluent's API."""

import http.client
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from dev import maven
from dev.kafka_broker.broker import WATCHED, reserve_port

_API = "/apis/ccompat/v6"
_START_SECS = 150


@contextmanager
def apicurio() -> Iterator[str]:
    """Run a registry for the length of the block, and give its URL."""
    port = reserve_port()
    with tempfile.TemporaryDirectory(prefix="nakadipy-registry-") as name:
        folder = Path(name)
        with tarfile.open(maven.class_path(Path(__file__).resolve().parent)) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # since Python 3.11.4
            archive.extractall(folder)
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        java += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
        command = [sys.executable, "-c", WATCHED, *java, "-jar", *folder.glob("*-runner.jar")]
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )
        try:
            deadline = time.monotonic() + _START_SECS
            while not _answers(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    said = (folder / "log").read_text()[-3000:]
                    raise RuntimeError(f"the registry did not start:\n{said}")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}{_API}"
        finally:
            process.communicate()


def _answers(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    with closing(connection), suppress(OSError):
        connection.request("GET", f"{_API}/subjects")
        return connection.getresponse().status == 200
    return False
