"""The embedded Nakadi with the flights to feed it, and the instances that read them."""

import itertools
import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import requests

from dev import ROOT
from examples.pipeline import data
from nakadipy.testing import NakadiFixture

_TIMEOUT_SECS = 90
_BATCH_LIMITS = (1, 7, 100, 33, 1000, 2, 250, 13)
_EVENTS_BETWEEN_GAPS = 50


class StuckError(Exception):
    """Something that the soak waits for has not happened in time."""


class Rig:
    """Publishes the flights a share at a time, starts instances, and waits for their progress."""

    def __init__(
        self, nakadi: NakadiFixture, kafka: str, folder: Path, seed: int, guarantee: str
    ) -> None:
        self.name = f"soak-{uuid.uuid4().hex[:8]}"
        self.nakadi = nakadi
        self.kafka = kafka
        self.chance = random.Random(seed)
        self.unpublished = data.flights() + data.later_flights()
        self.processes: list[subprocess.Popen[bytes]] = []
        self._folder = folder
        self._guarantee = guarantee
        self._batch_limits = itertools.cycle(_BATCH_LIMITS)
        data.create_event_types(nakadi.connector())
        data.load_airlines(kafka, f"{self.name}-airlines")
        self.subscription_id = nakadi.subscribe("flights")
        self._other_subscription = nakadi.subscribe("flights")

    def publish(self, count: int) -> None:
        """Publish some flights, with gaps in their offsets.

        The gaps are made by copies that only another subscription gets to see.
        """
        events, self.unpublished = self.unpublished[:count], self.unpublished[count:]
        for start in range(0, len(events), _EVENTS_BETWEEN_GAPS):
            part = events[start : start + _EVENTS_BETWEEN_GAPS]
            self._post(
                part[:8], {"X-Consumer-Tag": f"consumer_subscription_id={self._other_subscription}"}
            )
            self._post(part, {})

    def start(self, slot: str, trap: str = "") -> subprocess.Popen[bytes]:
        settings = {
            "application_id": self.name,
            "nakadi_host": self.nakadi.url,
            "subscription_id": self.subscription_id,
            "kafka_bootstrap_servers": self.kafka,
            "processing_guarantee": self._guarantee,
            "state_dir": self._folder / slot,
            "batch_limit": next(self._batch_limits),
            "max_uncommitted_events": 1000,
            "batch_flush_timeout_secs": 1,
            "commit_timeout_secs": 3,
            "max_backoff_secs": 1,
            "kafka_consumer_session_timeout_ms": 3000,
            "kafka_transaction_timeout_ms": 5000,
        }
        variables = {k: v for k, v in os.environ.items() if not k.upper().startswith("NAKADION_")}
        variables |= {f"NAKADION_{name.upper()}": str(value) for name, value in settings.items()}
        variables |= {"SOAK_TRAP": trap, "PYTHONPATH": str(ROOT), "NO_PROXY": "*"}
        with (self._folder / f"{len(self.processes):03}-{slot}-{trap}.log").open("w") as log:
            command = [sys.executable, "-m", "dev.soak.bridge.instance"]
            process = subprocess.Popen(command, cwd=self._folder, env=variables, stderr=log)
        self.processes.append(process)
        return process

    def owners(self) -> set[str]:
        with self.nakadi.connector() as connector:
            (info,) = connector.stream_info(self.subscription_id).event_types
        return {part.stream_id for part in info.partitions if part.stream_id}

    def await_drained(self) -> None:
        self.until(lambda: not self.nakadi.lag(self.subscription_id), "events stay uncommitted")

    def until(self, condition: Callable[[], object], complaint: str) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECS
        while not condition():
            if failed := [each for each in self.processes if (each.poll() or 0) > 0]:
                raise StuckError(f"instance {self.processes.index(failed[0])} failed")
            if time.monotonic() > deadline:
                raise StuckError(complaint)
            time.sleep(0.05)

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def _post(self, events: list[bytes], headers: dict[str, str]) -> None:
        with requests.Session() as session:
            session.trust_env = False
            session.post(
                f"{self.nakadi.url}/event-types/flights/events",
                b"[%b]" % b",".join(events),
                headers={"Content-Type": "application/json", **headers},
                timeout=30,
            ).raise_for_status()
