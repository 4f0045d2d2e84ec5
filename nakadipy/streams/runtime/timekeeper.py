"""Moves a task's clocks on as its watermarks allow, and says what the task can promise."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nakadipy.monitoring.metrics import ClockReading
from nakadipy.streams.records import LAST_TIME, NO_TIME
from nakadipy.streams.runtime.inputs import Input
from nakadipy.streams.runtime.operator import Operator, TaskContext
from nakadipy.streams.runtime.progress import checksum
from nakadipy.streams.runtime.watermarks.limits import Limits

STREAM_TIME = "stream time"
_OUTPUT = " output"
_MOST_MOMENTS = 1000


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
        self._clocks = context.clocks.by_name
        self._moments: dict[str, deque[tuple[int, dict[str, int]]]] = {
            it: deque() for it in outputs
        }
        """For each output: counts of what had been read, each with what the clocks had seen."""
        self._released = dict.fromkeys(outputs, -1)
        self._slices = context.slices
        self._slices.on_cut = self._stop_for_closing
        if self._slices.is_closing:
            self._stop_for_closing()

    def set_limits(self, limits: Limits | None) -> None:
        """With limits, the clocks stand still until `follow_watermarks` lets them go on."""
        self.limits = limits
        for source in self._inputs.values():
            if source.latest_by_origin is None and (
                self._outputs or (limits and limits.keeps_time)
            ):
                source.latest_by_origin = {}
        # Clocks that were committed while they were held back must go on in their order too.
        if limits.keeps_time if limits else self._time.latest_ms > self._time.stream_ms:
            self._stop_clocks()

    def lift_limits(self) -> None:
        """The next `follow_watermarks` lets the clocks go on, in their order."""
        if self.limits is not None:
            self.limits.lift()
        self.limits = None

    @property
    def is_limited(self) -> bool:
        """Whether `follow_watermarks` can have anything to do."""
        return self.limits is not None or self._time.limit_ms != LAST_TIME

    def follow_watermarks(self, horizon_ms: int) -> bool:
        """Move the clocks on as far as they may go now, and return whether any has moved."""
        limits, time = self.limits, self._time
        if not self.is_limited:
            return False
        seen = self._seen() if limits is not None and limits.keeps_time else {}
        if limits is not None and limits.update(seen, horizon_ms):
            for operator in self._operators:
                operator.flush()  # a cache may lie before a table that is about to be looked up
        allowed = {name: self._limit(name, clock.inputs) for name, clock in self._clocks.items()}
        is_due = self._slices.is_closing or any(
            it.now_ms < min(it.seen_ms, allowed[it.name]) for it in self._clocks.values()
        )
        # Invariant 4. A cache before a step gives up its records ahead of that step's move.
        for operator in self._operators:
            if self._slices.is_cut:
                break
            if (clock := self._context.clocks.by_node.get(operator.context.name)) is not None:
                clock.limit_ms = allowed[clock.name]
            if is_due:
                operator.advance(NO_TIME)
        if self._slices.is_cut:
            return True
        time.limit_ms = self._limit(STREAM_TIME, self._inputs)
        has_moved = self._move_stream_time() or is_due
        is_held = time.stream_ms < time.latest_ms or self._context.clocks.held_ms() < LAST_TIME
        if limits is not None and is_held:
            limits.ask_for_survey()
        return has_moved

    def advance(self, stream_ms: int) -> None:
        """Move every clock on, as if a record of this time had reached every node."""
        self._time.latest_ms = stream_ms
        for operator in self._operators:
            operator.advance(stream_ms)
        self._move_stream_time()

    def note_commit(self) -> None:
        """Note what the clocks have seen at these offsets. The caches must be empty."""
        for output, inputs in self._outputs.items():
            moments = self._moments[output]
            read = sum(self._inputs[topic].position or 0 for topic in inputs)
            if read == (moments[-1][0] if moments else self._released[output]):
                continue
            seen = {name: it.seen_ms for name, it in self._clocks.items() if it.inputs <= inputs}
            if self._context.stream_schedules.next_due_ms < LAST_TIME:
                seen[STREAM_TIME] = self._time.latest_ms
            if len(moments) == _MOST_MOMENTS:
                moments.pop()
            moments.append((read, seen))
            self._release(output)

    def promises(self) -> dict[str, tuple[int, int]]:
        """For each watched output, the promise, and up to where its input has been released."""
        if not self._outputs:
            return {}
        held = [ms for each in self._operators if (ms := each.earliest_result_ms()) is not None]
        if self._context.stream_schedules.next_due_ms < LAST_TIME:
            held.append(self._time.stream_ms)
        return {
            checksum(topic): (
                max(NO_TIME, min(self._watermark_of(topic), self._time.latest_ms, *held)),
                self._release(topic) if held else LAST_TIME,
            )
            for topic in self._outputs
        }

    def readings(self) -> Iterator[tuple[str, ClockReading]]:
        """Stream time and each step's clock."""
        time, limits = self._time, self.limits
        clocks = [(STREAM_TIME, time.stream_ms, time.latest_ms, set(self._inputs))]
        clocks += ((name, it.now_ms, it.seen_ms, it.inputs) for name, it in self._clocks.items())
        for name, now_ms, seen_ms, inputs in clocks:
            origin = limits.lowest(name, inputs).origin if limits and seen_ms > now_ms else None
            if seen_ms != NO_TIME:
                yield name, ClockReading(None if now_ms == NO_TIME else now_ms, seen_ms, origin)

    def _stop_clocks(self) -> None:
        self._time.limit_ms = NO_TIME
        for clock in self._clocks.values():
            clock.limit_ms = NO_TIME

    def _stop_for_closing(self) -> None:
        self._stop_clocks()
        self._time.bounds_retention = True

    def _seen(self) -> dict[str, int]:
        """The latest timestamp that can have reached each clock, and each output.

        It counts only their own inputs. The rows of a table can be far newer than its stream.
        """
        seen = {topic + _OUTPUT: self._latest_of(it) for topic, it in self._outputs.items()}
        for name, clock in self._clocks.items():
            seen[name] = max(clock.seen_ms, self._latest_of(clock.inputs))
        return seen | {STREAM_TIME: self._time.latest_ms}

    def _latest_of(self, inputs: Iterable[str]) -> int:
        latest_ms = max((self._inputs[topic].latest_ms for topic in inputs), default=NO_TIME)
        return min(latest_ms, self._time.latest_ms)  # a record is read before it is processed

    def _watermark_of(self, output: str) -> int:
        inputs = self._outputs[output]
        behind = (it.latest_ms for topic in inputs if (it := self._inputs[topic]).is_behind)
        return min(self._limit(output + _OUTPUT, inputs), self._latest_of(inputs), *behind)

    def _release(self, output: str) -> int:
        """The sum of the inputs' offsets at which the clocks had seen no more than they show now.

        All that was due on account of the records before those offsets has been emitted.
        """
        if self._slices.is_closing:
            return self._released[output]
        moments = self._moments[output]
        shown = {name: clock.now_ms for name, clock in self._clocks.items()}
        # Only by these inputs, because the others may wait for this very output.
        shown[STREAM_TIME] = self._limit(STREAM_TIME, self._outputs[output])
        while moments and all(shown[name] >= ms for name, ms in moments[0][1].items()):
            self._released[output] = moments.popleft()[0]
        return self._released[output]

    def _limit(self, clock: str, inputs: Iterable[str]) -> int:
        limits = self.limits
        return limits.lowest(clock, inputs).time_ms if limits and limits.keeps_time else LAST_TIME

    def _move_stream_time(self) -> bool:
        time = self._time
        if (stream_ms := min(time.latest_ms, time.limit_ms)) <= time.stream_ms:
            return False
        time.stream_ms = stream_ms
        self._context.stream_schedules.run_due(stream_ms)
        return True
