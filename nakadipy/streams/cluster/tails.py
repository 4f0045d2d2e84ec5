"""Reads the last records of partitions, without a consumer group."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.kafka.messages import End, Message, TopicPartition
from nakadipy.kafka.readers import LogReader

_READ_RECORDS = 2000
_SILENT_SECS = 10


@dataclass
class Tail:
    """The committed records in a span of one partition's offsets.

    Attributes:
        is_settled: False if an open transaction hides the last part of the span.
    """

    records: list[Message] = field(default_factory=list)
    is_settled: bool = True


def read_tails(
    reader: LogReader, spans: Mapping[TopicPartition, range]
) -> dict[TopicPartition, Tail]:
    """Read a span of each partition. What is written meanwhile is not waited for.

    Raises:
        KafkaUnavailableError: Kafka has stopped giving records, or has deleted some of them.
    """
    tails = {tp: Tail() for tp in spans}
    unread = {tp: span for tp, span in spans.items() if span}
    reader.assign({tp: span.start for tp, span in unread.items()})
    heard_at = time.monotonic()
    while unread:
        if reader.vanished or time.monotonic() - heard_at > _SILENT_SECS:
            raise KafkaUnavailableError(f"cannot read topic {min(unread)[0]!r} yet")
        for item in reader.read(_READ_RECORDS, 0.1):
            if (span := unread.get(tp := (item.topic, item.partition))) is None:
                continue
            heard_at = time.monotonic()
            if isinstance(item, End) or item.offset >= span.stop:
                tails[tp].is_settled = item.offset >= span.stop
                del unread[tp]
                reader.unassign([tp])
            else:
                tails[tp].records.append(item)
    return tails
