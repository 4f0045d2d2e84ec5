"""One measured process: `python -m dev.benchmarks.streams.contenders RUN_AS_JSON`.

It prints a line when it is at work, measures itself once it has read a line, and prints its
samples. It works on until its standard input is closed, so that the two instances of a pair are
each measured while the other one runs. Then it commits, and prints how many records it has
processed in all.

It also runs in Quix Streams' environment, so each contender imports its own libraries.
"""

import dataclasses
import hashlib
import itertools
import json
import logging
import math
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from dev.benchmarks.meter import Sample, peak_mb

FILTER, COUNT, TUMBLING = "filter and map", "count per key", "tumbling count"
UNREAD, JOIN, SESSION = "count of unread values", "stream-table join", "session count"
MANY_KEYS, RESTORE = "count of many keys", "restore"
PARTITIONS = 4
TABLE_TOPIC = "bench-gates"
WINDOW = timedelta(seconds=10)
GAP = timedelta(seconds=2)
GRACE = timedelta(seconds=60)
_BARE_BATCH = 250
_STALL_SECS = 30
_RESTORED_KEYS_CHECKED = 5000
# librdkafka would otherwise offer its own statistics to the broker.
_NO_TELEMETRY = {"enable.metrics.push": False}


@dataclass(frozen=True)
class Run:
    """Which contender does which workload on which topic, and for how long."""

    contender: str
    workload: str
    topic: str
    records: int
    """How many there are to read."""
    marks: Sequence[tuple[int, float]]
    """The clocks are read at each of these counts of records, or that many seconds after the mark
    before if that is sooner. The first mark ends the warm-up, and each later one a sample."""
    guarantee: str = "exactly_once"
    instances: int = 1
    name: str = ""
    address: str = ""
    checkout: str = ""
    """The folder that nakadipy must be imported from."""


@dataclass
class Probe:
    """What a contender shows of itself to the thread that measures it."""

    thread: threading.Thread
    """The one that processes the records."""
    count: Callable[[], int]
    is_ready: Callable[[], bool]
    close: Callable[[], object]
    """Stops the work, and returns once its output is committed."""


def is_long(flight: dict) -> bool:
    return flight["distance"] >= 1000


def has_route(flight: dict) -> bool:
    """True of every flight. It is the step that makes a count decode its values."""
    return flight["distance"] > 0


def summary(flight: dict) -> dict:
    return {"flight": flight["flight"], "dest": flight["dest"], "distance": flight["distance"]}


def with_gate(flight: dict, gate: dict) -> dict:
    return {"flight": flight["flight"], "dest": flight["dest"], "gate": gate["gate"]}


def scattered_key(number: int) -> bytes:
    """Keys in their sorted order would flatter RocksDB."""
    return b"key-%016x" % (number * 0x9E3779B97F4A7C15 % 2**64)


def restored_value(key: bytes) -> str:
    return hashlib.blake2b(key, digest_size=45).hexdigest()


def nakadipy(run: Run) -> None:
    import structlog

    import nakadipy as package
    from nakadipy.streams import AppState, StreamsApp, StreamsAppSettings

    if Path(package.__file__).resolve().parents[1] != Path(run.checkout).resolve():
        raise SystemExit(f"{package.__file__} was imported, which is not in {run.checkout}")
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    settings = StreamsAppSettings(
        kafka_bootstrap_servers=run.address,
        processing_guarantee=run.guarantee,
        on_state_mismatch="continue",  # a changelog to restore comes with no offsets
        kafka={"session.timeout.ms": 6000, "heartbeat.interval.ms": 500},
    )

    def count() -> int:
        metrics = app.metrics()
        if run.workload != RESTORE:
            return metrics.processed
        # The last record counts only once the stores can be used.
        return min(metrics.restored_records, run.records - (app.state is not AppState.RUNNING))

    def is_ready() -> bool:
        if run.instances > 1 and len(app.metrics().active_tasks) != PARTITIONS // run.instances:
            return False
        return count() > 0

    def close() -> None:
        if run.workload == RESTORE:
            _check_restored(app.kv_store("counts"), run.records)
        app.close()

    with StreamsApp(run.name, topology(run), settings=settings) as app:
        [thread] = (each for each in threading.enumerate() if each.name == "nakadipy-streams")
        _watch(run, Probe(thread, count, is_ready, close))
        app.join()


def _check_restored(store: Any, records: int) -> None:
    """Look up keys from all over the changelog, beginning with its last."""
    for key in map(scattered_key, range(records - 1, -1, -records // _RESTORED_KEYS_CHECKED)):
        if (found := store.get(key.decode())) != restored_value(key):
            raise RuntimeError(f"the restored store has {found} for {key}")


def topology(run: Run) -> Any:
    from nakadipy.streams import Session, StreamsBuilder, Tumbling

    builder = StreamsBuilder()
    flights = builder.stream(run.topic)
    if run.workload == FILTER:
        results = flights.filter(is_long).map_values(summary)
    elif run.workload == JOIN:
        results = flights.join(builder.table(TABLE_TOPIC, name="gates"), with_gate)
    else:
        is_read = run.workload not in (UNREAD, MANY_KEYS, RESTORE)
        groups = (flights.filter(has_route) if is_read else flights).group_by_key()
        if run.workload == TUMBLING:
            groups = groups.windowed_by(Tumbling(WINDOW, grace=GRACE))
        elif run.workload == SESSION:
            groups = groups.windowed_by(Session(GAP, grace=GRACE))
        results = groups.count(name="counts").to_stream()
    results.to(f"{run.name}-out")
    return builder.build()


def quix(run: Run) -> None:
    from quixstreams import Application
    from quixstreams.dataframe.windows import Count

    seen = 0

    def note_record(topic: str, partition: int, offset: int) -> None:
        nonlocal seen
        seen += 1

    def count_key(value: object, state: Any) -> int:
        state.set("count", total := state.get("count", 0) + 1)
        return total

    app = Application(
        run.address,
        consumer_group=run.name,
        auto_offset_reset="earliest",
        processing_guarantee=run.guarantee.replace("_", "-"),
        loglevel=None,
        on_message_processed=note_record,
        consumer_extra_config=_NO_TELEMETRY,
        producer_extra_config=_NO_TELEMETRY | {"compression.type": "lz4"},
    )
    flights = app.dataframe(app.topic(run.topic))
    if run.workload == FILTER:
        results = flights.filter(is_long).apply(summary)
    elif run.workload == TUMBLING:
        windows = flights.filter(has_route).tumbling_window(WINDOW, GRACE)
        results = windows.agg(count=Count()).current().apply(lambda window: window["count"])
    else:
        results = flights.filter(has_route).apply(count_key, stateful=True)
    results.to_topic(app.topic(f"{run.name}-out"))
    ended = threading.Event()

    def close() -> None:
        app.stop()
        ended.wait()

    _watch(run, Probe(threading.current_thread(), lambda: seen, lambda: seen > 0, close))
    app.run()
    ended.set()


def bare(run: Run) -> None:
    """A ceiling: it has no commits, no changelog and no error handling, and closes no window."""
    import msgspec
    from confluent_kafka import Consumer, Message, Producer

    where = {"bootstrap.servers": run.address} | _NO_TELEMETRY
    own = {"group.id": run.name, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer(where | own | {"enable.auto.commit": False})
    consumer.subscribe([run.topic])
    producer = Producer(
        where | {"compression.type": "lz4", "linger.ms": 20, "enable.idempotence": True}
    )
    decode, encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
    output, window_ms = itertools.repeat(f"{run.name}-out"), WINDOW // timedelta(milliseconds=1)
    counts: dict[bytes, int] = {}
    seen = 0
    stopped, ended = threading.Event(), threading.Event()

    def close() -> None:
        stopped.set()
        ended.wait()

    _watch(run, Probe(threading.current_thread(), lambda: seen, lambda: seen > 0, close))
    while run.workload == RESTORE and not stopped.is_set():
        messages = consumer.consume(min(2000, run.records - seen) or 1, 0.1)
        seen += len([(message.key(), message.value()) for message in messages])
    while not stopped.is_set():
        messages = consumer.consume(_BARE_BATCH, 0.1)
        flights = list(map(decode, map(Message.value, messages)))
        passes = list(map(is_long if run.workload == FILTER else has_route, flights))
        kept = list(itertools.compress(messages, passes))
        keys = list(map(Message.key, kept))
        if run.workload == TUMBLING:
            times = map(Message.timestamp, kept)
            keys = [
                b"%b@%d" % (key, ms - ms % window_ms)
                for key, (_, ms) in zip(keys, times, strict=True)
            ]
        if run.workload == FILTER:
            results = map(summary, itertools.compress(flights, passes))
        else:
            results = []
            for key in keys:
                counts[key] = total = counts.get(key, 0) + 1
                results.append(total)
        partitions = map(Message.partition, kept)  # so that a key's windows stay together
        deque(map(producer.produce, output, map(encode, results), keys, partitions), maxlen=0)
        producer.poll(0)
        while len(producer) > 90_000:  # `produce` raises at 100,000
            producer.poll(0.001)
        seen += len(messages)
    producer.flush()
    ended.set()


def _watch(run: Run, probe: Probe) -> None:
    threading.Thread(target=_measure, args=(run, probe)).start()


def _measure(run: Run, probe: Probe) -> None:
    try:
        while not probe.is_ready():
            _pause(probe, 0.01)
        print("ready", flush=True)
        if sys.stdin.readline():
            readings = [_read_clocks_at(run, probe, *mark) for mark in run.marks]
            samples = [_between(*pair) for pair in itertools.pairwise(readings)]
            print(json.dumps(list(map(dataclasses.asdict, samples))), flush=True)
            sys.stdin.read()
        probe.close()
        print(probe.count(), flush=True)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _read_clocks_at(run: Run, probe: Probe, count: int, secs: float) -> tuple[float, ...]:
    deadline = time.monotonic() + secs
    while (seen := probe.count()) < count and time.monotonic() < deadline:
        _pause(probe, 0.01)
    # The count moves a batch at a time, and matches the clocks only just after it has moved.
    deadline = time.monotonic() + _STALL_SECS
    while (now := probe.count()) == seen < run.records:
        if time.monotonic() > deadline:
            raise TimeoutError(f"no record for {_STALL_SECS} s: it is stuck, or out of input")
        _pause(probe, 0.001)
    return now, time.monotonic(), time.process_time(), _cpu_secs_of(probe.thread)


def _between(first: Sequence[float], last: Sequence[float]) -> Sample:
    records, secs, cpu, thread_cpu = (b - a for a, b in zip(first, last, strict=True))
    return Sample(int(records), secs, cpu, peak_mb(), thread_cpu_secs=thread_cpu)


def _cpu_secs_of(thread: threading.Thread) -> float:
    if not hasattr(time, "pthread_getcpuclockid"):  # macOS
        return math.nan
    return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))


def _pause(probe: Probe, secs: float) -> None:
    time.sleep(secs)
    if not probe.thread.is_alive():
        raise RuntimeError("the contender ended early")


def main() -> None:
    run = Run(**json.loads(sys.argv[1]))
    # On the main thread, because Quix Streams sets signal handlers.
    {"nakadipy": nakadipy, "release": nakadipy, "quix": quix, "bare": bare}[run.contender](run)


if __name__ == "__main__":
    main()
