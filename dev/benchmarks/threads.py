"""How much faster the concurrent worker is than one thread, on a backlog of eight partitions."""

import functools
import logging
import time
from collections import defaultdict

from dev.benchmarks.backlogs import backlog, broker
from dev.benchmarks.harness import (
    PythonContender,
    Spread,
    entered,
    print_table,
    verdict,
)
from dev.benchmarks.meter import Meter, Sample

PARTITIONS = 8
BATCH_LIMITS = (1, 10, 100)
BATCHES_PER_PARTITION = 600
WAIT_SECS = 0.1
MOST_ROUNDS = 3
TARGET = 7
MEMORY_LIMIT_MB = 15

ONE_THREAD = "one thread"
ONE_STREAM = "concurrent, one stream"
DEFAULT = "concurrent"
# The settings, the seconds of warming up, and those that are measured. The default's are enough to
# include an offer of a slot to other consumers.
VARIANTS = {
    ONE_THREAD: ({"commit_strategy": "background"}, 1, 4),
    ONE_STREAM: ({"use_concurrent_worker": True, "max_streams": 1}, 1, 4),
    DEFAULT: ({"use_concurrent_worker": True}, 10, 35),
}


def run(rounds: int) -> None:
    samples: dict[tuple[int, str], list[Sample]] = defaultdict(list)
    with broker() as url:
        for batch_limit in BATCH_LIMITS:
            with backlog(url, PARTITIONS, BATCHES_PER_PARTITION * batch_limit) as subscribe:
                for name in list(VARIANTS) * min(rounds, MOST_ROUNDS):
                    consume = functools.partial(_consume, url, subscribe(), batch_limit, name)
                    with entered(PythonContender(consume)) as contender:
                        contender.ask(*VARIANTS[name][1:])
                        samples[batch_limit, name].append(contender.answer())
    heads = ("Batch", "Times one thread", f"Floor {TARGET}", "With one stream", "MB more than that")
    print_table((*heads, f"Limit {MEMORY_LIMIT_MB}"), (_row(n, samples) for n in BATCH_LIMITS))


def _row(batch_limit: int, samples: dict[tuple[int, str], list[Sample]]) -> list[str]:
    rounds = list(zip(*(samples[batch_limit, name] for name in VARIANTS), strict=True))
    gain = Spread.of(default.rate / thread.rate for thread, _, default in rounds)
    gain_of_one = Spread.of(stream.rate / thread.rate for thread, stream, _ in rounds)
    memory = Spread.of(default.peak_mb - stream.peak_mb for _, stream, default in rounds)
    return [
        str(batch_limit),
        f"{gain:.2f}",
        verdict(gain.median, TARGET),
        f"{gain_of_one:.2f}",
        f"{memory:.1f}",
        verdict(MEMORY_LIMIT_MB, memory.median),
    ]


def _consume(url: str, subscription_id: str, batch_limit: int, variant: str, meter: Meter) -> None:
    import structlog

    from nakadipy import AfterBatchAction, BatchInfo, NakadiClient, Settings

    def handle(events: list[dict], info: BatchInfo) -> AfterBatchAction:
        time.sleep(WAIT_SECS)
        meter.events += 1
        return AfterBatchAction.CONTINUE

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    where = {"nakadi_host": url, "subscription_id": subscription_id}
    settings = Settings(**where, batch_limit=batch_limit, **VARIANTS[variant][0])
    with NakadiClient(handle, settings=settings):
        meter.finished.wait()
