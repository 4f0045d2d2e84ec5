"""Finds how far one task's clocks may go, and which of its records may be looked up."""

from collections import defaultdict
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


class _OriginNews(NamedTuple):
    own_ms: int
    """Its watermark by its own records or its promise."""
    caught_up_with: int
    name: str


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
        self._origins = {topic: [_OriginNews(NO_TIME, NO_SURVEY, "*")] for topic in inputs}
        self._seen_by_survey: defaultdict[str, StepFunction[int]]
        self._seen_by_survey = defaultdict(lambda: StepFunction(NO_TIME))
        self._ends_by_survey = {
            topic: StepFunction(0)
            for topic in inputs.keys() & {*flow.tables_of, *flow.global_tables_of}
        }
        tables = {table for topic in inputs for table in flow.tables_of.get(topic, ())}
        for topic, source in inputs.items():
            source.goes_first, source.never_waits = topic in tables, topic in flow.awaited
            source.open_until = 0 if topic in self._ends_by_survey else LAST_TIME

    def lowest(self, clock: str, topics: Iterable[str]) -> Watermark:
        """The watermark of one of the clocks that `update` is told of, which these topics feed."""
        seen, lowest = self._seen_by_survey[clock], Watermark(LAST_TIME, "")
        for topic in topics:
            for own_ms, survey, name in self._origins[topic]:
                if own_ms >= lowest.time_ms:
                    continue
                if (time_ms := max(own_ms, seen.at(survey))) < lowest.time_ms:
                    lowest = Watermark(time_ms, self._describe(topic, name))
        return lowest

    def update(self, seen: Mapping[str, int], horizon_ms: int) -> bool:
        """Take in the surveys, and return whether more records may now be looked up.

        Args:
            seen: For each clock, the latest timestamp that can have reached it.
            horizon_ms: A promise beyond this stems from a faulty timestamp, and is ignored.
        """
        origins = {
            topic: surveys.origins_at(self._inputs[topic].position or 0)
            for topic, surveys in self._of_partitions.items()
        }
        following = self._surveys.number + 1  # invariant 2
        if self.keeps_time:
            slowest = min(map(caught_up_with, origins.values()), default=following)
            for clock, seen_ms in seen.items():
                self._seen_by_survey[clock].add(following, seen_ms)
                self._seen_by_survey[clock].advance_to(slowest)
            for topic in self._inputs:
                self._origins[topic] = self._news_of(topic, origins, following, horizon_ms)
        self.awaited_table = None
        opened = [self._open(topic, origins, following) for topic in self._ends_by_survey]
        if self.awaited_table is not None:
            self._surveys.ask()
        return any(opened)

    def ask_for_survey(self) -> None:
        self._surveys.ask()

    def lift(self) -> None:
        """Let the inputs be read as if there were no limits."""
        for source in self._inputs.values():
            source.goes_first, source.never_waits, source.open_until = False, False, LAST_TIME

    def _news_of(
        self,
        topic: str,
        origins: Mapping[str, Mapping[str, Origin]],
        following: int,
        horizon_ms: int,
    ) -> list[_OriginNews]:
        source = self._inputs[topic]
        if topic not in self._flow.mixed:
            survey = NO_SURVEY if source.is_behind else following
            return [_OriginNews(source.latest_ms, survey, str(self._partition))]
        if topic not in origins:  # it leads to no step with a clock, here or later
            return [_OriginNews(LAST_TIME, NO_SURVEY, "*")]
        read = source.latest_by_origin or {}
        return [
            _OriginNews(
                max(
                    read.get(name.encode(), NO_TIME),
                    origin.promise_ms if origin.promise_ms <= horizon_ms else NO_TIME,
                ),
                origin.caught_up_with,
                name,
            )
            for name, origin in origins[topic].items()
        ]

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
