"""Fuzzes each target for a while, prints any finding, and exits with 1 if there was one."""

import argparse
import logging
import random
import signal
import sys
import traceback
from pprint import pformat

from dev.fuzz.runner import TARGETS, FindingError, run

_HANG_SECS = 20


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m dev.fuzz", description="Fuzz nakadipy's parsers."
    )
    parser.add_argument("--seconds", type=float, default=20, help="for each target (default: 20)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--target", choices=TARGETS, action="append", help="default: all")
    options = parser.parse_args()
    logging.getLogger("nakadipy").setLevel(logging.ERROR)  # warnings would bury the findings
    signal.signal(signal.SIGALRM, _hung)
    failed = False
    for name in options.target or TARGETS:
        try:
            cases = run(name, options.seconds, options.seed, lambda: signal.alarm(_HANG_SECS))
            print(f"{name}: {cases:,} cases passed in {options.seconds:g} s, seed {options.seed}")
        except FindingError as finding:
            failed = True
            traceback.print_exception(finding.__cause__, limit=-4, file=sys.stdout)
            print(f"{name}: {finding}, seed {options.seed}, on:\n{pformat(finding.case)}")
    signal.alarm(0)
    return int(failed)


def _hung(*_: object) -> None:
    raise AssertionError(f"one case took more than {_HANG_SECS} seconds")


sys.exit(main())
