"""Processors: steps of the user's own, with stores and schedules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, Literal

from nakadipy.kafka.messages import Headers, HeadersLike, as_headers
from nakadipy.streams.checks import millis, one_of, unknown
from nakadipy.streams.errors import ProcessingError, StreamsError, TopologyError
from nakadipy.streams.records import NO_TIME, K, Record, V, detached
from nakadipy.streams.runtime.inputs import as_millis
from nakadipy.streams.runtime.operator import NodeContext, Operation, Operator
from nakadipy.streams.runtime.punctuation import Schedule
from nakadipy.streams.signatures import UserFunction, taking
from nakadipy.streams.state.queries import read_only
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.support.text import printable

_NO_RECORD: Record = Record(None, None, 0)


class ProcessorContext:
    def __init__(self, context: NodeContext, *, keeps_key: bool) -> None:
        self.task_id = context.task.task_id
        self._node = context
        self._keeps_key = keeps_key
        self._record = _NO_RECORD
        self._is_busy = False

    @property
    def timestamp_ms(self) -> int:
        """The record's; in a punctuator, the time that it was given."""
        return self._record.timestamp_ms

    @property
    def headers(self) -> Headers:
        return self._record.headers

    @property
    def topic(self) -> str | None:
        """Of the input record that led here. Like the next two, None in a punctuator."""
        return message.topic if (message := self._node.task.failures.message) else None

    @property
    def partition(self) -> int | None:
        return message.partition if (message := self._node.task.failures.message) else None

    @property
    def offset(self) -> int | None:
        return message.offset if (message := self._node.task.failures.message) else None

    @property
    def stream_time_ms(self) -> int | None:
        """The latest timestamp that the task has seen."""
        return None if (now_ms := self._node.task.state.time.stream_ms) == NO_TIME else now_ms

    @property
    def wall_clock_ms(self) -> int:
        return self._node.task.wall_clock()

    def store(self, name: str) -> Any:
        """One of the processor's own, or a global store, which is read-only."""
        known = [*self._node.stores, *self._node.task.global_stores]
        if name not in known:
            raise unknown(name, known, f"store of {self._node.name} named", "List it in `stores`.")
        store = self._node.store(name)
        return store if name in self._node.task.state.stores else read_only(store)

    def forward(
        self,
        key: Any,
        value: Any,
        *,
        timestamp_ms: int | None = None,
        headers: HeadersLike | None = None,
        to: str | None = None,
    ) -> None:
        """Pass a copy to all children, or to the one named. It has been through them on return."""
        current, children = self._record, self._node.children
        if not self._is_busy:
            raise TopologyError(f"{self._node.name} can forward only in process or a punctuator")
        if self._keeps_key and (key != current.key or self._node.task.failures.message is None):
            raise TopologyError(
                f"{self._node.name} may forward only under the key of the record in hand; "
                "use process in place of process_values"
            )
        if to is not None and to not in children:
            raise unknown(to, children, f"child of {self._node.name} named")
        if (
            time_ms := current.timestamp_ms if timestamp_ms is None else as_millis(timestamp_ms)
        ) < 0:
            raise ValueError("a timestamp cannot be negative")
        kept = current.headers if headers is None else as_headers(headers)
        record = Record(detached(key), detached(value), time_ms, kept)
        try:
            (self._node.forward if to is None else children[to])(record)
        finally:
            self._node.task.state.time.record_ms = current.timestamp_ms

    def schedule(
        self,
        interval: timedelta,
        punctuator: Callable[[int], object],
        *,
        clock: Literal["stream", "wall"] = "stream",
    ) -> Schedule:
        """Call `punctuator(now_ms)` at each multiple of `interval` in stream time, starting with
        the first record, or every `interval` from now by the wall clock."""
        one_of(clock, ("stream", "wall"), "clock")
        taking(punctuator, "schedule", "now_ms")

        def punctuate(now_ms: int) -> None:
            try:
                self._call(Record(None, None, now_ms), punctuator, now_ms)
            except Exception as error:
                self._node.task.failures.in_step(error, self._node.name, None)

        schedule = Schedule(millis(interval, "a schedule's interval"), punctuate)
        if clock == "stream":
            self._node.task.stream_schedules.add(schedule, 0)
        else:
            self._node.task.wall_schedules.add(schedule, self.wall_clock_ms + schedule.interval_ms)
        return schedule

    def _call(self, record: Record, function: Callable[..., object], *arguments: Any) -> None:
        self._record, self._is_busy = record, True
        self._node.task.state.time.record_ms = record.timestamp_ms
        try:
            result = function(*arguments)
        finally:
            self._record, self._is_busy = _NO_RECORD, False
        if isinstance(result, tuple | Generator):
            raise TopologyError(
                f"{self._node.name} returned or yielded its output; call context.forward"
            )


class Processor(ABC, Generic[K, V]):
    """Each task makes its own. `stores` lists store specs, and names of stores added elsewhere."""

    stores: Sequence[StoreSpec | str] = ()
    context: ProcessorContext

    def init(self, context: ProcessorContext) -> None:
        """Called once the stores are restored. Schedules are not kept, so make them here."""

    @abstractmethod
    def process(self, key: K, value: V) -> None: ...

    def close(self) -> None:
        """Called when the task leaves. What it writes to a store is lost."""


class ProcessorOperator(Operator):
    def __init__(
        self, context: NodeContext, supplier: Callable[[], Processor], keeps_key: bool
    ) -> None:
        super().__init__(context)
        self._supplier = supplier
        self._processor_context = ProcessorContext(context, keeps_key=keeps_key)

    def start(self) -> None:
        with self._outside_records("to start"):
            self._processor = processor = self._supplier()
            if not isinstance(processor, Processor) or hasattr(processor, "context"):
                raise TopologyError(f"{self.context.name} needs a new Processor from each call")
            processor.context = self._processor_context
            processor.init(self._processor_context)

    def process(self, record: Record) -> None:
        self._processor_context._call(record, self._processor.process, record.key, record.value)

    def close(self) -> None:
        with self._outside_records("to close"):
            self._processor.close()

    @contextmanager
    def _outside_records(self, purpose: str) -> Iterator[None]:
        try:
            yield
        except StreamsError:
            raise
        except Exception as error:
            reason = printable(repr(error), 500)
            raise ProcessingError(f"{self.context.name} failed {purpose}: {reason}") from error


@dataclass(frozen=True)
class Process(Operation):
    """Runs a processor of the user's, which `supplier` makes anew for each task."""

    supplier: UserFunction
    keeps_key: bool = False
    """Whether it may forward only under the key of the record in hand."""

    def create(self, context: NodeContext) -> Operator:
        """Makes the operator. The supplier is not called until the task starts."""
        return ProcessorOperator(context, self.supplier.function, self.keeps_key)
