"""Runs the bridge's soak, and exits with 1 on any violation."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from dev import maven
from dev.kafka_broker import Broker
from dev.soak.bridge.instance import STEPS
from dev.soak.bridge.run import Plan, soak


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m dev.soak.bridge", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=Plan.seed)
    add("--kills", nargs="*", choices=STEPS, default=Plan.kills, help="after these steps")
    add("--suspensions", nargs="*", choices=STEPS, default=Plan.suspensions)
    add("--trades", type=int, choices=range(1, 101), default=Plan.trades, metavar="N")
    plan = Plan(**vars(parser.parse_args()))
    if not maven.is_available():
        parser.error("a Kafka broker needs java and mvn on the PATH")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    folder, began = Path(tempfile.mkdtemp(prefix="nakadipy-bridge-soak-")), time.monotonic()
    print(f"seed {plan.seed}; logs are in {folder} unless the run passes", flush=True)
    with Broker(light=True) as broker:
        violations = soak(plan, broker.address, folder)
    logs = "".join(path.read_text() for path in folder.glob("*.log"))
    counts = len(plan.kills), len(plan.suspensions), plan.trades, time.monotonic() - began
    print("faults      {} kills, {} suspensions, {} trades, in {:.0f} s".format(*counts))
    recoveries = logs.count('"caught_up"'), logs.count("a write to Kafka is made again")
    print("recoveries  {} catch-ups, {} transactions made again".format(*recoveries))
    if violations:
        print(*(f"VIOLATION   {text}" for text in violations), sep="\n")
        return 1
    print("PASSED      every flight exactly once and in order, and the totals are right")
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
