"""One producer and its thread: write batches to Kafka, and only then commit them to Nakadi."""

import math
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.fence import Fence
from nakadipy.bridge.to_kafka.protocol import Step
from nakadipy.bridge.to_kafka.record_batches import RecordBatch, send
from nakadipy.bridge.to_kafka.routes import LARGEST_RECORD_BYTES, Target
from nakadipy.dead_letters.policy import Redeliver
from nakadipy.errors import StreamGoneError
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError, TransactionLostError
from nakadipy.kafka.writer import RecordTooLargeError, Writer
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.waiting import Stopped
from nakadipy.subscription.session import StreamSession

_SHARE_WHEN_BEHIND = 0.1
_PAUSE_SECS = 0.2
_QUIET_SECS = 2
_STOP_GRACE_SECS = 5
_LONGEST_TRANSACTION_MS = 10_000
_LARGEST_BATCH_BYTES = 1_000_000


class Signal(Enum):
    HURRY = auto()
    FINISH = auto()


class PartitionWriter:
    """With a `fence`, it serves one partition, in transactions. `done` hears of freed bytes."""

    def __init__(
        self,
        bridge: BridgeContext,
        session: StreamSession,
        target: Target,
        fence: Fence | None,
        done: Callable[[int], None],
    ) -> None:
        self.inbox: queue.SimpleQueue[RecordBatch | Signal] = queue.SimpleQueue()
        self._bridge = bridge
        self._session = session
        self._target = target
        self._fence = fence
        self._done = done
        self._writer: Writer | None = None
        self._is_finishing = False
        self._waiting_since = math.inf
        self._closing_since = math.inf
        self.thread = threading.Thread(target=self._run, name="nakadipy-lane", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        with self._bridge.context.failing_on_error():
            try:
                while not self._is_finishing:
                    for batches in _transactions(self._gather()):
                        self._deliver(batches)
                self._note_confirmation()
            except (Redeliver, Stopped, StreamGoneError) as error:
                self._session.discard(EndReason.BATCH_FAILED, str(error) or None)
            finally:
                self._bridge.context.troubles.pop(self, None)
                self._drop_writer()

    def _gather(self) -> list[RecordBatch]:
        """What arrives within the commit interval, and all else that is there by then."""
        batches: list[RecordBatch] = []
        is_hurried = False
        while not self._is_finishing:
            wait = 0 if is_hurried else self._time_left(batches)
            try:
                item = self.inbox.get(timeout=wait)
            except queue.Empty:
                if wait == 0:
                    break
                continue
            if isinstance(item, RecordBatch):
                batches.append(item)
            self._is_finishing = item is Signal.FINISH
            is_hurried |= item is Signal.HURRY and bool(batches)
        return batches

    def _time_left(self, batches: list[RecordBatch]) -> float | None:
        if not batches:
            return None
        settings = self._bridge.settings
        is_behind = self._session.ledger.uncommitted > settings.window * _SHARE_WHEN_BEHIND
        interval = settings.commit_interval_secs(is_behind=is_behind)
        return max(0, batches[0].arrived_at + interval - time.monotonic())

    def _deliver(self, batches: list[RecordBatch]) -> None:
        while True:
            self._check_worth_going_on("they were not written in time")
            try:
                if not self._was_committed():
                    self._write(batches)
                break
            except RecordTooLargeError as error:
                if not error.spoils_transaction:
                    raise
                self._drop_writer()
            except TransactionLostError as error:
                self._bridge.count("lost_transactions")
                self._session.log.warning("a write to Kafka is made again", reason=str(error))
                self._drop_writer()
                self._wait(str(error))
                time.sleep(_PAUSE_SECS)
        self._waiting_since = math.inf
        self._bridge.context.troubles.pop(self, None)
        self._bridge.count("transactions")
        self._bridge.count("records", sum(len(it.values) - len(it.set_aside) for it in batches))
        self._done(sum(batch.size for batch in batches))
        self._session.acknowledge(*(batch.receipt for batch in batches))

    def _was_committed(self) -> bool:
        """Gets a writer that may go on, if there is none. True if its predecessor had succeeded."""
        if self._writer is not None:
            return False
        self._writer = self._new_writer()
        self._writer.start()
        return self._fence is not None and self._take_over(self._fence) is Step.ACKNOWLEDGE

    def _take_over(self, fence: Fence) -> Step:
        while True:
            try:
                if (step := fence.take_over()) is not Step.WAIT:
                    return step
                self._wait("a replay has begun; if it was cut short, run it again")
            except KafkaUnavailableError as error:
                self._wait(str(error))
            time.sleep(_PAUSE_SECS)

    def _write(self, batches: list[RecordBatch]) -> None:
        assert self._writer is not None
        for batch in batches:
            send(self._bridge, self._session, self._writer, self._target.topic, batch)
        if self._fence is None:
            self._writer.commit()
        else:
            self._fence.commit(self._writer, batches[-1].receipt.cursor)

    def _note_confirmation(self) -> None:
        if self._fence and self._writer:
            self._closing_since = time.monotonic()
            with suppress(KafkaError, Stopped, Redeliver):  # the next owner may have fenced it
                self._fence.note_confirmation(self._writer)

    def _new_writer(self) -> Writer:
        bridge, fence = self._bridge, self._fence
        # A dead writer's transaction must be over before Nakadi hands its partition on.
        timeout_ms = min(_LONGEST_TRANSACTION_MS, max(1000, bridge.settings.commit_timeout * 500))
        defaults = {
            "transaction.timeout.ms": str(timeout_ms),
            "batch.size": str(min(_LARGEST_BATCH_BYTES, self._target.most_bytes * 9 // 10)),
            "linger.ms": "100",  # nothing waits for it, as a commit follows at once
            "message.max.bytes": str(LARGEST_RECORD_BYTES),
        }
        name = fence.transactional_id if fence else None
        acknowledge = bridge.extensions.on_acknowledge
        return Writer(bridge.clients, "nakadipy-bridge", name, self._wait, acknowledge, defaults)

    def _drop_writer(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None

    def _wait(self, reason: str) -> None:
        bridge, now = self._bridge, time.monotonic()
        self._waiting_since = min(self._waiting_since, now)
        if now - self._waiting_since >= _QUIET_SECS:
            reason = bridge.clients.explained(reason)
            bridge.context.troubles[self] = State.WAITING_FOR_KAFKA, reason
            bridge.warn("waiting for Kafka", reason=reason)
        if now - self._closing_since >= _QUIET_SECS:
            raise Stopped
        self._check_worth_going_on(reason)

    def _check_worth_going_on(self, reason: str) -> None:
        """Past the commit timeout the partition may be another's, whom a new writer would fence."""
        session, context = self._session, self._bridge.context
        is_stopped = time.monotonic() - context.stop.requested_at > _STOP_GRACE_SECS
        if is_stopped and self._waiting_since < math.inf:
            raise Redeliver(f"stopped while waiting for Kafka: {reason}")
        if not session.takes_commits or context.clock() > session.ledger.deadline:
            raise Redeliver(f"batches will come again: {reason}")


def _transactions(batches: list[RecordBatch]) -> list[list[RecordBatch]]:
    """A record that Kafka refuses spoils its transaction, so such a batch gets its own."""
    groups: list[list[RecordBatch]] = []
    for batch in batches:
        if not groups or batch.doubtful or groups[-1][-1].doubtful:
            groups.append([])
        groups[-1].append(batch)
    return groups
