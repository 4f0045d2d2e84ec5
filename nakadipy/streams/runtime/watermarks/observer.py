"""Takes surveys. It does no I/O of its own, and any number of them can watch one application."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from nakadipy.kafka.messages import TopicPartition
from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.runtime.progress import checksum, read_progress
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.streams.runtime.watermarks.surveys import (
    NO_SURVEY,
    Origin,
    StepFunction,
    Surveys,
    TopicSurvey,
    caught_up_with,
)

_Commits = Mapping[TopicPartition, tuple[int, str | None]]


class ObservedLog(Protocol):
    """What a survey asks of Kafka and of the endpoints. Topics have the plan's names."""

    def committed(self, topics: Collection[str]) -> _Commits:
        """The offset and the progress that are committed on each partition that has any."""

    def ends(self, topics: Collection[str]) -> Mapping[str, Sequence[int]]:
        """The offset after the last record of each partition, whether that is committed or not."""

    def copied(self, topic: str, survey: int) -> Mapping[str, int]:
        """For each origin of an endpoint's topic, the newest survey that it has caught up with."""


class Observer:
    """Follows what was published before each survey on its way through the topics."""

    def __init__(
        self, flow: Flow, task_counts: Mapping[int, int], log: ObservedLog, surveys: Surveys
    ) -> None:
        self._flow = flow
        self._task_counts = task_counts
        self._log = log
        self._surveys = surveys
        watched = [topic for group in flow.watched for topic in group]
        self._read_upstream = {
            source for it in watched if it in flow.writers for source in flow.writers[it].inputs
        }
        self._by_offset: defaultdict[TopicPartition, StepFunction[int]]
        self._by_offset = defaultdict(lambda: StepFunction(NO_SURVEY))
        self._by_release: defaultdict[TopicPartition, StepFunction[int]]
        self._by_release = defaultdict(lambda: StepFunction(NO_SURVEY))

    def survey(self) -> None:
        """Take one survey. Raises whatever the log does, and can then be called again."""
        self._surveys.number = number = self._surveys.number + 1
        commits = self._log.committed(self._read_upstream) if self._read_upstream else {}
        found = {}
        for group in self._flow.watched:
            origins = {topic: self._origins_of(topic, number, commits) for topic in group}
            for topic, ends in self._log.ends(group).items():  # only now (invariant 1)
                found[topic] = TopicSurvey(origins[topic], ends)
                for partition, end in enumerate(ends if topic in self._read_upstream else ()):
                    self._by_offset[topic, partition].add(end, caught_up_with(origins[topic]))
        self._surveys.latest = found

    def _origins_of(self, topic: str, number: int, commits: _Commits) -> dict[str, Origin]:
        if (writer := self._flow.writers.get(topic)) is not None:
            return {
                f"{writer.number}_{partition}": self._task(topic, writer.inputs, partition, commits)
                for partition in range(self._task_counts[writer.number])
            }
        if topic not in self._flow.mixed:
            return {topic: Origin(number)}
        copied = self._log.copied(topic, number)
        return {name: Origin(survey) for name, survey in copied.items()} or {"*": Origin()}

    def _task(
        self, output: str, inputs: Collection[str], partition: int, commits: _Commits
    ) -> Origin:
        """An upstream task as an origin of the topic `output`."""
        places = [(topic, partition) for topic in inputs]
        if not all(place in commits for place in places):
            return Origin()
        has_read = min(self._by_offset[place].advance_to(commits[place][0]) for place in places)
        # Its offsets are committed together, but may be read one by one. The oldest news is safe.
        progresses = [read_progress(commits[place][1]) for place in places]
        # A task of a version without watermarks promises nothing, and holds no clock back.
        outputs = [it.outputs.get(checksum(output), (NO_TIME, LAST_TIME)) for it in progresses]
        by_release = self._by_release[output, partition]  # invariant 3
        by_release.add(sum(commits[place][0] for place in places), has_read)
        released = min(released for _, released in outputs)
        return Origin(by_release.advance_to(released), min(promise_ms for promise_ms, _ in outputs))
