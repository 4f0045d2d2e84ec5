"""Starts, signals and watches the consumer processes."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from dev import ROOT

STEADY = "steady"
"""The role that is never ended, so that a leak has the whole run to show."""
GUEST = "guest"
ROLES = {
    STEADY: {"USE_CONCURRENT_WORKER": "true"},
    "sequential": {"COMMIT_STRATEGY": "background"},
    "each-batch": {"USE_CONCURRENT_WORKER": "true", "COMMIT_STRATEGY": "each_batch"},
    GUEST: {},
}

_COMMAND = (sys.executable, "-m", "nakadipy", "run")
_STOP_SECS = 20


class Consumer:
    """One `nakadipy run` process, and what the soak has done to it."""

    def __init__(self, role: str, handler: str, log: Path, variables: Mapping[str, str]) -> None:
        self.role = role
        self.log = log
        self.paused = False
        self.killed = False
        self.asked_to_stop_at: float | None = None
        with log.open("w") as output:
            self.process = subprocess.Popen(
                (*_COMMAND, f"dev.soak.handler:{handler}"),
                cwd=log.parent,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # or Ctrl-C would reach it too
            )
        self._marker = log.parent / f"{self.process.pid}.started"
        self._marker.unlink(missing_ok=True)

    @property
    def has_started(self) -> bool:
        return self._marker.exists()

    @property
    def undisturbed(self) -> bool:
        return self.has_started and not (self.paused or self.killed or self.asked_to_stop_at)

    def pause(self) -> None:
        self.paused = True
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.paused = False
        self.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        if self.asked_to_stop_at is None:
            self.asked_to_stop_at = time.monotonic()
            self.process.terminate()

    def kill(self) -> None:
        self.killed = True
        self.process.kill()

    def expected_exit(self, code: int) -> str | None:
        if self.killed and code == -signal.SIGKILL:
            return "killed"
        if self.asked_to_stop_at is None:
            return None
        if code == 0:
            return "stopped cleanly"
        if code == -signal.SIGTERM and not self.has_started:
            return "stopped while starting"
        # Exit code 0 promises that finished work is committed, which a fault can prevent.
        if code == 1 and '"StreamGoneError"' in self.last_words():
            return "stopped without the last commit"
        return None

    def last_words(self) -> str:
        return self.log.read_text().rstrip().rpartition("\n")[2]


class Consumers:
    """All consumer processes of a run, with a count of how they ended."""

    def __init__(
        self, folder: Path, settings: Mapping[str, object], per_partition: int, *, keys: bool
    ) -> None:
        self.running: list[Consumer] = []
        self.exits: Counter[str] = Counter()
        self.violations: list[str] = []
        self._folder = folder
        self._settings = settings
        self._per_partition = per_partition
        self._keys = keys
        self._started = 0

    def start(self, role: str) -> Consumer:
        self._started += 1
        log = self._folder / f"{self._started:03}-{role}.log"
        variables = _variables({**self._settings, **ROLES[role]})
        variables["SOAK_EVENTS_PER_PARTITION"] = str(self._per_partition)
        keyed = "AsyncKeyedRecorder" if role == "each-batch" else "KeyedRecorder"
        self.running.append(Consumer(role, keyed if self._keys else "Recorder", log, variables))
        return self.running[-1]

    def watch(self) -> None:
        for consumer in list(self.running):
            asked_at = consumer.asked_to_stop_at
            if (code := consumer.process.poll()) is not None:
                self.running.remove(consumer)
                self._judge_exit(consumer, code)
            elif asked_at and time.monotonic() > asked_at + _STOP_SECS and not consumer.killed:
                self.violations.append(f"{consumer.log.stem} ran on {_STOP_SECS} s after SIGTERM")
                consumer.kill()

    def close(self) -> None:
        for consumer in self.running:
            consumer.kill()
        for consumer in self.running:
            consumer.process.wait()

    def count_extra_streams(self) -> int:
        """An extra stream's first log line names its partition, and a main stream's does not."""
        lines = (
            line for log in self._folder.glob("*.log") for line in log.read_text().splitlines()
        )
        return sum('"stream opened"' in line and '"partition"' in line for line in lines)

    def _judge_exit(self, consumer: Consumer, code: int) -> None:
        if how := consumer.expected_exit(code):
            self.exits[how] += 1
        else:
            self.violations.append(
                f"unexpected exit: {consumer.log.stem} ended with {code}: {consumer.last_words()}"
            )


def _variables(settings: Mapping[str, object]) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("NAKADION_") and not name.upper().endswith("_PROXY")
    }
    ours = {f"NAKADION_{name}": str(value) for name, value in settings.items()}
    return inherited | ours | {"PYTHONPATH": str(ROOT)}
