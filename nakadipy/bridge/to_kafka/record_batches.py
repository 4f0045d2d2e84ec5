"""Makes a batch into records, and applies `ON_ERROR` to the events that cannot become one."""

import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.conversion import Columns, EventBytes, origin_of
from nakadipy.bridge.to_kafka.keys import NoKeyError
from nakadipy.bridge.to_kafka.routes import Route, Routes, Target
from nakadipy.dead_letters.policy import FailedEvent
from nakadipy.errors import EventRefusedError
from nakadipy.kafka.messages import Message, as_headers
from nakadipy.kafka.writer import BY_KEY, RecordTooLargeError, Row, Writer
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import Receipt
from nakadipy.subscription.session import StreamSession
from nakadipy.support import clock
from nakadipy.support.text import printable

_FRAMING_BYTES = 200


@dataclass(slots=True)
class RecordBatch:
    """A batch on its way to Kafka. Each list has an entry for each of its events."""

    receipt: Receipt
    size: int
    arrived_at: float
    events: Sequence[EventBytes] = ()
    """As they came, for a dead letter. An interceptor may change the values."""
    values: list[Any] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)
    """Only for a redrive, whose events can be of several types. Else all go to the writer's."""
    partitions: list[int] = field(default_factory=list)
    columns: Columns = field(default_factory=Columns)
    set_aside: set[int] = field(default_factory=set)
    maybe_too_large: set[int] = field(default_factory=set)
    """Those that may be too large. Only Kafka can tell, because it goes by the compressed size."""
    judged: int = 0
    """How many events have been found good or set aside, which a second try must not repeat."""

    def rows(self) -> Iterator[Row]:
        columns = self.columns
        return zip(
            self.partitions,
            columns.keys,
            self.values,
            columns.times_ms,
            columns.headers,
            strict=True,
        )


def pack(bridge: BridgeContext, routes: Routes, job: Job) -> RecordBatch:
    """Convert the job's events. Raises `Redeliver` if `ON_ERROR` wants one of them again."""
    batch = RecordBatch(job.receipt, job.batch.size, time.monotonic())
    if job.error is not None:
        failure = FailedEvent.of_line(job.error, job.session.subscription_id)
        bridge.policy.settle(job.error, failure, job.session)
        return batch
    batch.events, cursor = job.batch.raw_events, job.batch.cursor
    if (route := routes.by_event_type.get(cursor.event_type)) is None:
        for event in map(bytes, batch.events):
            _add_redriven(bridge, routes, batch, event)
    else:
        _convert(bridge, route, batch, cursor.partition)
    _settle_refused(bridge, job, batch)
    if route is not None:
        _warn_of_expiry(bridge, route.target, batch)
    return batch


def _convert(bridge: BridgeContext, route: Route, batch: RecordBatch, partition: str) -> None:
    """Fill the batch's lists from its events, which are all of one event type and partition."""
    target, now_ms = route.target, clock.now_ms()
    batch.values = values = list(batch.events)
    batch.columns = bridge.calls.make(
        "the key function",
        route.converter.convert,
        values,
        partition,
        target.accepted_ms(now_ms),
        now_ms,
    )
    # Without keys, all from one Nakadi partition go to one of Kafka's, which keeps their order.
    number = int(partition) if partition.isdecimal() else zlib.crc32(partition.encode())
    together = number % target.partitions
    batch.partitions = [together if key is None else BY_KEY for key in batch.columns.keys]
    is_extended = bool(bridge.extensions.on_produce or bridge.extensions.partition)
    if is_extended:
        bridge.calls.make("an interceptor or the partitioner", _extend, bridge, target, batch)
    # A key and the headers are copies of an event's parts.
    if is_extended or 3 * (max(map(len, values)) + 2 * _FRAMING_BYTES) > target.most_bytes:
        batch.maybe_too_large = {
            n for n, row in enumerate(batch.rows()) if _size(row) > target.most_bytes
        }
    if target.is_compacted:
        error = NoKeyError(f"it has no key, and topic {target.topic!r} is compacted")
        without = {index: error for index, key in enumerate(batch.columns.keys) if key is None}
        batch.columns.refused = without | batch.columns.refused


def _add_redriven(bridge: BridgeContext, routes: Routes, batch: RecordBatch, event: bytes) -> None:
    """Add the record that the event would have become on its first delivery.

    Nakadi redrives dead letters through an event type that the subscription does not list. Only an
    event's metadata says where it came from.
    """
    cursor, (name, partition) = batch.receipt.cursor, origin_of(event)
    alone = RecordBatch(batch.receipt, len(event), batch.arrived_at, [event])
    if (route := routes.by_event_type.get(name or "")) is not None:
        _convert(bridge, route, alone, partition or cursor.partition)
        _warn_of_expiry(bridge, route.target, alone)
    else:
        fault = ValueError(
            f"its metadata.event_type is {printable(name, 300) if name else 'missing'}, and the "
            f"subscription has only {', '.join(routes.by_event_type)}"
        )
        alone.values, alone.partitions = [event], [BY_KEY]
        alone.columns = Columns([None], [0], [[]], {0: fault})
    index = len(batch.values)
    columns: Any = batch.columns
    batch.topics.append(route.target.topic if route else "")
    batch.values += alone.values
    batch.partitions += alone.partitions
    columns.keys += alone.columns.keys
    columns.times_ms += alone.columns.times_ms
    columns.headers += alone.columns.headers
    if alone.columns.refused:
        columns.refused[index] = alone.columns.refused[0]
    if alone.maybe_too_large:
        batch.maybe_too_large.add(index)


def send(
    bridge: BridgeContext, session: StreamSession, writer: Writer, topic: str, batch: RecordBatch
) -> None:
    """Hand the batch's records to the producer.

    If it raises `RecordTooLargeError`, that record has been set aside, and the others must be sent
    again in a new transaction.
    """
    if not (batch.maybe_too_large or batch.set_aside or batch.topics):
        writer.send_rows(topic, batch.rows())
        return
    for index, row in enumerate(batch.rows()):
        topic = batch.topics[index] if batch.topics else topic
        if index < batch.judged:
            if index not in batch.set_aside:
                writer.send_rows(topic, [row])
            continue
        fault: Exception | None = batch.columns.refused.get(index)
        try:
            if fault is None and index in batch.maybe_too_large:
                writer.send_alone(topic, row)
            elif fault is None:
                writer.send_rows(topic, [row])
        except RecordTooLargeError as error:
            fault = error
        _judge(bridge, session, batch, index, fault)
        if isinstance(fault, RecordTooLargeError) and fault.spoils_transaction:
            raise fault


def _judge(
    bridge: BridgeContext,
    session: StreamSession,
    batch: RecordBatch,
    index: int,
    fault: Exception | None,
) -> None:
    """Applies `ON_ERROR` to an event with a fault, and returns if that has set it aside."""
    cursor = batch.receipt.cursor
    if fault is None:
        bridge.policy.succeeded(batch.receipt.progress.key)
    else:
        message = f"event {index + 1} of the batch at {cursor} cannot go to Kafka: {fault}"
        error = EventRefusedError(message)
        error.__cause__ = fault.__cause__
        raw = bytes(batch.events[index])
        failure = FailedEvent.of_event(error, session.subscription_id, cursor, index, raw)
        bridge.policy.settle(error, failure, session)
        batch.set_aside.add(index)
    batch.judged = index + 1


def _settle_refused(bridge: BridgeContext, job: Job, batch: RecordBatch) -> None:
    columns, origin = batch.columns, job.receipt.progress.key
    if batch.maybe_too_large:
        return  # failures are counted in the events' order, which only the writer can then keep
    if not columns.refused:
        bridge.policy.succeeded(origin)
        return
    for index in range(len(batch.values)):
        _judge(bridge, job.session, batch, index, columns.refused.get(index))


def _size(row: Row) -> int:
    _, key, value, _, headers = row
    parts = (key, value, *(part for pair in headers for part in pair))
    encoded = (part.encode() if isinstance(part, str) else part or b"" for part in parts)
    return _FRAMING_BYTES + sum(len(part) + 5 for part in encoded)


def _extend(bridge: BridgeContext, target: Target, batch: RecordBatch) -> None:
    """Apply the user's interceptors and partitioner."""
    intercept, choose = bridge.extensions.on_produce, bridge.extensions.partition
    columns: Any = batch.columns
    batch.values, columns.headers = list(map(bytes, batch.values)), list(columns.headers)
    for index, (partition, key, value, time_ms, _) in enumerate(batch.rows()):
        if index in columns.refused:
            continue
        if intercept:
            headers = as_headers(columns.headers[index])
            seen = intercept(Message(key, value, time_ms, headers, target.topic, partition, -1))
            key, batch.values[index], columns.headers[index] = (
                seen.key,
                seen.value,
                list(seen.headers),
            )
            columns.keys[index], columns.times_ms[index] = key, seen.timestamp_ms
        if key is not None:
            batch.partitions[index] = (
                choose(target.topic, key, target.partitions) if choose else BY_KEY
            )


def _warn_of_expiry(bridge: BridgeContext, target: Target, batch: RecordBatch) -> None:
    if target.retention_ms is None:
        return
    oldest_ms = clock.now_ms() - target.retention_ms
    if count := sum(time_ms < oldest_ms for time_ms in batch.columns.times_ms):
        bridge.count("expiring_records", count)
        bridge.warn(
            f"records are older than the retention of {target.topic}, so Kafka may delete them "
            "before they are read",
            retention_ms=target.retention_ms,
            advice="raise the topic's retention.ms, or set it to -1",
        )
