"""Cuts what librdkafka delivers into *runs*, which are consecutive records of one partition.

A run can be taken apart by `map`, in C, which costs much less than a loop over its records.
"""

from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import Message as Raw

from nakadipy.kafka.messages import TopicPartition


class Run(NamedTuple):
    """Records that follow each other in one partition, or else one of librdkafka's errors.

    Attributes:
        raws: librdkafka's messages.
        offsets: The offset of each of those messages.
        error: The error, such as the partition's end, or None for records.
    """

    tp: TopicPartition
    raws: list[Any]
    offsets: list[Any]
    error: Any = None


def runs_of(raws: list[Any], only_topic: str | None = None) -> list[Run]:
    """Cuts librdkafka's messages into runs, in their order.

    Args:
        only_topic: The topic of all the records, if it is known. That spares asking each of them.
    """
    if not any(map(Raw.error, raws)):
        return _of_records(raws, only_topic)
    runs = []
    for is_record, alike in groupby(raws, lambda raw: raw.error() is None):
        if is_record:
            runs += _of_records(list(alike), only_topic)
        else:
            runs += (
                Run((it.topic(), it.partition()), [it], [it.offset()], it.error()) for it in alike
            )
    return runs


def _of_records(raws: list[Any], only_topic: str | None) -> list[Run]:
    runs = []
    for topic, of_topic in [(only_topic, raws)] if only_topic else groupby(raws, Raw.topic):
        for partition, of_partition in groupby(of_topic, Raw.partition):
            tp: Any = topic, partition
            records = list(of_partition)
            runs.append(Run(tp, records, list(map(Raw.offset, records))))
    return runs
