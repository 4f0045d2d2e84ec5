"""Runs the cluster soak, prints its standstills, and exits with 1 on any violation."""

import argparse
import functools
import shutil
import signal
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from dev import maven
from dev.soak.cluster import network
from dev.soak.cluster.faults import KINDS, NETWORK_KINDS
from dev.soak.cluster.meter import Standstill
from dev.soak.cluster.run import Outcome, Plan, Strike, soak


def main() -> int:
    plan = _parse_plan()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    folder, outcome = Path(tempfile.mkdtemp(prefix="nakadipy-cluster-soak-")), Outcome()
    tell = functools.partial(print, flush=True)
    tell(f"seed {plan.seed}; the logs are in {folder} unless the run passes")
    try:
        soak(plan, folder, outcome, tell)
    finally:
        tell("", *table(outcome.strikes), "", sep="\n")
    tell(f"records     {outcome.orders:,} orders, {outcome.bridged:,} bridged", end=", ")
    tell(f"{outcome.outputs:,} outputs")
    tell(f"time        {outcome.seconds:.0f} s for {len(outcome.strikes)} faults")
    if outcome.violations:
        tell(*(f"VIOLATION   {text}" for text in outcome.violations), sep="\n")
        return 1
    tell("PASSED      every record exactly once, in the bridge's topic, the output and the stores")
    shutil.rmtree(folder)
    return 0


def table(strikes: Sequence[Strike]) -> Iterator[str]:
    """The longest and the median standstill of each kind of fault, in seconds."""
    yield f"{'longest (median), in s':30} faults" + "".join(f"{n:>15}" for n in Standstill._fields)
    for kind in KINDS:
        if own := [strike for strike in strikes if strike.kind == kind]:
            columns = zip(*(strike.standstill for strike in own), strict=True)
            cells = (f"{max(it):.1f} ({statistics.median(it):.1f})" for it in columns)
            outlasted = sum(strike.outlasted for strike in own)
            note = f"  {outlasted} had to be ended before output flowed" if outlasted else ""
            yield f"{kind:30} {len(own):6}" + "".join(f"{cell:>15}" for cell in cells) + note


def _parse_plan() -> Plan:
    parser = argparse.ArgumentParser(prog="python -m dev.soak.cluster", description=__doc__)
    add = parser.add_argument
    add("--faults", type=int, default=Plan.faults)
    add("--seed", type=int, default=Plan.seed, help="for the faults")
    add("--rate", type=int, default=Plan.rate, help="orders a second")
    add("--kinds", nargs="+", choices=KINDS, default=Plan.kinds, metavar="KIND", help="%(choices)s")
    add("--static-membership", action="store_true")
    add("--guarantee", choices=("exactly_once", "at_least_once"), default=Plan.guarantee)
    add("--request-timeout-ms", type=int, default=Plan.request_timeout_ms, help="the brokers' own")
    plan = Plan(**vars(parser.parse_args()))
    if plan.faults < 1 or plan.rate < 1:
        parser.error("--faults and --rate must be 1 or more")
    if not maven.is_available():
        parser.error("a Kafka broker needs java and mvn on the PATH")
    if plan.needs_network and not network.is_available():
        others = " ".join(kind for kind in plan.kinds if kind not in NETWORK_KINDS)
        parser.error(
            "faults of the network need namespaces, which take root, and ip, ss and nsenter on the "
            f"PATH. To run without those faults, give --kinds {others or KINDS[0]}"
        )
    return plan


if __name__ == "__main__":
    sys.exit(main())
