"""Notices state and offsets that no longer belong together."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import TypeAlias

from nakadipy.kafka.admin import Admin
from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.kafka.messages import End, TopicPartition
from nakadipy.kafka.readers import Committed, LogReader
from nakadipy.service.logs import get_logger
from nakadipy.streams.cluster.progress_copies import PROGRESS_KEYS, copied_progress, last_records
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.errors import StateError
from nakadipy.streams.runtime.progress import HAS_FORMS, read_progress, replaced_changelogs
from nakadipy.streams.runtime.stranding import refusal_of, stranded_in_application
from nakadipy.streams.runtime.upgrades import followed_topics

_PEEK_SECS = 5
_MOVED = "offsets were set by another tool; their tasks go on from there, on top of their state"

Offsets: TypeAlias = Mapping[TopicPartition, Committed]
ReadOffsets: TypeAlias = Callable[[list[TopicPartition]], Offsets]


class MismatchCheck:
    """Finds offsets whose changelog was deleted, and state whose offsets have expired.

    Going on would give wrong results: from an empty store in the first case, and from input that
    is counted twice in the second.

    Args:
        open_reader: Makes a reader of changelogs.
        admin: Gives the admin client to use now.
        counts: The application's counters.
        stops: Whether a mismatch raises `StateError`. Otherwise it is logged and counted.
    """

    def __init__(
        self,
        open_reader: Callable[[], LogReader],
        topics: Topics,
        admin: Callable[[], Admin],
        counts: Counter[str],
        *,
        stops: bool,
    ) -> None:
        self._open_reader = open_reader
        self._topics = topics
        self._admin = admin
        self._counts = counts
        self._stops = stops

    def check_before_joining(self, committed: ReadOffsets) -> None:
        """Check the whole application, before any task runs.

        If each task were checked only as it starts, those without state would write their output
        again before one with state refused.
        """
        if stranded := self.stranded_stores(self._admin().committed(self._topics.application_id)):
            raise refusal_of(stranded[0])
        if self._stops and self._topics.changelog_ids:
            starts = committed(self._topics.partitions_of(self._topics.sources))
            self.check_changelogs(starts.values())
            self.check_offsets(starts, committed)

    def stranded_stores(self, commits: Offsets) -> list[str]:
        """Return the stores of waiting records that the topology lacks, given all the offsets."""
        progress = ((partition, it.metadata) for (_, partition), it in commits.items())
        return stranded_in_application(self._topics.plan, progress)

    def check_offsets(self, starts: Offsets, committed: ReadOffsets) -> None:
        """Check all of the application's offsets against what its internal topics hold."""
        if starts:
            self._check_followers(starts)
        # The offsets are read again, because another instance may have made its first commit.
        elif self._has_state() and not committed(self._topics.partitions_of(self._topics.sources)):
            self.report_lost_offsets("the application")

    def check_changelogs(self, starts: Iterable[Committed], store: str | None = None) -> None:
        """Check that the changelogs, or one store's, are the topics they were at these commits.

        Call it before the restore, which would empty the local copies of the stores.
        """
        ids = {name: it for name, it in self._topics.changelog_ids.items() if store in (None, name)}
        if lost := {name for start in starts for name in replaced_changelogs(start.metadata, ids)}:
            problem = f"the changelog of store {min(lost)!r} was deleted"
            self._report(problem, "with that store empty")

    def with_copied_progress(self, commits: Offsets) -> dict[TopicPartition, Committed]:
        """Give the tasks whose offsets another tool has set the progress from their changelogs.

        `commits` must have all offsets of each task of which it has any.
        """
        result, moved = dict(commits), self._without_progress(commits)
        if not moved:
            return result
        with closing(self._open_reader()) as reader:
            last = last_records(reader, self._admin(), [tp for _, logs in moved for tp in logs])
        for inputs, logs in moved:
            if progress := copied_progress(last[tp] for tp in logs):
                result |= {tp: Committed(commits[tp].offset, progress) for tp in inputs}
        if copied := {tp for tp in commits if result[tp] != commits[tp]}:
            get_logger().warning(_MOVED, topics=sorted({topic for topic, _ in copied}))
        return result

    def check_lost_progress(self, task_id: str, *, has_offsets: bool, has_clocks: bool) -> None:
        """Check a task whose stores have entries, but of whose progress there is not even a copy.

        Args:
            has_offsets: Whether each of its inputs has an offset, which another tool must have set.
        """
        if not has_offsets:
            self.report_lost_offsets(f"task {task_id}")
        elif has_clocks:
            self.report_lost_clocks(f"task {task_id}")
        else:
            get_logger().warning(_MOVED, task=task_id)

    def report_lost_offsets(self, owner: str) -> None:
        problem = (
            f"{owner} has state but no offsets; either its input topics have been replaced, or "
            "Kafka has expired the offsets while it was stopped"
        )
        self._report(problem, "and count all its input on top of that state")

    def report_lost_clocks(self, owner: str) -> None:
        problem = f"the offsets of {owner} were set by another tool, which has dropped its clocks"
        self._report(problem, "from those offsets, where a closed window can get a second result")

    def _without_progress(
        self, commits: Offsets
    ) -> list[tuple[list[TopicPartition], list[TopicPartition]]]:
        """The inputs and the changelogs of each task that has offsets, but none with progress."""
        topics, found = self._topics, []
        for part in topics.plan.subtopologies:
            sources = [topics.in_kafka(topic) for topic in part.sources]
            logged = (it.changelog_topic for it in part.stores if it.changelog is not None)
            changelogs = topics.partitions_of(map(topics.in_kafka, logged))
            for number in {number for topic, number in commits if topic in sources}:
                inputs = [(topic, number) for topic in sources if (topic, number) in commits]
                if any(commits[tp].metadata for tp in inputs):
                    continue
                if logs := [tp for tp in changelogs if tp[1] == number]:
                    found.append((inputs, logs))
        return found

    def _check_followers(self, starts: Offsets) -> None:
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
                if starts.keys().isdisjoint(fed) and not any(self._admin().ends(fed).values()):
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
        self._counts["incomplete_restores"] += 1
        get_logger().error("state and offsets do not match", problem=problem)

    def _has_state(self) -> bool:
        """Whether any changelog holds a committed record."""
        topics, admin = self._topics, self._admin()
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
                    if isinstance(item, End):
                        unread.pop((item.topic, item.partition), None)
                    elif item.key not in PROGRESS_KEYS:
                        return True
        return False
