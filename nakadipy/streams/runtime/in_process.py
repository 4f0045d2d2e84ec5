"""Runs every task of a plan over a log in memory, for the test driver and `--local`."""

import itertools
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nakadipy.kafka.messages import Headers, Message, TopicPartition
from nakadipy.streams.checks import at_least, unknown
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.runtime.backlog import Backlog
from nakadipy.streams.runtime.code import Code
from nakadipy.streams.runtime.commit import Checkpoint, commit_tasks
from nakadipy.streams.runtime.computed_topics import ComputedTopics, own_topics
from nakadipy.streams.runtime.inputs import Input
from nakadipy.streams.runtime.placement import Placement
from nakadipy.streams.runtime.plan import Plan, Subtopology
from nakadipy.streams.runtime.progress import combined, read_progress, resume_time
from nakadipy.streams.runtime.record_collector import Outgoing, partition_of
from nakadipy.streams.runtime.retrying import WhileWaiting
from nakadipy.streams.runtime.stranding import refusal_of, stranded_in_application
from nakadipy.streams.runtime.task import RuntimeContext, Task
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.streams.runtime.watermarks.observer import Observer
from nakadipy.streams.runtime.watermarks.surveys import GlobalTableSurveys, Surveys
from nakadipy.streams.state.queries import READ_ONLY_CLASSES
from nakadipy.streams.state.specs import Kind
from nakadipy.streams.state.stores import Store
from nakadipy.streams.state.task_state import Folders, TaskState

_END_OF_TIME_MS = LAST_TIME // 2


class InProcessRun:
    """All tasks of a plan, and the log in memory that stands in for Kafka between them.

    It is the tasks' `RecordCollector`, and callers feed it input through the same `send`.
    Input that waits in `backlog` is behind, and for that it is also the observer's `ObservedLog`.

    Args:
        listener: Gets every message that is sent, to any topic.
        wall_clock: Gives the time in milliseconds since the epoch.
        partitions: One partition count for all topics, or counts by topic, with 1 for the others.
        rocksdb: Whether stores that choose no backend use RocksDB, and not memory.
        restartable: Whether to keep the changelogs, which `restart` needs.
        while_waiting: Is called while a step waits out an outage. Without it, no step waits.
    """

    def __init__(
        self,
        plan: Plan,
        listener: Callable[[Message], None],
        wall_clock: Callable[[], int],
        *,
        partitions: int | Mapping[str, int] = 1,
        rocksdb: bool = False,
        restartable: bool = False,
        while_waiting: WhileWaiting | None = None,
    ) -> None:
        self._partitions = partitions
        self._listener = listener
        self._restartable = restartable
        self._ends: Counter[TopicPartition] = Counter()
        self._round_robin = itertools.count()
        self._changelogs: dict[TopicPartition, list[tuple[Any, bytes | None]]] = defaultdict(list)
        self._progress: dict[TopicPartition, str] = {}
        self._offsets: dict[TopicPartition, int] = {}
        self._tasks: dict[tuple[int, int], Task] = {}
        self._global_tasks: set[Task] = set()
        self._busy: dict[Task, None] = {}
        """The tasks that have input queued, in the order in which they got it."""
        self._queued = 0
        self._readers: dict[TopicPartition, list[Task]] = defaultdict(list)
        self.backlog = Backlog(self._ends, lambda topic: self._counts[topic])
        self._observer: Observer | None = None
        self._global_surveys: dict[str, GlobalTableSurveys] = {}
        self._runtime = RuntimeContext(plan, self, wall_clock, while_waiting=while_waiting)
        self.dropped = self._runtime.dropped
        self._adopt(plan)
        self._folders = Folders(Path(tempfile.mkdtemp(prefix="nakadipy-state-")), rocksdb)
        try:
            for subtopology in plan.global_stores:
                task = self._open(
                    subtopology, 0, range(self._counts[next(iter(subtopology.sources))])
                )
                self._global_tasks.add(task)
                self._runtime.global_stores.update(task.state.stores)
                task.start()
            self._open_tasks()
        except BaseException:
            self.close()
            raise

    def computed_topic(self, name: str) -> str:
        return self._computed.resolve(name)

    def partition_count(self, topic: str) -> int:
        return self._counts[topic]

    def write_send(self, code: Code, topic: str, record: Outgoing) -> None:
        code.add(record.sent(code, self, code.name_of("topic", topic)))

    def partition_for(self, topic: str, key: bytes) -> int:
        return partition_of(key, self._counts[topic])

    def send_changes(
        self, topic: str, partition: int, changes: Mapping[bytes, bytes | None], timestamp_ms: int
    ) -> None:
        for key, value in changes.items():
            self.send(topic, partition, key, value, timestamp_ms, ())

    def send(
        self,
        topic: str,
        partition: int | None,
        key: bytes | None,
        value: bytes | None,
        timestamp_ms: int,
        headers: Headers,
    ) -> None:
        if partition is None:
            partition = self.default_partition(topic, key)
        tp = topic, partition
        message = Message(key, value, timestamp_ms, headers, topic, partition, self._ends[tp])
        self._ends[tp] += 1
        if self._restartable and topic in self._changelog_topics:
            self._changelogs[tp].append((key, value))
        for task in self._readers.get(tp, ()):
            task.inputs[topic].queue.append(message)
            self._busy[task] = None
            self._queued += 1
        self._listener(message)

    def default_partition(self, topic: str, key: bytes | None) -> int:
        if (count := self._counts[topic]) == 1:
            return 0
        return next(self._round_robin) % count if key is None else partition_of(key, count)

    def follow_backlog(self) -> None:
        """Tell the tasks of a change in `backlog`. While that holds a topic, surveys are taken."""
        runtime, backlog = self._runtime, self.backlog
        for (topic, partition), tasks in self._readers.items():
            for task in tasks:
                task.inputs[topic].caught_up = not backlog.waits_in_kafka(topic, partition)
        if runtime.flow is None or not (backlog.topics or runtime.surveys):
            return
        if backlog.topics and self._observer is not None:
            self._take_survey()  # the backlog may have origins that the tasks have not heard of
            return
        self.process()
        while self._observer is not None and self._take_survey():
            pass  # all has come, but must still be let through in its order
        runtime.surveys, self._observer, self._global_surveys = None, None, {}
        if backlog.topics:
            runtime.surveys = surveys = Surveys()
            self._observer = Observer(runtime.flow, self._task_counts, self, surveys)
            globals_ = {topic for part in self.plan.global_stores for topic in part.sources}
            self._global_surveys = {it: GlobalTableSurveys(surveys, it) for it in globals_}
        for task in self._tasks.values():
            task.heed_surveys()

    def committed(self, topics: Collection[str]) -> dict[TopicPartition, tuple[int, str | None]]:
        offsets = self._offsets.items()
        return {tp: (offset, self._progress[tp]) for tp, offset in offsets if tp[0] in topics}

    def ends(self, topics: Collection[str]) -> dict[str, list[int]]:
        return {topic: self.backlog.ends(topic) for topic in topics}

    def copied(self, topic: str, survey: int) -> Mapping[str, int]:
        return self.backlog.copied(topic, survey)

    def process(self) -> None:
        """Process all that has been sent, and all that follows from it, oldest record first."""
        while self._busy:
            ready: list[tuple[int, Task, Input]] = []
            for task in list(self._busy):
                if (chosen := task.next_input()) and (head := chosen.head()):
                    ready.append((head.timestamp_ms, task, chosen))
                elif not any(source.queue for source in task.inputs.values()):
                    del self._busy[task]
            if not ready:  # what is queued waits for a backlog
                return
            _, task, chosen = min(ready, key=lambda option: option[0])
            if len(self._busy) == 1 and sum(bool(it.queue) for it in task.inputs.values()) == 1:
                # Until it queues a record somewhere, there is nothing else to choose.
                task.process(chosen, self._queued + 1, lambda: self._queued)
            else:
                task.process(chosen)
            self._finish_closing(task)

    def tick(self) -> None:
        """Do what the wall clock has made due."""
        for task in self._tasks.values():
            task.tick()
            self._finish_closing(task)
            self.process()

    def close_windows(self) -> None:
        """Move stream time to its end, because no more input will come.

        Sub-topologies go in order, so that each first gets what the earlier ones held back.
        """
        for subtopology in self.plan.subtopologies:
            self.commit()
            for partition in range(self._task_counts[subtopology.number]):
                self._tasks[subtopology.number, partition].advance(_END_OF_TIME_MS)
        self.commit()

    def commit(self) -> None:
        """Commit each task that has done anything, until no commit gives another task work."""
        self._commit_all()
        while self._observer is not None and self._take_survey():
            pass

    def restart(self, plan: Plan, *, keep_folder: bool) -> None:
        """Commit, drop the tasks, and restore those of `plan`. Global stores stay as they are."""
        self.commit()
        commits = ((partition, text) for (_, partition), text in self._progress.items())
        if stranded := stranded_in_application(plan, commits):
            raise refusal_of(stranded[0])
        waiting = {}
        for subtopology in self.plan.subtopologies:
            for partition in range(self._task_counts[subtopology.number]):
                task = self._tasks.pop((subtopology.number, partition))
                for topic, source in task.inputs.items():
                    self._readers[topic, partition].remove(task)
                    waiting[topic, partition] = source.queue
                self._busy.pop(task, None)
                _close(task)
            for spec in () if keep_folder else subtopology.stores:
                shutil.rmtree(self._folders.root / spec.name, ignore_errors=True)
        self._adopt(plan)
        self._runtime.surveys = self._observer = None
        self._open_tasks()
        self.follow_backlog()
        for tp, queue in waiting.items():
            for task in self._readers[tp] if queue else ():
                if task not in self._global_tasks:
                    task.inputs[tp[0]].queue += queue
                    task.inputs[tp[0]].position = queue[0].offset
                    self._busy[task] = None

    def store(self, name: str, kind: Kind) -> Any:
        """A read-only view of all partitions of a store, with its uncommitted writes."""
        if (spec := self.plan.stores.get(name)) is None:
            raise unknown(name, self.plan.stores, "store", "A table has one if it has a name.")
        if spec.kind != kind:
            raise TopologyError(f"{name!r} is a {spec.kind} store, not a {kind} store")
        return READ_ONLY_CLASSES[kind](
            lambda: [
                task.state.stores[name]
                for task in self._tasks.values()
                if name in task.state.stores
            ]
        )

    def partitions_of(self, store: str) -> list[tuple[int, Store]]:
        """The number and the contents of each partition of a store."""
        states = (task.state for task in self._tasks.values())
        return [(it.partition, it.stores[store]) for it in states if store in it.stores]

    def close(self) -> None:
        tasks, self._tasks = self._tasks, {}
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self._folders.root, ignore_errors=True)
            stack.callback(self._runtime.pools.close)
            for task in tasks.values():
                stack.callback(_close, task)

    def _commit_all(self) -> bool:
        """Returns whether there was anything to commit."""
        for task in self._tasks.values():
            self._finish_closing(task)
        self.process()
        has_worked = False
        while due := [task for task in self._tasks.values() if task.needs_commit]:
            has_worked = True
            for task in due:
                commit_tasks([task], self._commit_log)
                self._finish_closing(task)
                self.process()
        return has_worked

    def _finish_closing(self, task: Task) -> None:
        while task.is_closing:
            commit_tasks([task], self._commit_log)
            task.close_slice()

    def _take_survey(self) -> bool:
        """Returns whether it has let anything go on, so that another is worth taking."""
        assert self._observer is not None
        has_worked = self._follow_watermarks()
        self._observer.survey()
        for topic, loading in self._global_surveys.items():
            loading.reach([self._ends[topic, number] for number in range(self._counts[topic])])
        return self._follow_watermarks() or has_worked

    def _follow_watermarks(self) -> bool:
        for task in self._tasks.values():
            task.follow_watermarks()
        return self._commit_all()

    def _commit_log(self, checkpoints: Sequence[Checkpoint]) -> Mapping[TopicPartition, int]:
        """A message counts as soon as it is sent, so only the checkpoints are left to keep."""
        for task, offsets, progress in checkpoints:
            if task not in self._global_tasks:  # those are never restarted
                self._progress |= {(topic, task.state.partition): progress for topic in task.inputs}
                self._offsets |= {(it, task.state.partition): at for it, at in offsets.items()}
        return self._ends

    def _adopt(self, plan: Plan) -> None:
        self.plan = self._runtime.plan = plan
        self._computed = ComputedTopics(plan, own_topics(plan, "<id>"))
        self._runtime.placement = Placement(plan, self)
        self._runtime.flow = Flow(plan) if plan.has_watermarks else None
        self._counts, self._task_counts = _partition_counts(plan, self._partitions)
        self._changelog_topics = {spec.changelog_topic for spec in plan.stores.values()}

    def _open_tasks(self) -> None:
        opened = [
            self._open(subtopology, partition, [partition])
            for subtopology in self.plan.subtopologies
            for partition in range(self._task_counts[subtopology.number])
        ]
        for task in opened:
            task.start()

    def _open(self, subtopology: Subtopology, partition: int, reads: Sequence[int]) -> Task:
        """Restore and make a task, which reads the partitions `reads` of its input topics."""
        state = TaskState(subtopology.stores, partition, self._folders)
        try:
            committed = (self._progress.get((topic, partition)) for topic in subtopology.sources)
            progress = combined(committed)
            has_watermarks = self.plan.has_watermarks
            resume_time(state.time, read_progress(progress), has_watermarks=has_watermarks)
            for spec in state.logged:
                changelog = self._changelogs[spec.changelog_topic, partition]
                state.restore(
                    spec.name, changelog[state.restored_until(spec.name) :], len(changelog)
                )
            task = self._tasks[subtopology.number, partition] = Task(
                subtopology, partition, state, self._runtime, progress
            )
        except BaseException:
            state.close()
            raise
        for topic, source in task.inputs.items():
            source.caught_up = True
            source.position = self._ends[topic, partition]
            for read in reads:
                self._readers[topic, read].append(task)
        return task


def _close(task: Task) -> None:
    try:
        task.close()
    finally:
        task.state.close()


def _partition_counts(
    plan: Plan, partitions: int | Mapping[str, int]
) -> tuple[dict[str, int], dict[int, int]]:
    """The number of partitions of each topic, and of tasks of each sub-topology."""
    named = dict(partitions) if isinstance(partitions, Mapping) else {}
    usual = 1 if isinstance(partitions, Mapping) else at_least(partitions, 1, "partitions")
    counts = defaultdict(lambda: usual, named)
    for topic, count in named.items():
        at_least(count, 1, f"the partition count of {topic!r}")
    task_counts = plan.task_counts({topic: counts[topic] for topic in plan.input_topics})
    for subtopology in plan.subtopologies:
        counts.update(dict.fromkeys(subtopology.sources, task_counts[subtopology.number]))
    return counts, task_counts
