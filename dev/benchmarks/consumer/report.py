"""The figures as Markdown tables, with a verdict on each target."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from dev.benchmarks.consumer.cases import EXTRA_COSTS, GROWTH, LONGER_RUN, TARGETS, Target
from dev.benchmarks.harness import Spread, print_table, sample_columns, verdict
from dev.benchmarks.meter import Sample

Samples = Mapping[str, Sequence[Sample]]

_MOST_ADDED_MS = 1
_MOST_MB = 100
_MOST_CPU_GROWTH = 1.15  # none, within the noise
_MOST_MEMORY_GROWTH = 1.03
_MOST_IDLE_PERCENT = 0.5


def report(samples: Samples, imports: Mapping[str, Iterable[float]]) -> None:
    print_table(("Case", "Events/s", "CPU µs/event", "Peak MB"), _rates(samples))
    print_table(("Ratio of rates", "Measured", "Floor", "Aim", "Verdict"), _targets(samples))
    print_table(("Growth", "Ratio", "Limit", "Verdict"), _growth(samples))
    print_table(("Figure", "Measured", "Limit", "Verdict"), _limits(samples))
    print_table(("Import", "ms"), ((s, f"{Spread.of(ms):.0f}") for s, ms in imports.items()))


def _rates(samples: Samples) -> Iterator[tuple[str, ...]]:
    for name, runs in samples.items():
        if not name.startswith(("latency", "idle")):
            yield name, *sample_columns(runs)


def _targets(samples: Samples) -> Iterator[tuple[str, ...]]:
    for target, ratio in _ratios(samples, TARGETS, lambda sample: sample.rate):
        figure = format(ratio, ".0f" if ratio.median > 50 else ".2f")
        bounds = (f"{bound:g}" if bound else "" for bound in (target.floor, target.aim))
        yield target.title, figure, *bounds, verdict(ratio.median, target.floor, target.aim)


def _ratios(
    samples: Samples, targets: Iterable[Target], figure: Callable[[Sample], float]
) -> Iterator[tuple[Target, Spread]]:
    for target in targets:
        if target.case in samples and target.base in samples:
            pairs = zip(samples[target.case], samples[target.base], strict=True)
            yield target, Spread.of(figure(ours) / figure(base) for ours, base in pairs)


def _below(title: str, spread: Spread, limit: float) -> tuple[str, ...]:
    return title, f"{spread:.2f}", f"{limit:g}", "met" if spread.median < limit else "MISSED"


def _growth(samples: Samples) -> Iterator[tuple[str, ...]]:
    for target, ratio in _ratios(samples, GROWTH, lambda sample: sample.cpu_us):
        yield _below(f"CPU: {target.title}", ratio, _MOST_CPU_GROWTH)
    for target, ratio in _ratios(samples, [LONGER_RUN], lambda sample: sample.peak_mb):
        yield _below(f"Memory: {target.title}", ratio, _MOST_MEMORY_GROWTH)


def _limits(samples: Samples) -> Iterator[tuple[str, ...]]:
    def row(title: str, values: Iterable[float], limit: float) -> tuple[str, ...]:
        return _below(title, Spread.of(values), limit)

    for name in ("latency", "latency, each batch"):
        if pairs := list(
            zip(*(samples.get(n, ()) for n in (name, "latency, bare socket")), strict=False)
        ):
            added = (ours.p99_ms - bare.p99_ms for ours, bare in pairs)
            yield row(f"{name}: ms added at p99", added, _MOST_ADDED_MS)
    for name in ("1 million", "10 million"):
        if name in samples:
            yield row(f"Peak MB over {name}", (run.peak_mb for run in samples[name]), _MOST_MB)
    for target in EXTRA_COSTS:
        if target.case in samples and target.base in samples:
            pairs = list(zip(samples[target.case], samples[target.base], strict=True))
            title = f"{target.title}: CPU µs an event more than a batch handler"
            extra = Spread.of(ours.cpu_us - base.cpu_us for ours, base in pairs)
            yield (
                _below(title, extra, target.floor)
                if target.floor
                else (title, f"{extra:.2f}", "", "")
            )
    if "idle" in samples:
        shares = (100 * run.cpu_secs / run.seconds for run in samples["idle"])
        yield row("Idle, % of a core", shares, _MOST_IDLE_PERCENT)
