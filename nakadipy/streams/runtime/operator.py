"""The contract between a task and its steps.

A plan holds an `Operation` for each step, which is data. Every task has it create an `Operator`,
which does the work and reaches the rest of the task through its `NodeContext`. An operator
either has a `process` method, or is a `FusedOperator` and writes source code for the `engine`.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from nakadipy.streams.errors import LateRecordError
from nakadipy.streams.records import Record, detached
from nakadipy.streams.runtime.call_pools import CallPools
from nakadipy.streams.runtime.clocks import Clock, Clocks
from nakadipy.streams.runtime.code import Code, Fields
from nakadipy.streams.runtime.failures import FailureHandler
from nakadipy.streams.runtime.punctuation import Schedules
from nakadipy.streams.runtime.slices import Slices
from nakadipy.streams.signatures import UserFunction
from nakadipy.streams.state.task_state import TaskState

if TYPE_CHECKING:
    from nakadipy.streams.runtime.stages import Stages
    from nakadipy.streams.runtime.watermarks.flow import Flow

Forward: TypeAlias = Callable[[Record], None]
WriteCode: TypeAlias = Callable[[Code, Fields], None]
"""Adds the statements that process a record, which is in these variables."""


@dataclass(frozen=True)
class TaskContext:
    """What the nodes of one task have in common."""

    task_id: str
    partition: int
    state: TaskState
    global_stores: Mapping[str, Any]
    failures: FailureHandler
    metadata: dict[str, int]
    """Numbers that operators keep beside their stores, by name, such as what has closed.

    They are committed with the offsets, and so survive a restart. The names are a stored format.
    """
    stream_schedules: Schedules
    wall_schedules: Schedules
    wall_clock: Callable[[], int]
    clocks: Clocks
    slices: Slices
    flow: "Flow | None"
    """None if the plan has no watermarks."""
    horizon_ms: Callable[[], int]
    """Gives the latest timestamp that `max_ahead` allows now."""
    pools: CallPools = field(default_factory=CallPools)
    stages: "Stages | None" = None
    """None unless the task has steps whose calls overlap."""
    shared: dict[str, Any] = field(default_factory=dict)
    """What the operators of one store share in memory, by the store's name."""


@dataclass(frozen=True)
class NodeContext:
    """What one node has in one task: its name, its stores, and the way to its children."""

    name: str
    task: TaskContext
    stores: tuple[str, ...]
    children: Mapping[str, Forward]
    forward: Forward
    """Passes a record to all the children, and returns once they have processed it."""
    write_forward: WriteCode
    """Adds the statements that do what `forward` does."""

    @property
    def label(self) -> str:
        """What an error calls this node."""
        return self.task.failures.label(self.name)

    def store(self, name: str) -> Any:
        """Returns the task's store of this name, or else the global one."""
        stores = self.task.state.stores
        return stores[name] if name in stores else self.task.global_stores[name]

    def drop(self, reason: str) -> None:
        """Counts and logs that this node drops the record in hand."""
        self.task.failures.dropped(self.name, reason)

    def unless_null(self, code: Code, **parts: str) -> AbstractContextManager[None]:
        """Drops a record whose `key` or `value` is None, and opens a block for the others."""
        drop = code.name_of("drop", self.drop)
        for number, (role, variable) in enumerate(parts.items()):
            with code.block(f"{'elif' if number else 'if'} {variable} is None"):
                code.add(f"{drop}('null_{role}')")
        return code.block("else")

    def fail(self, error: Exception, record: Record) -> None:
        """Hands this node's error to the error policy. It returns if the record is skipped."""
        self.task.failures.in_step(error, self.name, record)

    def drop_late(self, record: Record, clock_ms: int, enough_grace_ms: int) -> None:
        """Counts and logs that a record has come too late, and hands it to `on_late_record`."""
        error = LateRecordError(record.key, record.timestamp_ms, clock_ms, enough_grace_ms)
        self.task.failures.late(error, self.name, record)

    def clock(self, name: str) -> Clock:
        """Returns the task's clock of this name. Ask for it while the operator is being made."""
        flow = self.task.flow
        return self.task.clocks.of(name, self.name, flow.inputs_of[self.name] if flow else ())


class Operator(ABC):
    """Processes the records that reach one step in one task.

    An operator gives up a record by forwarding it: the next step may change its key and value in
    place. To keep a part, or forward it twice, it must make a copy with `detached`.
    """

    defers_work = False
    """Whether it can take records quickly, and leave slow work on them for the commit."""

    is_repeatable = False
    """Whether `process` has had no effect when it fails, and so may be called again."""

    acts_on_time = True
    """Whether it may have schedules, or emit in `slices`. The engine then checks on those."""

    def __init__(self, context: NodeContext) -> None:
        self.context = context
        self.forward = context.forward

    @abstractmethod
    def process(self, record: Record) -> None:
        """Handles one record, and forwards any results."""

    def write(self, code: Code, record: Fields) -> None:
        """Adds the statements that handle one record, and forward any results."""
        code.add(f"{code.name_of('process', self.process)}({record.record})")

    def start(self) -> None:  # noqa: B027
        """Called once the stores are restored and all nodes exist."""

    def advance(self, now_ms: int) -> None:  # noqa: B027
        """Called when its clock may have moved on without a record. It is to observe `now_ms`."""

    def earliest_result_ms(self) -> int | None:
        """The earliest timestamp of a result that waits for its clock, or None if none does."""
        return None

    def flush(self) -> None:  # noqa: B027
        """Called before a commit, to forward whatever is held only in memory."""

    def before_commit(self) -> None:
        """Called before a commit, parents first. Unlike `flush`, it is not called for a lookup."""
        self.flush()

    @property
    def holds_records(self) -> bool:
        """Whether it may have records that must go on before a watermark is followed.

        `before_commit` passes them on. A later step's clock could otherwise make them late.
        """
        return False

    def close(self) -> None:  # noqa: B027
        """Called when the task leaves this instance."""


class FusedOperator(Operator):
    """An operator that is given as source code, so that it costs neither a call nor a `Record`."""

    acts_on_time = False

    @abstractmethod
    def write(self, code: Code, record: Fields) -> None:
        """See `Operator.write`. It passes results to `context.write_forward`, in one place."""

    def process(self, record: Record) -> None:
        self._on_its_own(record)

    @functools.cached_property
    def _on_its_own(self) -> Forward:
        return compiled(self.write)


def compiled(write: WriteCode) -> Forward:
    """Returns the function of a record that has these statements."""
    code = Code("record")
    write(code, code.unpack("record"))
    return code.function()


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


class TableRows(Protocol):
    """A way to look up a table's rows, whose keys are among those of `stores`."""

    @property
    def stores(self) -> tuple[str, ...]: ...

    def open(self, context: NodeContext) -> Callable[[Any], tuple[Any, int] | None]: ...


class Operation(PlanData, ABC):
    """What a step does, as data. A plan has one for each step, and all tasks share it."""

    # What `lookahead` may assume. False is always safe.
    passes_values = False
    """Whether it forwards records without looking at their values."""
    passes_keys = False
    """Whether it forwards all records that have a key, under that key."""

    @property
    def ignores_values(self) -> bool:
        """Whether it asks of a value only if it is None, and does not forward it."""
        return False

    @property
    def reads_by_key(self) -> bool:
        """Whether it reads the entry for each record's key from its first store."""
        return False

    @property
    def is_concurrent(self) -> bool:
        """Whether it may forward a record's results after later records have come."""
        return False

    @property
    def followed_table(self) -> TableRows | None:
        """The table whose every row it must pass on, also those from before the step was added."""
        return None

    @property
    def depends_on_row_bytes(self) -> bool:
        """Whether it needs the rows of `followed_table` again once they are written differently."""
        return False

    @property
    def needs_all_changes(self) -> bool:
        """Whether its store is wrong unless it has had its input from the beginning."""
        return False

    @property
    def keeps_versions(self) -> bool:
        """Whether it keeps a versioned table, in which timestamps decide which row is latest."""
        return False

    @abstractmethod
    def create(self, context: NodeContext) -> Operator:
        """Makes the operator that carries it out in one task."""


def fan_out(children: Sequence[Forward]) -> Forward:
    """Returns a function that passes a record to each of the children in turn.

    Each child but the last gets a copy, so that none sees what another has done to the record.
    """
    *others, last = children

    def forward(record: Record) -> None:
        for child in others:
            child(detached(record))
        last(record)

    return forward


def forward_each(forward: Forward, records: Sequence[Record]) -> None:
    """Forwards records that may share parts, with a copy of each but the last."""
    for record in records[:-1]:
        forward(detached(record))
    if records:
        forward(records[-1])
