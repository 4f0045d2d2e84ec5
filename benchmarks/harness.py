"""What every benchmark needs: processes of its own, a clean environment, medians."""

import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Self

from benchmarks.meter import Meter, Sample

_SPAWN = multiprocessing.get_context("spawn")
_KEPT_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "JAVA_HOME")


@dataclass(frozen=True)
class Spread:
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
    """A setting would change what is measured. And requests slows down with each variable."""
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
    """In this process, a server would compete with the client for the interpreter's lock."""
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    with ours:
        yield ours
    process.join()


def in_new_processes(count: int, function: Callable[..., Sample], *args: Any) -> list[Sample]:
    with ProcessPoolExecutor(count, _SPAWN) as pool:
        return [run.result() for run in [pool.submit(function, *args) for _ in range(count)]]


def metered(contender: Callable[[Meter], None], measure: Callable[[Meter], Sample]) -> Sample:
    meter = Meter()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(contender, meter)
        running.add_done_callback(lambda _: meter.finished.set())
        try:
            return measure(meter)
        finally:
            meter.finished.set()
            running.result()


def verdict(ratio: float, floor: float | None, aim: float | None = None) -> str:
    if floor is None:
        return ""
    if ratio < floor:
        return "MISSED"
    return "met" if aim is None else "aim met" if ratio >= aim else "floor met"


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, padded so that it can also be read as it is."""
    if not (body := list(rows)):
        return
    widths = [max(map(len, column)) for column in zip(heads, *body, strict=True)]
    for row in (heads, ["-" * width for width in widths], *body):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print()
