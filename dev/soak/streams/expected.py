"""The input, and what must come of it. Nothing here uses nakadipy."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

APPLICATION = "soak"
INPUTS = ("orders", "payments")
OUTPUTS = ("counts", "windows", "joined", "numbered")
STORES = ("counts", "windows")
KEYS = 199
GROUPS = 61
WINDOW_MS = 10_000
JOIN_MS = 50
"""Less than a key takes to come round again, so an order meets its own payment only."""
# Recent, because a broker that restarts forgets a producer whose records are over a day old, and
# would then store a retried batch of the input twice.
_BEGIN_MS = (int(time.time()) // 3600 - 1) * 3_600_000

Rows = dict[str, list[Any]]
"""Each key's values, in order."""


def records_of(n: int) -> Iterator[tuple[str, str, int, int]]:
    """Topic, key, value and timestamp of the nth order, and of its payment."""
    key, time_ms = f"key-{n % KEYS}", _BEGIN_MS + n
    yield "orders", key, n, time_ms
    yield "payments", key, -n, time_ms + 5


def expected_outputs(orders: int) -> dict[str, Rows]:
    counts, windows, joined, numbered = (defaultdict(list) for _ in OUTPUTS)
    for n in range(orders):
        _, key, _, time_ms = next(records_of(n))
        group = counts[f"group-{n % GROUPS}"]
        group.append(len(group) + 1)
        window = windows[f"{key}@{time_ms - time_ms % WINDOW_MS}"]
        window.append([len(window) + 1, n + (window[-1][1] if window else 0), n])
        joined[key].append([-n, n])
        numbered[key].append([len(numbered[key]), n])
    return dict(zip(OUTPUTS, map(dict, (counts, windows, joined, numbered)), strict=True))


def by_key(pairs: Iterable[tuple[str, Any]]) -> Rows:
    rows = defaultdict(list)
    for key, value in pairs:
        rows[key].append(value)
    return dict(rows)


@dataclass
class Verdict:
    """By output or store. `wrong` counts keys that have each record once, and yet differ."""

    lost: Counter[str] = field(default_factory=Counter)
    duplicated: Counter[str] = field(default_factory=Counter)
    wrong: Counter[str] = field(default_factory=Counter)

    def check_output(self, name: str, expected: Rows, found: Rows) -> None:
        for key in expected.keys() | found.keys():
            due, seen = expected.get(key, []), found.get(key, [])
            if due != seen:
                wanted, got = _causes(due), _causes(seen)
                self._note(f"topic {name}", (wanted - got).total(), (got - wanted).total())

    def check_store(self, name: str, expected: Rows, found: Rows) -> None:
        """It must hold the last value of each key, on one instance."""
        for key in expected.keys() | found.keys():
            due, seen = expected.get(key, [])[-1:], found.get(key, [])
            if due != seen:
                surplus = sum(map(_count, seen)) - sum(map(_count, due))
                self._note(f"store {name}", max(0, -surplus), max(0, surplus))

    def violations(self, *, allow_duplicates: bool = False) -> list[str]:
        kinds = {"lost": self.lost}
        if not allow_duplicates:
            kinds |= {"duplicated": self.duplicated, "wrong": self.wrong}
        return [
            f"{kind}: {count:,} in {where}"
            for kind, counts in kinds.items()
            for where, count in sorted(counts.items())
        ]

    def _note(self, where: str, lost: int, duplicated: int) -> None:
        self.lost += {where: lost}
        self.duplicated += {where: duplicated}
        self.wrong += {where: int(not lost and not duplicated)}


def _causes(values: list[Any]) -> Counter[int | None]:
    """Count the outputs by the order that caused them.

    A list ends with that order's number. A plain count does not name it, and goes under None.
    """
    return Counter(value[-1] if isinstance(value, list) else None for value in values)


def _count(value: Any) -> int:
    return value[0] if isinstance(value, list) else value
