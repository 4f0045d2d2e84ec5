"""Consumers of committed records: a member of a group, and a reader that keeps its own offsets."""

import gc
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException
from confluent_kafka import KafkaError as Code
from confluent_kafka import Message as Raw
from confluent_kafka import TopicPartition as RawPartition

from nakadipy.kafka.clients import Clients, is_final, unmasked
from nakadipy.kafka.errors import KafkaError, TransactionLostError
from nakadipy.kafka.messages import End, Message, TopicPartition
from nakadipy.kafka.positions import Positions
from nakadipy.kafka.runs import Run, runs_of
from nakadipy.service.abandonable import AbandonableCall

_TIMEOUT_SECS = 2.0
_NO_PARTITION = 2**31 - 1
_MOST_LEFT_OVER = 10_000
_CLOSE_SECS = 10.0
_MAX_POLL_SECS = 300.0  # librdkafka's default


class Committed(NamedTuple):
    """A group's offset on one partition, and the text that is stored beside it."""

    offset: int
    metadata: str | None


@dataclass(slots=True)
class RestoreBatch:
    """Keys and values of one partition, and the offset that comes after them."""

    keys: list[Any] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)
    until: int = 0


class _Reader:
    """What both readers share: turning librdkafka's messages and errors into ours."""

    def __init__(self, clients: Clients, config: Mapping[str, str]) -> None:
        self._only_topic: str | None = None
        self.vanished: set[TopicPartition] = set()
        """Partitions whose topic, or the offset to be read, is gone. The caller clears it."""
        self._clients = clients
        self._group = config["group.id"]
        self._consumer: Any = clients.create(Consumer, "consumer", config)

    def read(self, most: int, wait_secs: float) -> list[Message | End]:
        """Up to `most` records and ends of partitions. It waits only if there are none yet."""
        return list(chain.from_iterable(self.read_runs(most, wait_secs)))

    def read_runs(self, most: int, wait_secs: float) -> list[list[Message] | tuple[End]]:
        """What `read` gives, in groups: records that follow each other, or a partition's end."""
        groups: list[list[Message] | tuple[End]] = []
        for run in self._runs(most, wait_secs):
            if run.error is None:
                groups.append(self._messages(run))
            elif self._is_end(run.raws[0]):
                groups.append((End(*run.tp, run.offsets[0]),))
        return groups

    def close(self) -> None:
        self._consumer.close()

    def _raw(self, most: int, wait_secs: float) -> list[Any]:
        # With a timeout, `consume` would hold what it has until it had `most`.
        try:
            return (
                unmasked(self._consumer.consume, most, 0)
                or (wait_secs and unmasked(self._consumer.consume, 1, wait_secs))
                or []
            )
        except KafkaException as error:
            raise self._clients.failure("read", error.args[0]) from None

    def _runs(self, most: int, wait_secs: float) -> list[Run]:
        return runs_of(self._raw(most, wait_secs), self._only_topic)

    def _messages(self, run: Run) -> list[Message]:
        raws, headers = run.raws, self._headers(run.raws)
        columns = (
            map(Raw.key, raws),
            map(Raw.value, raws),
            map(itemgetter(1), map(Raw.timestamp, raws)),
            [tuple(pairs or ()) for pairs in headers] if any(headers) else repeat(()),
            *map(repeat, run.tp),
            run.offsets,
        )
        return list(map(Message, *columns))

    def _headers(self, raws: list[Any]) -> list[Any]:
        """The headers of each message.

        For a name that is not UTF-8, confluent_kafka sets an error and yet returns. `map` raises
        that error on the spot, whereas after a plain call it could surface anywhere.
        """
        try:
            return list(map(Raw.headers, raws))
        except SystemError:
            self._clients.warn("header", "a header is left out, because its name is not UTF-8")
            return [_named_headers(raw) for raw in raws]

    def _is_end(self, raw: Any) -> bool:
        """Whether this error marks a partition's end. Any other is raised, noted or logged."""
        error = raw.error()
        if error.code() == Code._PARTITION_EOF:
            return True
        if error.code() == Code._FATAL or is_final(error):  # `fatal()` is never set on a message
            what = raw.topic() or f"as group {self._group!r}"
            raise KafkaError(f"cannot read {what}: {self._clients.describe(error)}")
        if error.code() in (
            Code._AUTO_OFFSET_RESET,
            Code.UNKNOWN_TOPIC_OR_PART,
            Code._UNKNOWN_PARTITION,
        ):
            self.vanished.add((raw.topic(), raw.partition()))
        else:
            self._clients.warn(error.name(), error)
        return False


class LogReader(_Reader):
    """Reads the partitions that it is given, from the given offsets, and commits nothing."""

    def __init__(self, clients: Clients, client_id: str) -> None:
        # librdkafka wants a group, which this reader never joins.
        own = {"client.id": client_id, "group.id": client_id, "auto.offset.reset": "error"}
        super().__init__(clients, own | {"group.instance.id": ""})

    def assign(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Read from these offsets, instead of all that was assigned before."""
        self._consumer.assign([RawPartition(*tp, offset) for tp, offset in offsets.items()])
        self.vanished.clear()

    def assign_from_start(self, tp: TopicPartition) -> None:
        self.assign({tp: OFFSET_BEGINNING})

    def unassign(self, partitions: Iterable[TopicPartition]) -> None:
        self._consumer.incremental_unassign([RawPartition(*tp) for tp in partitions])

    def read_restore_batches(self, most: int) -> dict[TopicPartition, RestoreBatch]:
        """A cheaper `read` for a restore, which needs only keys and values. It never waits."""
        batches: dict[TopicPartition, RestoreBatch] = {}
        for tp, raws, offsets, error in runs_of(self._raw(most, 0)):
            if error is None:
                batch = batches.setdefault(tp, RestoreBatch())
                batch.keys += map(Raw.key, raws)
                batch.values += map(Raw.value, raws)
                batch.until = offsets[-1] + 1
            elif self._is_end(raws[0]):
                batches.setdefault(tp, RestoreBatch()).until = offsets[0]
        return batches


class GroupReader(_Reader):
    """A member of a consumer group.

    A partition is paused when it is assigned, until `begin` or `resume` is called for it.

    Args:
        static_id: Makes it a static member, unless the user has set a `group.instance.id`.
    """

    def __init__(
        self, clients: Clients, client_id: str, group: str, static_id: str | None = None
    ) -> None:
        own = {"client.id": client_id, "group.id": group, "auto.offset.reset": "earliest"}
        if static_id := clients.chosen("consumer").get("group.instance.id", static_id):
            own["group.instance.id"] = static_id
        super().__init__(clients, own)
        max_poll_ms = clients.chosen("consumer").get("max.poll.interval.ms", "")
        self.max_poll_secs = int(max_poll_ms) / 1000 if max_poll_ms.isdecimal() else _MAX_POLL_SECS
        """`max.poll.interval.ms`: the group expels a member that goes longer without a `read`."""
        self._is_static = bool(static_id)
        self._failure: BaseException | None = None
        self._is_in_callback = self._is_closed = False
        self._last_commit: AbandonableCall[Any] | None = None
        self._positions = Positions(self.known_end)
        self._committed_epochs: dict[tuple[TopicPartition, int], int | None] = {}
        """The leader epoch of each partition and offset that `committed` has last found."""

    def join(
        self,
        topics: Collection[str],
        on_assigned: Callable[[list[TopicPartition]], None],
        on_revoked: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        """Subscribe to the topics. The callbacks run only inside `read`, which raises their errors.

        A member that joins again keeps its place in the group, and is assigned its partitions anew,
        from their committed offsets.

        Args:
            on_assigned: Gets all the partitions that this member has after a rebalance.
            on_revoked: Is called before a rebalance takes them all. It may still commit.
            on_lost: Is called instead if the group has gone on without this member.
        """

        def assign(consumer: Any, partitions: list[Any]) -> None:
            self._positions.clear()
            consumer.assign(partitions)
            consumer.pause(partitions)
            self._call(on_assigned, [(it.topic, it.partition) for it in partitions])

        # If it is a member already, no more must come from its partitions until they are revoked.
        self._consumer.pause(self._consumer.assignment())
        self._only_topic = next(iter(topics)) if len(topics) == 1 else None
        self._consumer.subscribe(
            list(topics),
            on_assign=assign,
            on_revoke=lambda *_: self._call(on_revoked),
            on_lost=lambda *_: self._call(on_lost),
        )

    def read_runs(self, most: int, wait_secs: float) -> list[list[Message] | tuple[End]]:
        groups = super().read_runs(most, wait_secs)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        return groups

    def close(self) -> None:
        """Leave the group. That waits for Kafka to take the last commit, so it may be abandoned."""
        self._is_closed = True
        last_commit = self._last_commit

        def close() -> None:
            if last_commit is not None:
                last_commit.thread.join()
            # Serve the rebalances that are queued. `close` would serve them while the group shuts
            # down, and their callback's question to the group can then go unanswered for ever. It
            # waits with the interpreter lock held, which freezes the whole process.
            with suppress(KafkaException):
                if not self._is_static:  # or it would leave the group, and cause a rebalance
                    self._consumer.unsubscribe()
                unmasked(self._consumer.consume, _MOST_LEFT_OVER, 0)
            self._consumer.close()

        is_stuck = last_commit is not None and last_commit.thread.is_alive()
        AbandonableCall(close).thread.join(0 if is_stuck else _CLOSE_SECS)

    def begin(self, starts: Mapping[TopicPartition, int]) -> None:
        """Resume partitions for the first time. Records before these offsets are dropped."""
        for tp, offset in starts.items():
            self._positions.start_at(tp, offset, self._committed_epochs.get((tp, offset)))
        self.resume(starts)

    def pause(self, partitions: Iterable[TopicPartition]) -> None:
        self._consumer.pause([RawPartition(*tp) for tp in partitions])

    def resume(self, partitions: Iterable[TopicPartition]) -> None:
        self._consumer.resume([RawPartition(*tp) for tp in partitions])

    def committed(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, Committed]:
        """The group's offsets, for those of the partitions that have one.

        Raises:
            KafkaUnavailableError: Kafka does not answer, or a transaction's offsets are pending.
        """
        try:
            found = self._consumer.committed(
                [RawPartition(*it) for it in partitions], _TIMEOUT_SECS
            )
        except KafkaException as error:
            raise self._clients.failure("read the committed offsets", error.args[0]) from None
        for failed in (it for it in found if it.error is not None):
            raise self._clients.failure(
                f"read the committed offset of {failed.topic}", failed.error
            )
        self._committed_epochs = {
            ((it.topic, it.partition), it.offset): it.leader_epoch for it in found
        }
        return {
            (it.topic, it.partition): Committed(it.offset, it.metadata)
            for it in found
            if it.offset >= 0
        }

    def reaches_coordinator(self, topic: str) -> bool:
        """Whether the group's coordinator answers a question about one of the group's topics."""
        try:
            # The answer for a real partition would wait for any open transaction.
            self._consumer.committed([RawPartition(topic, _NO_PARTITION)], _TIMEOUT_SECS)
        except KafkaException:
            return False
        return True

    def commit(
        self, offsets: Mapping[TopicPartition, Committed], on_wait: Callable[[str], None]
    ) -> None:
        """Commit offsets outside a transaction.

        Args:
            on_wait: Gets the reason while the commit takes long. It may raise to end the wait, and
                the reader can then only be closed.

        Raises:
            TransactionLostError: The offsets were refused, perhaps because the member was expelled.
        """
        commit, wanted = self._consumer.commit, self.as_partitions(offsets)
        try:
            if self._is_in_callback:
                # No other thread can use the consumer now. The rebalance waits for the answer.
                commit(offsets=wanted, asynchronous=True)
                return
            self._last_commit = AbandonableCall(lambda: commit(offsets=wanted, asynchronous=False))
            results = self._last_commit.result(lambda: on_wait("Kafka has not taken the offsets"))
            error = next((it.error for it in results if it.error is not None), None)
        except KafkaException as raised:
            error = raised.args[0]
        if error is not None:
            kind = KafkaError if is_final(error) else TransactionLostError
            raise kind(f"cannot commit offsets: {self._clients.describe(error)}")

    def as_partitions(self, offsets: Mapping[TopicPartition, Committed]) -> list[Any]:
        """Offsets in the form that confluent_kafka commits, with their leader epochs."""
        return [
            _position(tp, offset, self._positions.epoch_before(tp, offset), metadata)
            for tp, (offset, metadata) in offsets.items()
        ]

    def known_end(self, tp: TopicPartition) -> int | None:
        """A partition's end offset as of the last fetch, if there has been one."""
        end = self._consumer.get_watermark_offsets(RawPartition(*tp), cached=True)[1]
        return end if end >= 0 else None

    def membership(self) -> object:
        """The group's metadata for a transaction, by which the group fences a former member."""
        return self._consumer.consumer_group_metadata()

    def member_id(self) -> str | None:
        """The group's name for it, which changes if it is expelled and comes back."""
        return self._consumer.memberid()  # type: ignore[no-any-return]

    def _runs(self, most: int, wait_secs: float) -> list[Run]:
        runs = super()._runs(most, wait_secs)
        if self._positions.follow(runs):
            return runs
        fresh, seeks = self._positions.sift([raw for run in runs for raw in run.raws])
        for tp, offset in seeks.items():
            epoch = self._positions.epoch_to_check(tp)
            try:
                self._consumer.seek(_position(tp, offset, epoch))
            except KafkaException as error:
                # It is not fetching. A repeat tries again, but new records must not be left out.
                if epoch is not None:
                    reason = self._clients.describe(error.args[0])
                    raise TransactionLostError(f"cannot go back in {tp[0]}: {reason}") from None
            self._positions.note_seek(tp)
        return runs_of(fresh)

    def _call(self, callback: Callable[..., None], *arguments: object) -> None:
        if self._is_closed:  # closing serves an assignment that was queued, and never revokes it
            return
        self._is_in_callback = True
        try:
            callback(*arguments)
        except BaseException as error:  # raised here, it would leave the rebalance half done
            self._failure = self._failure or error
        self._is_in_callback = False


def _position(tp: TopicPartition, offset: int, epoch: int | None, metadata: str | None = "") -> Any:
    return RawPartition(*tp, offset, metadata or "", -1 if epoch is None else epoch)


def _named_headers(raw: Any) -> list[Any]:
    """The headers of a message, without those whose name is not UTF-8.

    confluent_kafka leaves a null pointer in such a pair instead of the name, and touching it
    crashes the process. The garbage collector counts a pair's items without touching them.
    """
    with suppress(SystemError):
        list(map(Raw.headers, [raw]))  # only the first call fails
    return [pair for pair in raw.headers() or () if len(gc.get_referents(pair)) == len(pair)]
