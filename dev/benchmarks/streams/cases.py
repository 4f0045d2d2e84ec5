"""The cases, each named "what is done: by whom"."""

from collections.abc import Iterator
from dataclasses import replace

from dev.benchmarks.streams import inputs
from dev.benchmarks.streams.contenders import (
    COUNT,
    FILTER,
    JOIN,
    MANY_KEYS,
    RESTORE,
    SESSION,
    TUMBLING,
    UNREAD,
    Run,
)

WITH_PEERS = (FILTER, COUNT, TUMBLING)
WITHOUT_PEERS = (UNREAD, JOIN, SESSION)
LATENCY = "latency"
KEY_COUNTS = {"1 million keys": 1_000_000, "10 million keys": 10_000_000}
FIRST_ROUND_ONLY = (": quix", ": at least once")
"""These ratios are far from their floors, and more rounds would add minutes to a run."""
MOST_SECS = 600
"""No run takes this long, so a mark with these seconds goes by its count of records alone."""

_OURS = ("nakadipy", "release")
_WARM_UP_SECS, _SPAN_SECS = 1, 2.5
_JVM_WARM_UP_RECORDS = 1_000_000
_RECORDS_UNTIL_EXPIRY = 70_000  # sessions are too slow to get this far in the usual warm-up
_QUIX_SPAN_SECS = 5  # its commit interval, so that a span has one commit
_UPDATES_TO_WARM_UP, _UPDATES_IN_A_SPAN = 100_000, 200_000


def each_round() -> Iterator[tuple[str, Run]]:
    """Cases that start afresh in each round. Those that are compared are next to each other."""
    # A contender that is too fast for the input gets a shorter span, and so never runs out.
    span = (inputs.FLIGHTS * 9 // 10, _SPAN_SECS)
    marks = ((inputs.FLIGHTS // 4, _WARM_UP_SECS), span)
    for workload in (*WITH_PEERS, *WITHOUT_PEERS):
        run = Run("nakadipy", workload, inputs.FLIGHTS_TOPIC, inputs.FLIGHTS, marks)
        if workload == SESSION:
            run = replace(run, marks=((_RECORDS_UNTIL_EXPIRY, MOST_SECS), span))
        yield f"{workload}: release", replace(run, contender="release")
        yield f"{workload}: nakadipy", run
        if workload == COUNT:
            halves = [(count // 2, secs) for count, secs in marks]
            yield f"{workload}: two processes", replace(run, instances=2, marks=halves)
        if workload in WITH_PEERS:
            yield f"{workload}: at least once", replace(run, guarantee="at_least_once")
            late = ((_JVM_WARM_UP_RECORDS, MOST_SECS), span)
            yield f"{workload}: java", replace(run, contender="java", marks=late)
            longer = (marks[0], (span[0], _QUIX_SPAN_SECS))
            yield f"{workload}: quix", replace(run, contender="quix", marks=longer)
            yield f"{workload}: bare", replace(run, contender="bare")
    whole = ((inputs.RESTORED // 20, MOST_SECS), (inputs.RESTORED, MOST_SECS))
    run = Run("bare", RESTORE, inputs.changelog_of(inputs.RESTORER), inputs.RESTORED, whole)
    yield f"{RESTORE}: bare", run
    run = replace(run, topic=f"{inputs.RESTORER}-in", name=inputs.RESTORER)
    for contender in _OURS:
        yield f"{RESTORE}: {contender}", replace(run, contender=contender)
    for contender in _OURS:
        yield f"{LATENCY}: {contender}", Run(contender, COUNT, topic="", records=0, marks=())


def once(rounds: int) -> Iterator[tuple[str, Run]]:
    """Cases that first restore many keys, which is slow. One process gives a sample for each round.

    The spans go by records, so that each contender's caches have seen the same keys.
    """
    marks = [(_UPDATES_TO_WARM_UP + _UPDATES_IN_A_SPAN * n, MOST_SECS) for n in range(rounds + 1)]
    for label in KEY_COUNTS:
        for contender in _OURS:
            yield f"{label}: {contender}", Run(contender, MANY_KEYS, "", inputs.UPDATES, marks)
