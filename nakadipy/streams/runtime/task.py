"""A task: one partition of one sub-topology. It has no thread, socket or clock of its own."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nakadipy.monitoring.metrics import ClockReading
from nakadipy.service.logs import get_logger
from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.runtime.call_pools import CallPools
from nakadipy.streams.runtime.clocks import Clocks
from nakadipy.streams.runtime.engine import (
    NOWHERE,
    Entrance,
    InputLoop,
    called,
    entrance_of,
    loop_of,
)
from nakadipy.streams.runtime.failures import FailureHandler
from nakadipy.streams.runtime.inputs import Input, TableTimes
from nakadipy.streams.runtime.lookahead import ReadAhead, needs_values
from nakadipy.streams.runtime.operator import NodeContext, Operator, TaskContext, fan_out
from nakadipy.streams.runtime.placement import Placement
from nakadipy.streams.runtime.plan import Plan, Sink, Source, Step, Subtopology
from nakadipy.streams.runtime.progress import (
    FORMAT,
    TIMELESS_MARKS,
    Progress,
    checksum,
    encoded,
    read_progress,
    resume_time,
)
from nakadipy.streams.runtime.punctuation import Schedules
from nakadipy.streams.runtime.record_collector import RecordCollector
from nakadipy.streams.runtime.retrying import WhileWaiting
from nakadipy.streams.runtime.sinks import SinkWriter
from nakadipy.streams.runtime.slices import NEVER, Slices
from nakadipy.streams.runtime.stages import Stages, is_concurrent
from nakadipy.streams.runtime.timekeeper import Timekeeper
from nakadipy.streams.runtime.upgrades import Upgrade
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.streams.runtime.watermarks.limits import Limits
from nakadipy.streams.runtime.watermarks.surveys import Surveys
from nakadipy.streams.state.stores import Store
from nakadipy.streams.state.task_state import TaskState
from nakadipy.streams.state.timestamped import closed_mark, delete_first_closed

if TYPE_CHECKING:
    from nakadipy.service.lifecycle import Service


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
    flow: Flow | None = None
    """None if the plan has no watermarks."""
    surveys: Surveys | None = None
    """None while nothing can be behind, as in a run without Kafka."""
    is_atomic: bool = True
    """Whether a commit is one transaction."""
    transaction_timeout_ms: int = LAST_TIME
    has_older_members: bool = False
    """Whether a task may move to an instance of a version that can hold no clock back."""
    while_waiting: WhileWaiting | None = None
    """Is called while a step waits out an outage. With None, a step is retried without a wait."""
    pools: CallPools = field(default_factory=CallPools)
    """The owner closes them, after the tasks."""
    sink_services: dict[str, "Service"] = field(default_factory=dict)
    """The service behind each sink outside Kafka, by its topic. Only Kafka runs have them."""
    placement: Placement = field(init=False)

    def __post_init__(self) -> None:
        self.placement = Placement(self.plan, self.collector)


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
        self._subtopology = subtopology
        # Global stores follow all partitions at once, and have no steps with a clock.
        self._flow = runtime.flow if subtopology.number >= 0 else None
        resumed = self._resume(read_progress(progress))
        self._has_offsets = bool(progress)
        self._was_set_back = resumed.was_set_back
        self._failures = FailureHandler(
            runtime.plan.policies,
            runtime.collector,
            runtime.dropped,
            self.id,
            runtime.while_waiting,
        )
        self._failures.labels.update(runtime.plan.labels)
        self._slices = Slices(runtime.wall_clock, resumed.closing)
        if self._flow is None and subtopology.has_rejoining_branches:
            self._slices.keep_order_within(runtime.transaction_timeout_ms)
        self._stages = None
        if runtime.pools.overlap and any(map(is_concurrent, subtopology.nodes)):
            self._stages = Stages(
                subtopology, runtime.pools, self._failures, state.time, self._slices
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
            Clocks(resumed),
            self._slices,
            self._flow,
            self._horizon_ms,
            pools=runtime.pools,
            stages=self._stages,
        )
        self._operators: list[Operator] = []
        self._started = ExitStack()
        self._loops: dict[str, tuple[InputLoop, ReadAhead]] = {}
        self.inputs = self._create_nodes(subtopology)
        self._inputs = list(self.inputs.values())
        state.time.held_ms = self._context.clocks.held_ms
        outputs = self._flow.watched_outputs(subtopology) if self._flow else {}
        for source in self._inputs if subtopology.number < 0 else ():
            source.sample_at = LAST_TIME  # it gets all partitions
        self._timekeeper = Timekeeper(self._context, self._operators, self.inputs, outputs)
        self._is_watched = bool(outputs)
        self._last_told: object = None
        self._owes_watermarks = False
        self.heed_surveys()
        # The record count, the wall clock and stream time when the task was last seen busy.
        self._quiet_since = (self.processed, runtime.wall_clock(), resumed.latest_ms)

    def start(self) -> None:
        """Starts the operators, which calls each processor's `init`."""
        self.needs_commit = True
        if self._subtopology.number >= 0:  # a global store is loaded anew instead
            self._upgrade()
        for operator in self._operators:
            operator.start()
            self._started.callback(operator.close)

    def heed_surveys(self) -> None:
        """Waits for the runtime's `surveys` from now on, or no longer if it has none."""
        flow, surveys, part, limits = self._flow, self._runtime.surveys, self._subtopology, None
        self._slices.may_cut = not self._runtime.has_older_members
        self._timekeeper.lift_limits()
        if flow is not None and surveys is not None and flow.is_limited(part):
            partition = self._context.partition
            limits = Limits(flow, surveys, partition, self.inputs, keeps_time=flow.keeps_time(part))
        self._timekeeper.set_limits(limits)

    def next_input(self) -> Input | None:
        """Returns the input whose next record is oldest.

        Returns None if there are no records, and also while an empty input is behind its log, since
        that may yet bring an older record. So a backlog is processed in the same order as live
        input. Under watermarks, a table that is looked up goes before all else. While a stream
        waits for one, only older records go on, and those that some table needs.
        """
        chosen, oldest_ms, waiting_ms = None, 0, LAST_TIME
        for candidate in self._inputs:
            if candidate.queue and candidate.ready is None:
                self.needs_commit = True  # a record may be skipped on the way to its head
            if (head := candidate.head()) is None:
                if not candidate.caught_up:
                    return None
                continue
            time_ms = NO_TIME if candidate.goes_first else head.timestamp_ms
            if candidate.queue[0].offset >= candidate.open_until:
                waiting_ms = min(waiting_ms, head.timestamp_ms)
            elif chosen is None or time_ms < oldest_ms:
                chosen, oldest_ms = candidate, time_ms
        if chosen is None or oldest_ms <= waiting_ms or chosen.never_waits:
            return chosen
        needed = (it for it in self._inputs if it.never_waits and it.queue)
        return next((it for it in needed if it.queue[0].offset < it.open_until), None)

    # `float()` is 0.0, so the default clock is always past the default deadline.
    def process(
        self, source: Input, deadline: float = -math.inf, clock: Callable[[], float] = float
    ) -> bool:
        """Processes the next record of an input, and more of them until `clock` reaches `deadline`.

        Returns whether the deadline has come. With the defaults it always has, so exactly one
        record is taken.
        """
        queue = source.queue
        if self._slices.is_cut or not queue or queue[0].offset >= source.open_until:
            return False
        self.needs_commit = True
        if queue[0].offset >= source.sample_at:
            source.sample_at = self._runtime.placement.sample(source.topic, queue)
        loop, read_ahead = self._loops[source.topic]
        if queue[0].offset >= read_ahead.at:
            read_ahead.look_at(queue)
        is_time_up, processed = loop(deadline, clock)
        self.processed += processed
        return is_time_up

    def process_until(self, deadline: float, clock: Callable[[], float]) -> bool:
        """Processes all that can be processed now. Returns True if the deadline came first."""
        if self._owes_watermarks:
            self._follow_watermarks_if_free()
        while True:
            if self._slices.is_closing:
                self.close_slice(lambda: clock() >= deadline)
            elif len(self._inputs) == 1:  # there is nothing to choose between
                is_time_up = self.process(self._inputs[0], deadline, clock)
                if not self._slices.is_closing:
                    return is_time_up
            elif chosen := self.next_input():
                if any(it.queue for it in self._inputs if it is not chosen):
                    self.process(chosen)
                elif self.process(chosen, deadline, clock):
                    return True
            else:
                return False
            if clock() >= deadline:
                return True

    @property
    def is_closing(self) -> bool:
        """Whether results are due that did not fit into one slice. See `slices`."""
        return self._slices.is_closing

    def close_slice(self, is_time_up: Callable[[], bool] = NEVER) -> None:
        """Emits more of what is due, for as long as a slice lasts or until the time is up."""
        self.needs_commit = True
        if self._stages is not None and self._stages.cut_by:
            self._failures.message = self._stages.cut_by.pop()
        self._slices.run_next(self.follow_watermarks, is_time_up)
        if not self._slices.is_closing:
            self._failures.message = None

    @property
    def defers_work(self) -> bool:
        """Whether a short turn can leave more work for the commit than a transaction survives."""
        return any(operator.defers_work for operator in self._operators)

    @property
    def overlaps_calls(self) -> bool:
        """Whether it has steps whose calls go on while it does other things."""
        return self._stages is not None

    def tick(self) -> None:
        """Does what falls due without a record: watermarks, wall-clock schedules, idleness."""
        for source in self._inputs:
            if source.has_shrunk:  # the old offset would hide records once the log had grown again
                source.has_shrunk, self.needs_commit = False, True
        if self._stages is not None:
            self._stages.pass_on_ready()
        self._follow_watermarks_if_free()
        if self._slices.is_closing:
            return
        now_ms, stream_ms = self._runtime.wall_clock(), self.state.time.latest_ms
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
        if stream_ms > self.state.time.latest_ms:
            self.needs_commit = True
            self._timekeeper.advance(stream_ms)

    def follow_watermarks(self) -> None:
        """Moves the clocks on as far as the surveys allow, and has later tasks told of that."""
        if self._timekeeper.is_limited and not self._slices.is_cut:
            for operator in self._operators:
                if operator.holds_records:
                    operator.before_commit()
        if not self._slices.is_cut and self._timekeeper.follow_watermarks(self._horizon_ms()):
            self.needs_commit = True
        # Later tasks wait for the offsets too, even if only a transaction's marker has moved them.
        if self._is_watched and self._last_told != (self.positions(), self._timekeeper.promises()):
            self.needs_commit = True

    def clocks(self) -> dict[tuple[str, str], ClockReading]:
        """Returns stream time and each step's clock, by the task's id and the clock's name."""
        return {(self.id, name): reading for name, reading in self._timekeeper.readings()}

    @property
    def has_clocks(self) -> bool:
        """Whether it has windows, a join of streams or a `suppress` step."""
        return bool(self._context.clocks.by_name)

    @property
    def awaited_table(self) -> str | None:
        """The origin of a table's rows for which records are waiting, if any are."""
        return None if (limits := self._timekeeper.limits) is None else limits.awaited_table

    def flush(self, share: float = 1.0) -> None:
        """Sends all that the next commit must cover: what steps hold, and the stores' changes.

        It also saves the stores that have no changelog.

        Args:
            share: The task's share of the expired entries that one commit deletes.
        """
        for operator in self._operators:
            operator.before_commit()
        now_ms, partition = self._runtime.wall_clock(), self._context.partition
        for spec, changes in self.state.take_changes(share):
            # By the wall clock: Kafka would expire the state of a replay of old events at once.
            self._runtime.collector.send_changes(spec.changelog_topic, partition, changes, now_ms)
        self.state.save_unlogged()
        self.needs_commit = self._slices.is_closing or self.state.has_expired_entries

    def positions(self) -> dict[str, int]:
        """Returns the offset to commit for each input topic that has one."""
        inputs = self.inputs.items()
        return {topic: source.position for topic, source in inputs if source.position is not None}

    def progress(self) -> str:
        """Returns the text to commit with the offsets, from which a later task resumes."""
        ids = self._runtime.changelog_ids
        logs = {checksum(name): checksum(ids[name]) for name in self.state.specs if name in ids}
        self._timekeeper.note_commit()
        time, promises = self.state.time, self._timekeeper.promises()
        self._last_told = self.positions(), promises
        progress = Progress(FORMAT, time.stream_ms, dict(self._context.metadata), logs)
        self._context.clocks.save(progress)
        if self._slices.is_closing:
            progress.closing = self._slices.emitted
        if self._flow is not None or self._was_set_back or self._slices.is_closing:
            progress.minor, progress.latest_ms, progress.outputs = 1, time.latest_ms, promises
            progress.was_set_back = self._was_set_back
        return encoded(progress)

    def close(self) -> None:
        """Closes the operators that were started. The stores stay open."""
        self._started.close()

    def _follow_watermarks_if_free(self) -> None:
        """While steps hold records, this waits for the commit, which has to drain them anyway."""
        self._owes_watermarks = self._timekeeper.limits is not None and any(
            operator.holds_records for operator in self._operators
        )
        if not self._owes_watermarks:
            self.follow_watermarks()

    def _upgrade(self) -> None:
        runtime = self._runtime
        Upgrade(
            runtime.plan,
            self._subtopology,
            self._context,
            has_offsets=self._has_offsets,
            is_atomic=runtime.is_atomic,
            partitions=runtime.collector.partition_count(next(iter(self.inputs))),
            consumed={topic for topic, offset in self.positions().items() if offset},
        ).run(self._operators)

    def _horizon_ms(self) -> int:
        """The latest timestamp that `max_ahead` allows now."""
        ahead_ms = self._runtime.plan.max_ahead_ms
        return LAST_TIME if ahead_ms is None else self._runtime.wall_clock() + ahead_ms

    def _resume(self, resumed: Progress) -> Progress:
        """Sets the stores' time. Clocks that a faulty timestamp has carried off are set back."""
        state, has_watermarks = self.state, self._flow is not None
        resume_time(state.time, resumed, has_watermarks=has_watermarks)
        if resumed.latest_ms <= self._horizon_ms():
            return resumed
        get_logger().warning(
            "the task's clocks were beyond max_ahead, and start again from its next record",
            task=self.id,
            clock_ms=resumed.latest_ms,
        )
        state.drop_expired()  # these windows were emitted, and must not be again
        for name, store in state.stores.items():
            if count := (resumed.closing or {}).get(checksum(name)):
                delete_first_closed(store, resumed.marks[closed_mark(name)] + 1, count)
        shapes = {name: it for name, it in resumed.marks.items() if name.endswith(TIMELESS_MARKS)}
        resumed = Progress(FORMAT, marks=shapes, was_set_back=True)
        resume_time(state.time, resumed, has_watermarks=has_watermarks)
        state.restamp_after(self._horizon_ms(), self._runtime.wall_clock())
        return resumed

    def _create_nodes(self, subtopology: Subtopology) -> dict[str, Input]:
        """Creates and connects the operators and sinks, and returns the inputs by topic.

        Children are created first, because each node is given the ways into its children.
        """
        entrances: dict[str, Entrance] = {}
        runtime, failures = self._runtime, self._failures
        for node in reversed(subtopology.nodes):
            children = {
                name: self._edge(node.name, name, entrances[name])
                for name in subtopology.children(node.name)
            }
            calls = {name: child.call for name, child in children.items()}
            onward = next(iter(children.values()), NOWHERE)
            if len(children) > 1:
                onward = called(fan_out(list(calls.values())))
            if isinstance(node, Sink):
                label = failures.label(node.name)
                sink = SinkWriter(node, runtime.collector, label, runtime.sink_services)
                onward = entrance_of(node.name, sink, failures)
            elif isinstance(node, Step):
                operator = node.operation.create(
                    NodeContext(
                        node.name, self._context, node.stores, calls, onward.call, onward.write
                    )
                )
                self._operators.insert(0, operator)
                if operator.is_repeatable:
                    failures.repeatable[node.name] = operator.process
                onward = entrance_of(node.name, operator, failures)
            entrances[node.name] = onward
        if (ranks := self._stages) is not None:
            self._operators.sort(key=lambda operator: ranks.rank_of(operator.context.name))
        tables_first = sorted(subtopology.sources.items(), key=lambda item: not item[1].feeds_table)
        return {topic: self._input(topic, it, entrances[it.name]) for topic, it in tables_first}

    def _edge(self, parent: str, child: str, entrance: Entrance) -> Entrance:
        if self._stages is None:
            return entrance
        enter = self._stages.edge(parent, child, entrance.call)
        return entrance if enter is entrance.call else called(enter)

    def _input(self, topic: str, source: Source, children: Entrance) -> Input:
        plan, part, time = self._runtime.plan, self._subtopology, self.state.time
        made = Input(
            topic,
            source,
            self._failures,
            None if plan.max_ahead_ms is None else self._horizon_ms,
            TableTimes.of(source, part, plan, time, self._horizon_ms),
            time if topic in plan.internal_topics else None,
            needs_values=needs_values(source, part),
        )
        acts_on_time = self._stages is not None or any(it.acts_on_time for it in self._operators)
        loop = loop_of(made, children, self._context, acts_on_time=acts_on_time)
        self._loops[topic] = loop, ReadAhead(source, part, self.state)
        return made
