"""What every benchmark needs: processes of its own, a clean environment, medians."""

import multiprocessing
import os
import signal
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Protocol, Self

from dev.benchmarks.meter import Meter, Sample

_SPAWN = multiprocessing.get_context("spawn")
_KEPT_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "JAVA_HOME")


@dataclass(frozen=True)
class Spread:
    """The median of some measurements, with the lowest and the highest."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def __format__(self, form: str) -> str:
        return f"{self.median:{form}} ({self.low:{form}} to {self.high:{form}})"


@contextmanager
def without_local_settings() -> Iterator[None]:
    """Keep the developer's environment out of the measurements.

    A setting would change what is measured, and requests slows down with each variable.
    """
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update({name: before[name] for name in _KEPT_VARIABLES if name in before})
    try:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            yield
    finally:
        os.environ.update(before)


@contextmanager
def server_process(serve: Callable[[Connection], None]) -> Iterator[Connection]:
    """Run a server in another process, so that it does not compete with the client for the GIL."""
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    with ours:
        yield ours
    process.join()


class Contender(Protocol):
    """A process that consumes until it is closed, and measures itself when asked."""

    @property
    def pid(self) -> int: ...

    def ask(self, warm_up_secs: float, seconds: float, events: int = 1) -> None: ...

    def answer(self) -> Sample: ...

    def close(self) -> None: ...


class PythonContender:
    """A contender that runs `consume` in a Python process of its own."""

    def __init__(self, consume: Callable[[Meter], None]) -> None:
        self._pipe, theirs = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_contend, args=(consume, theirs), daemon=True)
        self._process.start()
        self.pid = self._process.pid
        theirs.close()

    def ask(self, warm_up_secs: float, seconds: float, events: int = 1) -> None:
        self._pipe.send((warm_up_secs, seconds, events))

    def answer(self) -> Sample:
        return self._pipe.recv()

    def close(self) -> None:
        self._pipe.close()
        self._process.join()
        if self._process.exitcode:
            raise RuntimeError("a contender failed, so the figures are void")


def _contend(consume: Callable[[Meter], None], parent: Connection) -> None:
    meter = Meter()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(consume, meter)
        running.add_done_callback(lambda _: meter.finished.set())
        try:
            with suppress(EOFError):
                while True:
                    parent.send(meter.sample(*parent.recv()))
        finally:
            meter.finished.set()
            running.result()


def take_turn(contenders: Sequence[Contender], *question: float) -> Sample:
    """Let the contenders run for one sample. They are suspended otherwise, to disturb no other."""
    for contender in contenders:
        os.kill(contender.pid, signal.SIGCONT)
        contender.ask(*question)
    parts = [contender.answer() for contender in contenders]
    for contender in contenders:
        os.kill(contender.pid, signal.SIGSTOP)
    return Sample(
        events=sum(part.events for part in parts),
        seconds=statistics.mean(part.seconds for part in parts),
        cpu_secs=sum(part.cpu_secs for part in parts),
        peak_mb=sum(part.peak_mb for part in parts),
        p99_ms=max(part.p99_ms for part in parts),
    )


@contextmanager
def entered(contender: Contender) -> Iterator[Contender]:
    try:
        yield contender
    finally:
        with suppress(ProcessLookupError):
            os.kill(contender.pid, signal.SIGCONT)
        contender.close()


def sample_columns(runs: Sequence[Sample]) -> tuple[str, str, str]:
    """The rate, the CPU microseconds for each event, and the peak megabytes."""
    return (
        f"{Spread.of(run.rate for run in runs):,.0f}",
        f"{Spread.of(run.cpu_us for run in runs).median:,.2f}",
        f"{Spread.of(run.peak_mb for run in runs).median:.0f}",
    )


def verdict(ratio: float, floor: float | None, aim: float | None = None) -> str:
    if floor is None:
        return ""
    if ratio < floor:
        return "MISSED"
    return "met" if aim is None else "aim met" if ratio >= aim else "floor met"


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table, padded so that it can also be read as plain text."""
    if not (body := list(rows)):
        return
    widths = [max(map(len, column)) for column in zip(heads, *body, strict=True)]
    for row in (heads, ["-" * width for width in widths], *body):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print()
