"""What a task runs at each node, and what it offers the node."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from nakadipy.streams.records import NO_TIME, Record, detached
from nakadipy.streams.runtime.failures import FailureHandler
from nakadipy.streams.runtime.punctuation import Schedules
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.task_state import TaskState

Forward: TypeAlias = Callable[[Record], None]


@dataclass(frozen=True)
class TaskContext:
    """What the nodes of one task have in common."""

    task_id: str
    partition: int
    state: TaskState
    global_stores: Mapping[str, Any]
    failures: FailureHandler
    metadata: dict[str, int]
    """The nodes' clocks. They are committed along with the offsets."""
    stream_schedules: Schedules
    wall_schedules: Schedules
    wall_clock: Callable[[], int]


@dataclass(frozen=True)
class NodeContext:
    """One node in one task."""

    name: str
    task: TaskContext
    stores: tuple[str, ...]
    children: Mapping[str, Forward]
    forward: Forward

    def store(self, name: str) -> Any:
        stores = self.task.state.stores
        return stores[name] if name in stores else self.task.global_stores[name]

    def drop(self, reason: str) -> None:
        self.task.failures.dropped(self.name, reason)

    def fail(self, error: Exception, record: Record) -> None:
        self.task.failures.in_step(error, self.name, record)

    def observe_time(self, clock_name: str, timestamp_ms: int) -> int:
        """The latest time that has reached this mark, this one included."""
        metadata = self.task.metadata
        if (now_ms := metadata.get(clock_name, NO_TIME)) < timestamp_ms:
            now_ms = metadata[clock_name] = timestamp_ms
        return now_ms


class Operator(ABC):
    """Whoever forwards a record gives it up: the next step may change its key and value."""

    guards_itself = False
    """Whether `process` hands its errors to `context.fail`, which saves a call."""

    def __init__(self, context: NodeContext) -> None:
        self.context = context
        self.forward = context.forward

    @abstractmethod
    def process(self, record: Record) -> None: ...

    def start(self) -> None:  # noqa: B027
        """Called once the stores are restored and all nodes exist."""

    def advance(self, now_ms: int) -> None:  # noqa: B027
        """Time has moved on with no record."""

    def flush(self) -> None:  # noqa: B027
        """A commit is coming, so what only memory holds must be forwarded."""

    def close(self) -> None:  # noqa: B027
        """The task is leaving."""


class PlanData:
    """A frozen dataclass that says what a step does, or is a part of one that does."""

    @property
    def functions(self) -> tuple[UserFunction, ...]:
        """The user's functions in its fields, and in those of its parts."""
        return tuple(_functions_in(tuple(vars(self).values())))


def _functions_in(values: tuple[object, ...]) -> Iterator[UserFunction]:
    for value in values:
        if isinstance(value, UserFunction):
            yield value
        elif isinstance(value, PlanData):
            yield from value.functions
        elif isinstance(value, tuple):
            yield from _functions_in(value)


class Operation(PlanData, ABC):
    """What a step does, as data. A plan has one for each step, and all tasks share it."""

    @abstractmethod
    def create(self, context: NodeContext) -> Operator:
        """Makes the operator that carries it out in one task."""


def fan_out(children: Sequence[Forward]) -> Forward:
    """Each child but the last gets a copy, so that none sees what another has done to it."""
    if not children:
        return lambda record: None
    *others, last = children
    if not others:
        return last

    def forward(record: Record) -> None:
        for child in others:
            child(detached(record))
        last(record)

    return forward


def forward_each(forward: Forward, records: Sequence[Record]) -> None:
    """For records that were made from one, and so may share its parts."""
    for record in records[:-1]:
        forward(detached(record))
    if records:
        forward(records[-1])
