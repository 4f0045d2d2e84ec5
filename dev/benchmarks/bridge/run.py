"""Runs the contenders one after another, in rounds, and prints the tables."""

import functools
import re
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable

from dev.benchmarks.bridge import contenders
from dev.benchmarks.consumer import source
from dev.benchmarks.harness import (
    PythonContender,
    Spread,
    entered,
    print_table,
    sample_columns,
    server_process,
    verdict,
    without_local_settings,
)
from dev.benchmarks.meter import Sample
from dev.benchmarks.streams.inputs import Inputs
from dev.kafka_broker import Broker

_MOST_ROUNDS = 5
_WARM_UP_SECS, _SECS = 3, 5
_TOPIC_PARTITIONS = 8
_MOST_MB = 500
_EIGHT, _HUNDRED = source.Load(), source.Load(partitions=100)
CASES: dict[str, tuple[Callable[..., None], source.Load]] = {
    "bare loop": (functools.partial(contenders.bare, from_lines=False), _EIGHT),
    "bare loop that decodes": (functools.partial(contenders.bare, from_lines=True), _EIGHT),
    "bridge": (contenders.bridge, _EIGHT),
    "bridge, at least once": (
        functools.partial(contenders.bridge, guarantee="at_least_once"),
        _EIGHT,
    ),
    "pynakadi loop": (contenders.pynakadi, _EIGHT),
    "bridge, 100 partitions": (contenders.bridge, _HUNDRED),
}
_TARGETS = (
    ("bridge", "bare loop", 0.5, 0.8),
    ("bridge", "bare loop that decodes", None, None),
    ("bridge", "pynakadi loop", 5, None),
    ("bridge", "bridge, at least once", None, None),
    ("bridge, 100 partitions", "bridge", None, None),
)


def run_suite(rounds: int, only: re.Pattern[str]) -> None:
    samples: dict[str, list[Sample]] = defaultdict(list)
    with Broker() as broker, without_local_settings(), server_process(source.serve) as pipe:
        inputs = Inputs(broker.address)
        for number in range(rounds := min(rounds, _MOST_ROUNDS)):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for name in filter(only.search, CASES):
                contend, load = CASES[name]
                topic = inputs.create(uuid.uuid4().hex, _TOPIC_PARTITIONS, {"retention.ms": "-1"})
                pipe.send(load)
                run = contenders.Run(pipe.recv(), load, broker.address, topic)
                with entered(PythonContender(functools.partial(contend, run=run))) as contender:
                    contender.ask(_WARM_UP_SECS, _SECS)
                    samples[name].append(contender.answer())
                inputs.delete_all_of(topic)
    _report(samples)


def _report(samples: dict[str, list[Sample]]) -> None:
    print_table(
        ("Case", "Events/s", "CPU µs/event", f"Peak MB (limit {_MOST_MB})"),
        ((name, *sample_columns(runs)) for name, runs in samples.items()),
    )
    rows = []
    for case, base, floor, aim in _TARGETS:
        if case in samples and base in samples:
            pairs = zip(samples[case], samples[base], strict=True)
            ratio = Spread.of(ours.rate / theirs.rate for ours, theirs in pairs)
            bounds = (f"{bound:g}" if bound else "" for bound in (floor, aim))
            rows.append(
                (f"{case}, to {base}", f"{ratio:.2f}", *bounds, verdict(ratio.median, floor, aim))
            )
    print_table(("Ratio of rates", "Measured", "Floor", "Aim", "Verdict"), rows)
