"""This instance's share of the tasks: those that run, those being restored, and standbys."""

import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack

from nakadipy.kafka.errors import TopicError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.readers import Committed, GroupReader
from nakadipy.service.logs import get_logger
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.assignment import (
    OtherTopologyError,
    TaskKey,
    knows_watermarks,
    misfit,
    require_like_members,
    why_apart,
)
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.mismatch import MismatchCheck
from nakadipy.streams.cluster.restoring import Restorer
from nakadipy.streams.cluster.start_offsets import StartOffsets
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.runtime.inputs import Input
from nakadipy.streams.runtime.progress import combined, read_progress, resume_time
from nakadipy.streams.runtime.task import RuntimeContext, Task
from nakadipy.streams.state.task_state import TaskState

_SWEEP_SECS = 0.5


class Tasks:
    """Takes each assigned task from its restore to its start, and drops it at a rebalance.

    Stores stay open through a rebalance, until the new assignment shows which have really left.
    Queries read `states` and `running` from other threads, so these are replaced, never changed.

    Attributes:
        assigned: The tasks that the group has given this instance, or None during a rebalance.
        states: The open stores of each task, whether it runs, is being restored or is a standby.
        running: The assigned tasks that have been restored and started.
        inputs: The inputs of the running tasks, by the partition that feeds each.
    """

    def __init__(
        self,
        topics: Topics,
        folder: StateFolder,
        runtime: RuntimeContext,
        restorer: Restorer,
        mismatch: MismatchCheck,
        start_offsets: StartOffsets,
        admin: InstanceAdmin,
    ) -> None:
        self.assigned: set[TaskKey] | None = None
        self.states: dict[TaskKey, TaskState] = {}
        self.running: dict[TaskKey, Task] = {}
        self.inputs: dict[TopicPartition, Input] = {}
        self._topics = topics
        self._folder = folder
        self._runtime = runtime
        self._surveys = runtime.surveys
        self._restorer = restorer
        self._mismatch = mismatch
        self._start_offsets = start_offsets
        self._admin = admin
        self._subtopologies = {each.number: each for each in topics.plan.subtopologies}
        self._number_by_source = {
            topics.in_kafka(topic): number
            for number, subtopology in self._subtopologies.items()
            for topic in subtopology.sources
        }
        self._starts: dict[TopicPartition, Committed] | None = None
        """Where the assigned partitions resume, once Kafka has said."""
        self._with_offsets: set[TopicPartition] = set()
        self._followed: set[TaskKey] | None = None
        """The tasks that the restorer was given, or None if it must be given them anew."""
        self._standby_progress: Mapping[TaskKey, str | None] = {}
        self._sweep_at = 0.0
        self._admitted_as: str | None = None
        """The member id under which it has found only its own topology in the group."""

    @property
    def source_topics(self) -> Collection[str]:
        """The topics that the group reads, as Kafka names them."""
        return self._number_by_source

    @property
    def restore_remaining(self) -> int:
        return self._restorer.remaining

    @property
    def are_all_running(self) -> bool:
        return self.assigned is not None and len(self.running) == len(self.assigned)

    def require_like_members(self) -> None:
        """Raise `KafkaUnavailableError` while the group's members run another topology."""
        if self._number_by_source:
            require_like_members(self._admin.members(self._topics.application_id), self._topics)

    def assign(self, partitions: Collection[TopicPartition]) -> None:
        """Take on the tasks that read these partitions. `advance` restores and starts them."""
        keys = {(self._number_by_source[topic], partition) for topic, partition in partitions}
        whole = {tp for key in keys for tp in self._inputs_of(key).values()}
        if whole != set(partitions):
            raise misfit(self._topics, self._admin)
        self.assigned, self._starts, self._followed = keys, None, None

    def release(self) -> None:
        """Drop the tasks, and all that they have done since the last commit."""
        running, self.running, self.inputs = self.running, {}, {}
        self.assigned = self._starts = self._followed = None
        self._restorer.stop()
        with ExitStack() as stack:
            for task in running.values():
                stack.callback(task.state.roll_back)
                stack.callback(task.close)

    def advance(self, reader: GroupReader, standbys: set[TaskKey] | None) -> bool:
        """Restore one slice, and start the tasks that it completes.

        Args:
            standbys: The tasks to stand by for, or None while they are not known.

        Returns:
            Whether there was anything to restore.
        """
        if self.assigned is None:
            return False
        if self._starts is None:
            self._yield_to_other_topology(reader)
            self._take_new_partitions(self.assigned)
            self.heed_versions()
            # The offsets are read before the changelogs' ends, because Kafka withholds them until
            # the former owner's last transaction is over. Only then are the ends final.
            self._starts = self._starting_offsets(reader)
            self._mismatch.check_changelogs(self._starts.values())
        waiting = self.assigned - self.running.keys()
        if standbys is not None:
            self._keep_only(self.assigned | standbys)
        # Standbys are followed only once no assigned task waits for its restore.
        wanted = waiting or (standbys or set()) - self.assigned
        if wanted != self._followed or self._restorer.is_cut_off:
            self._followed = None
            self._folder.for_tasks.make_room(
                (spec, partition)
                for number, partition in wanted - self.states.keys()
                for spec in self._subtopologies[number].stores
            )
            states = [self._state_of(key) for key in wanted]
            for key in waiting:
                self._resume_time(key, self._progress_of(key))
            self._restorer.follow(states)
            self._followed = set(wanted)
        is_busy = self._restorer.step()
        if waiting:
            complete = self._restorer.take_complete()
            for key in sorted(waiting):
                if (state := self.states[key]) in complete or not state.logged:
                    self._start(key, reader)
        return is_busy

    def heed_versions(self) -> None:
        """Hold no clock back while a member of the group is of a version without watermarks.

        Such a member would take the windows that a held clock keeps open for expired, and so lose
        their results. Nor could it resume a closing that was cut into slices. Call it before tasks
        start, and before their last commit in a rebalance.
        """
        stores = (spec for each in self._subtopologies.values() for spec in each.stores)
        if self._surveys is None and all(spec.kind == "key-value" for spec in stores):
            return
        members = self._admin.members(self._topics.application_id)
        has_older = not all(map(knows_watermarks, members))
        if has_older == self._runtime.has_older_members:
            return
        if self._surveys is not None and has_older:
            get_logger().warning("watermarks are off until all instances have been upgraded")
        elif self._surveys is not None:
            get_logger().info("watermarks are on")
        self._runtime.has_older_members = has_older
        self._runtime.surveys = None if has_older else self._surveys
        for task in self.running.values():
            task.heed_surveys()
            task.follow_watermarks()
            if has_older and task.is_closing:
                task.close_slice()  # it is not cut now

    def age_standbys(self, progress: Mapping[TaskKey, str | None]) -> None:
        """Let standby stores expire what their tasks have, as far as those had committed it."""
        if progress is not self._standby_progress and self.assigned is not None:
            self._standby_progress = progress
            for key in progress.keys() & self.states.keys() - self.assigned:
                self._resume_time(key, progress[key])
                # Since that commit, the task may have begun a closing that needs older windows.
                self.states[key].time.bounds_retention = True

    def drop_unused_copies(self) -> None:
        """Now and then, let the folder delete the stores of tasks that have long been elsewhere."""
        if self.are_all_running and time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_SECS
            in_use = [(name, key[1]) for key, state in self.states.items() for name in state.specs]
            self._folder.drop_unused([spec.name for spec in self._topics.logged_stores], in_use)

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._keep_only, set())
            self.release()

    def _yield_to_other_topology(self, reader: GroupReader) -> None:
        """Raise `OtherTopologyError` if it has just joined members that it cannot run beside.

        Looking before joining is not enough. A waiting version takes over while this instance is
        frozen or cut off, and librdkafka then brings it back into the group by itself.
        """
        if self._number_by_source and (member_id := reader.member_id()) != self._admitted_as:
            if reason := why_apart(self._admin.members(self._topics.application_id), self._topics):
                raise OtherTopologyError(f"another topology runs in the group: {reason}")
            self._admitted_as = member_id

    def _take_new_partitions(self, keys: set[TaskKey]) -> None:
        """Count the tasks anew if an input topic has grown, unless that would misplace keys."""
        topics = self._topics
        if all(partition < topics.task_counts[number] for number, partition in keys):
            return
        if topics.plan.internal_topics or any(it.stores for it in topics.plan.subtopologies):
            raise TopicError(
                "an input topic has gained partitions, so keys are no longer where their state is. "
                "Stop all instances, and run `nakadipy streams reset`"
            )
        topics.count_tasks(self._admin.current)

    def _inputs_of(self, key: TaskKey) -> dict[str, TopicPartition]:
        """The partitions that a task reads, by the plan's name for their topic."""
        number, partition = key
        sources = self._subtopologies[number].sources
        return {topic: (self._topics.in_kafka(topic), partition) for topic in sources}

    def _starting_offsets(self, reader: GroupReader) -> dict[TopicPartition, Committed]:
        """Where each assigned partition resumes: at its commit, its start or its oldest record."""
        partitions = [tp for key in self.assigned or () for tp in self._inputs_of(key).values()]
        committed = reader.committed(partitions) if partitions else {}
        committed = self._mismatch.with_copied_progress(committed)
        self._with_offsets, starts = set(committed), {}
        noted = self._start_offsets.of([tp for tp in partitions if tp not in committed])
        for tp, first in self._admin.current.starts(partitions).items():
            offset, metadata = committed.get(tp, (noted.get(tp, first), None))
            if offset < first:
                _report_gone(tp, offset, first)
            starts[tp] = Committed(max(offset, first), metadata)
        return starts

    def _progress_of(self, key: TaskKey) -> str | None:
        assert self._starts is not None
        texts = (self._starts[tp].metadata for tp in self._inputs_of(key).values())
        return combined(texts)

    def _resume_time(self, key: TaskKey, progress: str | None) -> None:
        has_watermarks = self._runtime.flow is not None
        resume_time(self.states[key].time, read_progress(progress), has_watermarks=has_watermarks)

    def _state_of(self, key: TaskKey) -> TaskState:
        if key not in self.states:
            opened = TaskState(self._subtopologies[key[0]].stores, key[1], self._folder.for_tasks)
            self.states = {**self.states, key: opened}
        return self.states[key]

    def _keep_only(self, keys: set[TaskKey]) -> None:
        """Close the stores of all other tasks."""
        if leaving := [state for key, state in self.states.items() if key not in keys]:
            self.states = {key: state for key, state in self.states.items() if key in keys}
            for state in leaving:
                state.close()

    def _start(self, key: TaskKey, reader: GroupReader) -> None:
        assert self._starts is not None
        assert self._followed is not None
        partitions, starts = self._inputs_of(key), self._starts
        progress = self._progress_of(key)
        task = Task(self._subtopologies[key[0]], key[1], self.states[key], self._runtime, progress)
        if progress is None and task.state.has_logged_entries:
            has_offsets = self._with_offsets.issuperset(partitions.values())
            self._mismatch.check_lost_progress(
                task.id, has_offsets=has_offsets, has_clocks=task.has_clocks
            )
        self.running = {**self.running, key: task}
        self._followed.discard(key)
        for topic, tp in partitions.items():
            self.inputs[tp] = task.inputs[topic]
            task.inputs[topic].position = starts[tp].offset
        task.start()
        reader.begin({tp: starts[tp].offset for tp in partitions.values()})


def _report_gone(tp: TopicPartition, offset: int, first: int) -> None:
    get_logger().error(
        "records were deleted before they were read",
        topic=tp[0],
        partition=tp[1],
        from_offset=offset,
        until_offset=first,
    )
