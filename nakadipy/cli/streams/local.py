"""Runs a topology over files, with the real tasks and topics in memory: `streams run --local`."""

import queue
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stdout, suppress

import structlog

from nakadipy.cli.output import printing_results
from nakadipy.cli.streams.feeds import InputRecord, TopicFeed, in_order, outside_topics
from nakadipy.cli.streams.printing import Printer
from nakadipy.cli.streams.showing import print_entries
from nakadipy.errors import EventFileError
from nakadipy.service.signals import stop_on_signals
from nakadipy.streams import StreamsError
from nakadipy.streams.runtime.in_process import InProcessRun
from nakadipy.streams.runtime.plan import Plan, Step
from nakadipy.streams.runtime.retrying import WaitEnded
from nakadipy.streams.state.versions import EarlierRows
from nakadipy.support import clock

# By count and not by time, so that a cache passes on the same updates in every run over a file.
_RECORDS_PER_COMMIT = 1000
_TICK_SECS = 0.1
_READ_AHEAD = 100

log = structlog.get_logger("nakadipy")


def run_local(
    plan: Plan, feeds: Sequence[TopicFeed], *, partitions: int, close_windows: bool
) -> None:
    """Run until the files end, a signal comes, or the reader of the output has gone."""
    with printing_results(), _running(plan, feeds, partitions, prints=True) as (run, records):
        run.feed(records, close_windows)
        run.report(feeds)


def show_local(
    plan: Plan,
    feeds: Sequence[TopicFeed],
    store: str,
    key: str | None,
    *,
    partitions: int,
    close_windows: bool,
) -> None:
    """Run until the files end or a signal comes, and then print a store instead of the results."""
    output = sys.stdout
    with (
        redirect_stdout(sys.stderr),  # for what the user's steps print
        _running(plan, feeds, partitions, prints=False) as (run, records),
    ):
        run.feed(records, close_windows)
        run.report(feeds)
        with redirect_stdout(output):
            print_entries(store, run.partitions_of(store), key)


@contextmanager
def _running(
    plan: Plan, feeds: Sequence[TopicFeed], partitions: int, *, prints: bool
) -> Iterator[tuple["_LocalRun", Iterator[InputRecord | None]]]:
    """Open the files and start the tasks."""
    with ExitStack() as stack:
        opened = [(feed, stack.enter_context(feed.open())) for feed in feeds]
        for topic in outside_topics(plan):
            if all(feed.topic != topic for feed in feeds):
                log.warning(f"topic {topic} stays empty; feed it with --local {topic}=FILE")
        for feed in feeds:
            if feed.source.start != "earliest":
                log.warning(f"start= applies only on Kafka, so topic {feed.topic} gets all events")
        records = in_order(opened)
        may_wait = any(file.is_pipe for _, file in opened)
        run = stack.enter_context(closing(_LocalRun(plan, partitions, prints=prints)))
        stack.enter_context(stop_on_signals(run.ask_to_stop))
        yield run, _with_pauses(records) if may_wait else records


class _LocalRun:
    """Puts records through a topology, ticks and commits on the way, and prints the results."""

    def __init__(self, plan: Plan, partitions: int, *, prints: bool) -> None:
        self._printer = Printer(plan, prints=prints)
        self._run = InProcessRun(
            plan,
            self._printer.collect,
            clock.now_ms,
            partitions=partitions,
            while_waiting=self._while_waiting,
        )
        self.partitions_of = self._run.partitions_of
        self._read: Counter[str] = Counter()
        self._signal: str | None = None
        self._are_windows_closed = False

    def ask_to_stop(self, signal: str) -> None:
        self._signal = signal

    def feed(self, records: Iterator[InputRecord | None], close_windows: bool) -> None:
        try:
            self._feed_all(records)
            self._run.tick()
            self._run.commit()
            if close_windows and not self._signal:
                self._run.close_windows()
                self._are_windows_closed = True
        except WaitEnded as ended:
            log.warning("stopped while a step was waiting", reason=str(ended))
        except EventFileError:
            with suppress(WaitEnded):
                self._run.commit()  # the events before the bad one still count
            raise
        finally:
            self._printer.write()
            sys.stdout.flush()

    def report(self, feeds: Sequence[TopicFeed]) -> None:
        dropped = self._run.dropped
        for feed in feeds:
            for warning in feed.warnings():
                log.warning(warning)
        keyless = dict.fromkeys(feed.topic for feed in feeds if feed.key_field is None)
        if keyless and any("key" in reason for reason in dropped):
            log.warning(f"records of {', '.join(keyless)} have no key; name its field with --key")
        may_hold_back = self._printer.prints and not (self._are_windows_closed or self._signal)
        if may_hold_back and _waits_for_time(self._run.plan):
            log.warning("windows may still be open; --close-windows gives what they hold back")
        log.info(
            f"stopped by {self._signal}" if self._signal else "finished",
            read=dict(self._read),
            written=dict(self._printer.counts),
            dropped=dict(dropped),
        )

    def close(self) -> None:
        self._run.close()

    def _while_waiting(self, reason: str) -> None:
        if self._signal:
            raise WaitEnded(reason)

    def _feed_all(self, records: Iterator[InputRecord | None]) -> None:
        next_tick = time.monotonic() + _TICK_SECS
        for turn, record in enumerate(records, 1):
            if self._signal:
                return
            if record is not None:
                self._process(record)
            if is_due := time.monotonic() >= next_tick:
                self._run.tick()
                next_tick = time.monotonic() + _TICK_SECS
            if record is None or not turn % _RECORDS_PER_COMMIT:
                self._run.commit()
            self._printer.write()
            if is_due or record is None:
                sys.stdout.flush()

    def _process(self, record: InputRecord) -> None:
        topic = record.feed.topic
        time_ms = clock.now_ms() if record.timestamp_ms is None else record.timestamp_ms
        self._read[topic] += 1
        self._run.send(topic, None, record.key, record.value, time_ms, record.headers)
        self._printer.drop_last()  # the run has reported the input record as written too
        try:
            self._run.process()
        except StreamsError as error:
            error.add_note(record.feed.location(record.line))
            raise


def _waits_for_time(plan: Plan) -> bool:
    """Say whether the topology may hold results back until its event time advances."""
    steps = (node for part in plan.subtopologies for node in part.nodes if isinstance(node, Step))
    stores = (it for it in plan.stores.values() if not isinstance(it.value_serde, EarlierRows))
    has_windows = any(spec.kind != "key-value" for spec in stores)
    return has_windows or any(step.kind == "suppress" for step in steps)


def _with_pauses(records: Iterator[InputRecord]) -> Iterator[InputRecord | None]:
    """Yield the records, and None now and then while a pipe is quiet.

    That lets schedules run, and signals be noticed, while no record comes.
    """
    news: queue.Queue[InputRecord | BaseException] = queue.Queue(_READ_AHEAD)

    def read() -> None:
        try:
            while True:
                news.put(next(records))
        except BaseException as ending:
            news.put(ending)

    # A daemon, because reading from a pipe can block for ever.
    threading.Thread(target=read, name="nakadipy-feed", daemon=True).start()
    while True:
        try:
            item = news.get(timeout=_TICK_SECS)
        except queue.Empty:
            yield None
            continue
        if isinstance(item, StopIteration):
            return
        if isinstance(item, BaseException):
            raise item
        yield item
