"""How much faster 8 threads are than one, for a handler that waits 10 ms a batch."""

import itertools
import logging
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from multiprocessing.connection import Connection

import structlog

from nakadipy import AfterBatchAction, BatchInfo, NakadiClient, Settings
from nakadipy.local import LocalNakadi

PARTITIONS = 8
EVENTS_PER_PARTITION = 2000
WAIT_SECS = 0.01
WARM_UP_SECS = 0.4
MEASURED_SECS = 1.5
ROUNDS = 5
TARGET = 7

MANY = "concurrent, 8 threads"
VARIANTS = {
    "concurrent, 1 thread": {"use_concurrent_worker": True, "max_workers": 1},
    "sequential, background commits": {"commit_strategy": "background"},
    MANY: {"use_concurrent_worker": True, "max_workers": 8},
}


class Waiting:
    def __init__(self) -> None:
        self.finished_at: list[float] = []
        self.started = threading.Event()

    def handle(self, events: list[dict], info: BatchInfo) -> AfterBatchAction:
        self.started.set()
        time.sleep(WAIT_SECS)
        self.finished_at.append(time.monotonic())
        return AfterBatchAction.CONTINUE


def main() -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    rates: dict[str, list[float]] = {name: [] for name in VARIANTS}
    with _without_local_settings(), _broker_process() as (url, subscriptions):
        for name, subscription_id in zip(itertools.cycle(VARIANTS), subscriptions):
            settings = Settings(nakadi_host=url, subscription_id=subscription_id, **VARIANTS[name])
            rates[name].append(_batches_per_second(settings))
    _report(rates)


def _batches_per_second(settings: Settings) -> float:
    """Over a stretch in which every partition has a backlog, so without start-up and tail."""
    handler = Waiting()
    with NakadiClient(handler, settings=settings):
        if not handler.started.wait(20):
            raise SystemExit("no batch arrived")
        start = time.monotonic() + WARM_UP_SECS
        time.sleep(WARM_UP_SECS + MEASURED_SECS)
    return sum(start <= at < start + MEASURED_SECS for at in handler.finished_at) / MEASURED_SECS


def _report(rates: dict[str, list[float]]) -> None:
    print(f"{PARTITIONS} partitions, {os.cpu_count()} cores; median (range) of {ROUNDS} rounds")
    for name, values in rates.items():
        print(f"  {name:32}{_spread(values, '.0f')} batches/s")
    print(f"8 threads against one, round by round; the target is at least {TARGET}")
    for name, values in rates.items():
        if name != MANY:
            ratios = [many / one for many, one in zip(rates[MANY], values, strict=True)]
            print(f"  {name:32}{_spread(ratios, '.2f')} times")


def _spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):>5{form}} ({min(values):{form}} to {max(values):{form}})"


@contextmanager
def _without_local_settings() -> Iterator[None]:
    """A variable or a .env file would change what is measured."""
    for name in list(os.environ):
        if name.upper().startswith("NAKADION_") or name.upper().endswith("_PROXY"):
            del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


@contextmanager
def _broker_process() -> Iterator[tuple[str, list[str]]]:
    """In this process, the broker would compete with the client for the interpreter's lock."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    with ours:
        yield ours.recv()
    process.join()


def _serve(parent: Connection) -> None:
    with LocalNakadi() as nakadi, suppress(EOFError, KeyboardInterrupt):
        nakadi.create_event_type("bench", partitions=PARTITIONS)
        for partition in range(PARTITIONS):
            events = ({"n": n} for n in range(EVENTS_PER_PARTITION))
            nakadi.publish("bench", events, partition=str(partition))
        subscriptions = [nakadi.subscribe("bench") for _ in range(ROUNDS * len(VARIANTS))]
        parent.send((nakadi.url, subscriptions))
        parent.recv()  # until the parent closes the pipe, or dies


if __name__ == "__main__":
    main()
