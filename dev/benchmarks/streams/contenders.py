"""One measured run: `python -m dev.benchmarks.streams.contenders RUN_AS_JSON`. Prints its samples.

It also runs in Quix Streams' environment, so each contender imports its own libraries.
"""

import dataclasses
import json
import logging
import os
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from dev.benchmarks.meter import Meter, Sample, peak_mb

WINDOW = timedelta(seconds=10)
GRACE = timedelta(seconds=60)
# librdkafka would otherwise offer its own statistics to the broker.
_NO_TELEMETRY = {"enable.metrics.push": False}


@dataclass(frozen=True)
class Run:
    """One measured run: which contender does which workload on which topic, and for how long."""

    contender: str
    workload: str
    address: str
    topic: str
    name: str
    guarantee: str = "exactly_once"
    warm_up_secs: float = 1.5
    seconds: float = 5
    spans: tuple[tuple[int, int], ...] = ()
    """If given, it is timed between these counts of records instead."""


def is_large(order: dict) -> bool:
    return order["total"] >= 55


def summary(order: dict) -> dict:
    return {
        "order": order["order_number"],
        "total": order["total"],
        "city": order["address"]["city"],
    }


def nakadipy(run: Run, meter: Meter) -> None:
    import structlog

    from nakadipy.streams import StreamsApp, StreamsAppSettings, StreamsBuilder, Tumbling

    def count(value: object) -> None:
        meter.events += 1

    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    builder = StreamsBuilder()
    orders = builder.stream(run.topic).peek(count)
    if run.workload == "filter and map":
        results = orders.filter(is_large).map_values(summary)
    elif run.workload == "tumbling count":
        windows = orders.group_by_key().windowed_by(Tumbling(WINDOW, grace=GRACE))
        results = windows.count(name="counts").to_stream()
    else:
        results = orders.group_by_key().count(name="counts").to_stream()
    results.to(f"{run.name}-out")
    settings = StreamsAppSettings(
        kafka_bootstrap_servers=run.address,
        processing_guarantee=run.guarantee,
        on_state_mismatch="continue",  # the changelog to restore comes with no offsets
        kafka={"session.timeout.ms": 6000},
    )
    with StreamsApp(run.name, builder.build(), settings=settings) as app:
        while not app.join(0.02) and not meter.finished.is_set():
            if run.workload == "restore":
                meter.events = app.metrics().restored_records


def quix(run: Run, meter: Meter) -> None:
    from quixstreams import Application
    from quixstreams.dataframe.windows import Count

    def count(value: object) -> None:
        meter.events += 1

    def count_key(value: object, state: Any) -> int:
        state.set("count", total := state.get("count", 0) + 1)
        return total

    app = Application(
        run.address,
        consumer_group=run.name,
        auto_offset_reset="earliest",
        processing_guarantee=run.guarantee.replace("_", "-"),
        loglevel="ERROR",
        consumer_extra_config=_NO_TELEMETRY,
        producer_extra_config=_NO_TELEMETRY,
    )
    orders = app.dataframe(app.topic(run.topic)).update(count)
    if run.workload == "filter and map":
        results = orders.filter(is_large).apply(summary)
    elif run.workload == "tumbling count":
        results = orders.tumbling_window(WINDOW, GRACE).agg(count=Count()).current()
    else:
        results = orders.apply(count_key, stateful=True)
    results.to_topic(app.topic(f"{run.name}-out"))
    app.run()


def bare(run: Run, meter: Meter) -> None:
    """No commits, no state and no guarantee."""
    import msgspec
    from confluent_kafka import Consumer, Producer

    where = {"bootstrap.servers": run.address}
    own = {"group.id": run.name, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer(where | own | {"enable.auto.commit": False})
    consumer.subscribe([run.topic])
    producer = Producer(
        where | {"compression.type": "lz4", "linger.ms": 20, "enable.idempotence": True}
    )
    decode, encode, output = msgspec.json.decode, msgspec.json.encode, f"{run.name}-out"
    while not meter.finished.is_set():
        messages = consumer.consume(2000, 0.1)
        if run.workload == "restore":
            meter.events += len([(message.key(), message.value()) for message in messages])
            continue
        for message in messages:
            if is_large(order := decode(message.value())):
                producer.produce(output, encode(summary(order)), message.key())
        producer.poll(0)
        meter.events += len(messages)


def _between(meter: Meter, first: int, last: int) -> Sample:
    marks = []
    for count in (first, last):
        while meter.events < count:
            time.sleep(0.005)
        marks.append((meter.events, time.monotonic(), time.process_time()))
    return Sample(*(after - before for before, after in zip(*marks, strict=True)), peak_mb())


def _measure(run: Run, meter: Meter) -> None:
    try:
        samples = [_between(meter, *span) for span in run.spans]
        samples = samples or [meter.sample(run.warm_up_secs, run.seconds)]
        print(
            json.dumps({"seen": meter.events, "samples": list(map(dataclasses.asdict, samples))}),
            flush=True,
        )
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def main() -> None:
    run, meter = Run(**json.loads(sys.argv[1])), Meter()
    threading.Thread(target=_measure, args=(run, meter), daemon=True).start()
    # On the main thread, because Quix Streams sets signal handlers.
    {"nakadipy": nakadipy, "quix": quix, "bare": bare}[run.contender](run, meter)


if __name__ == "__main__":
    main()
