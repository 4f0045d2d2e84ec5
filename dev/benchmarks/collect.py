"""How the cost of `collect` grows with a window's size, against an aggregate that appends."""

import re
import sys
import time
from datetime import timedelta

from dev.benchmarks.harness import Spread, print_table, verdict, without_local_settings

SMALL, LARGE = 500, 2000
HUGE = 32_000
"""Only `collect` gets a window of this size, which would take the aggregate minutes."""
RECORDS_PER_COMMIT = 500
MOST_ROUNDS = 3
GROWTH_LIMIT = 1.5
CASES = {
    f"{step} @{rows}": (step, rows)
    for step, sizes in (("collect", (SMALL, LARGE, HUGE)), ("aggregate", (SMALL, LARGE)))
    for rows in sizes
}


def run(rounds: int, only: re.Pattern[str]) -> None:
    costs: dict[tuple[str, int], list[float]] = {
        case: [] for name, case in CASES.items() if only.search(name)
    }
    with without_local_settings():
        for step in {step for step, _ in costs}:
            _cpu_us_per_row(step, SMALL)  # to warm up
        for step, rows in list(costs) * min(rounds, MOST_ROUNDS):
            print(step, rows, file=sys.stderr)
            costs[step, rows].append(_cpu_us_per_row(step, rows))

    def ratio(case: tuple[str, int], base: tuple[str, int]) -> Spread | None:
        if case == base or base not in costs:
            return None
        return Spread.of(a / b for a, b in zip(costs[case], costs[base], strict=True))

    def row(step: str, rows: int) -> list[str]:
        growth = ratio((step, rows), (step, SMALL))
        against = ratio((step, rows), ("collect", rows))
        return [
            f"{step} @{rows}",
            f"{Spread.of(costs[step, rows]):,.0f}",
            f"{growth:.2f}" if growth else "",
            verdict(GROWTH_LIMIT, growth.median) if growth and step == "collect" else "",
            f"{against:.1f}" if against else "",
        ]

    heads = ("Case", "CPU µs a row", f"Times that @{SMALL}", f"Limit {GROWTH_LIMIT}")
    print_table((*heads, "Times collect"), (row(*case) for case in costs))


def _cpu_us_per_row(step: str, rows: int) -> float:
    """Fills one window in the test driver on RocksDB, and closes it."""
    from nakadipy.streams import StreamsBuilder, Tumbling
    from nakadipy.testing import TopologyTestDriver

    builder = StreamsBuilder()
    hours = Tumbling(timedelta(hours=1), grace=timedelta(0))
    windowed = builder.stream("rows").group_by_key().windowed_by(hours, emit="final")
    if step == "collect":
        lists = windowed.collect()
    else:
        lists = windowed.aggregate(list, lambda row, so_far: [*so_far, row])
    lists.to_stream().map_values(len).to("lengths")
    with TopologyTestDriver(builder.build(), rocksdb=True, auto_commit=False) as driver:
        began = time.process_time()
        for number in range(1, rows + 1):
            row = {"order": number, "customer": f"c{number % 97}", "total": number / 4}
            driver.send("rows", "shop", row, timestamp_ms=number)
            if number % RECORDS_PER_COMMIT == 0:
                driver.commit()
        driver.close_windows()
        driver.commit()
        cpu_secs = time.process_time() - began
        if [record.value for record in driver.read("lengths")] != [rows]:
            raise RuntimeError(f"{step} lost rows, so the figures are void")
    return cpu_secs / rows * 1e6
