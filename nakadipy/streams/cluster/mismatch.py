"""Notices state and offsets that no longer belong together."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing

from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.kafka.messages import End, TopicPartition
from nakadipy.kafka.readers import Committed, GroupReader, LogReader
from nakadipy.service.logs import get_logger
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.errors import StateError
from nakadipy.streams.runtime.progress import HAS_FORMS, read_progress, replaced_changelogs
from nakadipy.streams.runtime.upgrades import followed_topics

_PEEK_SECS = 5


class MismatchCheck:
    """Finds offsets whose changelog was deleted, and state whose offsets have expired.

    Going on would give wrong results: from an empty store in the first case, and from input that
    is counted twice in the second.

    Args:
        open_reader: Makes a reader of changelogs.
        stops: Whether a mismatch raises `StateError`. Otherwise it is logged and counted.
    """

    def __init__(
        self,
        open_reader: Callable[[], LogReader],
        topics: Topics,
        admin: InstanceAdmin,
        status: Status,
        *,
        stops: bool,
    ) -> None:
        self._open_reader = open_reader
        self._topics = topics
        self._admin = admin
        self._status = status
        self._stops = stops

    def check_before_joining(self, reader: GroupReader, source_topics: Collection[str]) -> None:
        """Check the whole application, before any task runs.

        If each task were checked only as it starts, those without state would write their output
        again before one with state refused.
        """
        if not self._stops or not self._topics.changelog_ids:
            return
        inputs = self._topics.partitions_of(source_topics)
        if starts := reader.committed(inputs):
            self.check_changelogs(starts.values())
            self._check_followers(starts)
        # The offsets are read again, because another instance may have made its first commit.
        elif self._has_state() and not reader.committed(inputs):
            self.report_lost_offsets("the application")

    def check_changelogs(self, starts: Iterable[Committed]) -> None:
        """Check that the changelogs are the topics that they were at these commits.

        Call it before the restore, which would empty the local copies of the stores.
        """
        ids = self._topics.changelog_ids
        if lost := {name for start in starts for name in replaced_changelogs(start.metadata, ids)}:
            problem = f"the changelog of store {min(lost)!r} was deleted"
            self._report(problem, "with that store empty")

    def report_lost_offsets(self, owner: str) -> None:
        problem = f"{owner} has state but no offsets; Kafka expires those of a stopped application"
        self._report(problem, "and count all its input on top of that state")

    def report_lost_clocks(self, owner: str) -> None:
        problem = f"the offsets of {owner} were set by another tool, which has dropped its clocks"
        self._report(problem, "from those offsets, where a closed window can get a second result")

    def _check_followers(self, starts: Mapping[TopicPartition, Committed]) -> None:
        """Refuse a regrouping that comes in one step with the upgrade from the first release.

        That release left no marks, so a task cannot tell that the step is new. Here it shows in a
        topic that nobody has written or committed.
        """
        topics = self._topics
        for part in topics.plan.subtopologies:
            inputs = topics.partitions_of(map(topics.in_kafka, part.sources))
            commits = [starts[tp] for tp in inputs if tp in starts and starts[tp].offset]
            if all(HAS_FORMS in read_progress(commit.metadata).marks for commit in commits):
                continue
            for topic in sorted(followed_topics(part)):
                fed = topics.partitions_of([topics.in_kafka(topic)])
                if starts.keys().isdisjoint(fed) and not any(
                    self._admin.current.ends(fed).values()
                ):
                    raise StateError(
                        f"the step that writes topic {topic!r} is new, and would miss the earlier "
                        "rows of its table. Run this version of nakadipy once without that step, "
                        "or run `nakadipy streams reset` to rebuild the state from the input"
                    )

    def _report(self, problem: str, consequence: str) -> None:
        if self._stops:
            raise StateError(
                f"{problem}. Run `nakadipy streams reset` to rebuild the state from the input, or "
                f"start once with NAKADION_ON_STATE_MISMATCH=continue to go on {consequence}"
            )
        self._status.counts["incomplete_restores"] += 1
        get_logger().error("state and offsets do not match", problem=problem)

    def _has_state(self) -> bool:
        """Whether any changelog holds a committed record."""
        topics, admin = self._topics, self._admin.current
        changelogs = (topics.in_kafka(spec.changelog_topic) for spec in topics.logged_stores)
        partitions = topics.partitions_of(changelogs)
        starts, ends = admin.starts(partitions), admin.ends(partitions)
        unread = {tp: start for tp, start in starts.items() if start < ends[tp]}
        if not unread:
            return False
        with closing(self._open_reader()) as reader:
            reader.assign(unread)
            deadline = time.monotonic() + _PEEK_SECS
            while unread:
                if time.monotonic() > deadline:
                    raise KafkaUnavailableError("cannot read the changelogs yet")
                for item in reader.read(1, 0.1):
                    if not isinstance(item, End):
                        return True
                    unread.pop((item.topic, item.partition), None)
        return False
