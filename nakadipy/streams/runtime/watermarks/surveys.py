"""What the observer tells the tasks, and how that is kept until it may be used."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from nakadipy.streams.records import NO_TIME

T = TypeVar("T")

NO_SURVEY = 0
_MOST_STEPS = 2000


class Origin(NamedTuple):
    """What is known of one origin of a topic's records."""

    caught_up_with: int = NO_SURVEY
    """The number of the newest survey that it has caught up with."""
    promise_ms: int = NO_TIME


class TopicSurvey(NamedTuple):
    """A topic's origins by their names, and the ends that its partitions had afterwards."""

    origins: Mapping[str, Origin]
    ends: Sequence[int]


@dataclass
class Surveys:
    """Passes surveys from an instance's observer to its tasks, which may be on another thread.

    Attributes:
        ask: Has a survey taken soon.
        number: That of the survey that has begun last.
        latest: The newest findings, by topic. They are replaced, never changed.
        global_tables: The survey that each global table has caught up with, by its topic.
    """

    ask: Callable[[], object] = lambda: None
    number: int = NO_SURVEY
    latest: Mapping[str, TopicSurvey] = field(default_factory=dict)
    global_tables: dict[str, int] = field(default_factory=dict)


class StepFunction(Generic[T]):
    """Values that each hold from a point on, such as an offset, until the next one's.

    A later value is always the better news, so leaving one out is safe. That bounds the memory.
    """

    def __init__(self, before_any: T) -> None:
        self._before_any = self._initial = before_any
        self._known_from = 0
        self._points: list[int] = []
        self._values: list[T] = []

    def add(self, point: int, value: T) -> None:
        """It replaces those from this point on, which a log that has shrunk would never reach."""
        if self._values and self._values[-1] == value and self._points[-1] <= point:
            return
        first = bisect.bisect_left(self._points, point)
        self._points[first:], self._values[first:] = [point], [value]
        if len(self._points) > _MOST_STEPS:
            del self._points[1:-1:2], self._values[1:-1:2]

    def at(self, point: int) -> T:
        """The value at a point, or the initial one if `advance_to` has forgotten that point."""
        if point < self._known_from:
            return self._initial
        index = bisect.bisect_right(self._points, point)
        return self._values[index - 1] if index else self._before_any

    def advance_to(self, point: int) -> T:
        """`at`, which also forgets the values of earlier points."""
        if (index := bisect.bisect_right(self._points, point)) > 0:
            self._before_any, self._known_from = self._values[index - 1], self._points[index - 1]
            del self._points[:index], self._values[:index]
        return self._before_any


class PartitionSurveys:
    """The surveys of one partition, each kept until its reader is at the end that it names."""

    def __init__(self, surveys: Surveys, topic: str, partition: int) -> None:
        self._surveys = surveys
        self._topic = topic
        self._partition = partition
        self._by_offset: StepFunction[Mapping[str, Origin]] = StepFunction({})

    def origins_at(self, position: int) -> dict[str, Origin]:
        """Every origin, with what may be used of it once the reader is at `position`."""
        if (latest := self._surveys.latest.get(self._topic)) is None:
            return {"*": Origin()}
        self._by_offset.add(latest.ends[self._partition], latest.origins)
        reached, unknown = self._by_offset.advance_to(position), Origin()
        return {name: reached.get(name, unknown) for name in latest.origins}


class GlobalTableSurveys:
    """Keeps `Surveys.global_tables` up to date for one topic."""

    def __init__(self, surveys: Surveys, topic: str) -> None:
        self._surveys = surveys
        self._topic = topic
        self._partitions: dict[int, PartitionSurveys] = {}

    def reach(self, positions: Sequence[int]) -> None:
        """The table has been filled up to these offsets, one for each partition."""
        for number in range(len(self._partitions), len(positions)):
            self._partitions[number] = PartitionSurveys(self._surveys, self._topic, number)
        self._surveys.global_tables[self._topic] = min(
            caught_up_with(self._partitions[number].origins_at(position))
            for number, position in enumerate(positions)
        )


def caught_up_with(origins: Mapping[str, Origin]) -> int:
    return min(origin.caught_up_with for origin in origins.values())
