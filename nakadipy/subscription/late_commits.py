"""Lets work that outlasted the commit timeout count, by committing it on a later stream.

Without this, a handler that is always slower than the timeout would handle one batch for ever. The
late commit is right only if the subscription's stored cursor still stands where it stood before the
work. If it has moved, another consumer has made progress, or someone wants a replay. So:

1. When a stream's deadline comes near, `survey` notes where its stored cursors stand.
2. The work ends, and its commit is refused. The request for it stays in that stream's ledger.
3. A later stream delivers the partition again. Before its first batch goes to the handler,
   `LateCommits` reads the stored cursor once more, and commits the request if that has not moved.
"""

import threading
from contextlib import suppress

from nakadipy.errors import StreamGoneError
from nakadipy.service.stop import Stopped
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey, Receipt
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.stored_cursors import owned_partitions, stored_offsets

# How much of a stream's remaining time the stored cursors may take. Nobody waits for a survey, but
# if a late commit gets no answer, the handler needs the other half.
_SHARE_FOR_SURVEY = 0.9
_SHARE_FOR_LATE_COMMIT = 0.5


def survey(context: ClientContext, session: StreamSession) -> None:
    """Note in the session where the subscription stands on the stream's partitions."""
    delivered = set(session.ledger.partitions.copy())
    with suppress(Stopped):
        if stored := stored_offsets(context, session, _SHARE_FOR_SURVEY):
            session.record_stored(_still_owned(context, session, stored, delivered))


class LateCommits:
    """Remembers which stream last worked on each partition. Any thread may use it."""

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._last_worked_on: dict[PartitionKey, StreamSession] = {}
        # Never held during a request, where it would use up the other partitions' time.
        self._lock = threading.Lock()

    def takes(self, job: Job) -> bool:
        """Whether the handler must be spared this batch, its partition's first on its stream.

        This is asked when the batch's turn has come, so the partition's earlier work is over.
        """
        key, session = job.receipt.progress.key, job.session
        try:
            is_taken = self._commit_lost_request(key, job)
        except StreamGoneError:
            return True
        with self._lock:
            if not session.state.starts_batches:
                return True
            self._last_worked_on[key] = session
        return is_taken

    def _commit_lost_request(self, key: PartitionKey, job: Job) -> bool:
        if (request := self._lost_request(key)) is None:
            return False
        session = job.session
        delivered = set(session.ledger.partitions.copy())
        stored = stored_offsets(self._context, session, _SHARE_FOR_LATE_COMMIT)
        if not session.state.starts_batches:  # another partition's thread may have committed it
            return True
        log = session.log.bind(cursor=str(request.cursor))
        if not _is_intact(request, stored):
            log.warning(
                "work that outlasted the commit timeout is not committed late, "
                "because the stored cursor has moved or is not known",
                stored_before=request.progress.stored,
                stored_now=stored.get(key),
            )
            return False
        if job.batch.cursor.offset == request.cursor.offset:
            session.acknowledge(job.receipt)
        elif not self._commit_and_reconnect(request, session, stored, delivered):
            return True
        log.info("committed work that had outlasted the commit timeout")
        return True

    def _commit_and_reconnect(
        self,
        request: Receipt,
        session: StreamSession,
        stored: dict[PartitionKey, str],
        delivered: set[PartitionKey],
    ) -> bool:
        """For a batch that may straddle the cursor. Offsets have gaps, so it cannot be trimmed.

        The other partitions that are behind go along, as each reconnect can cost a commit timeout.
        Returns False if the stream was given up before that.
        """
        others = {key: offset for key, offset in stored.items() if key != request.progress.key}
        if any(map(self._lost_request, others)):
            others = _still_owned(self._context, session, others, delivered)
        else:
            others = {}
        with self._lock:
            if not session.state.starts_batches:
                return False
            session.halt()  # under the lock, so that no thread starts on one of these partitions
            lost = filter(None, map(self._lost_request, sorted(others)))
            requests = [request, *(other for other in lost if _is_intact(other, stored))]
            earlier_sessions = [self._last_worked_on[each.progress.key] for each in requests]
        session.commit_earlier_work([each.cursor for each in requests])
        for each, earlier_session in zip(requests, earlier_sessions, strict=True):
            earlier_session.record_commit([each], advanced=True)
        return True

    def _lost_request(self, key: PartitionKey) -> Receipt | None:
        session = self._last_worked_on.get(key)
        return None if session is None else session.lost_request(key)


def _is_intact(request: Receipt, stored: dict[PartitionKey, str]) -> bool:
    """Whether the partition's stored cursor stands where it stood before the work."""
    progress = request.progress
    return progress.stored is not None and progress.stored == stored.get(progress.key)


def _still_owned(
    context: ClientContext,
    session: StreamSession,
    stored: dict[PartitionKey, str],
    delivered: set[PartitionKey],
) -> dict[PartitionKey, str]:
    """Those of the `stored` offsets that no reset can have moved since the stream got them.

    No reset takes effect while a stream has the partition, so asking for the owners after reading
    the offsets proves them. Without an answer, the partitions that had `delivered` a batch before
    the offsets were read are taken to be the stream's.
    """
    owned = owned_partitions(context, session)
    return {key: stored[key] for key in stored.keys() & (delivered if owned is None else owned)}
