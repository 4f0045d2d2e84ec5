"""A task: one partition of one sub-topology. It has no thread, socket or clock of its own."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import msgspec

from nakadipy.streams.errors import StateError
from nakadipy.streams.records import NO_TIME
from nakadipy.streams.runtime.failures import FailureHandler
from nakadipy.streams.runtime.inputs import Input
from nakadipy.streams.runtime.operator import Forward, NodeContext, Operator, TaskContext, fan_out
from nakadipy.streams.runtime.plan import Plan, Sink, Step, Subtopology
from nakadipy.streams.runtime.punctuation import Schedules
from nakadipy.streams.runtime.record_collector import RecordCollector
from nakadipy.streams.runtime.sinks import SinkWriter
from nakadipy.streams.state.stores import Store
from nakadipy.streams.state.task_state import TaskState

_PROGRESS_FORMAT = 1


class _Progress(msgspec.Struct, omit_defaults=True):
    """What a task needs to resume, besides its stores. It is committed as the offsets' metadata."""

    format: int
    stream_ms: int = NO_TIME
    marks: dict[str, int] = {}
    """`TaskContext.metadata`, under the name that the stored format gives it."""
    changelogs: dict[str, str] = {}
    """The id of each store's changelog topic, by the store's name.

    Both are checksums, because Kafka takes only 4,096 bytes of metadata.
    """


@dataclass
class RuntimeContext:
    """What all tasks of a process are given."""

    plan: Plan
    collector: RecordCollector
    wall_clock: Callable[[], int]
    global_stores: dict[str, Store] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    changelog_ids: dict[str, str] = field(default_factory=dict)
    """The id of each store's changelog topic, by the store's name. Only Kafka has such ids."""


class Task:
    """Moves the records of one partition through the operators of one sub-topology.

    It is made once its stores are restored, and `progress` is what its method of that name gave for
    the last commit. Its owner calls `start`, appends messages to the queues of `inputs`, calls
    `process_until` and `tick` in turn, and commits when `needs_commit` is set.

    After an error, the task's state in memory cannot be trusted: it is closed and made anew.
    """

    def __init__(
        self,
        subtopology: Subtopology,
        partition: int,
        state: TaskState,
        runtime: RuntimeContext,
        progress: str | None = None,
    ) -> None:
        self.id = f"{subtopology.number}_{partition}"
        self.state = state
        self.processed = 0
        self.needs_commit = False
        self._runtime = runtime
        resumed = _read_progress(progress)
        state.time.stream_ms = resumed.stream_ms
        self._failures = FailureHandler(
            runtime.plan.policies, runtime.collector, runtime.dropped, self.id
        )
        self._context = TaskContext(
            self.id,
            partition,
            state,
            runtime.global_stores,
            self._failures,
            resumed.marks,
            Schedules(),
            Schedules(),
            runtime.wall_clock,
        )
        self._operators: list[Operator] = []
        self._started = ExitStack()
        self.inputs = self._create_nodes(subtopology)
        self._inputs = list(self.inputs.values())
        # The record count, the wall clock and stream time when the task was last seen busy.
        self._quiet_since = (self.processed, runtime.wall_clock(), resumed.stream_ms)

    def start(self) -> None:
        """Starts the operators, which calls each processor's `init`."""
        self.needs_commit = True
        for operator in self._operators:
            operator.start()
            self._started.callback(operator.close)

    def next_input(self) -> Input | None:
        """Returns the input whose next record is oldest.

        Returns None if there are no records, and also while an empty input is behind its log, since
        that may yet bring an older record. So a backlog is processed in the same order as live
        input.
        """
        chosen, oldest_ms = None, 0
        for candidate in self._inputs:
            if candidate.queue:
                self.needs_commit = True  # a record may be skipped on the way to its head
            if (head := candidate.head()) is None:
                if not candidate.caught_up:
                    return None
            elif chosen is None or head.timestamp_ms < oldest_ms:
                chosen, oldest_ms = candidate, head.timestamp_ms
        return chosen

    # `float()` is 0.0, so the default clock is always past the default deadline.
    def process(
        self, source: Input, deadline: float = -math.inf, clock: Callable[[], float] = float
    ) -> bool:
        """Processes the next record of an input, and more of them until `clock` reaches `deadline`.

        Returns whether the deadline has come. With the defaults it always has, so exactly one
        record is taken.

        This is the runtime's innermost loop. It is one loop over local variables, not a method that
        is called for each record, because that call would be a measurable part of a record's cost.
        """
        time, schedules, failures = self.state.time, self._context.stream_schedules, self._failures
        queue, read, forward = source.queue, source.read, source.forward
        self.needs_commit |= bool(queue)
        ready, source.ready = source.ready, None
        message, is_time_up = None, False
        while queue and not is_time_up:
            message = queue.popleft()
            record = read(message) if ready is None else ready
            ready = None
            if record is not None:
                failures.message = message
                self.processed += 1
                if record.timestamp_ms > time.stream_ms:
                    time.stream_ms = record.timestamp_ms
                forward(record)
                failures.message = None
                if time.stream_ms >= schedules.next_due_ms:
                    schedules.run_due(time.stream_ms)
            is_time_up = clock() >= deadline
        if message is not None:
            source.passed(message)
        return is_time_up

    def process_until(self, deadline: float, clock: Callable[[], float]) -> bool:
        """Processes all that can be processed now. Returns True if the deadline came first."""
        if len(self._inputs) == 1:  # there is nothing to choose between
            return self.process(self._inputs[0], deadline, clock)
        while chosen := self.next_input():
            self.process(chosen)
            if clock() >= deadline:
                return True
        return False

    def tick(self) -> None:
        """Does what falls due without a record: wall-clock schedules, and `advance_on_idle`."""
        for source in self._inputs:
            if source.has_shrunk:  # the old offset would hide records once the log had grown again
                source.has_shrunk, self.needs_commit = False, True
        now_ms, stream_ms = self._runtime.wall_clock(), self.state.time.stream_ms
        if now_ms >= self._context.wall_schedules.next_due_ms:
            self.needs_commit = True
            self._context.wall_schedules.run_due(now_ms)
        processed, since_ms, stream_then_ms = self._quiet_since
        is_idle = all(source.caught_up and not source.queue for source in self._inputs)
        idle_ms = self._runtime.plan.advance_on_idle_ms
        if processed != self.processed or not is_idle:
            self._quiet_since = (self.processed, now_ms, stream_ms)
        elif idle_ms and stream_ms != NO_TIME and now_ms - since_ms >= idle_ms:
            self.advance(stream_then_ms + now_ms - since_ms)

    def advance(self, stream_ms: int) -> None:
        """Moves every clock on, as if a record of this time had reached every node."""
        if stream_ms <= self.state.time.stream_ms:
            return
        self.needs_commit = True
        self.state.time.stream_ms = stream_ms
        for operator in self._operators:
            operator.advance(stream_ms)
        self._context.stream_schedules.run_due(stream_ms)

    def flush(self) -> None:
        """Sends all that the next commit must cover: cached updates, and the stores' changes.

        It also saves the stores that have no changelog.
        """
        for operator in self._operators:
            operator.flush()
        now_ms, partition = self._runtime.wall_clock(), self._context.partition
        for spec, changes in self.state.take_changes():
            # By the wall clock: Kafka would expire the state of a replay of old events at once.
            self._runtime.collector.send_changes(spec.changelog_topic, partition, changes, now_ms)
        self.state.save_unlogged()
        self.needs_commit = False

    def positions(self) -> dict[str, int]:
        """Returns the offset to commit for each input topic that has one."""
        inputs = self.inputs.items()
        return {topic: source.position for topic, source in inputs if source.position is not None}

    def progress(self) -> str:
        """Returns the text to commit with the offsets, from which a later task resumes."""
        ids = self._runtime.changelog_ids
        logs = {_checksum(name): _checksum(ids[name]) for name in self.state.specs if name in ids}
        progress = _Progress(
            _PROGRESS_FORMAT, self.state.time.stream_ms, self._context.metadata, logs
        )
        return msgspec.json.encode(progress).decode()

    def close(self) -> None:
        """Closes the operators that were started. The stores stay open."""
        self._started.close()

    def _create_nodes(self, subtopology: Subtopology) -> dict[str, Input]:
        """Creates and connects the operators and sinks, and returns the inputs by topic.

        Children are created first, because each node is given the functions that enter its
        children.
        """
        entries: dict[str, Forward] = {}
        for node in reversed(subtopology.nodes):
            children = {name: entries[name] for name in subtopology.children(node.name)}
            forward = fan_out(list(children.values()))
            if isinstance(node, Sink):
                forward = self._failures.guard(
                    node.name, SinkWriter(node, self._runtime.collector).write
                )
            elif isinstance(node, Step):
                operator = node.operation.create(
                    NodeContext(node.name, self._context, node.stores, children, forward)
                )
                self._operators.insert(0, operator)
                forward = operator.process
                if not operator.guards_itself:
                    forward = self._failures.guard(node.name, forward)
            entries[node.name] = forward
        tables_first = sorted(subtopology.sources.items(), key=lambda item: not item[1].feeds_table)
        return {
            topic: Input(topic, source, entries[source.name], self._failures)
            for topic, source in tables_first
        }


def replaced_changelogs(progress: str | None, ids: Mapping[str, str]) -> list[str]:
    """Returns the stores whose changelog topic was deleted and made again since this commit."""
    known = _read_progress(progress).changelogs
    return [
        name
        for name, now in ids.items()
        if known.get(_checksum(name)) not in (None, _checksum(now))
    ]


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):x}"


def _read_progress(text: str | None) -> _Progress:
    if not text:
        return _Progress(_PROGRESS_FORMAT)
    try:
        progress = msgspec.json.decode(text, type=_Progress)
    except msgspec.DecodeError:
        progress = None
    if progress is None or progress.format != _PROGRESS_FORMAT:
        raise StateError(
            f"the committed offsets were not written in progress format {_PROGRESS_FORMAT}. If a "
            "later nakadipy wrote them, upgrade; otherwise give this application an id of its own"
        )
    return progress
