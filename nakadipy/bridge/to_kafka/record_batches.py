"""Makes a batch into records, and applies `ON_ERROR` to the events that cannot become one."""

import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.conversion import Columns
from nakadipy.bridge.to_kafka.keys import NoKeyError
from nakadipy.bridge.to_kafka.routes import Route, Target
from nakadipy.dead_letters.policy import FailedEvent
from nakadipy.errors import EventRefusedError
from nakadipy.kafka.messages import Message, as_headers
from nakadipy.kafka.writer import BY_KEY, RecordTooLargeError, Row, Writer
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import Receipt
from nakadipy.subscription.session import StreamSession
from nakadipy.support import clock

_FRAMING_BYTES = 200


@dataclass(slots=True)
class RecordBatch:
    """A batch on its way to Kafka. Each list has an entry for each of its events."""

    receipt: Receipt
    size: int
    arrived_at: float
    events: Sequence[bytes] = ()
    """As they came, for a dead letter. An interceptor may change the values."""
    values: list[Any] = field(default_factory=list)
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


def pack(bridge: BridgeContext, route: Route, job: Job) -> RecordBatch:
    """Convert the job's events. Raises `Redeliver` if `ON_ERROR` wants one of them again."""
    batch, target = RecordBatch(job.receipt, job.batch.size, time.monotonic()), route.target
    if job.error is not None:
        failure = FailedEvent.of_line(job.error, job.session.subscription_id)
        bridge.policy.settle(job.error, failure, job.session)
        return batch
    partition, now_ms = job.batch.cursor.partition, clock.now_ms()
    batch.events = batch.values = values = list(map(bytes, job.batch.raw_events))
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
    _settle_keyless(bridge, target, job, batch)
    _warn_of_expiry(bridge, target, batch)
    return batch


def send(
    bridge: BridgeContext, session: StreamSession, writer: Writer, topic: str, batch: RecordBatch
) -> None:
    """Hand the batch's records to the producer.

    If it raises `RecordTooLargeError`, that record has been set aside, and the others must be sent
    again in a new transaction.
    """
    if not (batch.maybe_too_large or batch.set_aside):
        writer.send_rows(topic, batch.rows())
        return
    for index, row in enumerate(batch.rows()):
        if index < batch.judged:
            if index not in batch.set_aside:
                writer.send_rows(topic, [row])
            continue
        fault: Exception | None = batch.columns.keyless.get(index)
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
        message = f"event {index} of the batch at {cursor} cannot go to Kafka: {fault}"
        error = EventRefusedError(message)
        error.__cause__ = fault.__cause__
        raw = batch.events[index]
        failure = FailedEvent.of_event(error, session.subscription_id, cursor, index, raw)
        bridge.policy.settle(error, failure, session)
        batch.set_aside.add(index)
    batch.judged = index + 1


def _settle_keyless(bridge: BridgeContext, target: Target, job: Job, batch: RecordBatch) -> None:
    columns, origin = batch.columns, job.receipt.progress.key
    if target.is_compacted:
        error = NoKeyError(f"it has no key, and topic {target.topic!r} is compacted")
        without = {index: error for index, key in enumerate(columns.keys) if key is None}
        columns.keyless = without | columns.keyless
    if batch.maybe_too_large:
        return  # failures are counted in the events' order, which only the writer can then keep
    if not columns.keyless:
        bridge.policy.succeeded(origin)
        return
    for index in range(len(batch.values)):
        _judge(bridge, job.session, batch, index, columns.keyless.get(index))


def _size(row: Row) -> int:
    _, key, value, _, headers = row
    pairs = headers.items() if isinstance(headers, dict) else headers
    parts = (key, value, *(part for pair in pairs for part in pair))
    encoded = (part.encode() if isinstance(part, str) else part or b"" for part in parts)
    return _FRAMING_BYTES + sum(len(part) + 5 for part in encoded)


def _extend(bridge: BridgeContext, target: Target, batch: RecordBatch) -> None:
    """Apply the user's interceptors and partitioner."""
    intercept, choose = bridge.extensions.on_produce, bridge.extensions.partition
    columns: Any = batch.columns
    batch.values = list(batch.values)
    for index, (partition, key, value, time_ms, _) in enumerate(batch.rows()):
        if index in columns.keyless:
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
