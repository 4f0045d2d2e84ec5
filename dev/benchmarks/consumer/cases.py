"""What is measured, and what the figures must reach."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dev.benchmarks.consumer.source import Load

BATCH_LIMITS = (1, 100, 1000)
_EACH = {"commit_strategy": "each_batch"}


@dataclass(frozen=True)
class Case:
    """One thing to measure: a contender with its options, under a given load."""

    contender: str
    load: Load = field(default_factory=Load)
    options: Mapping[str, Any] = field(default_factory=dict)
    processes: int = 1
    warm_up_secs: float = 0.4
    runs_alone: int = 0
    """If it cannot be suspended between turns: how often it is run from start to end."""
    seconds: float = 0
    events: int = 1
    """Such a run lasts for `seconds`, and then until there have been as many events."""


@dataclass(frozen=True)
class Target:
    """A goal for the figure of `case` divided by that of `base`, taken round by round."""

    title: str
    case: str
    base: str
    floor: float | None = None
    aim: float | None = None


def _cases() -> dict[str, Case]:
    cases = {}
    for limit in BATCH_LIMITS:
        load = Load(batch_limit=limit)
        row = {
            "source": Case("drain", load),
            "decoding": Case("decoding", load),
            "nakadipy": Case("nakadipy", load),
            "concurrent": Case("nakadipy", load, {"use_concurrent_worker": True}),
            "event handler": Case("nakadipy", load, {"handler": "event"}),
            "event handler with keys": Case("nakadipy", load, {"handler": "keyed"}),
            "each batch": Case("nakadipy", load, _EACH),
            "pynakadi": Case("pynakadi", load),
            "hand-written": Case("hand_written", load),
            "fahrschein": Case("fahrschein", load, warm_up_secs=8),
        }
        if limit < 1000:
            instant = replace(load, commit_secs=0)
            row["each batch, 0 ms"] = Case("nakadipy", instant, _EACH)
            row["pynakadi, 0 ms"] = Case("pynakadi", instant)
        cases |= {f"{name} @{limit}": case for name, case in row.items()}
    busy = Case("nakadipy", options={"handler": "compute"})
    trickle = Load(batch_limit=1, pace="trickle")
    return cases | {
        "decoding Structs": Case("decoding", options={"shape": "struct"}),
        "Structs": Case("nakadipy", options={"shape": "struct"}),
        "Structs @1000": Case("nakadipy", Load(batch_limit=1000), {"shape": "struct"}),
        "bytes": Case("nakadipy", options={"shape": "bytes"}),
        "bytes @1000": Case("nakadipy", Load(batch_limit=1000), {"shape": "bytes"}),
        "pydantic": Case("nakadipy", options={"shape": "pydantic"}),
        "gzip": Case("nakadipy", Load(gzip=True)),
        "TLS": Case("nakadipy", Load(tls=True)),
        "100 partitions": Case("nakadipy", Load(partitions=100)),
        "100 partitions @1": Case("nakadipy", Load(batch_limit=1, partitions=100)),
        "on_tick @1": Case("nakadipy", Load(batch_limit=1), {"handler": "tick"}),
        "computing": busy,
        "computing, 2 processes": replace(busy, processes=2),
        "latency, bare socket": Case("bare_socket", trickle, runs_alone=3, seconds=3),
        "latency": Case("nakadipy", trickle, {"handler": "stamp"}, runs_alone=3, seconds=3),
        "latency, each batch": Case(
            "nakadipy",
            replace(trickle, commit_secs=0),
            {"handler": "stamp", **_EACH},
            runs_alone=3,
            seconds=3,
        ),
        "1 million": Case("nakadipy", events=10**6, runs_alone=3),
        "10 million": Case("nakadipy", events=10**7, runs_alone=3),
        "idle": Case(
            "nakadipy", Load(pace="idle"), warm_up_secs=3, seconds=30, events=0, runs_alone=1
        ),
    }


CASES = _cases()

TARGETS = (
    Target("Background commits, batch 1, to pynakadi", "nakadipy @1", "pynakadi @1", 300, 700),
    Target("The same, batch 100", "nakadipy @100", "pynakadi @100", 15, 25),
    Target("The same, batch 1000", "nakadipy @1000", "pynakadi @1000", 2.5, 5),
    Target("Dicts, batch 100, to decoding alone", "nakadipy @100", "decoding @100", 0.45, 0.85),
    Target("Structs, batch 100, to decoding alone", "Structs", "decoding Structs", 0.45, 0.85),
    *(
        Target(
            f"A commit per batch, 0 ms, batch {limit}, to pynakadi",
            f"each batch, 0 ms @{limit}",
            f"pynakadi, 0 ms @{limit}",
            1.5,
            3,
        )
        for limit in (1, 100)
    ),
    *(
        Target(
            f"Concurrent to sequential, batch {n}", f"concurrent @{n}", f"nakadipy @{n}", 0.5, 0.9
        )
        for n in BATCH_LIMITS
    ),
    *(
        Target(
            f"A commit per batch, batch {n}, to fahrschein", f"each batch @{n}", f"fahrschein @{n}"
        )
        for n in BATCH_LIMITS
    ),
    Target("Two computing processes to one", "computing, 2 processes", "computing"),
)

EXTRA_COSTS = tuple(
    Target(f"{name.capitalize()}, batch {n}", f"{name} @{n}", f"nakadipy @{n}", limit)
    for name, limit in (("event handler", 5), ("event handler with keys", None))
    for n in BATCH_LIMITS
)
"""Here the figure is the difference in CPU microseconds for an event, and `floor` is its limit."""

LONGER_RUN = Target("10 million events to 1 million", "10 million", "1 million")
GROWTH = (
    Target("batch 1000 to 100, bytes", "bytes @1000", "bytes"),
    Target("batch 1000 to 100, Structs", "Structs @1000", "Structs"),
    Target("batch 1000 to 100, dicts", "nakadipy @1000", "nakadipy @100"),
    Target("batch 1000 to 100, decoding dicts alone", "decoding @1000", "decoding @100"),
    Target("100 partitions to 8, batch 100", "100 partitions", "nakadipy @100"),
    Target("100 partitions to 8, batch 1", "100 partitions @1", "nakadipy @1"),
    LONGER_RUN,
)
