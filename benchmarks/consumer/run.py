"""Runs each case once a round, in a process of its own."""

import functools
import subprocess
import sys
from collections.abc import Mapping

from benchmarks.consumer import contenders, jvm, source
from benchmarks.consumer.cases import Case
from benchmarks.harness import in_new_processes, metered, server_process, without_local_settings
from benchmarks.meter import Sample

_IMPORTS = ("import nakadipy", "from nakadipy import NakadiClient")


def run_cases(cases: Mapping[str, Case], rounds: int) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {name: [] for name in cases}
    with without_local_settings(), server_process(source.serve) as pipe:
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for name, case in cases.items():
                if number < case.most_rounds:
                    pipe.send(case.load)
                    samples[name].append(_sample(case, pipe.recv()))
    return samples


def import_times(rounds: int) -> dict[str, list[float]]:
    """In milliseconds, without the interpreter's own start."""

    def once(statement: str) -> float:
        timed = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", timed])) * 1000

    return {statement: [once(statement) for _ in range(rounds)] for statement in _IMPORTS}


def _sample(case: Case, address: source.Address) -> Sample:
    if case.contender == "fahrschein":
        return jvm.fahrschein(case, address)
    parts = in_new_processes(case.processes, _trial, case, address)
    return Sample(
        events=sum(part.events for part in parts),
        seconds=sum(part.seconds for part in parts) / len(parts),
        cpu_secs=sum(part.cpu_secs for part in parts),
        peak_mb=sum(part.peak_mb for part in parts),
        p99_ms=max(part.p99_ms for part in parts),
    )


def _trial(case: Case, address: source.Address) -> Sample:
    contender = getattr(contenders, case.contender)
    return metered(
        functools.partial(contender, address=address, load=case.load, **case.options),
        lambda meter: meter.sample(case.warm_up_secs, case.seconds, events=case.events),
    )
