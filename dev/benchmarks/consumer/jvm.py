"""fahrschein, Zalando's Java client, as a peer."""

import json
import subprocess
from pathlib import Path

from dev import maven
from dev.benchmarks.consumer.source import Address, Load
from dev.benchmarks.meter import Sample

FOLDER = Path(__file__).resolve().parent / "fahrschein"


class Fahrschein:
    """A contender that runs fahrschein in a JVM, and asks it for samples through a pipe."""

    def __init__(self, address: Address, load: Load) -> None:
        command = ["java", "-cp", maven.class_path(FOLDER), FOLDER / "Peer.java", address.url]
        command += [address.subscription_id, str(load.batch_limit), str(load.max_uncommitted)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = self._process.pid

    def ask(self, warm_up_secs: float, seconds: float, events: int = 1) -> None:
        print(warm_up_secs, seconds, file=self._process.stdin, flush=True)

    def answer(self) -> Sample:
        return Sample(**json.loads(self._process.stdout.readline()))

    def close(self) -> None:
        self._process.communicate()
