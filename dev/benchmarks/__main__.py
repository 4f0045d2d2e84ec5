"""Runs the benchmarks and prints their tables. Nothing else should run meanwhile."""

import argparse
import os
import platform
import re
from pathlib import Path

from dev import maven
from dev.benchmarks import calls, collect, deploys, keys, threads, watermarks
from dev.benchmarks.consumer import chart, jvm
from dev.benchmarks.consumer.cases import CASES
from dev.benchmarks.consumer.report import report
from dev.benchmarks.consumer.run import import_times, run_cases


def main() -> None:
    suites = {
        "consumer": _consumer,
        "threads": lambda options: threads.run(options.rounds),
        "keys": lambda options: keys.run(options.rounds, options.only),
        "deploys": lambda options: deploys.run(options.rounds, options.only),
        "streams": _streams,
        "collect": lambda options: collect.run(options.rounds, options.only),
        "calls": _calls,
        "bridge": _bridge,
        "watermarks": _watermarks,
    }
    parser = argparse.ArgumentParser("python -m dev.benchmarks", description=__doc__)
    parser.add_argument("--suite", action="append", choices=suites, help="default: all")
    parser.add_argument("--only", type=_pattern, default="", help="a pattern for case names")
    parser.add_argument("--rounds", type=_count, default=15)
    parser.add_argument("--jvm", action="store_true", help="add Java peers; needs Java and Maven")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the consumer's chart in")
    parser.add_argument(
        "--against",
        metavar="COMMIT",
        default="f724126",
        help="the release that the streams suite compares with (default: %(default)s)",
    )
    parser.add_argument(
        "--kafka",
        metavar="ADDRESS",
        help="a running broker for the streams suite; its bench-* inputs stay for the next run",
    )
    options = parser.parse_args()
    if options.jvm and not maven.is_available():
        parser.error("--jvm needs java and mvn on the PATH")
    if not options.suite and not any(map(options.only.search, CASES)):
        parser.error(f"--only matches none of the cases: {'; '.join(CASES)}")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"Median (lowest to highest) of up to {options.rounds} interleaved rounds\n")
    for name in options.suite or (["consumer"] if options.only.pattern else suites):
        suites[name](options)


def _consumer(options: argparse.Namespace) -> None:
    if options.jvm:
        maven.class_path(jvm.FOLDER)  # now, while Maven still has the user's variables
    cases = {
        name: case
        for name, case in CASES.items()
        if options.only.search(name) and (options.jvm or case.contender != "fahrschein")
    }
    samples = run_cases(cases, options.rounds)
    report(samples, {} if options.only.pattern else import_times(options.rounds))
    if options.chart:
        chart.draw(samples, options.chart)


def _streams(options: argparse.Namespace) -> None:
    if not options.kafka:
        _require_java("streams")
    from dev.benchmarks.streams.run import run_suite

    run_suite(
        options.rounds,
        options.only,
        with_jvm=options.jvm,
        against=options.against,
        address=options.kafka,
    )


def _calls(options: argparse.Namespace) -> None:
    _require_java("calls")
    calls.run(options.rounds, options.only)


def _bridge(options: argparse.Namespace) -> None:
    _require_java("bridge")
    from dev.benchmarks.bridge.run import run_suite

    run_suite(options.rounds, options.only)


def _watermarks(options: argparse.Namespace) -> None:
    _require_java("watermarks")
    watermarks.run(options.rounds, options.only)


def _require_java(suite: str) -> None:
    if not maven.is_available():
        raise SystemExit(f"the {suite} suite needs java and mvn on the PATH, for a Kafka broker")


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"it is no regular expression: {error}") from None


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


if __name__ == "__main__":
    main()
