"""Steps with `concurrency` on Kafka, where their calls overlap."""

import asyncio
import json
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta

import pytest

from nakadipy.streams import (
    DeadLetterTopic,
    JoinWindow,
    ProcessingError,
    Processor,
    StreamsBuilder,
    Tumbling,
    key_value_store,
)
from nakadipy.testing import TopologyTestDriver
from tests.helpers.waiting import failure_of, wait_until

SECOND = timedelta(seconds=1)
START_MS = 1_700_000_000_000


def backlog(count, keys):
    chance = random.Random(1)
    return [(f"key-{chance.randrange(keys)}", number) for number in range(count)]


def by_key(pairs):
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return found


def uneven(value):
    """Takes a time that depends on the value, so that calls end out of order."""
    time.sleep(random.Random(repr(value)).random() / 200)
    return value


class Service:
    """Answers slowly until `width` calls have been under way at once."""

    def __init__(self, width):
        self.calls, self.most, self.clashes = [], 0, 0
        self._width, self._running = width, []
        self._lock, self._is_full = threading.Lock(), threading.Event()

    def begin(self, key, value):
        with self._lock:
            self.clashes += key in self._running
            self._running.append(key)
            self.calls.append((key, value))
            self.most = max(self.most, len(self._running))
            if self.most == self._width:
                self._is_full.set()

    def end(self, key):
        with self._lock:
            self._running.remove(key)

    def plain(self, key, value):
        self.begin(key, value)
        self._is_full.wait(0.2)
        uneven(value)
        self.end(key)
        return value

    async def awaited(self, key, value):
        self.begin(key, value)
        await asyncio.sleep(value % 5 / 1000 if self._is_full.is_set() else 0.2)
        self.end(key)
        return value


@pytest.mark.parametrize("kind", ["plain", "awaited"])
def test_calls_overlap_up_to_the_limit_and_in_order_for_each_key(kafka, launch, builder, kind):
    source, sink, service = kafka.topic("in", 3), kafka.topic("out"), Service(8)
    records = [(f"first-{number}", number) for number in range(60)] + backlog(900, 30)
    threads = set()
    called = builder.stream(source).map_values(getattr(service, kind), concurrency=8)
    called.peek(lambda _: threads.add(threading.current_thread().name)).to(sink)
    kafka.send(source, records)
    launch(builder)
    assert by_key(kafka.await_records(sink, len(records))) == by_key(records)
    assert by_key(service.calls) == by_key(records)
    assert (service.most, service.clashes, threads) == (8, 0, {"nakadipy-streams"})


def test_keys_that_cannot_be_hashed_keep_their_order(kafka, launch, builder):
    source, service = kafka.topic("in"), Service(1)
    keyed = builder.stream(source).select_key(lambda number: {"id": [number % 3]})
    keyed.foreach(service.plain, concurrency=8)
    kafka.send(source, backlog(90, 30))
    launch(builder)
    wait_until(lambda: kafka.committed(kafka.name, source) == 90, timeout=60, every=0.2)
    assert (len(service.calls), service.clashes) == (90, 0)


class Watching(Processor):
    """Shows what a store with a TTL holds, and when a punctuator fires."""

    stores = (key_value_store("recent", ttl=2 * SECOND),)

    def init(self, context):
        self.recent = context.store("recent")
        context.schedule(5 * SECOND, lambda _: context.forward("all", len(list(self.recent.all()))))

    def process(self, key, value):
        context = self.context
        context.forward(key, [self.recent.get(key), context.stream_time_ms, context.offset])
        self.recent.put(key, value)


def everything(source, rows, sink, **concurrency):
    """All that could notice a record that runs ahead of a call."""
    builder = StreamsBuilder()
    stream = builder.stream(source)
    called = stream.map_values(uneven, **concurrency)
    called.left_join(builder.table(rows), lambda left, right: [left, right]).to(sink)
    called.process(Watching).to(sink)
    called.join(stream, max, window=JoinWindow(SECOND, grace=timedelta(0))).to(sink)
    again = called.flat_map_values(lambda value: [uneven(value)] * (value % 3), **concurrency)
    windows = Tumbling(SECOND, grace=timedelta(0))
    counts = again.merge(stream).group_by_key().windowed_by(windows, emit="final").count()
    counts.to_stream().map(lambda window, count: (window.key, [window.start_ms, count])).to(sink)
    stream.filter(lambda value: value % 7 == 0).to(sink)
    return builder.build()


def test_the_results_and_their_order_are_those_without_concurrency(kafka, launch):
    source, rows, sink = kafka.topic("in"), kafka.topic("rows"), kafka.topic("out")
    with TopologyTestDriver(everything(source, rows, sink)) as driver:
        for key, number in backlog(300, 12):
            topic, time_ms = source if number % 4 else rows, START_MS + number * 100
            driver.send(topic, key, number, timestamp_ms=time_ms)
            kafka.send(topic, [(key, number)], timestamp=time_ms)
        expected = [(record.key, record.value) for record in driver.read(sink)]
    launch(everything(source, rows, sink, concurrency=8))
    assert kafka.await_records(sink, len(expected)) == expected


def test_a_watermark_does_not_overtake_the_calls(kafka, launch):
    source, sink = kafka.topic("in", 3), kafka.topic("out")
    builder = StreamsBuilder(watermarks=True, on_late_record="fail")
    mixed = builder.stream(source, timestamp=lambda ms: ms).repartition(partitions=1)
    grouped = mixed.map_values(uneven, concurrency=4).group_by_key()
    counts = grouped.windowed_by(Tumbling(SECOND, grace=timedelta(0)), emit="final").count()
    counts.to_stream().map(lambda window, count: (window.key, count)).to(sink)
    records = [(f"key-{number % 5}", START_MS + number * 50) for number in range(401)]
    for partition in range(3):
        kafka.send(source, records, partition=partition)
    app = launch(builder)
    wait_until(lambda: app.join(0) or len(kafka.read(sink)) >= 100, timeout=60, every=0.2)
    assert Counter(kafka.read(sink)) == {(f"key-{number}", 12): 20 for number in range(5)}


def test_a_large_closing_behind_the_calls_loses_no_window(kafka, launch, builder):
    source, sink = kafka.topic("in"), kafka.topic("out")
    called = builder.stream(source, timestamp=lambda ms: ms).map_values(int, concurrency=4)
    windows = Tumbling(SECOND, grace=timedelta(0))
    counts = called.group_by_key().windowed_by(windows, emit="final").count()
    counts.to_stream().map(lambda window, count: (window.key, count)).to(sink)
    keys = [f"key-{number}" for number in range(10_500)]
    later = [(f"later-{number}", START_MS + number * 60_000) for number in range(1, 21)]
    kafka.send(source, [(key, START_MS) for key in keys] + later)
    launch(builder)
    expected = [(key, 1) for key in keys] + [(key, 1) for key, _ in later[:-1]]
    assert sorted(kafka.await_records(sink, len(expected))) == sorted(expected)


def test_dead_letters_name_their_own_input(kafka, launch):
    source, sink, letters = kafka.topic("in"), kafka.topic("out"), kafka.topic("letters")
    builder = StreamsBuilder(on_processing_error=DeadLetterTopic(letters))
    called = builder.stream(source).map_values(
        lambda n: [uneven(n), 1 / (n % 10)][0], concurrency=8
    )
    called.peek(lambda number: 1 / (number % 10 - 5)).to(sink)
    kafka.send(source, records := backlog(200, 10))
    launch(builder)
    assert kafka.await_records(sink, 160) == [it for it in records if it[1] % 5]
    wait_until(lambda: len(kafka.messages(letters)) == 40, every=0.2)
    found = [(json.loads(it.value()), dict(it.headers())) for it in kafka.messages(letters)]
    assert [(n, int(facts["nakadipy-offset"]), facts["nakadipy-node"]) for n, facts in found] == [
        (n, n, b"peek-1" if n % 10 else b"map-values-1") for n in range(0, 200, 5)
    ]


def test_a_failure_ends_the_application_before_the_keys_next_call(kafka, launch, builder):
    source, seen = kafka.topic("in"), []

    def call(number):
        seen.append(uneven(number))
        if number == 50:
            raise ValueError("no such account")

    builder.stream(source).foreach(call, concurrency=8)
    kafka.send(source, backlog(100, 1))
    error = failure_of(launch(builder, wait=False), ProcessingError)
    assert "offset 50: ValueError: no such account" in str(error)
    assert seen == list(range(51))
    assert kafka.committed(kafka.name, source) <= 50


def test_a_lost_commit_drops_the_results_that_were_under_way(kafka, launch, builder):
    source, sink, stalls = kafka.topic("in"), kafka.topic("out"), [5]

    def call(number):
        if number in stalls:
            stalls.clear()
            wait_until(lambda: kafka.has_no_open_transaction(sink), timeout=60, every=0.2)
        return number

    builder.stream(source).map_values(call, concurrency=8).to(sink)
    kafka.send(source, records := [(f"key-{number}", number) for number in range(500)])
    launch(builder, kafka_producer={"transaction.timeout.ms": 2000})
    assert kafka.await_records(sink, 500) == records


def test_a_processor_cannot_swallow_the_failure_of_an_earlier_record(kafka, launch, builder):
    class Careless(Processor):
        def process(self, key, value):
            with suppress(Exception):
                self.context.forward(key, value)

    source = kafka.topic("in")
    builder.stream(source).process(Careless).foreach(lambda number: 1 / number, concurrency=2)
    kafka.send(source, backlog(100, 1))
    assert "offset 0: ZeroDivision" in str(failure_of(launch(builder, wait=False), ProcessingError))
    assert kafka.committed(kafka.name, source) <= 0
