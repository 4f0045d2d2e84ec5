"""The chores that wait for Kafka, on a thread of their own: members, purging, and watching."""

import threading
import time
from collections.abc import Callable, Mapping

import structlog

from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.streams.cluster.assignment import TaskKey, standby_tasks
from nakadipy.streams.cluster.context import InstanceContext
from nakadipy.support.clock import LogThrottle

_ROUND_SECS = 5.0
_PURGE_SECS = 30.0
_REPEAT_SECS = 60.0
SLOW_TURN_SECS = 20.0


class Housekeeping:
    def __init__(self, link: InstanceContext) -> None:
        self.standbys: set[TaskKey] | None = None if link.settings.standby_replicas else set()
        self._link = link
        self._repartition_topics = {
            link.topics.in_kafka(t) for t in link.topics.plan.internal_topics
        }
        self._processed: dict[TopicPartition, int] = {}
        self._purged: dict[TopicPartition, int] = {}
        self._purged_at = time.monotonic()
        self._throttle = LogThrottle(_REPEAT_SECS)
        self._wake = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="nakadipy-keeper", daemon=True)
        self._thread.start()

    def note_rebalance(self) -> None:
        if self._link.settings.standby_replicas:
            self.standbys = None
            self._wake.set()

    def note_commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        ours = {tp: at for tp, at in offsets.items() if tp[0] in self._repartition_topics}
        self._processed = {**self._processed, **ours}

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()
        if self._link.status.trouble is None:
            self._attempt(self._purge)

    def _run(self) -> None:
        status = self._link.status
        while True:
            self._wake.wait(_ROUND_SECS)
            self._wake.clear()
            if self._closed:
                return
            self._attempt(self._look_at_group)
            if time.monotonic() - self._purged_at >= _PURGE_SECS:
                self._attempt(self._purge)
            if (seconds := time.monotonic() - status.beat_at) >= SLOW_TURN_SECS:
                self._warn(
                    "a step has not returned; its transaction will time out", seconds=round(seconds)
                )

    def _attempt(self, chore: Callable[[], None]) -> None:
        try:
            chore()
        except KafkaUnavailableError as error:
            self._link.status.trouble = self._link.clients.explained(error)
            self._warn("Kafka does not answer", error=self._link.status.trouble)
        except KafkaError as error:
            self._warn("a chore failed; processing goes on", error=str(error))

    def _look_at_group(self) -> None:
        link = self._link
        members = link.members()
        link.status.trouble = None
        counts = {
            p.number: link.topics.task_counts[p.number]
            for p in link.topics.plan.subtopologies
            if p.stores
        }
        self.standbys = standby_tasks(
            members, link.client_id, counts, link.settings.standby_replicas
        )

    def _purge(self) -> None:
        self._purged_at = time.monotonic()
        due = {tp: at for tp, at in self._processed.items() if at > self._purged.get(tp, 0)}
        self._link.admin.delete_before(due)
        self._purged |= due

    def _warn(self, message: str, **facts: object) -> None:
        if self._throttle.due(message):
            structlog.get_logger("nakadipy").warning(message, **facts)
