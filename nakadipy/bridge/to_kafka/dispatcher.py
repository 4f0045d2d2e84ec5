"""Takes the session loop's batches, and deals them to the writers of their stream."""

import threading
from collections.abc import Hashable

from nakadipy.bridge.to_kafka.claims import Claims
from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.bridge.to_kafka.fence import Fence
from nakadipy.bridge.to_kafka.partition_writer import PartitionWriter, Signal
from nakadipy.bridge.to_kafka.record_batches import RecordBatch, pack
from nakadipy.bridge.to_kafka.routes import Routes, Target
from nakadipy.bridge.to_kafka.transaction_sizes import TransactionSizes
from nakadipy.dead_letters.policy import FailedEvent, Redeliver
from nakadipy.errors import UnparsableBatchError
from nakadipy.monitoring.metrics import EndReason
from nakadipy.service.stop import Stopped
from nakadipy.subscription.job import Job
from nakadipy.subscription.session import StreamSession

_LOOK_SECS = 0.1


class _StreamWriters:
    """The writers of one stream.

    Exactly once needs one for each partition, because a partition is what is fenced. At least once
    needs only one for each topic.
    """

    def __init__(self, bridge: BridgeContext, session: StreamSession) -> None:
        self._bridge = bridge
        self._session = session
        self._log = CursorLog(bridge.clients, session.subscription_id)
        self._claims = Claims(bridge, session, self._log)
        self._writers: dict[Hashable, PartitionWriter] = {}
        self._sizes = TransactionSizes(bridge.clients.throttling)
        self._held_bytes = 0
        self._room = threading.Condition()
        self._unhurried: set[PartitionWriter] = set()
        self._unhurried_share = 0.0

    def put(self, batch: RecordBatch, target: Target) -> None:
        """Pass the batch to its writer, and return once there is room for another.

        Writers gather batches for the commit interval. They are told to hurry once the new batches
        fill half of the uncommitted limit or of the buffer, so that the other half can arrive
        during their commit.
        """
        settings, writer = self._bridge.settings, self._writer_of(batch, target)
        with self._room:
            self._held_bytes += batch.size
        writer.inbox.put(batch)
        self._unhurried.add(writer)
        self._unhurried_share += max(
            len(batch.values) / settings.uncommitted_limit,
            batch.size / settings.worker_buffer_bytes,
        )
        if self._unhurried_share >= 0.5:
            for waiting in self._unhurried:
                waiting.inbox.put(Signal.HURRY)
            self._unhurried, self._unhurried_share = set(), 0
        with self._room:
            while self._held_bytes > settings.worker_buffer_bytes and self._wants_batches:
                self._room.wait(_LOOK_SECS)

    def finish(self) -> None:
        for writer in self._writers.values():
            writer.inbox.put(Signal.FINISH)
        for writer in self._writers.values():
            writer.thread.join()
        self._log.close()

    @property
    def _wants_batches(self) -> bool:
        return self._session.state.starts_batches and not self._bridge.stop.requested

    def _writer_of(self, batch: RecordBatch, target: Target) -> PartitionWriter:
        key, is_exact = batch.receipt.progress.key, self._bridge.settings.is_exactly_once
        if (name := key if is_exact else target.topic) not in self._writers:
            self._bridge.producer_files.make_room(len(self._writers) + 1)
            fence = Fence(self._session, key, self._log, self._claims) if is_exact else None
            self._writers[name] = PartitionWriter(
                self._bridge, self._session, target, fence, self._sizes, self._free
            )
        return self._writers[name]

    def _free(self, size: int) -> None:
        with self._room:
            self._held_bytes -= size
            self._room.notify()


class BridgeDispatcher:
    """A dispatcher that converts batches on the reading thread, and writes them on others."""

    decode_line = None

    def __init__(self, bridge: BridgeContext, routes: Routes) -> None:
        self._bridge = bridge
        self._routes = routes
        self._writers: _StreamWriters | None = None

    def start(self) -> None:
        """It needs no ticks, because each writer has a thread of its own."""

    def dispatch(self, job: Job) -> None:
        if not (session := job.session).state.starts_batches:
            return
        try:
            batch = pack(self._bridge, self._routes, job)
        except (Redeliver, Stopped) as error:
            session.discard(EndReason.BATCH_FAILED, str(error) or None)
            return
        self._writers = self._writers or _StreamWriters(self._bridge, session)
        self._writers.put(batch, self._routes.target_of(job.batch.cursor.event_type))

    def unparsable(self, error: UnparsableBatchError, session: StreamSession) -> None:
        try:
            self._bridge.policy.settle(
                error, FailedEvent.of_line(error, session.subscription_id), session
            )
        except (Redeliver, Stopped) as unsettled:
            session.discard(EndReason.BATCH_FAILED, str(unsettled) or None)

    def inspect(self, session: StreamSession) -> None:
        """A writer says for itself what it is waiting for."""

    def stream_ended(self, session: StreamSession) -> None:
        self.close()

    def close(self) -> None:
        writers, self._writers = self._writers, None
        if writers is not None:
            writers.finish()
