"""The order of a commit, for tasks on Kafka and for tasks in memory.

The log is the source of truth: it holds the output, the changelogs and the input offsets. A store
on disk is only a copy of its changelog. The copy may lag behind the log, because a restore makes up
for that. It must never be ahead, because nothing could take the surplus back.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from nakadipy.kafka.messages import TopicPartition
from nakadipy.streams.runtime.task import Task


class Checkpoint(NamedTuple):
    """Where one task is to resume, once the commit has succeeded."""

    task: Task
    offsets: Mapping[str, int]
    """The next offset to read, for each input topic of which that is known."""
    progress: str
    """The task's clocks, which are stored beside each of its offsets."""


CommitLog: TypeAlias = Callable[[Sequence[Checkpoint]], Mapping[TopicPartition, int]]
"""Commits the checkpoints together with all that the tasks have sent, or raises.

It returns the next offset of each changelog partition that was written to. Topics have the
topology's names throughout.
"""


def commit_tasks(tasks: Collection[Task], commit_log: CommitLog) -> None:
    """Make the work of these tasks durable.

    If this raises, the caller must drop the tasks and resume from what the log has committed.
    """
    # 1. Flush. Operators send what they hold back, and stores send their changes to their
    #    changelogs, so that the commit covers every effect of the records that were processed.
    #    A store without a changelog is saved here: it cannot be restored, so a crash must rather
    #    repeat its writes than lose them.
    for task in tasks:
        task.flush(share=1 / len(tasks))

    # 2. Read the offsets and the clocks. This follows the flush, which can move a clock on.
    checkpoints = [Checkpoint(task, task.positions(), task.progress()) for task in tasks]

    # 3. Commit the output, the changelogs and the offsets. After a crash before this step the
    #    input is processed again, and after a crash past it the input is not.
    ends = commit_log(checkpoints)

    # 4. Save the stores, each in one write with the changelog offset that it has reached. A crash
    #    before this step costs only a restore of the changelog's tail.
    for task in tasks:
        written = [(spec.changelog_topic, task.state.partition) for spec in task.state.logged]
        task.state.save_logged({tp[0]: ends[tp] for tp in written if tp in ends})
