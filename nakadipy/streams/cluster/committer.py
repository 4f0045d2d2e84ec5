"""When an instance commits, and what a commit is on Kafka."""

import functools
import time
from collections.abc import Callable, Sequence

from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.readers import Committed, GroupReader
from nakadipy.streams.cluster.progress_copies import ProgressCopier
from nakadipy.streams.cluster.record_collector import KafkaRecordCollector
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.tasks import Tasks
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.runtime.commit import Checkpoint, commit_tasks

_MOST_UNSAVED_ENTRIES = 200_000


class Committer:
    """Commits all running tasks at once, in the order of `commit_tasks`.

    Args:
        on_commit: Gets the input offsets that Kafka has taken.
    """

    def __init__(
        self,
        tasks: Tasks,
        collector: KafkaRecordCollector,
        topics: Topics,
        copier: ProgressCopier,
        status: Status,
        on_commit: Callable[[dict[TopicPartition, int]], None],
    ) -> None:
        self._tasks = tasks
        self._collector = collector
        self._topics = topics
        self._copier = copier
        self._status = status
        self._on_commit = on_commit
        self._plan_names = {in_kafka: name for name, in_kafka in topics.internal.items()}
        self._committed_at = 0.0

    @property
    def has_uncommitted_work(self) -> bool:
        return self._collector.writer.has_written or any(
            task.needs_commit for task in self._tasks.running.values()
        )

    def is_due(self, interval_secs: float) -> bool:
        """Whether there is work, and the interval is over or the write buffers are full."""
        if not self.has_uncommitted_work:
            return False
        if time.monotonic() >= self._committed_at + interval_secs:
            return True
        unsaved = sum(task.state.unsaved_entries for task in self._tasks.running.values())
        return unsaved > _MOST_UNSAVED_ENTRIES

    def commit(self, reader: GroupReader) -> None:
        """Commit what is uncommitted, if anything, as the group member that `reader` is."""
        if not self.has_uncommitted_work:
            return
        began = time.monotonic()
        due = [task for task in self._tasks.running.values() if task.needs_commit]
        commit_tasks(due, functools.partial(self._commit_log, reader))
        self._status.counts["commits"] += 1
        self._status.commit_time.record(time.monotonic() - began)
        self._committed_at = time.monotonic()

    def _commit_log(
        self, reader: GroupReader, checkpoints: Sequence[Checkpoint]
    ) -> dict[TopicPartition, int]:
        # Offsets go into every transaction even if they have not moved. Only they let the group
        # fence a zombie, which is an instance that has been expelled and does not know it yet.
        offsets = {
            (self._topics.in_kafka(topic), task.state.partition): Committed(offset, progress)
            for task, next_offsets, progress in checkpoints
            for topic, offset in next_offsets.items()
        }
        self._copier.send(self._collector.writer, checkpoints)
        ends = self._collector.writer.commit(offsets, reader)
        self._on_commit({tp: committed.offset for tp, committed in offsets.items()})
        return {(self._plan_names[topic], number): end for (topic, number), end in ends.items()}
