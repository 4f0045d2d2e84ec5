"""How near an event handler with keys comes to a bare pool, on a backlog of two partitions."""

import asyncio
import functools
import logging
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from dev.benchmarks.backlogs import backlog, broker
from dev.benchmarks.harness import PythonContender, Spread, entered, print_table, verdict
from dev.benchmarks.meter import Meter, Sample

PARTITIONS = 2
EVENTS_PER_PARTITION = 150_000
KEYS = 10_000
CALL_SECS = 0.02
WARM_UP_SECS = 1.5
MEASURED_SECS = 4
MOST_ROUNDS = 3
MEMORY_LIMIT_MB = 200


@dataclass(frozen=True)
class Case:
    """A handler and its settings, with the least that it must reach."""

    workers: int
    is_async: bool
    batch_limit: int
    least_share: float | None = None
    least_rate: float | None = None


CASES = {
    f"{name} @{limit}": Case(workers, is_async, limit, share, rate)
    for name, workers, is_async, share, rate in (
        ("64 threads", 64, False, 0.8, None),
        ("1,000 tasks", 1000, True, None, 10_000),
    )
    for limit in (1, 100)
}


def run(rounds: int, only: re.Pattern[str]) -> None:
    cases = {name: case for name, case in CASES.items() if only.search(name)}
    pairs: dict[str, list[tuple[Sample, Sample]]] = defaultdict(list)
    with broker() as url, backlog(url, PARTITIONS, EVENTS_PER_PARTITION) as subscribe:
        for name, case in list(cases.items()) * min(rounds, MOST_ROUNDS):
            print(name, file=sys.stderr)
            ours = _measure(functools.partial(_consume, url, subscribe(), case))
            pairs[name].append((ours, _measure(functools.partial(_bare_pool, case))))
    heads = ("Case", "Events/s", "Share of a bare pool", "Floor", "Peak MB")
    print_table((*heads, f"Limit {MEMORY_LIMIT_MB}"), (_row(name, pairs[name]) for name in cases))


def _measure(consume: Callable[[Meter], None]) -> Sample:
    with entered(PythonContender(consume)) as contender:
        contender.ask(WARM_UP_SECS, MEASURED_SECS)
        return contender.answer()


def _row(name: str, pairs: list[tuple[Sample, Sample]]) -> list[str]:
    case = CASES[name]
    rate = Spread.of(ours.rate for ours, _ in pairs)
    share = Spread.of(ours.rate / bare.rate for ours, bare in pairs)
    memory = max(ours.peak_mb for ours, _ in pairs)
    floor = verdict(share.median, case.least_share) or verdict(rate.median, case.least_rate)
    limit = verdict(MEMORY_LIMIT_MB, memory)
    return [name, f"{rate:,.0f}", f"{share:.2f}", floor, f"{memory:.0f}", limit]


def _consume(url: str, subscription_id: str, case: Case, meter: Meter) -> None:
    import zlib

    import structlog

    from nakadipy import EventInfo, HttpConnector, NakadiClient, Router, Settings

    def plain(event: dict, info: EventInfo) -> None:
        time.sleep(CALL_SECS)
        meter.events += 1

    async def awaiting(event: dict, info: EventInfo) -> None:
        await asyncio.sleep(CALL_SECS)
        meter.events += 1

    def key(event: dict) -> int:  # at random, so that neighbours sometimes share one
        return zlib.crc32(event["metadata"]["eid"].encode()) % KEYS

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    settings = Settings(
        nakadi_host=url,
        subscription_id=subscription_id,
        use_concurrent_worker=True,
        max_workers=case.workers,
        batch_limit=case.batch_limit,
    )
    router = Router()
    with HttpConnector(settings) as connector:
        (event_type,) = connector.subscriptions.get(subscription_id).event_types
    router.add(event_type, awaiting if case.is_async else plain, key=key)
    with NakadiClient(router, settings=settings):
        meter.finished.wait()


def _bare_pool(case: Case, meter: Meter) -> None:
    """The limit: as many workers that make the same call, with no events, order or commits."""

    def work() -> None:
        while not meter.finished.is_set():
            time.sleep(CALL_SECS)
            meter.events += 1

    async def task() -> None:
        while not meter.finished.is_set():
            await asyncio.sleep(CALL_SECS)
            meter.events += 1

    async def tasks() -> None:
        await asyncio.gather(*(task() for _ in range(case.workers)))

    if case.is_async:
        asyncio.run(tasks())
        return
    with ThreadPoolExecutor(case.workers) as pool:
        for _ in range(case.workers):
            pool.submit(work)
