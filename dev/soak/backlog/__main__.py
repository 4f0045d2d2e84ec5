"""Runs the backlog soak, and exits with 1 on any violation."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from dev import maven
from dev.kafka_broker import Broker
from dev.soak.backlog.run import Plan, soak


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m dev.soak.backlog", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=Plan.seed)
    add("--flights", type=int, default=Plan.flights)
    add("--kills", type=int, default=Plan.kills)
    add("--watermarks", choices=("on", "off"), default=Plan.watermarks)
    plan = Plan(**vars(parser.parse_args()), nakadi=os.environ.get("NAKADI_CONTRACT_URL"))
    if not maven.is_available():
        parser.error("a Kafka broker needs java and mvn on the PATH")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    folder, began = Path(tempfile.mkdtemp(prefix="nakadipy-backlog-soak-")), time.monotonic()
    print(f"seed {plan.seed}; logs are in {folder} unless the run passes", flush=True)
    with Broker(light=True) as broker:
        outcome = soak(plan, broker.address, folder)
    print("results    ", ", ".join(f"{name} {count:,}" for name, count in outcome.expected.items()))
    print(f"faults      {outcome.kills} kills, in {time.monotonic() - began:.0f} s")
    if outcome.violations:
        print(*(f"VIOLATION   {text}" for text in outcome.violations), sep="\n")
        return 1
    print("PASSED      the results are those of --local, and no record was late")
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
