"""How much faster 8 threads are than one, for a handler that waits 10 ms a batch."""

import functools
import logging
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from dev.benchmarks.harness import (
    PythonContender,
    Spread,
    entered,
    print_table,
    server_process,
    take_turn,
    verdict,
    without_local_settings,
)
from dev.benchmarks.meter import Meter

PARTITIONS = 8
EVENTS_PER_PARTITION = 2000
WAIT_SECS = 0.01
WARM_UP_SECS = 0.4
MEASURED_SECS = 1.5
MOST_ROUNDS = 5
TARGET = 7

MANY = "concurrent, 8 threads"
VARIANTS = {
    "concurrent, 1 thread": {"use_concurrent_worker": True, "max_workers": 1},
    "sequential, background commits": {"commit_strategy": "background"},
    MANY: {"use_concurrent_worker": True, "max_workers": 8},
}


def run(rounds: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in VARIANTS}
    with without_local_settings(), server_process(_serve) as broker:
        for name in list(VARIANTS) * min(rounds, MOST_ROUNDS):
            broker.send(None)
            consume = functools.partial(_consume, *broker.recv(), name)
            with entered(PythonContender(consume)) as contender:
                rates[name].append(take_turn([contender], WARM_UP_SECS, MEASURED_SECS).rate)
    rows = ((name, f"{Spread.of(values):.0f}") for name, values in rates.items())
    print_table(("A handler that waits 10 ms", "Batches/s"), rows)
    ratios = {
        name: Spread.of(many / one for many, one in zip(rates[MANY], values, strict=True))
        for name, values in rates.items()
        if name != MANY
    }
    print_table(
        ("8 threads to", "Measured", "Floor", "Verdict"),
        ((name, f"{r:.2f}", str(TARGET), verdict(r.median, TARGET)) for name, r in ratios.items()),
    )


def _consume(url: str, subscription_id: str, variant: str, meter: Meter) -> None:
    import structlog

    from nakadipy import AfterBatchAction, BatchInfo, NakadiClient, Settings

    def handle(events: list[dict], info: BatchInfo) -> AfterBatchAction:
        time.sleep(WAIT_SECS)
        meter.events += 1
        return AfterBatchAction.CONTINUE

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    settings = Settings(nakadi_host=url, subscription_id=subscription_id, **VARIANTS[variant])
    with NakadiClient(handle, settings=settings):
        meter.finished.wait()


def _serve(parent: Connection) -> None:
    """Answer each message with a new subscription, until the pipe is closed."""
    from nakadipy.local import LocalNakadi

    with LocalNakadi() as nakadi, suppress(EOFError, KeyboardInterrupt):
        nakadi.create_event_type("bench", partitions=PARTITIONS)
        for partition in range(PARTITIONS):
            events = ({"n": n} for n in range(EVENTS_PER_PARTITION))
            nakadi.publish("bench", events, partition=str(partition))
        while True:
            parent.recv()
            parent.send((nakadi.url, nakadi.subscribe("bench")))
