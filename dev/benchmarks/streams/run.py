"""Runs the contenders in turn, and prints the tables."""

import dataclasses
import json
import re
import subprocess
import sys
import tempfile
import uuid
import venv
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dev import ROOT, maven
from dev.benchmarks.harness import (
    Spread,
    print_table,
    sample_columns,
    verdict,
    without_local_settings,
)
from dev.benchmarks.meter import Sample
from dev.benchmarks.streams import inputs
from dev.benchmarks.streams.contenders import Run
from dev.kafka_broker import Broker

FOLDER = Path(__file__).resolve().parent
WORKLOADS = ("filter and map", "count per key", "tumbling count")
KEY_COUNTS = (1000, 1_000_000, 10_000_000)
MOST_ROUNDS = 3
_MOST_MB = 500

Samples = Mapping[str, Sequence[Sample]]


class _Arena:
    def __init__(self, address: str, only: re.Pattern[str], with_jvm: bool) -> None:
        self.samples: dict[str, list[Sample]] = defaultdict(list)
        self._address = address
        self._only = only
        self._inputs = inputs.Inputs(address)
        self._programs = {"nakadipy": _python(sys.executable), "bare": _python(sys.executable)}
        if any(only.search(f"{workload}: quix") for workload in WORKLOADS):
            self._programs["quix"] = _python(_quix_interpreter())
        if with_jvm:
            folder = FOLDER / "kafka_streams"
            self._programs["java"] = [
                "java",
                "-cp",
                maven.class_path(folder),
                str(folder / "Peer.java"),
            ]

    def workloads(self, rounds: int) -> None:
        cases = {
            name: run
            for name, run in self._cases()
            if self._only.search(name) and run.contender in self._programs
        }
        if cases:
            self._inputs.orders("orders")
        for number in range(rounds if cases else 0):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for name, run in cases.items():
                run = dataclasses.replace(run, name=uuid.uuid4().hex)
                self._inputs.create(f"{run.name}-out")
                self.samples[name] += self._measure(run, most_records=inputs.ORDERS)
                self._inputs.delete_all_of(run.name)

    def restore(self, rounds: int) -> None:
        if not self._only.search("restore: nakadipy"):
            return
        self._inputs.changelog(changelog := "restore-counts-changelog")
        source, span = (
            self._inputs.create("restore-in"),
            (inputs.RESTORED // 20, inputs.RESTORED),
        )
        for _ in range(rounds):
            for contender, topic, name in (
                ("bare", changelog, uuid.uuid4().hex),
                ("nakadipy", source, "restore"),
            ):
                run = Run(contender, "restore", self._address, topic, name, spans=(span,))
                self.samples[f"restore: {contender}"] += self._measure(run)
        self._inputs.delete_all_of("restore-")

    def many_keys(self) -> None:
        if self._only.search("keys: nakadipy"):
            spans = self._inputs.growing_keys("keys", KEY_COUNTS)
            run = Run(
                "nakadipy",
                "count per key",
                self._address,
                "keys",
                "many",
                spans=tuple(spans),
            )
            for count, sample in zip(KEY_COUNTS, self._measure(run), strict=True):
                self.samples[f"{count:,} keys: nakadipy"].append(sample)

    def _cases(self) -> Iterator[tuple[str, Run]]:
        for workload in WORKLOADS:
            run = Run("nakadipy", workload, self._address, "orders", "")
            yield f"{workload}: quix", dataclasses.replace(run, contender="quix")
            yield f"{workload}: nakadipy", run
            yield f"{workload}: at least once", dataclasses.replace(run, guarantee="at_least_once")
            # From the millionth record on, by when the JVM has compiled what it needs.
            late = ((inputs.ORDERS // 2, inputs.ORDERS * 9 // 10),)
            yield f"{workload}: java", dataclasses.replace(run, contender="java", spans=late)
            if workload == WORKLOADS[0]:
                yield (
                    f"{workload}: bare",
                    dataclasses.replace(run, contender="bare", spans=late),
                )

    def _measure(self, run: Run, most_records: float = float("inf")) -> list[Sample]:
        command = [*self._programs[run.contender], json.dumps(dataclasses.asdict(run))]
        with without_local_settings(), tempfile.TemporaryDirectory() as state:
            printed = subprocess.check_output(command, cwd=state, timeout=1200)
        outcome = json.loads(printed.splitlines()[-1])
        if outcome["seen"] >= most_records and not run.spans:
            raise RuntimeError(f"{run.contender} ran out of input; raise ORDERS")
        samples = [Sample(**sample) for sample in outcome["samples"]]
        rates = ", ".join(f"{sample.rate:,.0f}/s" for sample in samples)
        print(f"  {run.workload}, {run.contender}, {run.guarantee}: {rates}", file=sys.stderr)
        return samples


def run_suite(rounds: int, only: re.Pattern[str], *, with_jvm: bool) -> None:
    with Broker() as broker:
        arena = _Arena(broker.address, only, with_jvm)
        arena.workloads(min(rounds, MOST_ROUNDS))
        arena.restore(min(rounds, MOST_ROUNDS))
        arena.many_keys()
    print_table(("Case", "Records/s", "CPU µs/record", "Peak MB"), _rates(arena.samples))
    print_table(("Ratio of rates", "Measured", "Floor", "Aim", "Verdict"), _ratios(arena.samples))
    peaks = ((name, runs[0].peak_mb) for name, runs in arena.samples.items() if " keys" in name)
    print_table(
        ("Case", "Peak MB", "Limit", "Verdict"),
        (
            (name, f"{mb:.0f}", str(_MOST_MB), "met" if mb < _MOST_MB else "MISSED")
            for name, mb in peaks
        ),
    )


def _rates(samples: Samples) -> Iterator[tuple[str, ...]]:
    for name, runs in samples.items():
        yield name, *sample_columns(runs)


def _ratios(samples: Samples) -> Iterator[tuple[str, ...]]:
    targets = [
        (f"{workload}: nakadipy", f"{workload}: {base}", floor, aim)
        for base, floor, aim in (
            ("quix", 3, 5),
            ("at least once", 0.75, None),
            ("java", None, None),
            ("bare", None, None),
        )
        for workload in WORKLOADS
    ]
    targets.append(("restore: nakadipy", "restore: bare", 0.5, None))
    few, million, most = (f"{count:,} keys: nakadipy" for count in KEY_COUNTS)
    targets += [(million, few, 0.5, None), (most, few, 0.5, None), (most, million, 0.5, None)]
    for case, base, floor, aim in targets:
        if case in samples and base in samples:
            pairs = zip(samples[case], samples[base], strict=True)
            ratio = Spread.of(ours.rate / theirs.rate for ours, theirs in pairs)
            bounds = (f"{bound:g}" if bound else "" for bound in (floor, aim))
            yield f"{case}, to {base}", f"{ratio:.2f}", *bounds, verdict(ratio.median, floor, aim)


def _python(interpreter: str) -> list[str]:
    start = f"import sys; sys.path.insert(0, {str(ROOT)!r}); "
    return [interpreter, "-c", f"{start}from dev.benchmarks.streams.contenders import main; main()"]


def _quix_interpreter() -> str:
    """In an environment of its own, because it pins an older confluent-kafka."""
    home = FOLDER / "target" / "quix"
    if not (python := home / "bin" / "python").exists():
        venv.create(home, with_pip=True)
    install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"]
    subprocess.run([python, *install, FOLDER / "quix-requirements.txt"], check=True)
    return str(python)
