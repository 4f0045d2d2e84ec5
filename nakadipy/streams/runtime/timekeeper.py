"""Moves a task's clocks on as its watermarks allow, and says what the task can promise."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from nakadipy.monitoring.metrics import ClockReading
from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.runtime.inputs import Input
from nakadipy.streams.runtime.operator import Operator, TaskContext
from nakadipy.streams.runtime.progress import checksum
from nakadipy.streams.runtime.watermarks.limits import Limits

STREAM_TIME = "stream time"


class Timekeeper:
    """All that moves a task's clocks other than a record.

    Args:
        operators: The task's, parents before their children.
        outputs: The watched topics that the task writes, each with the inputs that lead there.

    Attributes:
        limits: None while nothing can hold the task back.
    """

    def __init__(
        self,
        context: TaskContext,
        operators: Sequence[Operator],
        inputs: Mapping[str, Input],
        outputs: Mapping[str, frozenset[str]],
    ) -> None:
        self.limits: Limits | None = None
        self._context = context
        self._time = context.state.time
        self._operators = operators
        self._inputs = inputs
        self._outputs = outputs

    def set_limits(self, limits: Limits | None) -> None:
        """With limits, the clocks stand still until `follow_watermarks` lets them go on."""
        self.limits = limits
        # Clocks that were committed while they were held back must go on in their order too.
        if limits.keeps_time if limits else self._time.latest_ms > self._time.stream_ms:
            self._time.limit_ms = NO_TIME
            for clock in self._context.clocks.by_name.values():
                clock.limit_ms = NO_TIME

    def lift_limits(self) -> None:
        """The next `follow_watermarks` lets the clocks go on, in their order."""
        if self.limits is not None:
            self.limits.lift()
        self.limits = None

    def follow_watermarks(self, horizon_ms: int) -> bool:
        """Move the clocks on as far as they may go now, and return whether any has moved."""
        limits, time = self.limits, self._time
        if limits is None and time.limit_ms == LAST_TIME:
            return False
        if limits is not None and limits.update(time.latest_ms, horizon_ms):
            for operator in self._operators:
                operator.flush()  # a cache may lie before a table that is about to be looked up
        # Invariant 4. A cache before a step gives up its records ahead of that step's move.
        by_node = self._context.clocks.by_node
        is_due = any(
            clock.now_ms < min(clock.seen_ms, self._limit(clock.inputs))
            for clock in self._context.clocks.by_name.values()
        )
        for operator in self._operators:
            if (clock := by_node.get(operator.context.name)) is not None:
                clock.limit_ms = self._limit(clock.inputs)
            if is_due:
                operator.advance(NO_TIME)
        time.limit_ms = self._limit(self._inputs)
        return self._move_stream_time() or is_due

    def advance(self, stream_ms: int) -> None:
        """Move every clock on, as if a record of this time had reached every node."""
        self._time.latest_ms = stream_ms
        for operator in self._operators:
            operator.advance(stream_ms)
        self._move_stream_time()

    def promises(self) -> dict[str, tuple[int, int]]:
        """For each watched output, the promise, and how far the steps before it may have gone."""
        if not self._outputs:
            return {}
        held = [ms for each in self._operators if (ms := each.earliest_result_ms()) is not None]
        if self._context.stream_schedules.next_due_ms < LAST_TIME:
            held.append(self._time.stream_ms)
        return {
            checksum(topic): (
                max(NO_TIME, min(self._limit(inputs), self._time.latest_ms, *held)),
                self._limit(inputs) if held else LAST_TIME,
            )
            for topic, inputs in self._outputs.items()
        }

    def readings(self) -> Iterator[tuple[str, ClockReading]]:
        """Stream time and each step's clock."""
        time, limits = self._time, self.limits
        clocks = [(STREAM_TIME, time.stream_ms, time.latest_ms, set(self._inputs))]
        named = self._context.clocks.by_name.items()
        clocks += ((name, it.now_ms, it.seen_ms, it.inputs) for name, it in named)
        for name, now_ms, seen_ms, inputs in clocks:
            origin = limits.lowest(inputs).origin if limits and seen_ms > now_ms else None
            if seen_ms != NO_TIME:
                yield name, ClockReading(None if now_ms == NO_TIME else now_ms, seen_ms, origin)

    def _limit(self, inputs: Iterable[str]) -> int:
        limits = self.limits
        return limits.lowest(inputs).time_ms if limits and limits.keeps_time else LAST_TIME

    def _move_stream_time(self) -> bool:
        time = self._time
        if (stream_ms := min(time.latest_ms, time.limit_ms)) <= time.stream_ms:
            return False
        time.stream_ms = stream_ms
        self._context.stream_schedules.run_due(stream_ms)
        return True
