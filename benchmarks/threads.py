"""How much faster 8 threads are than one, for a handler that waits 10 ms a batch."""

import logging
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from benchmarks.harness import (
    Spread,
    in_new_processes,
    metered,
    print_table,
    server_process,
    verdict,
    without_local_settings,
)
from benchmarks.meter import Meter, Sample

PARTITIONS = 8
EVENTS_PER_PARTITION = 2000
WAIT_SECS = 0.01
WARM_UP_SECS = 0.4
MEASURED_SECS = 1.5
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
        for name in list(VARIANTS) * rounds:
            broker.send(None)
            rates[name].append(in_new_processes(1, _trial, *broker.recv(), name)[0].rate)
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


def _trial(url: str, subscription_id: str, variant: str) -> Sample:
    import structlog

    from nakadipy import AfterBatchAction, BatchInfo, NakadiClient, Settings

    def consume(meter: Meter) -> None:
        def handle(events: list[dict], info: BatchInfo) -> AfterBatchAction:
            time.sleep(WAIT_SECS)
            meter.events += 1
            return AfterBatchAction.CONTINUE

        settings = Settings(nakadi_host=url, subscription_id=subscription_id, **VARIANTS[variant])
        with NakadiClient(handle, settings=settings):
            meter.finished.wait()

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    return metered(consume, lambda meter: meter.sample(WARM_UP_SECS, MEASURED_SECS))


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
