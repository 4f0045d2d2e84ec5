"""What the handlers write down, and what must be true of it.

All consumers append to one file, so the order of its lines is the order of what happened. A handler
with keys writes each key of each partition down as a partition of its own, for the same checks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

RECORDS_FILE = "records"
SLOW_CALL_FILE = "slow-call"
SLOW_SPELL_FILE = "slow-spell"
KEYS_PER_PARTITION = 20

# Divides the page size: SIGKILL can cut a write short only where it crosses into another page.
_LINE_BYTES = 128


class Record(NamedTuple):
    """One end of a handler call. Partition `p` holds the numbers from `p * per_partition` on."""

    kind: str
    """`begin`, `end`, or `retry` for the end of a call that has raised `Retry`."""
    process: str
    partition: int
    first: int
    last: int
    consecutive: bool = True
    remark: str = ""

    def line(self) -> bytes:
        text = " ".join(map(str, self))
        return text[: _LINE_BYTES - 1].ljust(_LINE_BYTES - 1).encode() + b"\n"


def read_records(path: Path) -> Iterator[Record]:
    with path.open() as lines:
        for line in lines:
            kind, process, partition, first, last, consecutive, *remark = line.split()
            numbers = map(int, (partition, first, last))
            yield Record(kind, process, *numbers, consecutive == "True", " ".join(remark))


@dataclass
class Verdict:
    """The result of checking the handlers' records."""

    handled: int = 0
    duplicates: int = 0
    retries: int = 0
    violations: list[str] = field(default_factory=list)


def check(
    records: Iterable[Record], partitions: int, per_partition: int, *, complete: bool = True
) -> Verdict:
    """Check the records. An unhandled event counts as lost only if the run is `complete`."""
    checker = _Checker(partitions, per_partition)
    for line, record in enumerate(records, 1):
        checker.take(record, f"line {line}, partition {record.partition}")
    if complete:
        checker.find_lost()
    return checker.verdict


class _Checker:
    """An event counts as handled only once a call with it has ended."""

    def __init__(self, partitions: int, per_partition: int) -> None:
        self.verdict = Verdict()
        self._per_partition = per_partition
        self._handled = [bytearray(per_partition) for _ in range(partitions)]
        self._handled_below = [0] * partitions
        self._running: set[tuple[str, int]] = set()
        self._overtaken: set[int] = set()

    def take(self, record: Record, where: str) -> None:
        base = record.partition * self._per_partition
        start, stop = record.first - base, record.last - base + 1
        if not (record.consecutive and 0 <= start < stop <= self._per_partition):
            if record.kind == "begin":
                self._violation(f"out of order: {where}: the batch is not a run of its events")
        elif record.kind == "begin":
            self._begin(record, where, due=base + self._handled_below[record.partition])
        elif record.kind == "retry":
            self._running.discard((record.process, record.partition))
            self.verdict.retries += 1
        else:
            self._end(record, start, stop)

    def find_lost(self) -> None:
        for partition, handled in enumerate(self._handled):
            if lost := handled.count(0):
                first = partition * self._per_partition + handled.find(0)
                self._violation(f"lost: partition {partition}: {lost} events, from {first}")

    def _begin(self, record: Record, where: str, due: int) -> None:
        if (record.process, record.partition) in self._running:
            self._violation(f"overlap: {where}: {record.process} began a call during another")
        self._running.add((record.process, record.partition))
        if record.first > due and due not in self._overtaken:
            self._overtaken.add(due)
            self._violation(f"out of order: {where}: {record.first} came before {due} was handled")

    def _end(self, record: Record, start: int, stop: int) -> None:
        self._running.discard((record.process, record.partition))
        handled = self._handled[record.partition]
        repeated = handled.count(1, start, stop)
        self.verdict.duplicates += repeated
        self.verdict.handled += stop - start - repeated
        handled[start:stop] = b"\1" * (stop - start)
        gap = handled.find(0, self._handled_below[record.partition])
        self._handled_below[record.partition] = len(handled) if gap < 0 else gap

    def _violation(self, text: str) -> None:
        self.verdict.violations.append(text)
