"""Finds how far one task's clocks may go, and which of its records may be looked up."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.runtime.inputs import Input
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.streams.runtime.watermarks.surveys import (
    NO_SURVEY,
    Origin,
    PartitionSurveys,
    StepFunction,
    Surveys,
    caught_up_with,
)


class Watermark(NamedTuple):
    """How far a clock may go, and the origin that keeps it from going further."""

    time_ms: int
    origin: str


class Limits:
    """The watermarks of one task's inputs, and the offsets up to which those are open.

    Args:
        keeps_time: Whether watermarks are needed. If not, it only has tables loaded.

    Attributes:
        awaited_table: The origin of a table for which records are waiting, if any are.
    """

    def __init__(
        self,
        flow: Flow,
        surveys: Surveys,
        partition: int,
        inputs: Mapping[str, Input],
        *,
        keeps_time: bool,
    ) -> None:
        self.keeps_time = keeps_time
        self.awaited_table: str | None = None
        self._flow = flow
        self._surveys = surveys
        self._partition = partition
        self._inputs = inputs
        watched = {topic for group in flow.watched for topic in group}
        self._of_partitions = {
            topic: PartitionSurveys(surveys, topic, partition)
            for topic in inputs.keys() & flow.mixed & watched
        }
        self._watermarks = {topic: Watermark(NO_TIME, f"{topic}:*") for topic in inputs}
        self._latest_by_survey = StepFunction(NO_TIME)
        self._ends_by_survey = {
            topic: StepFunction(0)
            for topic in inputs.keys() & {*flow.tables_of, *flow.global_tables_of}
        }
        tables = {table for topic in inputs for table in flow.tables_of.get(topic, ())}
        for topic, source in inputs.items():
            source.goes_first = topic in tables
            source.open_until = 0 if topic in self._ends_by_survey else LAST_TIME
            source.latest_by_origin = {} if keeps_time and topic not in flow.writers else None

    def lowest(self, topics: Iterable[str]) -> Watermark:
        return min(self._watermarks[topic] for topic in topics)

    def update(self, latest_ms: int, horizon_ms: int) -> bool:
        """Take in the surveys, and return whether more records may now be looked up.

        Args:
            latest_ms: The latest timestamp that the task has seen.
            horizon_ms: A promise beyond this stems from a faulty timestamp, and is ignored.
        """
        origins = {
            topic: surveys.origins_at(self._inputs[topic].position or 0)
            for topic, surveys in self._of_partitions.items()
        }
        following = self._surveys.number + 1  # invariant 2
        is_held = False
        if self.keeps_time:
            self._latest_by_survey.add(following, latest_ms)
            for topic in self._inputs:
                self._watermarks[topic] = self._watermark(topic, origins, latest_ms, horizon_ms)
            self._latest_by_survey.advance_to(
                min(map(caught_up_with, origins.values()), default=following)
            )
            is_held = any(self._watermarks[topic].time_ms < latest_ms for topic in origins)
        self.awaited_table = None
        opened = [self._open(topic, origins, following) for topic in self._ends_by_survey]
        if is_held or self.awaited_table is not None:
            self._surveys.ask()
        return any(opened)

    def lift(self) -> None:
        """Let the inputs be read as if there were no limits."""
        for source in self._inputs.values():
            source.goes_first, source.open_until, source.latest_by_origin = False, LAST_TIME, None

    def _watermark(
        self,
        topic: str,
        origins: Mapping[str, Mapping[str, Origin]],
        latest_ms: int,
        horizon_ms: int,
    ) -> Watermark:
        source = self._inputs[topic]
        read = source.latest_by_origin or {}
        if topic not in self._flow.mixed:
            is_idle = source.caught_up and not source.queue
            time_ms = latest_ms if is_idle else max(read.values(), default=NO_TIME)
            return Watermark(time_ms, f"{topic}:{self._partition}")
        if topic not in origins:  # it leads to no step with a clock, here or later
            return Watermark(LAST_TIME, topic)
        time_ms, name = min(
            (
                max(
                    read.get(name.encode(), NO_TIME),
                    origin.promise_ms if origin.promise_ms <= horizon_ms else NO_TIME,
                    self._latest_by_survey.at(origin.caught_up_with),
                ),
                name,
            )
            for name, origin in origins[topic].items()
        )
        return Watermark(time_ms, self._describe(topic, name))

    def _open(
        self, topic: str, origins: Mapping[str, Mapping[str, Origin]], following: int
    ) -> bool:
        """Open a stream's input as far as it reached before the survey that its tables are at."""
        source, ends, flow = self._inputs[topic], self._ends_by_survey[topic], self._flow
        ends.add(following, max(source.log_end, source.queue[-1].offset + 1 if source.queue else 0))
        loaded = [
            (origin.caught_up_with, self._describe(table, name))
            for table in flow.tables_of.get(topic, set()) & origins.keys()
            for name, origin in origins[table].items()
        ]
        global_tables = flow.global_tables_of.get(topic, ())
        loaded += ((self._surveys.global_tables.get(it, NO_SURVEY), it) for it in global_tables)
        if not loaded:  # a table on a topic of Kafka's own needs only to go first
            source.open_until = LAST_TIME
            return False
        survey, slowest = min(loaded)
        before, source.open_until = source.open_until, ends.advance_to(survey)
        if source.queue and source.queue[-1].offset >= source.open_until:
            self.awaited_table = slowest
        return source.open_until > before

    def _describe(self, topic: str, origin: str) -> str:
        return (
            f"task {origin}"
            if topic in self._flow.writers and origin != "*"
            else f"{topic}:{origin}"
        )
