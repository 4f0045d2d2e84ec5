"""Starts, signals and watches the instances' processes."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from dev import ROOT
from dev.kafka_broker import LOOPBACK, Host
from dev.soak.streams.expected import STORES, Rows, by_key
from dev.soak.streams.topics import PARTITIONS

SESSION_SECS = 3
TRANSACTION_SECS = 5
STUCK_SECS = 60
_STOP_SECS = 20
_TASKS = 2 * PARTITIONS
_QUICK_FAILOVER = {
    "KAFKA_CONSUMER_SESSION_TIMEOUT_MS": SESSION_SECS * 1000,
    "KAFKA_CONSUMER_HEARTBEAT_INTERVAL_MS": 200,
    "KAFKA_PRODUCER_TRANSACTION_TIMEOUT_MS": TRANSACTION_SECS * 1000,
}


class ViolationError(Exception):
    """An instance has failed or is stuck, so there is no use in going on."""


class Instance:
    """One process of the stream application, with its log, its report and its state folder."""

    def __init__(
        self, files: Path, state_dir: Path, module: str, variables: Mapping[str, str], host: Host
    ) -> None:
        self.name = files.name
        self.host = host
        self.state_dir = state_dir
        self.log = files.with_suffix(".log")
        self._files = files
        inherited = {k: v for k, v in os.environ.items() if not k.upper().startswith("NAKADION_")}
        ours = {**variables, "NAKADION_STATE_DIR": str(state_dir)}
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [*host.prefix, sys.executable, "-um", module, files, str(os.getpid())],
                cwd=files.parent,
                env=inherited | ours | {"PYTHONPATH": str(ROOT)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Out of Ctrl-C's reach. And if it is orphaned while stopped, it gets SIGHUP.
                process_group=0,
            )

    def report(self) -> dict[str, Any]:
        """Empty until it has started."""
        return self._read(".report") or {}

    def ask_for_stores(self) -> None:
        self._files.with_suffix(".stores").unlink(missing_ok=True)
        self._files.with_suffix(".ask").touch()

    def stores(self) -> dict[str, list[Any]] | None:
        return self._read(".stores")

    def last_words(self) -> str:
        return "".join(self.log.read_text().splitlines()[-1:])

    def _read(self, suffix: str) -> Any:
        path = self._files.with_suffix(suffix)
        return json.loads(path.read_text()) if path.exists() else None


class Fleet:
    """All instances of a run, both those that are running and those that have ended.

    Args:
        name: What the names of its instances, and of their files, begin with.
        failover: Settings that shorten the waits after a fault. With none, the defaults hold.
        stuck_secs: How long `until` waits.
    """

    def __init__(
        self,
        folder: Path,
        address: str,
        module: str = "dev.soak.streams.instance",
        variables: Mapping[str, str] | None = None,
        *,
        name: str = "instance",
        failover: Mapping[str, object] = _QUICK_FAILOVER,
        stuck_secs: float = STUCK_SECS,
        **settings: object,
    ) -> None:
        self.running: list[Instance] = []
        self.all: list[Instance] = []
        self._folder = folder
        self._name = name
        self._stuck_secs = stuck_secs
        given = {key.upper(): value for key, value in settings.items()}
        chosen = {"KAFKA_BOOTSTRAP_SERVERS": address, **failover, **given}
        self._module = module
        self._variables = {f"NAKADION_{k}": str(v) for k, v in chosen.items()} | (variables or {})

    def start(self, state_dir: Path | None = None, host: Host = LOOPBACK) -> Instance:
        files = self._folder / f"{self._name}-{len(self.all)}"
        state_dir = state_dir or files.with_suffix(".state")
        instance = Instance(files, state_dir, self._module, self._variables, host)
        self.running.append(instance)
        self.all.append(instance)
        return instance

    def kill(self, instance: Instance) -> None:
        self.watch()
        self.running.remove(instance)
        instance.process.kill()
        instance.process.wait()

    def stop(self, instance: Instance) -> None:
        """With SIGTERM, which must end it in good time and with exit code 0."""
        self.until(lambda: instance.report().get("state", "created") != "created", "no start")
        self.running.remove(instance)
        instance.process.send_signal(signal.SIGTERM)
        try:
            code = instance.process.wait(_STOP_SECS)
        except subprocess.TimeoutExpired:
            raise ViolationError(f"stuck: {instance.name} outlives SIGTERM") from None
        if code != 0:
            raise _failure(instance)

    def watch(self, seconds: float = 0) -> None:
        time.sleep(seconds)
        for instance in self.running:
            if instance.process.poll() is not None:
                raise _failure(instance)

    def until(self, condition: Callable[[], object], trouble: str) -> None:
        deadline = time.monotonic() + self._stuck_secs
        while not condition():
            if time.monotonic() > deadline:
                reports = {instance.name: instance.report() for instance in self.running}
                raise ViolationError(f"stuck: {trouble} for {self._stuck_secs} s: {reports}")
            self.watch(0.05)

    def await_settled(self) -> None:
        """Until all instances have tasks, and each task is with one of them."""
        since = time.time()

        def is_settled() -> bool:
            reports = [instance.report() for instance in self.running]
            if not all(it and it["at"] > since and it["state"] == "running" for it in reports):
                return False
            tasks = [task for it in reports for task in it["tasks"]]
            return all(it["tasks"] for it in reports) and len(tasks) == len(set(tasks)) == _TASKS

        self.until(is_settled, "the tasks have not all run")

    def await_progress(self) -> None:
        """Until they are settled, and each has processed and committed something since."""
        self.await_settled()
        for count in ("processed", "commits"):
            before = {instance: instance.report()[count] for instance in self.running}
            self.until(
                lambda c=count, b=before: all(it.report()[c] > was for it, was in b.items()),
                f"an instance's count of {count!r} has stood still",
            )

    def stores(self) -> dict[str, Rows]:
        """As the instances' own queries give them."""
        self.await_settled()
        for instance in self.running:
            instance.ask_for_stores()
        self.until(lambda: all(it.stores() for it in self.running), "a query has had no answer")
        answers = [instance.stores() for instance in self.running]
        return {name: by_key(row for it in answers for row in it[name]) for name in STORES}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for instance in self.all:
            instance.process.kill()
            instance.process.wait()


def _failure(instance: Instance) -> ViolationError:
    code = instance.process.returncode
    return ViolationError(f"failed: {instance.name} ended with {code}: {instance.last_words()}")
