"""Runs the chosen cases in turn, each in processes of its own."""

import dataclasses
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import venv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dev import ROOT, maven
from dev.benchmarks.harness import without_local_settings
from dev.benchmarks.meter import Sample
from dev.benchmarks.streams import cases, inputs, latency, results
from dev.benchmarks.streams.contenders import JOIN, RESTORE, Run
from dev.benchmarks.streams.report import report
from dev.kafka_broker import Broker

FOLDER = Path(__file__).resolve().parent
MOST_ROUNDS = 3


class _Arena:
    """Measures cases on one broker, and keeps their figures."""

    def __init__(self, address: str, programs: dict[str, list[str]], release: Path) -> None:
        self.samples: dict[str, list[Sample]] = defaultdict(list)
        self.p99s_ms: dict[str, list[float]] = defaultdict(list)
        self._address, self._programs, self._release = address, programs, release
        self._inputs = inputs.Inputs(address)

    def provide_input(self, case: str) -> None:
        work = case.partition(":")[0]
        if work == RESTORE:
            self._inputs.provide_changelog()
        elif work not in (cases.LATENCY, *cases.KEY_COUNTS):
            self._inputs.provide_flights()
        if work == JOIN:
            self._inputs.provide_gates()

    def measure(self, case: str, run: Run) -> None:
        began, name = time.monotonic(), run.name or f"bench-{uuid.uuid4().hex}"
        checkout = self._release if run.contender == "release" else ROOT
        run = dataclasses.replace(run, name=name, address=self._address, checkout=str(checkout))
        with self._inputs.application(name):
            if keys := cases.KEY_COUNTS.get(case.partition(":")[0]):
                run = dataclasses.replace(run, topic=self._inputs.provide_counts(name, keys))
            if case.startswith(cases.LATENCY):
                self.p99s_ms[case].append(p99_ms := self._latency(run))
                figures = f"p99 {p99_ms:.0f} ms"
            else:
                samples, processed = self._throughput(run)
                self.samples[case] += samples
                figures = "; ".join(f"{s.rate:,.0f}/s, {s.thread_cpu_us:.2f} µs" for s in samples)
                if run.workload != RESTORE:  # which has no output, and looks into its own store
                    compared = results.check(run, processed, self._inputs.ends(f"{name}-out"))
                    figures += f"; {compared:,} results checked"
        print(f"  {case}: {figures} (took {time.monotonic() - began:.0f} s)", file=sys.stderr)

    def _throughput(self, run: Run) -> tuple[list[Sample], int]:
        """Return the samples, and how many records were processed from start to stop."""
        with self._at_work(run) as processes:
            for process in processes:
                print("go", file=process.stdin, flush=True)
            parts = [[Sample(**each) for each in json.loads(_line_of(p))] for p in processes]
            for process in processes:
                process.stdin.close()
            processed = sum(int(_line_of(process)) for process in processes)
        return list(map(_together, zip(*parts, strict=True))), processed

    def _latency(self, run: Run) -> float:
        run = dataclasses.replace(run, topic=self._inputs.create(f"{run.name}-live"))
        with latency.steady_input(run.address, run.topic), self._at_work(run):
            return latency.p99_ms(run.address, f"{run.name}-out")

    @contextmanager
    def _at_work(self, run: Run) -> Iterator[list[subprocess.Popen[str]]]:
        command = [*self._programs[run.contender], json.dumps(dataclasses.asdict(run))]
        with ExitStack() as stack:
            processes = [stack.enter_context(_process(command)) for _ in range(run.instances)]
            for process in processes:
                _line_of(process)
            yield processes
            for process in processes:
                process.stdin.close()


def run_suite(
    rounds: int, only: re.Pattern[str], *, with_jvm: bool, against: str, address: str | None
) -> None:
    """Measure the cases that `only` matches, on the broker at `address` or else on a new one."""
    rounds = min(rounds, MOST_ROUNDS)
    repeated, single = dict(cases.each_round()), dict(cases.once(rounds))
    known = repeated | single
    with ExitStack() as stack:
        release = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        wanted = {run.contender for case, run in known.items() if only.search(case)}
        programs = _programs(wanted if with_jvm else wanted - {"java"}, against, release)
        chosen = [case for case in known if only.search(case) and known[case].contender in programs]
        if not chosen:
            raise SystemExit(f"--only matches no case that can run. There are: {'; '.join(known)}")
        arena = _Arena(address or stack.enter_context(Broker()).address, programs, release)
        stack.enter_context(without_local_settings())
        for case in chosen:
            arena.provide_input(case)
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            # Every other round runs backwards, so that no contender always follows the same one.
            for case in filter(repeated.__contains__, chosen[::-1] if number % 2 else chosen):
                if number == 0 or not case.endswith(cases.FIRST_ROUND_ONLY):
                    arena.measure(case, known[case])
        for case in filter(single.__contains__, chosen):
            arena.measure(case, known[case])
    report(arena.samples, arena.p99s_ms)


def _programs(wanted: set[str], against: str, release: Path) -> dict[str, list[str]]:
    programs = {"nakadipy": _python(sys.executable), "bare": _python(sys.executable)}
    if "release" in wanted and _export(against, release):
        programs["release"] = _python(sys.executable, release)
    if "quix" in wanted:
        programs["quix"] = _python(_quix_interpreter())
    if "java" in wanted:
        folder = FOLDER / "kafka_streams"
        programs["java"] = ["java", "-cp", maven.class_path(folder), str(folder / "Peer.java")]
    return programs


def _export(commit: str, folder: Path) -> bool:
    """Put that commit's package into the folder. Returns False if this clone does not have it."""
    command = ["git", "archive", "--end-of-options", commit, "nakadipy"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        reason = archive.stderr.decode().strip()
        print(f"The release's rows are left out: {commit} is not in this clone ({reason}).\n")
        return False
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    print(f"The release is {commit}.\n")
    return True


@contextmanager
def _process(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as cwd, subprocess.Popen(command, cwd=cwd, **pipes) as child:
        watchdog = threading.Timer(cases.MOST_SECS, child.kill)
        watchdog.start()
        try:
            yield child
            if child.wait():
                raise RuntimeError("a contender failed, so its figures are void")
        finally:
            watchdog.cancel()
            child.kill()


def _line_of(process: subprocess.Popen[str]) -> str:
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"a contender ended early, with status {process.wait()}")
    return line


def _together(parts: Sequence[Sample]) -> Sample:
    """The sample of instances that ran at the same time."""
    return Sample(
        events=sum(part.events for part in parts),
        seconds=statistics.mean(part.seconds for part in parts),
        cpu_secs=sum(part.cpu_secs for part in parts),
        peak_mb=sum(part.peak_mb for part in parts),
        thread_cpu_secs=sum(part.thread_cpu_secs for part in parts),
    )


def _python(interpreter: str, package_folder: Path = ROOT) -> list[str]:
    start = f"import sys; sys.path[:0] = {[str(package_folder), str(ROOT)]!r}; "
    return [interpreter, "-c", f"{start}from dev.benchmarks.streams.contenders import main; main()"]


def _quix_interpreter() -> str:
    """In an environment of its own, because it pins an older confluent-kafka."""
    home = FOLDER / "target" / "quix"
    if not (python := home / "bin" / "python").exists():
        venv.create(home, with_pip=True)
    install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"]
    subprocess.run([python, *install, FOLDER / "quix-requirements.txt"], check=True)
    return str(python)
