"""Runs the streams soak, prints its report, and exits with 1 on any violation."""

import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from dev import maven
from dev.soak.streams.faults import KINDS
from dev.soak.streams.run import Outcome, Plan, soak


def main() -> int:
    plan = _parse_plan()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    folder = Path(tempfile.mkdtemp(prefix="nakadipy-streams-soak-"))
    print(f"seed {plan.seed}; the logs are in {folder} unless the run passes", flush=True)
    outcome = soak(plan, folder)
    print(*_report(plan, outcome), sep="\n")
    if outcome.violations:
        return 1
    shutil.rmtree(folder)
    return 0


def _parse_plan() -> Plan:
    parser = argparse.ArgumentParser(prog="python -m dev.soak.streams", description=__doc__)
    add = parser.add_argument
    add("--faults", type=int, default=Plan.faults)
    add("--seed", type=int, default=Plan.seed, help="for the faults")
    add("--rate", type=int, default=Plan.rate, help="orders a second")
    add("--standby-replicas", type=int, choices=range(4), default=Plan.standby_replicas)
    add("--guarantee", choices=("exactly_once", "at_least_once"), default=Plan.guarantee)
    add("--commit-interval-ms", type=int, default=Plan.commit_interval_ms)
    add("--kinds", nargs="+", choices=KINDS, default=Plan.kinds, help="of faults")
    plan = Plan(**vars(parser.parse_args()))
    if plan.faults < 1 or plan.rate < 1:
        parser.error("--faults and --rate must be 1 or more")
    if not maven.is_available():
        parser.error("a Kafka broker needs java and mvn on the PATH")
    return plan


def _report(plan: Plan, outcome: Outcome) -> Iterator[str]:
    counts, recovery = outcome.counts, outcome.longest_recovery_secs
    yield f"records     {2 * outcome.orders:,} in, {outcome.outputs:,} out"
    yield f"time        {outcome.seconds:.0f} s; longest recovery {recovery:.1f} s"
    yield f"faults      {_counted(outcome.injected)}"
    yield f"recoveries  {counts['lost_commits']} rollbacks, {counts['restored']:,} records restored"
    yield f"duplicates  {_counted(outcome.verdict.duplicated)}"
    yield from (f"VIOLATION   {text}" for text in outcome.violations)
    if outcome.violations:
        yield f"FAILED      violations: {len(outcome.violations)}"
    else:
        yield f"PASSED      every record {plan.guarantee.replace('_', ' ')}, in output and stores"


def _counted(counts: Counter[str]) -> str:
    parts = ", ".join(f"{name} {n:,}" for name, n in sorted(counts.items()))
    return f"{counts.total():,}: {parts}" if counts else "0"


if __name__ == "__main__":
    sys.exit(main())
