"""Tells records that come again from new ones at offsets that a shrunken log uses again."""

from collections.abc import Callable
from operator import lt
from typing import Any

from confluent_kafka import KafkaError as Code

from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.runs import Run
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
        self._epoch_starts: dict[TopicPartition, int] = {}
        """The first offset that is known to be of each partition's present epoch."""
        self._unchecked: set[TopicPartition] = set()
        """Partitions whose log may have been cut below their start, for all that is known yet."""

    def start_at(self, tp: TopicPartition, offset: int, leader_epoch: int | None) -> None:
        """Expect this offset next. `leader_epoch` is that of the record before it, if known."""
        self._next_offsets[tp] = offset
        self._leader_epochs[tp], self._epoch_starts[tp] = leader_epoch, offset - 1
        if leader_epoch is None:
            self._unchecked.discard(tp)
        else:
            self._unchecked.add(tp)

    def epoch_to_check(self, tp: TopicPartition) -> int | None:
        """The epoch to seek with, so that librdkafka asks the leader where that epoch has ended.

        It does so for a seek, but not for the committed offset from which it starts.
        """
        return self._leader_epochs.get(tp) if tp in self._unchecked else None

    def note_seek(self, tp: TopicPartition) -> None:
        self._unchecked.discard(tp)

    def epoch_before(self, tp: TopicPartition, offset: int) -> int | None:
        """The leader epoch of the last record that was read before this offset, if it is known.

        Committed with the offset, it lets the next reader notice that the log was cut meanwhile.
        """
        return self._leader_epochs.get(tp) if self._epoch_starts.get(tp, offset) < offset else None

    def clear(self) -> None:
        self._next_offsets.clear()
        self._leader_epochs.clear()
        self._epoch_starts.clear()
        self._unchecked.clear()

    def follow(self, runs: list[Run]) -> bool:
        """Move past these runs if each simply goes on from the last. If not, they need `sift`."""
        moved: dict[TopicPartition, int] = {}
        for tp, raws, offsets, error in runs:
            if error is not None and error.code() != Code._PARTITION_EOF:
                continue
            if offsets[0] < moved.get(tp, self._next_offsets.get(tp, 0)):
                return False
            if error is None:
                # A log's epochs never fall, so the ends of a run speak for all of it.
                epochs = {raws[0].leader_epoch(), raws[-1].leader_epoch()}
                is_rising = all(map(lt, offsets, offsets[1:]))
                if (
                    tp in self._unchecked
                    or epochs != {self._leader_epochs.get(tp)}
                    or not is_rising
                ):
                    return False
                moved[tp] = offsets[-1] + 1
        self._next_offsets |= moved
        return True

    def sift(self, raws: list[Any]) -> tuple[list[Any], dict[TopicPartition, int]]:
        """Drop the repeats from what librdkafka has delivered.

        Returns:
            The other messages, and the offset to seek to in each partition that has gone back. A
            partition that has shrunk needs the seek too, or librdkafka's next resume would return
            to its old offset. So does one whose first record is of a later leader than its commit,
            and all its messages are dropped until then.
        """
        fresh: list[Any] = []
        gone_back: set[TopicPartition] = set()
        if self._unchecked:
            raws, gone_back = self._without_doubted(raws)
        next_offsets, epochs = self._next_offsets, self._leader_epochs
        for raw in raws:
            tp, offset, error = (raw.topic(), raw.partition()), raw.offset(), raw.error()
            if error is None:
                if offset < next_offsets.get(tp, 0):
                    gone_back.add(tp)
                    if not self._is_new(tp, raw.leader_epoch()):
                        continue
                    self._report_shrunk(tp, offset)
                    self.start_at(tp, offset, None)
                next_offsets[tp], epoch = offset + 1, raw.leader_epoch()
                if epoch != epochs.get(tp):
                    epochs[tp], self._epoch_starts[tp] = epoch, offset
            elif error.code() == Code._PARTITION_EOF and offset < next_offsets.get(tp, 0):
                gone_back.add(tp)
                self._report_shrunk(tp, offset)
                self.start_at(tp, offset, None)
            fresh.append(raw)
        return fresh, {tp: next_offsets[tp] for tp in gone_back}

    def _without_doubted(self, raws: list[Any]) -> tuple[list[Any], set[TopicPartition]]:
        """Take out the partitions whose first record is of another leader than their commit."""
        kept, doubted = [], set()
        for raw in raws:
            tp = raw.topic(), raw.partition()
            is_first = tp in self._unchecked and tp not in doubted and raw.error() is None
            if is_first and raw.offset() >= self._next_offsets[tp]:
                if raw.leader_epoch() == self._leader_epochs[tp]:
                    self._unchecked.remove(tp)
                else:
                    doubted.add(tp)
            if tp not in doubted:
                kept.append(raw)
        return kept, doubted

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
