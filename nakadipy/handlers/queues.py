"""The concurrent worker's queues: which batch goes to which thread, and how much may wait."""

import zlib
from collections import deque
from typing import TYPE_CHECKING

from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey

if TYPE_CHECKING:
    from nakadipy.subscription.session import StreamSession

_MOST_OFFSETS = 1024
_OVERHEAD_BYTES_PER_EVENT = 64


class ThreadMap:
    """Maps partitions to threads. A partition keeps its thread for as long as the client lives."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        # Reading the bits backwards gives 0, a half, a quarter, three quarters and so on, so each
        # event type starts as far as it can from the earlier ones. A hash could put two together.
        self._offsets = sorted(range(min(threads, _MOST_OFFSETS)), key=lambda n: f"{n:016b}"[::-1])
        self._ranks: dict[str, int] = {}

    def thread_of(self, key: PartitionKey) -> int:
        event_type, partition = key
        rank = self._ranks.setdefault(event_type, len(self._ranks))
        is_number = partition.isdecimal() and len(partition) < 10
        number = int(partition) if is_number else zlib.crc32(partition.encode())
        return (number + self._offsets[rank % len(self._offsets)]) % self._threads


class BatchQueues:
    """One queue for each thread, with a limit on what waits in all of them together.

    Queues are numbered in the order in which they were first needed. A session in a queue marks the
    end of its stream.

    Attributes:
        newest_session: The stream that delivered each partition last.
    """

    def __init__(self, threads: int, max_batches: int, max_bytes: int) -> None:
        self.batches = 0
        self.queues: list[deque[Job | StreamSession]] = [deque()]
        self._bytes = 0
        self._max_batches = max_batches
        self._max_bytes = max_bytes
        self.thread_map = ThreadMap(threads)
        self._batches_of: dict[StreamSession, int] = {}
        self._queue_of_thread: dict[int, int] = {}
        self._queue_of: dict[PartitionKey, int] = {}
        self.newest_session: dict[PartitionKey, StreamSession] = {}

    @property
    def is_full(self) -> bool:
        return self.batches >= self._max_batches or self._bytes >= self._max_bytes

    def is_full_for(self, session: "StreamSession") -> bool:
        """Whether the stream's reader must wait. Another stream's batches do not starve it."""
        batches = self._batches_of.get(session, 0)
        return batches >= self._max_batches or (batches > 0 and self._bytes >= self._max_bytes)

    def put(self, job: Job) -> int:
        """Queue the batch, and return the number of its queue."""
        key = job.receipt.progress.key
        if (number := self._queue_of.get(key)) is None:
            thread = self.thread_map.thread_of(key)
            number = self._queue_of_thread.setdefault(thread, len(self._queue_of_thread))
            self._queue_of[key] = number
            if number == len(self.queues):
                self.queues.append(deque())
        if self.newest_session.get(key) is not job.session:
            self.claim(key, job.session)
        self.queues[number].append(job)
        self._count(job, 1)
        return number

    def claim(self, key: PartitionKey, session: "StreamSession") -> None:
        """Note that the partition is now this stream's."""
        older, self.newest_session[key] = self.newest_session.get(key), session
        if older is not None and older is not session and older.ledger.partitions[key].unfinished:
            # Nakadi would not have passed the partition on if that stream were still alive.
            older.discard(EndReason.CLOSED_BY_SERVER)
            self.drop_obsolete()

    def mark_end(self, session: "StreamSession", served: int, *, only_its_own: bool) -> int:
        """Mark the stream's end in the first `served` queues, and return how many got a mark.

        A queue that already ends in a mark gets no other, or they would pile up behind a thread
        that is stuck, unless batches of this stream are waiting before that mark. With
        `only_its_own`, just the queues that this stream has fed get one, whatever they end in.
        """
        self.drop_obsolete()
        fed = {self._queue_of.get(key) for key in session.ledger.partitions}
        marked = [
            queue
            for number, queue in enumerate(self.queues[:served])
            if (number in fed if only_its_own else _needs_mark(queue, session))
        ]
        for queue in marked:
            queue.append(session)
        return len(marked)

    def take(self, number: int) -> "Job | StreamSession":
        item = self.queues[number].popleft()
        if isinstance(item, Job):
            self._count(item, -1)
        return item

    def drop_obsolete(self) -> None:
        """Remove the batches whose streams no longer start any."""
        for queue in self.queues:
            for _ in range(len(queue)):
                item = queue.popleft()
                if isinstance(item, Job) and not item.session.state.starts_batches:
                    self._count(item, -1)
                else:
                    queue.append(item)

    def _count(self, job: Job, sign: int) -> None:
        self.batches += sign
        batches_of, session = self._batches_of, job.session
        if left := batches_of.get(session, 0) + sign:
            batches_of[session] = left
        else:
            del batches_of[session]
        batch = job.batch
        self._bytes += sign * (batch.size + _OVERHEAD_BYTES_PER_EVENT * len(batch.raw_events))


def _needs_mark(queue: "deque[Job | StreamSession]", session: "StreamSession") -> bool:
    if not queue or isinstance(queue[-1], Job):
        return True
    return any(isinstance(item, Job) and item.session is session for item in queue)
