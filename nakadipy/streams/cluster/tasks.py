"""This instance's share of the tasks: those that run, those being restored, and standbys."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack

import structlog

from nakadipy.kafka.errors import TopicError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.readers import Committed, GroupReader
from nakadipy.streams.cluster.assignment import TaskKey
from nakadipy.streams.cluster.context import InstanceContext
from nakadipy.streams.cluster.mismatch import check_changelogs, report_lost_offsets
from nakadipy.streams.cluster.restoring import Restorer
from nakadipy.streams.runtime.inputs import Input
from nakadipy.streams.runtime.task import RuntimeContext, Task
from nakadipy.streams.state.task_state import TaskState


class Tasks:
    """Stores stay open through a rebalance, until it shows which have really left."""

    def __init__(self, link: InstanceContext, runtime: RuntimeContext) -> None:
        self.states: dict[TaskKey, TaskState] = {}
        self.running: dict[TaskKey, Task] = {}
        self.inputs: dict[TopicPartition, Input] = {}
        self.assigned: set[TaskKey] | None = None
        self.restorer = Restorer(link)
        self._link = link
        self._runtime = runtime
        self._subtopologies = {
            subtopology.number: subtopology for subtopology in link.topics.plan.subtopologies
        }
        self._numbers = {
            link.topics.in_kafka(topic): number
            for number, subtopology in self._subtopologies.items()
            for topic in subtopology.sources
        }
        self._starts: dict[TopicPartition, Committed] | None = None
        self._followed: set[TaskKey] | None = None

    @property
    def topics(self) -> Collection[str]:
        return self._numbers

    @property
    def are_all_running(self) -> bool:
        return self.assigned is not None and len(self.running) == len(self.assigned)

    def assign(self, partitions: Collection[TopicPartition]) -> None:
        keys = {(self._numbers[topic], partition) for topic, partition in partitions}
        whole = {tp for key in keys for tp in self.partitions_of(key).values()}
        counts = self._link.topics.task_counts
        if whole != set(partitions) or any(
            partition >= counts[number] for number, partition in keys
        ):
            raise TopicError(
                "the group dealt out partitions that do not fit the topology: a topic has gained "
                "partitions, or an instance runs another topology. Stop all, and start them again"
            )
        self.assigned, self._starts, self._followed = keys, None, None

    def release(self) -> None:
        """Drop the tasks, and all that they have done since the last commit."""
        running, self.running, self.inputs = self.running, {}, {}
        self.assigned = self._starts = self._followed = None
        self.restorer.stop()
        with ExitStack() as stack:
            for task in running.values():
                stack.callback(task.state.roll_back)
                stack.callback(task.close)

    def advance(self, reader: GroupReader, standbys: set[TaskKey] | None) -> bool:
        """One slice of restoring. `standbys` is None while they are not known. True if busy."""
        if self.assigned is None:
            return False
        if self._starts is None:
            # Before the changelogs' ends: this waits for a former owner's last transaction.
            self._starts = self._starting_offsets(reader)
            check_changelogs(self._link, self._starts.values())
        waiting = self.assigned - self.running.keys()
        if standbys is not None:
            self._keep_only(self.assigned | standbys)
        wanted = waiting or (standbys or set()) - self.assigned
        if wanted != self._followed or self.restorer.is_cut_off:
            self._followed = None
            self.restorer.follow([self._state_of(key) for key in wanted])
            self._followed = set(wanted)
        is_busy = self.restorer.step()
        if waiting:
            complete = self.restorer.take_complete()
            for key in sorted(waiting):
                if (state := self.states[key]) in complete or not state.logged:
                    self._start(key, reader)
        return is_busy

    def partitions_of(self, key: TaskKey) -> dict[str, TopicPartition]:
        """By the topology's name for the topic."""
        in_kafka = self._link.topics.in_kafka
        return {topic: (in_kafka(topic), key[1]) for topic in self._subtopologies[key[0]].sources}

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.restorer.close)
            stack.callback(self._keep_only, set())
            self.release()

    def _starting_offsets(self, reader: GroupReader) -> dict[TopicPartition, Committed]:
        partitions = [tp for key in self.assigned or () for tp in self.partitions_of(key).values()]
        committed: Mapping[TopicPartition, Committed] = (
            reader.committed(partitions) if partitions else {}
        )
        starts = {}
        for tp, first in self._link.admin.starts(partitions).items():
            offset, metadata = committed.get(tp, (first, None))
            if offset < first:
                report_gone(tp, offset, first)
            starts[tp] = Committed(max(offset, first), metadata)
        return starts

    def _state_of(self, key: TaskKey) -> TaskState:
        if key not in self.states:
            opened = TaskState(self._subtopologies[key[0]].stores, key[1], self._link.folders)
            self.states = {**self.states, key: opened}  # queries read it from other threads
        return self.states[key]

    def _keep_only(self, keys: set[TaskKey]) -> None:
        if leaving := [state for key, state in self.states.items() if key not in keys]:
            self.states = {key: state for key, state in self.states.items() if key in keys}
            for state in leaving:
                state.close()

    def _start(self, key: TaskKey, reader: GroupReader) -> None:
        assert self._starts is not None
        assert self._followed is not None
        partitions, starts = self.partitions_of(key), self._starts
        progress = next(filter(None, (starts[tp].metadata for tp in partitions.values())), None)
        task = Task(self._subtopologies[key[0]], key[1], self.states[key], self._runtime, progress)
        if progress is None and task.state.has_logged_entries:
            report_lost_offsets(self._link, f"task {task.id}")
        self.running = {**self.running, key: task}
        self._followed.discard(key)
        for topic, tp in partitions.items():
            self.inputs[tp] = task.inputs[topic]
            task.inputs[topic].position = starts[tp].offset
        task.start()
        reader.begin({tp: starts[tp].offset for tp in partitions.values()})


def report_gone(tp: TopicPartition, offset: int, first: int) -> None:
    structlog.get_logger("nakadipy").error(
        "records were deleted before they were read",
        topic=tp[0],
        partition=tp[1],
        from_offset=offset,
        until_offset=first,
    )
