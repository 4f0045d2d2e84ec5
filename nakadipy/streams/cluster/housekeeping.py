"""The chores that wait for Kafka, on a thread of their own so that processing does not."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.service.logs import get_logger
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.assignment import TaskKey, standby_tasks
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.support.clock import LogThrottle

_ROUND_SECS = 5.0
_PURGE_SECS = 30.0
_REPEAT_SECS = 60.0


class Housekeeping:
    """Watches the group, and deletes what has been processed from the repartition topics.

    Asking for the group's members serves two ends: they determine the standby tasks, and a request
    that gets no answer shows that Kafka is down. It also checks that every input partition has
    gone to some member.

    Attributes:
        standbys: The tasks whose stores this instance should keep up to date, or None from a
            rebalance until they have been worked out.
        standby_progress: What those tasks had committed at the last look. It is replaced, never
            changed.
    """

    def __init__(
        self,
        topics: Topics,
        admin: InstanceAdmin,
        status: Status,
        client_id: str,
        standby_replicas: int,
    ) -> None:
        self.standbys: set[TaskKey] | None = None if standby_replicas else set()
        self.standby_progress: Mapping[TaskKey, str | None] = {}
        self._topics = topics
        self._admin = admin
        self._status = status
        self._client_id = client_id
        self._standby_replicas = standby_replicas
        self._repartition_topics = set(map(topics.in_kafka, topics.plan.internal_topics))
        self._processed: dict[TopicPartition, int] = {}
        self._purged: dict[TopicPartition, int] = {}
        self._purged_at = time.monotonic()
        self._rebalances = 0
        self._last_check: tuple[int, list[str]] = 0, []
        """The number of the rebalance that was last checked, and its `unassigned`."""
        self._throttle = LogThrottle(_REPEAT_SECS)
        self._wake = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="nakadipy-housekeeping", daemon=True)

    def start(self) -> None:
        """Begin the rounds. The topics must have been prepared."""
        self._thread.start()

    @property
    def unassigned(self) -> list[str]:
        """The input topics with a partition that the latest rebalance gave to no member."""
        rebalance, topics = self._last_check
        return topics if rebalance == self._rebalances else []

    def note_rebalance(self) -> None:
        self._rebalances += 1
        if self._standby_replicas:
            self.standbys = None
            self._wake.set()

    def note_commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        ours = {tp: offset for tp, offset in offsets.items() if tp[0] in self._repartition_topics}
        self._processed = {**self._processed, **ours}  # a new dict, as the other thread reads it

    def close(self) -> None:
        """End the thread, and purge a last time unless Kafka is known to be down."""
        if self._thread.ident is None:
            return
        self._closed = True
        self._wake.set()
        self._thread.join()
        if self._status.outage is None:
            self._attempt(self._purge)

    def _run(self) -> None:
        while True:
            is_woken = self._wake.wait(_ROUND_SECS)
            self._wake.clear()
            if self._closed:
                return
            self._attempt(self._look_at_group)
            # A check can lead to a rebalance, so one right after each could keep the group busy.
            if self._rebalances and not is_woken and self._status.outage is None:
                self._attempt(self._check_assignment)
            if time.monotonic() - self._purged_at >= _PURGE_SECS:
                self._attempt(self._purge)

    def _attempt(self, chore: Callable[[], None]) -> None:
        """Try a chore once. One that fails comes up again in a later round."""
        try:
            chore()
        except KafkaUnavailableError as error:
            self._status.outage = reason = self._admin.explained(error)
            self._warn("Kafka does not answer", error=reason)
        except KafkaError as error:
            self._warn("a chore failed; processing goes on", error=str(error))

    def _look_at_group(self) -> None:
        topics = self._topics
        members = self._admin.members(topics.application_id)
        if self._status.outage is not None:
            self._status.outage = None
            get_logger().info("Kafka answers again")
        counts = {
            subtopology.number: topics.task_counts[subtopology.number]
            for subtopology in topics.plan.subtopologies
            if subtopology.stores
        }
        self.standbys = standby_tasks(members, self._client_id, counts, self._standby_replicas)
        if self.standbys:
            self.standby_progress = self._progress_of(self.standbys)

    def _check_assignment(self) -> None:
        """Look for input partitions that no member has.

        Every round looks again, because a lagging broker may have given the last answer.
        """
        rebalance = self._rebalances
        group, sources = self._topics.application_id, self._topics.sources
        with suppress(KafkaUnavailableError):  # any broker may be asked, so this shows no outage
            topics = self._admin.ask_once(lambda admin: admin.unassigned(group, sources))
            self._last_check = rebalance, topics

    def _progress_of(self, tasks: set[TaskKey]) -> dict[TaskKey, str | None]:
        topics = self._topics
        firsts = {it.number: next(iter(it.sources)) for it in topics.plan.subtopologies}
        wanted = {(topics.in_kafka(firsts[key[0]]), key[1]): key for key in tasks}
        found = self._admin.ask_once(lambda admin: admin.committed(topics.application_id, wanted))
        return {wanted[tp]: committed.metadata for tp, committed in found.items()}

    def _purge(self) -> None:
        self._purged_at = time.monotonic()
        due = {tp: at for tp, at in self._processed.items() if at > self._purged.get(tp, 0)}
        self._admin.current.delete_before(due)
        self._purged |= due

    def _warn(self, message: str, **facts: object) -> None:
        if self._throttle.due(message):
            get_logger().warning(message, **facts)
