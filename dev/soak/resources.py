"""Samples what a process holds, and compares early in its life with late."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    """What a process holds at one moment, or the median of that over a while."""

    memory_mib: float
    threads: float
    sockets: float
    other_files: float


# Room for the allocator and for connection pools. A full run forces dozens of reconnects, so
# a thread or a socket that is left behind by each goes far beyond this.
ALLOWED_GROWTH = Usage(memory_mib=5, threads=2, sockets=3, other_files=2)


class Trend(NamedTuple):
    """A process's usage early in its life and late, which should be about the same."""

    early: Usage
    late: Usage

    def violations(self, growth_mib: float = ALLOWED_GROWTH.memory_mib) -> list[str]:
        limits = ALLOWED_GROWTH._replace(memory_mib=growth_mib)
        rows = zip(Usage._fields, self.early, self.late, limits, strict=True)
        return [
            f"growth: {name} went from {early:g} to {late:g}"
            for name, early, late, allowed in rows
            if late > early + allowed
        ]


def usage_of(pid: int) -> Usage:
    folder = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    targets = []
    for descriptor in (folder / "fd").iterdir():
        with suppress(FileNotFoundError):  # closed since it was listed
            targets.append(str(descriptor.readlink()))
    sockets = sum(target.startswith("socket:") for target in targets)
    memory_mib = round(int(status["VmRSS"].split()[0]) / 1024, 1)
    return Usage(memory_mib, int(status["Threads"]), sockets, len(targets) - sockets)


def trend(samples: Sequence[Usage]) -> Trend:
    """Compare the second fifth of the samples with the last. The first fifth is for warming up."""
    fifth = len(samples) // 5
    return Trend(_median(samples[fifth : 2 * fifth]), _median(samples[-fifth:]))


def _median(samples: Sequence[Usage]) -> Usage:
    return Usage(*map(statistics.median_low, zip(*samples, strict=True)))
