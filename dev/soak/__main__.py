"""Runs the soak, prints its report, and exits with 1 on any violation."""

import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from dev.soak.feed import BATCH_LIMIT, PARTITIONS
from dev.soak.resources import Usage
from dev.soak.run import Outcome, Plan, soak

_VIOLATIONS_SHOWN = 20


def main() -> int:
    plan = _parse_plan()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    folder = Path(tempfile.mkdtemp(prefix="nakadipy-soak-"))
    print(f"seed {plan.seed}; logs and records are in {folder} unless the run passes", flush=True)
    outcome = soak(plan, folder)
    print(*_report(outcome), sep="\n")
    if outcome.violations:
        return 1
    shutil.rmtree(folder)
    return 0


def _parse_plan() -> Plan:
    parser = argparse.ArgumentParser(prog="python -m dev.soak", description=__doc__)
    parser.add_argument("--events", type=int, default=Plan.events)
    parser.add_argument("--faults", type=int, default=Plan.faults)
    parser.add_argument("--round-secs", type=float, default=Plan.round_secs, help="between faults")
    parser.add_argument("--seed", type=int, default=Plan.seed, help="for the faults")
    parser.add_argument("--growth-mib", type=float, default=Plan.growth_mib, help="allowed")
    parser.add_argument("--keys", action="store_true", help="event handlers with keys and retries")
    plan = Plan(**vars(parser.parse_args()))
    if plan.faults < 1 or not 0 < plan.round_secs <= 60:
        parser.error("--faults must be 1 or more, and --round-secs above 0 and up to 60")
    if plan.events < (least := 2 * PARTITIONS * BATCH_LIMIT * (plan.faults + 1)):
        parser.error(f"so many faults need at least {least} events")
    if not Path("/proc/self/fd").is_dir():
        parser.error("the soak reads /proc, and so needs Linux")
    return plan


def _report(outcome: Outcome) -> Iterator[str]:
    verdict = outcome.verdict
    yield f"events      {verdict.handled:,} of {outcome.events:,} handled"
    yield f"time        {outcome.seconds:.0f} s; longest standstill {outcome.standstill_secs:.1f} s"
    yield f"duplicates  {verdict.duplicates:,} ({verdict.duplicates / outcome.events:.2%})"
    yield f"retries     {verdict.retries:,}"
    yield f"faults      {_counted(outcome.injected)}"
    yield f"exits       {_counted(outcome.exits)}"
    yield f"streams     {outcome.extra_streams} extra ones were opened"
    if outcome.trend:
        rows = zip(Usage._fields, *outcome.trend, strict=True)
        yield "steady      " + ", ".join(f"{name} {early} -> {late}" for name, early, late in rows)
    yield f"broker      held at most {outcome.broker_peak_bytes / 2**20:.0f} MiB of events"
    yield from (f"VIOLATION   {text}" for text in outcome.violations[:_VIOLATIONS_SHOWN])
    if outcome.violations:
        yield f"FAILED      violations: {len(outcome.violations)}"
    else:
        yield "PASSED      none lost, first deliveries in order, no overlap, no growth"


def _counted(counts: Counter[str]) -> str:
    return f"{counts.total()}: " + ", ".join(f"{name} {n}" for name, n in sorted(counts.items()))


if __name__ == "__main__":
    sys.exit(main())
