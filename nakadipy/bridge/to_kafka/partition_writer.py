"""One producer and its thread: write batches to Kafka, and only then commit them to Nakadi."""

import functools
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, auto

from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.fence import Fence, ReplayUnderWayError
from nakadipy.bridge.to_kafka.protocol import WriterStep
from nakadipy.bridge.to_kafka.record_batches import RecordBatch, send
from nakadipy.bridge.to_kafka.routes import LARGEST_RECORD_BYTES, Target
from nakadipy.bridge.to_kafka.transaction_sizes import TransactionSizes
from nakadipy.dead_letters.policy import Redeliver
from nakadipy.errors import StreamGoneError
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError, TransactionLostError
from nakadipy.kafka.retries import KAFKA_BACKOFF
from nakadipy.kafka.throttling import THROTTLED
from nakadipy.kafka.writer import RecordTooLargeError, Writer
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.retries import retry
from nakadipy.service.stop import GRACE_SECS, Stopped
from nakadipy.subscription.session import StreamSession
from nakadipy.support.queues import get_within

_SHARE_WHEN_BEHIND = 0.1
_QUIET_SECS = 2
_QUIET_SECS_THROTTLED = 12  # a throttle alone can last as long as the span that a broker measures
_LONGEST_TRANSACTION_MS = 15_000
"""Long enough to last through Kafka's replacing a broker."""
_LARGEST_BATCH_BYTES = 1_000_000


class Signal(Enum):
    """What a writer's inbox holds besides batches: write now, or write the rest and end."""

    HURRY = auto()
    FINISH = auto()


class PartitionWriter:
    """Writes the batches in its `inbox` to Kafka, and commits them to Nakadi.

    Args:
        target: The topic of the batches that name none.
        fence: For exactly once. The writer then serves one partition, in transactions.
        sizes: Says how much a transaction may hold.
        done: Gets the size of the batches that have been written, which no longer take up room.
    """

    def __init__(
        self,
        bridge: BridgeContext,
        session: StreamSession,
        target: Target,
        fence: Fence | None,
        sizes: TransactionSizes,
        done: Callable[[int], None],
    ) -> None:
        self.inbox: queue.SimpleQueue[RecordBatch | Signal] = queue.SimpleQueue()
        self._bridge = bridge
        self._session = session
        self._target = target
        self._fence = fence
        self._sizes = sizes
        self._done = done
        self._last_written: list[RecordBatch] = []
        """The batches of the latest transaction, whether or not it was committed."""
        self._writer: Writer | None = None
        self._is_finishing = False
        self._waiting_since = math.inf
        self._closing_since = math.inf
        self.thread = threading.Thread(target=self._run, name="nakadipy-writer", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        with self._bridge.failing_on_error():
            try:
                while not self._is_finishing:
                    waiting = deque(self._gather())
                    with self._sizes.sharing():
                        while waiting:
                            self._deliver_first(waiting)
                self._note_confirmation()
            except (Redeliver, Stopped, StreamGoneError) as error:
                self._session.discard(EndReason.BATCH_FAILED, str(error) or None)
            finally:
                self._bridge.troubles.pop(self, None)
                self._drop_writer()

    def _gather(self) -> list[RecordBatch]:
        """What arrives within the commit interval, and all else that is there by then."""
        batches: list[RecordBatch] = []
        is_hurried = False
        while not self._is_finishing:
            wait = 0 if is_hurried else self._time_left(batches)
            try:
                item = get_within(self.inbox, wait)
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
        is_behind = (
            self._session.ledger.uncommitted > settings.uncommitted_limit * _SHARE_WHEN_BEHIND
        )
        interval = settings.commit_interval_secs(is_behind=is_behind)
        return max(0, batches[0].arrived_at + interval - time.monotonic())

    def _deliver_first(self, waiting: deque[RecordBatch]) -> None:
        """Write as many of the batches as one transaction may hold, and take those off."""
        retry(
            functools.partial(self._write_once, waiting),
            on=(TransactionLostError,),
            backoff=KAFKA_BACKOFF,
            sleep=time.sleep,  # `_wait` decides how long a stop waits for the batches
            before_wait=lambda failed: self._wait(str(failed.error)),
        )
        batches, self._last_written = self._last_written, []
        for _ in batches:
            waiting.popleft()
        self._waiting_since = math.inf
        if self._bridge.troubles.pop(self, None) is not None:
            self._session.log.info("the wait for Kafka is over")
        self._bridge.count("transactions")
        self._bridge.count("records", sum(len(it.values) - len(it.set_aside) for it in batches))
        self._done(sum(batch.size for batch in batches))
        self._session.acknowledge(*(batch.receipt for batch in batches))

    def _write_once(self, waiting: Iterable[RecordBatch]) -> None:
        # A round that ends in an oversized record has set that aside, so it is no retry.
        while True:
            self._check_worth_going_on("they were not written in time")
            try:
                if not self._was_committed():
                    # Only now that the last try is known to have failed may the batches differ.
                    self._last_written = _first_transaction(waiting, self._sizes.share_bytes())
                    size = sum(batch.size for batch in self._last_written)
                    with self._sizes.transaction(size, self._wait):
                        self._write(self._last_written)
                return
            except RecordTooLargeError as error:
                if not error.spoils_transaction:
                    raise
                self._drop_writer()
            except TransactionLostError as error:
                self._sizes.note_loss()
                self._bridge.count("lost_transactions")
                self._session.log.warning("a write to Kafka is made again", reason=str(error))
                self._drop_writer()
                raise

    def _was_committed(self) -> bool:
        """Start a producer if there is none, and say if its predecessor's last commit succeeded."""
        if self._writer is not None:
            return False
        self._writer = self._new_writer()
        self._writer.start()
        if self._fence is None:
            return False
        step = retry(
            self._fence.take_over,
            on=(KafkaUnavailableError, ReplayUnderWayError),
            backoff=KAFKA_BACKOFF,
            sleep=time.sleep,
            before_wait=lambda failed: self._wait(str(failed.error)),
        )
        return step is WriterStep.ACKNOWLEDGE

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
        if acknowledge is not None:
            acknowledge = functools.partial(bridge.calls.make, "an interceptor", acknowledge)
        return Writer(bridge.clients, "nakadipy-bridge", name, self._wait, acknowledge, defaults)

    def _drop_writer(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None

    def _wait(self, reason: str) -> None:
        """Called at each turn of a wait for Kafka. It reports the wait, and raises to end it."""
        bridge, now = self._bridge, time.monotonic()
        self._waiting_since = min(self._waiting_since, now)
        is_throttled = bridge.clients.throttling.is_recent
        if now - self._waiting_since >= (_QUIET_SECS_THROTTLED if is_throttled else _QUIET_SECS):
            reason = f"{reason}; {THROTTLED}" if is_throttled else bridge.clients.explained(reason)
            bridge.troubles[self] = State.WAITING_FOR_KAFKA, reason
            bridge.warn("waiting for Kafka", reason=reason)
        if now - self._closing_since >= _QUIET_SECS:
            raise Stopped
        self._check_worth_going_on(reason)

    def _check_worth_going_on(self, reason: str) -> None:
        """Past the commit timeout the partition may be another's, whom a new writer would fence."""
        is_held_up = self._waiting_since < math.inf or self._bridge.clients.throttling.is_recent
        if self._bridge.stop.has_waited(GRACE_SECS) and is_held_up:
            raise Redeliver(f"stopped while waiting for Kafka: {reason}")
        if self._session.has_expired():
            raise Redeliver(f"batches will come again: {reason}")


def _first_transaction(batches: Iterable[RecordBatch], most_bytes: int) -> list[RecordBatch]:
    """The first batch, and those after it that fit.

    A record that Kafka refuses spoils its transaction, so a batch that may have one gets its own.
    """
    taken: list[RecordBatch] = []
    size = 0
    for batch in batches:
        size += batch.size
        if taken and (size > most_bytes or batch.maybe_too_large or taken[-1].maybe_too_large):
            break
        taken.append(batch)
    return taken
