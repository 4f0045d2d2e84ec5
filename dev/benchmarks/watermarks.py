"""What watermarks cost: the same application from Nakadi, with them and without."""

import functools
import itertools
import logging
import re
import sys
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from dev.benchmarks.backlogs import backlog, broker
from dev.benchmarks.harness import PythonContender, Spread, entered, print_table, verdict
from dev.benchmarks.meter import Meter, Sample
from dev.kafka_broker import Broker

PARTITIONS = 4
EVENTS_PER_PARTITION = 50_000
LIVE_EVENTS_PER_SEC = 50
MOST_LIVE_ROUNDS = 2
LEAST_SHARE = 0.9
MOST_DELAY_MS = 1000
_WINDOW_MS = 200
# Each event counts in both stages. They take turns, so only a whole run can be compared.
_MEASURED = 2 * PARTITIONS * EVENTS_PER_PARTITION * 99 // 100


def run(rounds: int, only: re.Pattern[str]) -> None:
    pairs: dict[str, list[list[Sample]]] = defaultdict(list)
    with Broker() as kafka, broker() as url:
        with backlog(url, PARTITIONS, EVENTS_PER_PARTITION) as subscribe:
            for number in range(rounds):
                print("backlog", file=sys.stderr)
                consume = functools.partial(_work_off, url, kafka.address)
                order = (True, False) if number % 2 else (False, True)
                found = {on: _measure((consume, subscribe(), on), 0, 0, _MEASURED) for on in order}
                pairs["backlog"].append([found[True], found[False]])
        steps = list(filter(only.search, ("final results", "table join")))
        with _live_traffic(url) as event_type:
            for step in steps * min(rounds, MOST_LIVE_ROUNDS):
                print(step, file=sys.stderr)
                consume = functools.partial(_follow, url, kafka.address, event_type)
                pairs[step].append([_measure((consume, step, on), 6, 15) for on in (True, False)])
    share = Spread.of(on.rate / off.rate for on, off in pairs["backlog"])
    rate = Spread.of(on.rate / 2 for on, _ in pairs.pop("backlog"))
    print_table(
        ("Case", "Events/s", "Share of the rate without", f"Floor {LEAST_SHARE}"),
        [("backlog", f"{rate:,.0f}", f"{share:.2f}", verdict(share.median, LEAST_SHARE))],
    )
    print_table(
        ("Case", "p99 ms", "Later than without", f"Limit {MOST_DELAY_MS}"),
        itertools.starmap(_delay_row, pairs.items()),
    )


def _delay_row(name: str, pairs: list[list[Sample]]) -> list[str]:
    later = Spread.of(on.p99_ms - off.p99_ms for on, off in pairs)
    delay = Spread.of(on.p99_ms for on, _ in pairs)
    return [name, f"{delay:.0f}", f"{later:.0f}", verdict(MOST_DELAY_MS, later.median)]


def _measure(call: tuple, *question: float) -> Sample:
    with entered(PythonContender(functools.partial(*call))) as contender:
        contender.ask(*question)
        return contender.answer()


@contextmanager
def _live_traffic(url: str) -> Iterator[str]:
    """Yields an event type that gets a steady trickle, as does its twin for a table."""
    from nakadipy import EventTypeDefinition, HttpConnector, Publisher, Settings

    name, enough = f"bench.{uuid.uuid4().hex}", threading.Event()
    with HttpConnector(Settings(nakadi_host=url)) as connector, ExitStack() as stack:
        publishers = []
        for each in (name, f"{name}.rows"):
            definition = EventTypeDefinition(
                name=each, owning_application="bench", partition_key_fields=("n",)
            )
            created = connector.event_types.create(definition, partitions=PARTITIONS)
            publishers.append(Publisher(created, connector))

        def publish() -> None:
            for n in itertools.count():
                for publisher in publishers if n % 10 == 0 else publishers[:1]:
                    publisher.publish([{"n": n % 1000, "at": time.time_ns() // 10**6}])
                if enough.wait(1 / LIVE_EVENTS_PER_SEC):
                    return

        (thread := threading.Thread(target=publish)).start()
        stack.callback(thread.join)
        stack.callback(enough.set)
        yield name


def _work_off(url: str, kafka: str, subscription_id: str, on: bool, meter: Meter) -> None:
    """A count in windows behind a repartition. The grace is so long that neither drops a record."""
    from nakadipy import HttpConnector, Settings
    from nakadipy.bridge import NakadiSource
    from nakadipy.streams import StreamsBuilder, Tumbling

    def count(_: object) -> None:
        meter.events += 1

    with HttpConnector(Settings(nakadi_host=url)) as connector:
        (event_type,) = connector.subscriptions.get(subscription_id).event_types
    settings = Settings(nakadi_host=url, batch_limit=100)
    source = NakadiSource(event_type, key="n", subscription_id=subscription_id, settings=settings)
    builder = StreamsBuilder(watermarks=on)
    events = builder.stream(source, timestamp=lambda event: event["n"]).peek(count)
    windows = Tumbling(timedelta(seconds=10), grace=timedelta(days=1))
    counts = events.group_by(lambda event: str(event["n"] % 1000)).windowed_by(windows).count()
    counts.to_stream().foreach(count)
    _run(builder, kafka, meter)


def _follow(url: str, kafka: str, event_type: str, step: str, on: bool, meter: Meter) -> None:
    """Notes how long after its event, or after the end of its window, each result comes."""
    from nakadipy import Settings
    from nakadipy.bridge import NakadiSource
    from nakadipy.streams import StreamsBuilder, Tumbling

    def note(due_ms: int) -> None:
        meter.events += 1
        meter.delays_ns.append(time.time_ns() - due_ms * 10**6)

    builder, settings = StreamsBuilder(watermarks=on), Settings(nakadi_host=url)
    events = builder.stream(
        NakadiSource(event_type, settings=settings), timestamp=lambda it: it["at"]
    )
    if step == "table join":
        rows = builder.table(NakadiSource(f"{event_type}.rows", settings=settings))
        events.left_join(rows, lambda event, _: event["at"]).foreach(note)
    else:
        windows = Tumbling(timedelta(milliseconds=_WINDOW_MS), grace=timedelta(0))
        counts = events.group_by(lambda _: "all").windowed_by(windows, emit="final").count()
        counts.to_stream().foreach(lambda window, _: note(window.end_ms))
    _run(builder, kafka, meter)


def _run(builder, kafka: str, meter: Meter) -> None:
    import structlog

    from nakadipy.streams import StreamsApp, StreamsAppSettings

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    with tempfile.TemporaryDirectory() as folder:
        settings = StreamsAppSettings(kafka_bootstrap_servers=kafka, state_dir=folder)
        with StreamsApp(f"bench-{uuid.uuid4().hex}", builder.build(), settings=settings) as app:
            while not (meter.finished.wait(0.2) or app.join(0)):
                pass
