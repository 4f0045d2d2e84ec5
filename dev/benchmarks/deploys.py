"""How long a partition goes unhandled when one consumer process takes over from another.

Many deploys spend a minute waiting for Nakadi's commit timeout. So each has a subscription of its
own, and they overlap, but begin a few seconds apart so that their processes do not start together.
"""

import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from dev import ROOT
from dev.benchmarks.backlogs import PADDING, backlog, broker
from dev.benchmarks.harness import Spread, print_table
from dev.benchmarks.traffic import sending

PARTITIONS = 4
BACKLOG_EVENTS_EACH = 750
LIVE_EVENTS_PER_SEC = 10
WARM_UP_SECS = 5
OVERLAP_SECS = 2
"""How long both processes of a rolling deploy run, as if a probe had to find the new one ready."""
STAGGER_SECS = 2.5
GIVE_UP_SECS = 100
MOST_ROUNDS = 3

STOP, ROLLING, KILL = "SIGTERM, then start", "Rolling", "SIGKILL, then start"
BACKLOG, LIVE = "backlog", "live"
WORKERS = {"Sequential": {}, "Concurrent": {"NAKADION_USE_CONCURRENT_WORKER": "true"}}


class Case(NamedTuple):
    deploy: str
    worker: str
    traffic: str


class Call(NamedTuple):
    """One call of the handler: when it ended, and the partition and number of its event."""

    at: float
    partition: int
    number: int


def run(rounds: int, only: re.Pattern[str]) -> None:
    rows = [
        it for it in itertools.product((STOP, ROLLING, KILL), WORKERS) if only.search(" ".join(it))
    ]
    cases = [Case(*row, traffic) for row in rows for traffic in (LIVE, BACKLOG)]
    pauses = defaultdict(list)
    with broker() as url, ThreadPoolExecutor(len(cases) * MOST_ROUNDS or 1) as pool:
        for case in cases * min(rounds, MOST_ROUNDS):
            pauses[case].append(pool.submit(_measure, url, case))
            time.sleep(STAGGER_SECS)

    def cell(case: Case) -> str:
        return f"{Spread.of(pause.result() for pause in pauses[case]):.0f}"

    print_table(
        ("Deploy", "Worker", "Pause on live traffic, in seconds", "On a backlog"),
        ([*row, cell(Case(*row, LIVE)), cell(Case(*row, BACKLOG))] for row in rows),
    )


def longest_pause(calls: Iterable[Call], since: float) -> float:
    """The longest time between two calls for one partition, of those that end after `since`.

    A backlog comes one partition at a time. One whose turn had not yet come has not been paused.
    """
    ordered = sorted(calls, key=lambda call: (call.partition, call.at))
    return max(
        later.at - earlier.at
        for earlier, later in itertools.pairwise(ordered)
        if earlier.partition == later.partition and later.at > since
    )


def _measure(url: str, case: Case) -> float:
    events_each = BACKLOG_EVENTS_EACH if case.traffic == BACKLOG else 1
    with backlog(url, PARTITIONS, events_each) as subscribe, ExitStack() as stack:
        subscription_id = subscribe()
        where = {"NAKADION_NAKADI_HOST": url, "NAKADION_SUBSCRIPTION_ID": subscription_id}
        old = _Consumer(where | WORKERS[case.worker], stack)
        old.wait_until(old.calls)
        if case.traffic == LIVE:
            stack.enter_context(_live_traffic(url, subscription_id))
        time.sleep(WARM_UP_SECS + random.random())

        began = time.monotonic()
        if case.deploy != ROLLING:
            old.end(is_killed=case.deploy == KILL)
        new = _Consumer(where | WORKERS[case.worker], stack)
        if case.deploy == ROLLING:
            new.wait_until(new.has_started)
            time.sleep(OVERLAP_SECS)
            old.end(is_killed=False)
        ended, old_calls = time.monotonic(), old.calls()

        def has_taken_over() -> bool:
            going_on = {
                call.partition
                for call in old_calls + new.calls()
                if call.at > ended or call.number == BACKLOG_EVENTS_EACH - 1
            }
            return going_on >= {call.partition for call in old_calls}

        new.wait_until(has_taken_over)
        return longest_pause(old_calls + new.calls(), began)


class _Consumer:
    """A process of `nakadipy run`, which is killed when the stack is closed."""

    def __init__(self, variables: dict[str, str], stack: ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._output, self._log = folder / "output", folder / "log"
        with self._output.open("a") as output, self._log.open("a") as log:
            self._process = subprocess.Popen(
                [
                    Path(sys.executable).parent / "nakadipy",
                    "run",
                    "dev.benchmarks.deployed:Reporting",
                ],
                env=os.environ | variables | {"PYTHONPATH": str(ROOT)},
                stdout=output,
                stderr=log,
            )
        stack.callback(self.end, is_killed=True)

    def has_started(self) -> bool:
        return bool(self._output.read_text())

    def calls(self) -> list[Call]:
        lines = map(str.split, filter(None, self._output.read_text().split("\n")[:-1]))
        return [Call(float(at), int(partition), int(number)) for at, partition, number in lines]

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + GIVE_UP_SECS
        while not condition():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"a consumer has ended or is stuck:\n{self._log.read_text()}")
            time.sleep(0.25)

    def end(self, *, is_killed: bool) -> None:
        if is_killed:
            self._process.kill()
        else:
            self._process.terminate()
        if self._process.wait() and not is_killed:
            raise RuntimeError(f"a consumer did not stop cleanly:\n{self._log.read_text()}")


@contextmanager
def _live_traffic(url: str, subscription_id: str) -> Iterator[None]:
    """Publishes to the subscription's partitions in turn, until the block is left."""
    from nakadipy import HttpConnector, Publisher, Settings

    def publish(stop: threading.Event) -> None:
        with HttpConnector(Settings(nakadi_host=url)) as connector:
            [name] = connector.subscriptions.get(subscription_id).event_types
            publisher = Publisher(connector.event_types.get(name), connector)
            for partition in itertools.cycle(map(str, range(PARTITIONS))):
                if stop.wait(1 / LIVE_EVENTS_PER_SEC):
                    return
                publisher.publish(
                    [{"n": 0, "padding": PADDING, "metadata": {"partition": partition}}]
                )

    with sending(publish):
        yield
