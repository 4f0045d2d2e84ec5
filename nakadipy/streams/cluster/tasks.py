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

    def __init__(self, link: InstanceContext, around: RuntimeContext) -> None:
        self.states: dict[TaskKey, TaskState] = {}
        self.running: dict[TaskKey, Task] = {}
        self.inputs: dict[TopicPartition, Input] = {}
        self.assigned: set[TaskKey] | None = None
        self.restorer = Restorer(link)
        self._link = link
        self._around = around
        self._parts = {part.number: part for part in link.topics.plan.subtopologies}
        self._numbers = {
            link.topics.in_kafka(topic): number
            for number, part in self._parts.items()
            for topic in part.sources
        }
        self._starts: dict[TopicPartition, Committed] | None = None
        self._followed: set[TaskKey] | None = None

    @property
    def topics(self) -> Collection[str]:
        return self._numbers

    @property
    def are_all_running(self) -> bool:
        return self.assigned is not None and len(self.running) == len(self.assigned)

    def assign(self, places: Collection[TopicPartition]) -> None:
        keys = {(self._numbers[topic], partition) for topic, partition in places}
        whole = {place for key in keys for place in self.places_of(key).values()}
        counts = self._link.topics.task_counts
        if whole != set(places) or any(partition >= counts[number] for number, partition in keys):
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

    def places_of(self, key: TaskKey) -> dict[str, TopicPartition]:
        """By the topology's name for the topic."""
        in_kafka = self._link.topics.in_kafka
        return {topic: (in_kafka(topic), key[1]) for topic in self._parts[key[0]].sources}

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.restorer.close)
            stack.callback(self._keep_only, set())
            self.release()

    def _starting_offsets(self, reader: GroupReader) -> dict[TopicPartition, Committed]:
        places = [place for key in self.assigned or () for place in self.places_of(key).values()]
        committed: Mapping[TopicPartition, Committed] = reader.committed(places) if places else {}
        starts = {}
        for place, first in self._link.admin.starts(places).items():
            offset, metadata = committed.get(place, (first, None))
            if offset < first:
                report_gone(place, offset, first)
            starts[place] = Committed(max(offset, first), metadata)
        return starts

    def _state_of(self, key: TaskKey) -> TaskState:
        if key not in self.states:
            opened = TaskState(self._parts[key[0]].stores, key[1], self._link.folders)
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
        places, starts = self.places_of(key), self._starts
        progress = next(filter(None, (starts[place].metadata for place in places.values())), None)
        task = Task(self._parts[key[0]], key[1], self.states[key], self._around, progress)
        if progress is None and task.state.has_logged_entries:
            report_lost_offsets(self._link, f"task {task.id}")
        self.running = {**self.running, key: task}
        self._followed.discard(key)
        for topic, place in places.items():
            self.inputs[place] = task.inputs[topic]
            task.inputs[topic].position = starts[place].offset
        task.start()
        reader.begin({place: starts[place].offset for place in places.values()})


def report_gone(place: TopicPartition, offset: int, first: int) -> None:
    structlog.get_logger("nakadipy").error(
        "records were deleted before they were read",
        topic=place[0],
        partition=place[1],
        from_offset=offset,
        until_offset=first,
    )
