"""One partition of a source topic, as a task sees it."""

import functools
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.kafka.messages import Headers, Message
from nakadipy.streams.errors import SerdeError, TopologyError
from nakadipy.streams.records import LAST_TIME, NO_TIME, Record
from nakadipy.streams.runtime.code import Code, Fields
from nakadipy.streams.runtime.failures import FailureHandler
from nakadipy.streams.runtime.lookahead import CheckedOnly
from nakadipy.streams.runtime.plan import Plan, Sink, Source, Step, Subtopology
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.streams.serdes.bound import BoundSerde
from nakadipy.streams.serdes.contextual import carrying, context_serde_in
from nakadipy.streams.serdes.plain import Bytes, Json, Number, String
from nakadipy.streams.state.layouts import TaskTime
from nakadipy.support.unrun import ResultCheck, Use

_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Input:
    """The queue of one partition of a source topic, and how far the task has got in it.

    The task's owner appends messages to `queue`. They are deserialized only as their turn comes.

    Args:
        horizon_ms: Gives the latest timestamp to accept, if there is a limit.
        table_times: Calls the `timestamp` function, if the source is a table's and has one.
        own_time: The task's, if the topic is internal. Its records have had their effects upstream,
            so one from beyond the horizon gets the task's time and is not refused.
        needs_values: Whether any step looks at the values.
    """

    def __init__(
        self,
        topic: str,
        source: Source,
        failures: FailureHandler,
        horizon_ms: Callable[[], int] | None = None,
        table_times: "TableTimes | None" = None,
        own_time: TaskTime | None = None,
        *,
        needs_values: bool = True,
    ) -> None:
        self.topic = topic
        self.queue: deque[Message] = deque()
        self.caught_up = False
        """Whether the log is known to hold nothing beyond the queue."""
        self.position: int | None = None
        """The offset to commit, once a record has been dealt with."""
        self.has_shrunk = False
        """Whether the log has shrunk and taken `position` back, which calls for a commit."""
        self.log_end = 0
        """An offset that the log is known to have reached. The owner may keep it up to date."""
        self.open_until = LAST_TIME
        """Records from this offset on must wait, because a table is not loaded for them."""
        self.sample_at = 0
        """The offset from which on `Placement` wants to see the queue again."""
        self.goes_first = False
        """Whether it fills a table that is to be loaded before it is looked up."""
        self.never_waits = False
        """Whether some table needs it, so that it may overtake a stream that waits for a table."""
        self.latest_by_origin: dict[bytes | None, int] | None = None
        """The latest timestamp that was read of each origin, if watermarks need that."""
        self._origin_header = source.endpoint.origin_header if source.endpoint else None
        self._horizon_ms = horizon_ms
        self._source = source
        self._extract_timestamp = source.timestamp.as_callable() if source.timestamp else None
        self._table_times = table_times
        self._own_time = own_time
        self._failures = failures
        self._keys = BoundSerde(source.key_serde, "key", f"topic {topic!r}")
        self._values = BoundSerde(source.value_serde, "value", f"topic {topic!r}")
        if not needs_values:
            self._values = CheckedOnly(self._values)
        self.ready: Record | None = None
        """The first message of the queue as a record, once `head` has deserialized it."""
        self._end: int | None = None

    @property
    def is_behind(self) -> bool:
        return bool(self.queue) or not self.caught_up

    @property
    def latest_ms(self) -> int:
        """The latest timestamp of any origin, if `latest_by_origin` is being kept."""
        return max((self.latest_by_origin or {}).values(), default=NO_TIME)

    def head(self) -> Record | None:
        """Returns the next record without taking it, or None if the queue is empty.

        Messages before it that cannot be read, or have no time, are handled and removed.
        """
        while self.ready is None and self.queue:
            self.ready = self._read(self.queue[0])
            if self.ready is None:
                self.passed(self.queue.popleft())
        return self.ready

    def reached_end(self, offset: int) -> None:
        """Notes that the log has no further records before this offset, which is its end.

        Any offsets between the last record and the end are transaction markers or aborted records,
        so the position can move past them.
        """
        self.caught_up, self._end = True, offset
        if not self.queue:
            self.has_shrunk |= offset < (self.position or 0)
            self.position = offset

    def passed(self, message: Message) -> None:
        """Moves the position past a message that has been handled."""
        self.position = message.offset + 1
        if not self.queue and self.caught_up and self._end is not None:
            self.position = self._end

    def write_read(self, code: Code, skip: str) -> Fields:
        """Adds the statements that deserialize `message`, and find its time.

        An unusable message goes to the policy or is counted as dropped, and `skip` is run.
        """
        source, this = self._source, code.name_of("input", self)
        with code.block("try"), ExitStack() as blocks:
            if context_serde_in(source.key_serde) or context_serde_in(source.value_serde):
                blocks.enter_context(code.block(f"with {this}._in_context(message)"))
            key = _write_load(code, self._keys, "message.key")
            value = _write_load(code, self._values, "message.value")
            if source.timestamp is None and self._horizon_ms is None:
                time_ms = code.assign("time_ms", "message.timestamp_ms")
                with code.block(f"if {time_ms} < 0"):
                    code.add(f"{this}._time_of(message, {key}, {value})  # raises")
            else:
                time_ms = code.assign("time_ms", f"{this}._time_of(message, {key}, {value})")
        code.add(f"""
            except Exception as error:
                {this}._unreadable(error, message)
                {skip}
        """)
        if source.timestamp is not None:
            with code.block(f"if {time_ms} < 0"):
                code.add(f"{this}._drop_untimed(message)")
                code.add(skip)
        with code.block(f"if {this}.latest_by_origin is not None"):
            code.add(f"{this}._note_origin(message.headers, {time_ms})")
        return Fields(key, value, time_ms, code.assign("headers", "message.headers"))

    @functools.cached_property
    def _read(self) -> Callable[[Message], Record | None]:
        code = Code("message")
        code.add(f"return {self.write_read(code, skip='return None').record}")
        return code.function()

    def _in_context(self, message: Message) -> AbstractContextManager[object]:
        return carrying(message.headers, self.topic if len(self._source.topics) > 1 else None)

    def _time_of(self, message: Message, key: Any, value: Any) -> int:
        if (extract := self._extract_timestamp) is None:
            if (timestamp_ms := message.timestamp_ms) < 0:
                raise SerdeError("it has no timestamp; give its source a `timestamp` function")
        elif self._table_times is not None:
            timestamp_ms = self._table_times.time_of(message, key, value, extract)
        else:
            timestamp_ms = as_millis(extract(key, value))
        if self._horizon_ms is not None and timestamp_ms > self._horizon_ms():
            return self._in_place_of(timestamp_ms)
        return timestamp_ms

    def _unreadable(self, error: Exception, message: Message) -> None:
        if isinstance(error, TopologyError | SchemaRegistryError):  # no fault of the record
            raise error
        self._failures.unreadable(error, self._source.name, message)

    def _drop_untimed(self, message: Message) -> None:
        self._failures.dropped(self._source.name, "no_timestamp", message)

    def _note_origin(self, headers: Headers, timestamp_ms: int) -> None:
        assert self.latest_by_origin is not None
        # A search would cost more. Without its header, a record only helps no clock on.
        is_named = len(headers) > 1 and headers[1][0] == self._origin_header
        origin = headers[1][1] if is_named else None
        if timestamp_ms > self.latest_by_origin.get(origin, -1):
            self.latest_by_origin[origin] = timestamp_ms

    def _in_place_of(self, faulty_ms: int) -> int:
        if self._own_time is None:
            raise SerdeError(
                f"its timestamp, {faulty_ms} ms, is further in the future than max_ahead"
            )
        return max(0, self._own_time.latest_ms)


class TableTimes:
    """Times a table's records by its `timestamp` function, and the deletions that it cannot time.

    Kafka's timestamp will not do: among old rows it would carry the clocks off to the present.
    Nor will the previous row's alone: in a backlog, the row would go before the lookups that found
    it live. So a deletion is as much later than the previous row as it is in Kafka.

    In a versioned table it is also no earlier than the task's latest time. If the previous row was
    out of order, the deletion could otherwise fall before the row that it is to delete.
    """

    def __init__(
        self, time: TaskTime, horizon_ms: Callable[[], int], *, is_versioned: bool = False
    ) -> None:
        self._is_versioned = is_versioned
        self._previous: tuple[int, int] | None = None
        """The time of the partition's previous row, and its timestamp in Kafka."""
        self._time = time
        self._horizon_ms = horizon_ms

    @classmethod
    def of(
        cls,
        source: Source,
        part: Subtopology,
        plan: Plan,
        time: TaskTime,
        horizon_ms: Callable[[], int],
    ) -> Self | None:
        """None unless the source has such a function, and goes nowhere but into tables."""
        if not (source.timestamp and is_table_source(source, part, plan)):
            return None
        is_versioned = not Flow(plan).versioned.isdisjoint(source.topics)
        return cls(time, horizon_ms, is_versioned=is_versioned)

    def time_of(self, message: Message, key: Any, row: Any, extract: Callable[..., Any]) -> int:
        if row is None:
            return self._of_deletion(message, key, extract)
        if (time_ms := as_millis(extract(key, row))) >= 0:
            self._previous = time_ms, message.timestamp_ms
        return time_ms

    def _of_deletion(self, message: Message, key: Any, extract: Callable[..., Any]) -> int:
        try:
            if (own_ms := as_millis(extract(key, None))) >= 0:  # it may be in the key
                return own_ms
        except (TopologyError, MemoryError):
            raise
        except Exception:  # it was written for rows
            pass
        if self._previous is None:
            return max(0, self._time.latest_ms)
        time_ms, in_kafka_ms = self._previous
        later_ms = time_ms + max(0, message.timestamp_ms - max(in_kafka_ms, time_ms))
        if self._is_versioned:
            later_ms = max(later_ms, self._time.latest_ms)
        return min(later_ms, self._horizon_ms())


def is_table_source(source: Source, part: Subtopology, plan: Plan) -> bool:
    """Whether a source's records go nowhere but into tables."""
    return source.feeds_table or _only_fills_tables(source.name, part, plan)


def makes_only_tables(source: Source, part: Subtopology, plan: Plan) -> bool:
    """The same, but steps without a store may filter or change the records on their way."""
    return source.feeds_table or _only_fills_tables(source.name, part, plan, may_change=True)


def _only_fills_tables(
    name: str, part: Subtopology, plan: Plan, *, may_change: bool = False
) -> bool:
    """Whether all that a node passes on goes into tables, at most through repartition topics."""

    def goes_on(name: str, part: Subtopology) -> bool:
        return _only_fills_tables(name, part, plan, may_change=may_change)

    def fills(node: Source | Step | Sink) -> bool:
        if isinstance(node, Step):
            is_on_the_way = not node.stores if may_change else node.kind == "drop-null-keys"
            return node.kind == "table" or (is_on_the_way and goes_on(node.name, part))
        topic = str(node.topic) if isinstance(node, Sink) and node.is_internal else ""
        readers = [(it.sources[topic], it) for it in plan.subtopologies if topic in it.sources]
        return bool(readers) and goes_on(readers[0][0].name, readers[0][1])

    children = [node for node in part.nodes if node.name in part.children(name)]
    return bool(children) and all(map(fills, children))


def _write_load(code: Code, bound: BoundSerde, data: str) -> str:
    """Deserializes a key or a value, and checks the result if the serde is the user's."""
    result, serde = code.load(bound, data), bound.serde
    if not isinstance(serde, String | Json | Bytes | Number):
        whose = f"the {bound.role}_serde of {bound.location}"
        code.check(ResultCheck(TopologyError, whose, serde.deserialize, Use.VALUE), result)
    return result


def as_millis(time: Any) -> int:
    """Converts milliseconds, an aware datetime or its ISO text to milliseconds. None gives -1.

    What is finer than a millisecond is cut off. RFC 3339 allows the letters in lower case.
    """
    if type(time) is int and time <= LAST_TIME // 2:
        return time
    if time is None:
        return -1
    moment = datetime.fromisoformat(time.upper()) if isinstance(time, str) else time
    if not isinstance(moment, datetime) or moment.tzinfo is None:
        raise TypeError(
            "a timestamp must be whole milliseconds since 1970, or a datetime or ISO text "
            "with a time zone"
        )
    return (moment - _EPOCH) // _MILLISECOND
