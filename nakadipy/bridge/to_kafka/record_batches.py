"""Makes a batch into records, and applies `ON_ERROR` to the events that cannot become one."""

import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nakadipy.bridge.to_kafka.context import Shared
from nakadipy.bridge.to_kafka.conversion import Columns
from nakadipy.bridge.to_kafka.keys import NoKeyError
from nakadipy.bridge.to_kafka.routes import Route, Target
from nakadipy.errors import EventRefusedError
from nakadipy.kafka.messages import Message, as_headers
from nakadipy.kafka.writer import BY_KEY, RecordTooLargeError, Row, Writer
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import Receipt
from nakadipy.subscription.session import Session
from nakadipy.support import clock

_FRAMING_BYTES = 200


@dataclass(slots=True)
class Parcel:
    """A batch on its way to Kafka. Each list has an entry for each of its events."""

    receipt: Receipt
    size: int
    arrived_at: float
    events: Sequence[bytes] = ()
    """As they came, for a dead letter. An interceptor may change the values."""
    values: list[Any] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    columns: Columns = field(default_factory=Columns)
    set_aside: set[int] = field(default_factory=set)
    doubtful: set[int] = field(default_factory=set)
    """Those that may be too large. Only Kafka can tell, because it goes by the compressed size."""
    judged: int = 0

    def rows(self) -> Iterator[Row]:
        columns = self.columns
        return zip(
            self.places, columns.keys, self.values, columns.times_ms, columns.headers, strict=True
        )


def pack(shared: Shared, route: Route, job: Job) -> Parcel:
    parcel, target = Parcel(job.receipt, job.batch.size, time.monotonic()), route.target
    if job.error is not None:
        shared.set_aside.settle(job.error, job.session, job.error.cursor, None, job.error.raw)
        return parcel
    partition, now_ms = job.batch.cursor.partition, clock.now_ms()
    parcel.events = parcel.values = values = list(map(bytes, job.batch.raw_events))
    parcel.columns = route.converter.convert(values, partition, target.accepted_ms(now_ms), now_ms)
    # Without keys, all from one Nakadi partition go to one of Kafka's, which keeps their order.
    number = int(partition) if partition.isdecimal() else zlib.crc32(partition.encode())
    together = number % target.partitions
    parcel.places = [together if key is None else BY_KEY for key in parcel.columns.keys]
    is_extended = bool(shared.extensions.on_produce or shared.extensions.partition)
    if is_extended:
        _extend(shared, target, parcel)
    # A key and the headers are copies of an event's parts.
    if is_extended or 3 * (max(map(len, values)) + 2 * _FRAMING_BYTES) > target.most_bytes:
        parcel.doubtful = {
            n for n, row in enumerate(parcel.rows()) if _size(row) > target.most_bytes
        }
    _settle_keyless(shared, target, job, parcel)
    _warn_of_expiry(shared, target, parcel)
    return parcel


def send(shared: Shared, session: Session, writer: Writer, topic: str, parcel: Parcel) -> None:
    """After a `RecordTooLargeError`, that record is set aside, and the rest must be sent again."""
    if not (parcel.doubtful or parcel.set_aside):
        writer.send_rows(topic, parcel.rows())
        return
    for index, row in enumerate(parcel.rows()):
        if index < parcel.judged:
            writer.send_rows(topic, [] if index in parcel.set_aside else [row])
            continue
        fault: Exception | None = parcel.columns.keyless.get(index)
        try:
            if fault is None and index in parcel.doubtful:
                writer.send_alone(topic, row)
            elif fault is None:
                writer.send_rows(topic, [row])
        except RecordTooLargeError as error:
            fault = error
        _judge(shared, session, parcel, index, fault)
        if isinstance(fault, RecordTooLargeError) and fault.spoils_transaction:
            raise fault


def _judge(
    shared: Shared, session: Session, parcel: Parcel, index: int, fault: Exception | None
) -> None:
    """Applies `ON_ERROR` to an event with a fault, and returns if that has set it aside."""
    cursor = parcel.receipt.cursor
    if fault is None:
        shared.set_aside.succeeded(parcel.receipt.account.key)
    else:
        message = f"event {index} of the batch at {cursor} cannot go to Kafka: {fault}"
        error = EventRefusedError(message)
        error.__cause__ = fault.__cause__
        shared.set_aside.settle(error, session, cursor, index, parcel.events[index])
        parcel.set_aside.add(index)
    parcel.judged = index + 1


def _settle_keyless(shared: Shared, target: Target, job: Job, parcel: Parcel) -> None:
    columns, origin = parcel.columns, job.receipt.account.key
    if target.is_compacted:
        error = NoKeyError(f"it has no key, and topic {target.topic!r} is compacted")
        without = {index: error for index, key in enumerate(columns.keys) if key is None}
        columns.keyless = without | columns.keyless
    if parcel.doubtful:
        return  # failures are counted in the events' order, which only the lane can then keep
    if not columns.keyless:
        shared.set_aside.succeeded(origin)
        return
    for index in range(len(parcel.values)):
        _judge(shared, job.session, parcel, index, columns.keyless.get(index))


def _size(row: Row) -> int:
    _, key, value, _, headers = row
    pairs = headers.items() if isinstance(headers, dict) else headers
    parts = (key, value, *(part for pair in pairs for part in pair))
    encoded = (part.encode() if isinstance(part, str) else part or b"" for part in parts)
    return _FRAMING_BYTES + sum(len(part) + 5 for part in encoded)


def _extend(shared: Shared, target: Target, parcel: Parcel) -> None:
    """The user's interceptors and partitioner."""
    intercept, choose = shared.extensions.on_produce, shared.extensions.partition
    columns: Any = parcel.columns
    parcel.values = list(parcel.values)
    for index, (place, key, value, time_ms, _) in enumerate(parcel.rows()):
        if index in columns.keyless:
            continue
        if intercept:
            headers = as_headers(columns.headers[index])
            seen = intercept(Message(key, value, time_ms, headers, target.topic, place, -1))
            key, parcel.values[index], columns.headers[index] = (
                seen.key,
                seen.value,
                list(seen.headers),
            )
            columns.keys[index], columns.times_ms[index] = key, seen.timestamp_ms
        if key is not None:
            parcel.places[index] = (
                choose(target.topic, key, target.partitions) if choose else BY_KEY
            )


def _warn_of_expiry(shared: Shared, target: Target, parcel: Parcel) -> None:
    if target.retention_ms is None:
        return
    oldest_ms = clock.now_ms() - target.retention_ms
    if count := sum(time_ms < oldest_ms for time_ms in parcel.columns.times_ms):
        shared.count("expiring_records", count)
        shared.warn(
            f"records are older than the retention of {target.topic}, so Kafka may delete them "
            "before they are read",
            retention_ms=target.retention_ms,
            advice="raise the topic's retention.ms, or set it to -1",
        )
