"""The targets, and the tables that judge a run by them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dev.benchmarks.harness import Spread, print_table, sample_columns, verdict
from dev.benchmarks.meter import Sample
from dev.benchmarks.streams.cases import KEY_COUNTS, LATENCY, WITH_PEERS
from dev.benchmarks.streams.contenders import (
    COUNT,
    FILTER,
    JOIN,
    RESTORE,
    SESSION,
    TUMBLING,
    UNREAD,
)
from dev.benchmarks.streams.latency import RATE

Samples = Mapping[str, Sequence[Sample]]
Delays = Mapping[str, Sequence[float]]
_MOST_MB = 500
_JUDGED = ("Measured", "Must reach", "Aim", "Verdict")


class _Target(NamedTuple):
    work: str
    base: str
    floor: float | None = None
    aim: float | None = None
    contender: str = "nakadipy"


_CPU_TARGETS = (
    _Target(FILTER, "release", 1.4, 1.7),
    _Target(COUNT, "release", 2, 2.6),
    _Target(TUMBLING, "release", 2.5, 3.5),
    *(_Target(work, "release") for work in (UNREAD, JOIN, SESSION)),
    *(_Target(work, "release", contender="bare") for work in WITH_PEERS),
)
_RATE_TARGETS = (
    *(_Target(work, "java", 1.2, 2) for work in WITH_PEERS),
    *(_Target(work, "release", 1.7, 3) for work in KEY_COUNTS),
    _Target(RESTORE, "bare", 0.4, 0.6),
    *(_Target(work, "release", 1) for work in (JOIN, SESSION)),
    *(_Target(work, "quix", 3, 5) for work in WITH_PEERS),
    *(_Target(work, "at least once", 0.75) for work in WITH_PEERS),
    _Target(COUNT, "nakadipy", contender="two processes"),
    *(_Target(work, "release") for work in (*WITH_PEERS, UNREAD, RESTORE)),
    *(_Target(work, "bare") for work in WITH_PEERS),
    _Target(RESTORE, "bare", contender="release"),
)


def report(samples: Samples, p99s_ms: Delays) -> None:
    print_table(
        ("Case", "Records/s", "Thread CPU µs/record", "Process CPU µs/record", "Peak MB"),
        _figures(samples),
    )
    print_table(
        ("Processing thread's CPU for a record, times less", *_JUDGED),
        _ratios(samples, _CPU_TARGETS, lambda sample: 1 / sample.thread_cpu_us),
    )
    print_table(
        ("Ratio of rates", *_JUDGED), _ratios(samples, _RATE_TARGETS, lambda sample: sample.rate)
    )
    print_table(
        (f"Input to committed output at {RATE:,} records/s", "p99 ms", "At most", "Verdict"),
        _delays(p99s_ms),
    )
    print_table(("Memory", "Highest peak MB", "Limit", "Verdict"), _peaks(samples))


def _figures(samples: Samples) -> Iterator[tuple[str, ...]]:
    for name, runs in samples.items():
        rate, *others = sample_columns(runs)
        yield name, rate, f"{Spread.of(run.thread_cpu_us for run in runs):.2f}", *others


def _ratios(
    samples: Samples, targets: Sequence[_Target], speed: Callable[[Sample], float]
) -> Iterator[tuple[str, ...]]:
    for work, base, floor, aim, contender in targets:
        ours, theirs = (samples.get(f"{work}: {who}") for who in (contender, base))
        if ours and theirs:
            rounds = zip(ours, theirs, strict=False)  # some cases run in the first round only
            ratio = Spread.of(speed(a) / speed(b) for a, b in rounds)
            bounds = (f"{bound:g}" if bound else "" for bound in (floor, aim))
            judged = verdict(ratio.median, floor, aim)
            yield f"{work}: {contender}, to {base}", f"{ratio:.2f}", *bounds, judged


def _delays(p99s_ms: Delays) -> Iterator[tuple[str, ...]]:
    spreads = {name: Spread.of(runs) for name, runs in p99s_ms.items()}
    release = spreads.get(f"{LATENCY}: release")
    for name, spread in spreads.items():
        if release is None or spread is release:
            yield name, f"{spread:.0f}", "", ""
            continue
        if spread.median <= release.median:
            judged = "met"
        else:
            judged = "within the release's range" if spread.median <= release.high else "MISSED"
        yield name, f"{spread:.0f}", f"{release.median:.0f}", judged


def _peaks(samples: Samples) -> Iterator[tuple[str, ...]]:
    for name, runs in samples.items():
        if name.endswith(": nakadipy"):
            peak = max(run.peak_mb for run in runs)
            yield name, f"{peak:.0f}", str(_MOST_MB), "met" if peak < _MOST_MB else "MISSED"
