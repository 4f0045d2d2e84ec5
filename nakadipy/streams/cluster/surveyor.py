"""The thread that takes surveys for an instance's watermarks, whenever a task waits for one."""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from nakadipy.errors import NakadiError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.monitoring.health import State
from nakadipy.service.logs import get_logger
from nakadipy.service.stop import Stopped
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.endpoints import CopyProgress
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.streams.runtime.watermarks.observer import Observer
from nakadipy.streams.runtime.watermarks.surveys import Surveys
from nakadipy.support.clock import LogThrottle

_BETWEEN_SURVEYS_SECS = 0.1
_AFTER_A_FAILURE_SECS = 1.0
_REPEAT_SECS = 60.0


class Surveyor:
    """Runs the observer, and is its `ObservedLog`. While it fails, clocks only stand still."""

    def __init__(
        self,
        flow: Flow,
        topics: Topics,
        admin: InstanceAdmin,
        status: Status,
        copy_progress: Mapping[str, CopyProgress],
    ) -> None:
        self._is_wanted = threading.Event()
        self.surveys = Surveys(self._is_wanted.set)
        self._flow = flow
        self._topics = topics
        self._admin = admin
        self._status = status
        self._copy_progress = copy_progress
        self._copied: dict[str, Mapping[str, int]] = {}
        self._throttle = LogThrottle(_REPEAT_SECS)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nakadipy-surveyor", daemon=True)

    def start(self) -> None:
        """The topics must have been prepared."""
        if self._flow.watched:
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._is_wanted.set()
        if self._thread.is_alive():
            self._thread.join()

    def committed(self, topics: Collection[str]) -> dict[TopicPartition, tuple[int, str | None]]:
        names, group = self._names(topics), self._topics.application_id
        partitions = self._topics.partitions_of(names)
        found = self._admin.ask_once(lambda admin: admin.committed(group, partitions))
        return {(names[topic], number): it for (topic, number), it in found.items()}

    def ends(self, topics: Collection[str]) -> dict[str, Sequence[int]]:
        names, partitions_of = self._names(topics), self._topics.partitions_of
        found = self._admin.ask_once(lambda admin: admin.ends(partitions_of(names)))
        return {own: [found[tp] for tp in partitions_of([name])] for name, own in names.items()}

    def copied(self, topic: str, survey: int) -> Mapping[str, int]:
        """What was last known, if the source does not answer. The others need not wait for it."""
        try:
            self._copied[topic] = self._copy_progress[topic](survey)
        except NakadiError as error:
            self._report(topic, f"cannot tell how far {topic} is copied: {error}")
        else:
            self._report(topic, None)
        return self._copied.get(topic, {})

    def _names(self, topics: Collection[str]) -> dict[str, str]:
        return {self._topics.in_kafka(topic): topic for topic in topics}

    def _run(self) -> None:
        observer = Observer(self._flow, self._topics.task_counts, self, self.surveys)
        with self._status.failing_on_error(), suppress(Stopped):
            while self._is_wanted.wait() and not self._closed.is_set():
                self._is_wanted.clear()
                next_at = time.monotonic() + _BETWEEN_SURVEYS_SECS
                try:
                    observer.survey()
                except NakadiError as error:
                    self._report("", f"cannot tell how far the tasks have got: {error}")
                    next_at = time.monotonic() + _AFTER_A_FAILURE_SECS
                    self._is_wanted.set()
                else:
                    self._report("", None)
                if self._closed.wait(max(0, next_at - time.monotonic())):
                    return

    def _report(self, subject: str, trouble: str | None) -> None:
        self._status.show_trouble(f"survey {subject}", State.CONNECTING, trouble)
        if trouble is not None:
            self._is_wanted.set()  # or the health might show it for good
            if self._throttle.due(subject):
                get_logger().warning("clocks and lookups must wait", reason=trouble)
