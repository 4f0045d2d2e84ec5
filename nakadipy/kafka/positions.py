"""Tells records that come again from new ones at offsets that a shrunken log uses again."""

from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka import KafkaError as Code

from nakadipy.kafka.messages import TopicPartition
from nakadipy.service.logs import get_logger


class Positions:
    """The next offset that a group's reader expects from each of its partitions.

    librdkafka's own positions cannot be trusted. A timer that is left over from its search for a
    partition's beginning can fire after a rebalance, and it then reads from there again. Those
    repeats must be dropped. But a log that has shrunk also brings old offsets, and its records are
    new.

    Args:
        known_end: Gives a partition's end offset as of the last fetch, if that is known.
    """

    def __init__(self, known_end: Callable[[TopicPartition], int | None]) -> None:
        self._known_end = known_end
        self._next_offsets: dict[TopicPartition, int] = {}
        self._leader_epochs: dict[TopicPartition, int | None] = {}

    def start_at(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._next_offsets.update(offsets)

    def clear(self) -> None:
        self._next_offsets.clear()
        self._leader_epochs.clear()

    def sift(self, raws: list[Any]) -> tuple[list[Any], dict[TopicPartition, int]]:
        """Drop the repeats from what librdkafka has delivered.

        Returns:
            The other messages, and the offset to seek to in each partition that has gone back. A
            partition that has shrunk needs the seek too, or librdkafka's next resume would return
            to its old offset.
        """
        fresh, gone_back = [], set()
        next_offsets, epochs = self._next_offsets, self._leader_epochs
        for raw in raws:
            tp, offset, error = (raw.topic(), raw.partition()), raw.offset(), raw.error()
            if error is None:
                if offset < next_offsets.get(tp, 0):
                    gone_back.add(tp)
                    if not self._is_new(tp, raw.leader_epoch()):
                        continue
                    self._report_shrunk(tp, offset)
                next_offsets[tp], epochs[tp] = offset + 1, raw.leader_epoch()
            elif error.code() == Code._PARTITION_EOF and offset < next_offsets.get(tp, 0):
                gone_back.add(tp)
                self._report_shrunk(tp, offset)
                next_offsets[tp] = offset
            fresh.append(raw)
        return fresh, {tp: next_offsets[tp] for tp in gone_back}

    def _is_new(self, tp: TopicPartition, epoch: int | None) -> bool:
        """Whether a record at an offset that was read before is a different record.

        It is if a later leader wrote it than wrote the last record, or if the log now ends before
        the expected offset.
        """
        last_epoch = self._leader_epochs.get(tp)
        if epoch is not None and last_epoch is not None and epoch > last_epoch:
            return True
        end = self._known_end(tp)
        return end is not None and end < self._next_offsets[tp]

    def _report_shrunk(self, tp: TopicPartition, offset: int) -> None:
        get_logger().error(
            "a partition has shrunk: its topic was made anew, or Kafka has lost records",
            topic=tp[0],
            partition=tp[1],
            expected_offset=self._next_offsets[tp],
            from_offset=offset,
        )
