"""Cuts what librdkafka delivers into runs, so that `map` can take each apart in C."""

from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import Message as Raw

from nakadipy.kafka.messages import TopicPartition


class Run(NamedTuple):
    """Records that follow each other in one partition, or else one of librdkafka's errors.

    Attributes:
        raws: librdkafka's messages.
        offsets: Theirs.
        error: Such as the partition's end. It is None for records.
    """

    tp: TopicPartition
    raws: list[Any]
    offsets: list[Any]
    error: Any = None


def runs_of(raws: list[Any]) -> list[Run]:
    if not any(map(Raw.error, raws)):
        return _of_records(raws)
    runs = []
    for is_record, alike in groupby(raws, lambda raw: raw.error() is None):
        if is_record:
            runs += _of_records(list(alike))
        else:
            runs += (
                Run((it.topic(), it.partition()), [it], [it.offset()], it.error()) for it in alike
            )
    return runs


def _of_records(raws: list[Any]) -> list[Run]:
    runs = []
    for topic, of_topic in groupby(raws, Raw.topic):
        for partition, of_partition in groupby(of_topic, Raw.partition):
            tp: Any = topic, partition
            records = list(of_partition)
            runs.append(Run(tp, records, list(map(Raw.offset, records))))
    return runs
