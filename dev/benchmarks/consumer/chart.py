"""The performance page's chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dev.benchmarks.consumer.cases import BATCH_LIMITS
from dev.benchmarks.harness import Spread
from dev.benchmarks.meter import Sample

_OURS, _PEER, _LIMIT = "#1f6fb2", "#9aa3ab", "#d9dde0"
_BARS = {
    "decoding": ("decoding alone", _LIMIT),
    "nakadipy": ("nakadipy, background commits", _OURS),
    "each batch": ("nakadipy, a commit per batch", _OURS),
    "fahrschein": ("fahrschein (Java)", _PEER),
    "pynakadi": ("pynakadi", _PEER),
    "hand-written": ("requests, by hand", _PEER),
}


def draw(samples: Mapping[str, Sequence[Sample]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nakadipy"})
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    figure.suptitle("Events a second, with 5 ms for a commit")
    panels = figure.subplots(1, len(BATCH_LIMITS), sharex=True, sharey=True)
    for panel, limit in zip(panels, BATCH_LIMITS, strict=True):
        for name, (label, colour) in reversed(_BARS.items()):
            if runs := samples.get(f"{name} @{limit}"):
                rate = Spread.of(run.rate for run in runs).median
                text = f"{rate / 1000:,.0f}k" if rate >= 10_000 else f"{rate:,.0f}"
                panel.bar_label(panel.barh(label, rate, color=colour), [text], padding=3)
        panel.set(title=f"Batches of {limit}", xticks=[], xmargin=0.2)
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(
        path,
        metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        if path.suffix == ".svg"
        else None,
    )
