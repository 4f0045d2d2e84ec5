"""Gives each case a process of its own, and a turn in every round."""

import functools
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from multiprocessing.connection import Connection

from dev.benchmarks.consumer import contenders, jvm, source
from dev.benchmarks.consumer.cases import Case
from dev.benchmarks.harness import (
    Contender,
    PythonContender,
    entered,
    server_process,
    take_turn,
    without_local_settings,
)
from dev.benchmarks.meter import Sample

_LEAD_IN_SECS = 0.05
_TURN_SECS = 0.3
_STARTS_PER_WAKING = 6
_IMPORTS = ("import nakadipy", "from nakadipy import NakadiClient")


def run_cases(cases: Mapping[str, Case], rounds: int) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {name: [] for name in cases}
    together = {name: case for name, case in cases.items() if not case.runs_alone}
    with without_local_settings(), server_process(source.serve) as pipe:
        # Short turns: a shared machine's speed changes from one second to the next.
        with ExitStack() as stack:
            started: dict[str, list[Contender]] = {}
            for name, case in together.items():
                started[name] = _start(case, pipe, stack)
                take_turn(started[name], case.warm_up_secs, 0)
                if len(started) % _STARTS_PER_WAKING == 0:  # or the first ones' streams time out
                    for waiting in started.values():
                        take_turn(waiting, _LEAD_IN_SECS, 0)
            for number in range(rounds):
                print(f"round {number + 1} of {rounds}", file=sys.stderr)
                for name in together:
                    samples[name].append(take_turn(started[name], _LEAD_IN_SECS, _TURN_SECS))
        for number in range(rounds):
            for name, case in cases.items():
                if number < case.runs_alone:
                    with ExitStack() as stack:
                        question = case.warm_up_secs, case.seconds, case.events
                        samples[name].append(take_turn(_start(case, pipe, stack), *question))
    return samples


def import_times(rounds: int) -> dict[str, list[float]]:
    """In milliseconds, without the interpreter's own start."""

    def once(statement: str) -> float:
        timed = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", timed])) * 1000

    return {statement: [once(statement) for _ in range(rounds)] for statement in _IMPORTS}


def _start(case: Case, pipe: Connection, stack: ExitStack) -> list[Contender]:
    pipe.send(case.load)
    address = pipe.recv()
    if case.contender == "fahrschein":
        make = functools.partial(jvm.Fahrschein, address, case.load)
    else:
        consume = getattr(contenders, case.contender)
        consume = functools.partial(consume, address=address, load=case.load, **case.options)
        make = functools.partial(PythonContender, consume)
    return [stack.enter_context(entered(make())) for _ in range(case.processes)]
