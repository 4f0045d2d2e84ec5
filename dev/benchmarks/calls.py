"""What `concurrency` gains: a step that waits 20 ms for each record, with it and without."""

import asyncio
import functools
import logging
import random
import re
import sys
import tempfile
import time
import uuid
from collections import defaultdict

from dev.benchmarks.harness import PythonContender, Spread, entered, print_table, verdict
from dev.benchmarks.meter import Meter, Sample
from dev.kafka_broker import Broker

CALL_SECS = 0.02
CONCURRENCY = 64
PARTITIONS = 4
KEYS = 1000
RECORDS = 40_000
MOST_ROUNDS = 3
LEAST_GAIN = 40
"""2,000 records a second, against the 50 that calls in turn can reach at best."""
_WARM_UP_SECS = 1
_SECS = 4
_BASE = "in turn"


def _wait(value: int) -> int:
    time.sleep(CALL_SECS)
    return value


async def _await(value: int) -> int:
    await asyncio.sleep(CALL_SECS)
    return value


CASES = {
    _BASE: (_wait, None),
    f"plain, concurrency={CONCURRENCY}": (_wait, CONCURRENCY),
    f"async, concurrency={CONCURRENCY}": (_await, CONCURRENCY),
}


def run(rounds: int, only: re.Pattern[str]) -> None:
    with Broker() as kafka:
        compare(kafka.address, rounds, only)


def compare(address: str, rounds: int, only: re.Pattern[str]) -> None:
    topic = _backlog(address)
    rates: dict[str, list[float]] = defaultdict(list)
    cases = [name for name in CASES if name == _BASE or only.search(name)]
    for name in cases * min(rounds, MOST_ROUNDS):
        print(name, file=sys.stderr)
        rates[name].append(_measure(address, topic, name).rate)
    rows = []
    for name, found in rates.items():
        gain = Spread.of(rate / base for rate, base in zip(found, rates[_BASE], strict=True))
        met = verdict(gain.median, None if name == _BASE else LEAST_GAIN)
        rows.append((name, f"{Spread.of(found):,.0f}", f"{gain:.1f}", met))
    print_table(
        ("A 20 ms call", "Records/s", "Times the rate in turn", f"Floor {LEAST_GAIN}"), rows
    )


def _backlog(address: str) -> str:
    from dev.benchmarks.streams.inputs import Inputs

    inputs, chance = Inputs(address), random.Random(1)
    topic = inputs.create(f"bench-{uuid.uuid4().hex}", PARTITIONS)
    inputs.fill(topic, ((b"key-%d" % chance.randrange(KEYS), b"%d" % n) for n in range(RECORDS)))
    inputs.create(f"{topic}-out", PARTITIONS)
    return topic


def _measure(address: str, topic: str, case: str) -> Sample:
    with entered(PythonContender(functools.partial(_work_off, address, topic, case))) as contender:
        contender.ask(_WARM_UP_SECS, _SECS)
        return contender.answer()


def _work_off(address: str, topic: str, case: str, meter: Meter) -> None:
    import structlog

    from nakadipy.streams import StreamsApp, StreamsAppSettings, StreamsBuilder

    def count(_: object) -> None:
        meter.events += 1

    function, concurrency = CASES[case]
    builder = StreamsBuilder()
    results = builder.stream(topic).map_values(function, concurrency=concurrency)
    results.peek(count).to(f"{topic}-out")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    with tempfile.TemporaryDirectory() as folder:
        settings = StreamsAppSettings(kafka_bootstrap_servers=address, state_dir=folder)
        with StreamsApp(f"bench-{uuid.uuid4().hex}", builder.build(), settings=settings) as app:
            while not (meter.finished.wait(0.2) or app.join(0)):
                pass
