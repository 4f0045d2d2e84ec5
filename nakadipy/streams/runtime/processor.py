"""Processors: steps of the user's own, with stores and schedules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, Literal

from nakadipy.kafka.errors import KafkaError
from nakadipy.kafka.messages import Headers, HeadersLike, as_headers
from nakadipy.streams.checks import millis, one_of, unknown
from nakadipy.streams.errors import ProcessingError, StreamsError, TopologyError
from nakadipy.streams.records import NO_TIME, K, Record, V, detached
from nakadipy.streams.runtime.failures import failure_text
from nakadipy.streams.runtime.inputs import as_millis
from nakadipy.streams.runtime.operator import NodeContext, Operation, Operator
from nakadipy.streams.runtime.punctuation import Schedule
from nakadipy.streams.signatures import UserFunction, refuse_async, taking
from nakadipy.streams.state.queries import read_only
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.write_buffer import WriteBuffer
from nakadipy.support.text import printable
from nakadipy.support.unrun import require_run

_NO_VALUE = object()
"""The value of what stands in for the record in hand, where a call has only a timestamp."""
_NO_RECORD: Record = Record(None, _NO_VALUE, 0)


class ProcessorContext:
    """A processor's access to its task: the record in hand, stores, schedules and children.

    A processor has it as `self.context`, from `init` on.

    Attributes:
        task_id: The number of the sub-topology and the partition, such as `"0_3"`.
    """

    def __init__(self, context: NodeContext, *, keeps_key: bool) -> None:
        self.task_id = context.task.task_id
        self._node = context
        self._keeps_key = keeps_key
        self._record = _NO_RECORD
        self._is_busy = False
        self._has_forwarded: bool | None = None
        """Whether the last call has. None if there has been no call since `before_commit`."""
        self._write_buffers: list[WriteBuffer] = []

    @property
    def timestamp_ms(self) -> int:
        """The timestamp of the record in hand. In a punctuator, the time that it was given.

        In `before_commit`, it is the latest timestamp that the task has seen.
        """
        return self._record.timestamp_ms

    @property
    def headers(self) -> Headers:
        """The headers of the record in hand, as pairs. In a punctuator there are none."""
        return self._record.headers

    @property
    def topic(self) -> str | None:
        """The topic of the input record that led here. None if none did, as in a punctuator."""
        return message.topic if (message := self._node.task.failures.message) else None

    @property
    def partition(self) -> int | None:
        """The partition of the input record that led here, or None if none did."""
        return message.partition if (message := self._node.task.failures.message) else None

    @property
    def offset(self) -> int | None:
        """The offset of the input record that led here, or None if none did."""
        return message.offset if (message := self._node.task.failures.message) else None

    @property
    def stream_time_ms(self) -> int | None:
        """Stream time: the latest timestamp that the task has seen, or None before the first.

        Watermarks hold it back while older records may still come. It is 0 until they are known.
        """
        time = self._node.task.state.time
        return None if time.latest_ms == NO_TIME else max(0, time.stream_ms)

    @property
    def wall_clock_ms(self) -> int:
        """The current time in milliseconds since 1970. In the test driver, the driver's clock."""
        return self._node.task.wall_clock()

    def store(self, name: str) -> Any:
        """Returns a store by its name.

        Returns:
            This task's `KeyValueStore`, `WindowStore` or `SessionStore`, or a read-only view of a
                global store.

        Raises:
            TopologyError: The store is not global, and is not among the processor's `stores`.
        """
        known = [*self._node.stores, *self._node.task.global_stores]
        if name not in known:
            raise unknown(name, known, f"store of {self._node.label} named", "List it in `stores`.")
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
        """Passes a record to the processor's children, and returns once they have processed it.

        The children get copies, so the processor may go on changing the key and the value.

        Args:
            key: The record's key, or None.
            value: The record's value, or None.
            timestamp_ms: Its timestamp. By default it is this context's `timestamp_ms`.
            headers: A dict, or pairs, of names and bytes or text. By default they are those of the
                record in hand.
            to: The name of the only child that gets it. By default all do.

        Raises:
            TopologyError: It was called outside `process`, `before_commit` and punctuators, or
                there is no such child. In `process_values`, also if the key is not that of the
                record in hand.
            ValueError: The timestamp is negative.
        """
        current, children = self._record, self._node.children
        if not self._is_busy:
            raise TopologyError(
                f"{self._node.label} can forward only in process, before_commit or a punctuator"
            )
        if self._keeps_key and (key != current.key or current.value is _NO_VALUE):
            raise TopologyError(
                f"{self._node.label} may forward only under the key of the record in hand; "
                "use process in place of process_values"
            )
        if to is not None and to not in children:
            raise unknown(to, children, f"child of {self._node.label} named")
        time_ms = current.timestamp_ms if timestamp_ms is None else as_millis(timestamp_ms)
        if time_ms < 0:
            raise ValueError("a timestamp cannot be negative")
        kept = current.headers if headers is None else as_headers(headers)
        record = Record(detached(key), detached(value), time_ms, kept)
        self._has_forwarded = True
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
        """Has a function, the punctuator, called at intervals between records.

        The punctuator may use stores and forward records. Intervals that were missed make one call.
        Schedules do not survive the task, so make them in `Processor.init`.

        Args:
            interval: The time between calls.
            punctuator: A function of `(now_ms)`, the time on the chosen clock.
            clock: With `"stream"`, it is called after the first record, and then whenever stream
                time reaches a multiple of the interval. With `"wall"`, it is called every interval
                from now, even without input.

        Returns:
            The schedule, which can be cancelled.

        Raises:
            TopologyError: The interval, the function or the clock is unfit.
        """
        one_of(clock, ("stream", "wall"), "clock")
        taking(punctuator, "schedule", "now_ms")

        def punctuate(now_ms: int) -> None:
            if (stages := self._node.task.stages) is not None:
                stages.drain_before(self._node.name)
            try:
                self._call(Record(None, _NO_VALUE, now_ms), punctuator, now_ms)
            except Exception as error:
                self._node.task.failures.in_step(error, self._node.name, None)

        schedule = Schedule(millis(interval, "a schedule's interval"), punctuate)
        if clock == "stream":
            self._node.task.stream_schedules.add(schedule, 0)
        else:
            self._node.task.wall_schedules.add(schedule, self.wall_clock_ms + schedule.interval_ms)
        return schedule

    def _call(self, record: Record, function: Callable[..., object], *arguments: Any) -> None:
        """Calls the user's code with `record` as the record in hand."""
        self._record, self._is_busy, self._has_forwarded = record, True, False
        for write_buffer in self._write_buffers:
            write_buffer.was_written = False
        self._node.task.state.time.record_ms = record.timestamp_ms
        try:
            result = function(*arguments)
        except Exception as error:
            result = self._retry(error, function, arguments)
        finally:
            self._record, self._is_busy = _NO_RECORD, False
        if result is None:
            return
        if isinstance(result, tuple | Generator):
            raise TopologyError(
                f"{self._node.label} returned or yielded its output; call context.forward"
            )
        self._check(function, result)

    def _retry(
        self, error: Exception, function: Callable[..., object], arguments: tuple[Any, ...]
    ) -> object:
        """Calls the function again while it reports an outage. Any other error is raised."""
        failures = self._node.task.failures
        if not failures.retries.covers(error):
            raise error
        describe = failure_text(self._node.label, failures.message)

        def require_no_effects(failure: Exception) -> None:
            # Undoing the writes would not do: the processor's attributes may reflect them.
            if self._has_forwarded or any(it.was_written for it in self._write_buffers):
                raise ProcessingError(
                    f"{describe(failure)}. It had already forwarded a record or written to a "
                    "store, which a retry would repeat, so nothing was committed. "
                    "Make the calls that can fail first"
                ) from failure

        def attempt() -> object:
            try:
                return function(*arguments)
            except Exception as next_error:
                if failures.retries.covers(next_error):
                    require_no_effects(next_error)
                raise

        require_no_effects(error)
        return failures.retries.repeat(attempt, error, describe)

    def _check(self, function: object, result: object) -> None:
        require_run(TopologyError, f"a function of {self._node.label}", function, result)


class Processor(ABC, Generic[K, V]):
    """A step of your own, which can keep state in stores and forward any number of records.

    Subclass it, write `process`, and pass the class to `Stream.process` or
    `Topology.add_processor`. Every task makes its own instance. Only what is in a store survives a
    restart or a rebalance.

    Attributes:
        stores: The stores that it uses: specs, or the names of stores given to `add_store`.
        context: Its `ProcessorContext`, which is set before `init` is called.

    Example:
        from nakadipy.streams import Processor, StreamsBuilder, key_value_store
        from nakadipy.testing import TopologyTestDriver

        class FirstOnly(Processor):
            stores = (key_value_store("seen"),)

            def process(self, key, value):
                if self.context.store("seen").put_if_absent(key, True) is None:
                    self.context.forward(key, value)

        builder = StreamsBuilder()
        builder.stream("visits").process_values(FirstOnly).to("first-visits")

        with TopologyTestDriver(builder.build()) as driver:
            driver.send("visits", "ada", "monday")
            driver.send("visits", "ada", "friday")
            assert [record.value for record in driver.read("first-visits")] == ["monday"]
    """

    stores: Sequence[StoreSpec | str] = ()
    context: ProcessorContext

    def init(self, context: ProcessorContext) -> None:
        """Prepares the processor, once its stores are restored and before the first record.

        Make schedules here. An exception ends the application, whatever the error policy.

        Args:
            context: The same as `self.context`.
        """

    @abstractmethod
    def process(self, key: K, value: V) -> None:
        """Handles one record. Pass results on with `self.context.forward`; do not return them.

        An exception goes to the topology's `on_processing_error`. After `Retry`, it is called
        again, so raise that before you forward, write to a store or change an attribute.

        Args:
            key: The record's key, or None.
            value: The record's value, or None.
        """

    def before_commit(self) -> None:
        """Writes out or forwards what the processor holds in memory, before its task commits.

        The commit covers what it forwards and what it writes to stores. It is also called before
        the task's clocks move on without a record, and may find nothing to do.

        After `Retry`, it is called again as `process` is. Any other exception ends the application,
        whatever the error policy, and nothing is committed.
        """

    def close(self) -> None:
        """Releases what the processor holds, when its task leaves this instance.

        It cannot forward, and what it writes to a store is lost.
        """


class ProcessorOperator(Operator):
    """Runs a `Processor` of the user's as a step of a task."""

    def __init__(
        self, context: NodeContext, supplier: Callable[[], Processor], keeps_key: bool
    ) -> None:
        super().__init__(context)
        self._supplier = supplier
        self._processor_context = ProcessorContext(context, keeps_key=keeps_key)

    def start(self) -> None:
        """Makes the processor, and calls its `init`."""
        with self._outside_records("to start"):
            self._processor = processor = self._supplier()
            if not isinstance(processor, Processor) or hasattr(processor, "context"):
                raise TopologyError(f"{self.context.label} needs a new Processor from each call")
            refuse_async(processor.close, self.context.label)  # or it would show only at the end
            hook = processor.before_commit
            self.defers_work = getattr(hook, "__func__", None) is not Processor.before_commit
            processor.context = self._processor_context
            state = self.context.task.state
            processor.context._write_buffers = state.write_buffers_of(self.context.stores)
            self._call_hook(processor.init, self._processor_context)

    def process(self, record: Record) -> None:
        """Calls the processor with the record's key and value."""
        self._processor_context._call(record, self._processor.process, record.key, record.value)

    @property
    def holds_records(self) -> bool:
        """Whether the processor has a `before_commit`, and has run since the last call of that."""
        return self.defers_work and self._processor_context._has_forwarded is not None

    def advance(self, now_ms: int) -> None:
        """Has the processor give up what it holds, before the windows that follow can close."""
        if self.holds_records:
            self.before_commit()

    def before_commit(self) -> None:
        """Calls the processor's `before_commit`, with no record in hand."""
        if not self.defers_work:
            return
        task, context = self.context.task, self._processor_context
        record: Record = Record(None, _NO_VALUE, max(0, task.state.time.latest_ms))
        message, task.failures.message = task.failures.message, None  # a closing keeps one set
        with self._outside_records("in before_commit"):
            context._call(record, self._processor.before_commit)
        task.failures.message, context._has_forwarded = message, None

    def close(self) -> None:
        """Calls the processor's `close`."""
        with self._outside_records("to close"):
            self._call_hook(self._processor.close)

    def _call_hook(self, hook: Callable[..., object], *arguments: object) -> None:
        self._processor_context._check(hook, hook(*arguments))

    @contextmanager
    def _outside_records(self, purpose: str) -> Iterator[None]:
        """Reports an error of the user's as fatal, because there is no record to skip."""
        try:
            yield
        except (StreamsError, KafkaError):
            raise
        except Exception as error:
            reason = printable(repr(error), 500)
            raise ProcessingError(f"{self.context.label} failed {purpose}: {reason}") from error


@dataclass(frozen=True)
class Process(Operation):
    """Runs a processor of the user's, which `supplier` makes anew for each task."""

    supplier: UserFunction
    keeps_key: bool = False
    """Whether it may forward only under the key of the record in hand."""

    def create(self, context: NodeContext) -> Operator:
        """Makes the operator. The supplier is not called until the task starts."""
        return ProcessorOperator(context, self.supplier.function, self.keeps_key)
