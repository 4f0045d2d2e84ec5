"""Checks a contender's committed output against results worked out here from the input.

A rate counts only if the contender wrote as many results as its records call for, and if those on
the fullest partition are, key by key, the right values in the right order.
"""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import timedelta
from functools import cache

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from dev.benchmarks.streams import inputs
from dev.benchmarks.streams.contenders import (
    FILTER,
    GAP,
    JOIN,
    MANY_KEYS,
    SESSION,
    TUMBLING,
    WINDOW,
    Run,
    is_long,
    summary,
    with_gate,
)

# The filter passes a slightly different share of each stretch, and commit markers take offsets.
_TOLERANCE = 0.98
_PATIENCE_SECS = 30
# Each contender writes a window in its own way, but all of them after the key.
_KEY = re.compile(rb"key-[0-9a-f]+")
_WINDOW_MS, _GAP_MS = (span // timedelta(milliseconds=1) for span in (WINDOW, GAP))


class WrongResultsError(Exception):
    """A contender has not done the work that it was timed for."""


def check(run: Run, processed: int, ends: dict[int, int]) -> int:
    """Return how many results were compared. `ends` has the end offsets of the output topic."""
    share = sum(map(is_long, _flights())) / len(_flights()) if run.workload == FILTER else 1
    if (written := sum(ends.values())) < _TOLERANCE * share * processed:
        raise WrongResultsError(f"{run.contender} wrote {written} results for {processed} records")
    fullest = max(ends, key=ends.__getitem__)
    compared = compare(run.workload, _committed(run.address, f"{run.name}-out", fullest))
    if compared < _TOLERANCE * ends[fullest]:
        raise WrongResultsError(f"{run.contender} committed {compared} of {ends[fullest]} results")
    return compared


def compare(workload: str, output: Iterable[tuple[bytes, bytes | None]]) -> int:
    """Raise unless each key's results are the first that it should have. Returns their number."""
    due: dict[bytes, Iterator[object]] = {}
    compared = 0
    for written_key, value in output:
        key = _KEY.search(written_key)[0]
        if key not in due:
            due[key] = _results_of(workload, key)
        found, expected = value and msgspec.json.decode(value), next(due[key], "nothing more")
        if found != expected:
            raise WrongResultsError(f"{workload} gave {found} for {written_key}, not {expected}")
        compared += 1
    return compared


def _results_of(workload: str, key: bytes) -> Iterator[object]:
    if workload == MANY_KEYS:
        return itertools.count(2)  # each key was restored with a count of 1
    numbers, examples = _record_numbers()[key], _flights()
    flights = (examples[number % len(examples)] for number in numbers)
    if workload == FILTER:
        return map(summary, filter(is_long, flights))
    if workload == JOIN:
        return map(with_gate, flights, itertools.repeat(inputs.gate_of(key)))
    if workload == TUMBLING:
        windows = itertools.groupby(numbers, lambda ms: ms // _WINDOW_MS)
        return (count for _, window in windows for count, _ in enumerate(window, 1))
    if workload == SESSION:
        return _session_counts(numbers)
    return iter(range(1, len(numbers) + 1))


def _session_counts(times_ms: Iterable[int]) -> Iterator[int | None]:
    count = last_ms = 0
    for ms in times_ms:
        if count and ms - last_ms <= _GAP_MS:
            yield None  # the tombstone of the session that this record extends
            count += 1
        else:
            count = 1
        last_ms = ms
        yield count


@cache
def _flights() -> list[dict]:
    return list(map(msgspec.json.decode, inputs.example_flights()))


@cache
def _record_numbers() -> dict[bytes, array]:
    """Where each key is in the input. A record's number is also its time, in ms from the first."""
    numbers = defaultdict(lambda: array("I"))
    for number, (key, _) in zip(range(inputs.FLIGHTS), inputs.keyed_flights(), strict=False):
        numbers[key].append(number)
    return numbers


def _committed(address: str, topic: str, partition: int) -> Iterator[tuple[bytes, bytes | None]]:
    config = {"bootstrap.servers": address, "group.id": topic, "enable.auto.commit": False}
    own = {"isolation.level": "read_committed", "enable.partition.eof": True}
    prompt = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 10}
    with closing(Consumer(config | own | prompt)) as consumer:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
        while (message := consumer.poll(_PATIENCE_SECS)) is not None:
            if not (error := message.error()):
                yield message.key(), message.value()
            elif error.code() == KafkaError._PARTITION_EOF:
                return
            else:
                raise RuntimeError(f"{topic} could not be read: {error}")
    raise TimeoutError(f"nothing came from {topic} for {_PATIENCE_SECS} s")
