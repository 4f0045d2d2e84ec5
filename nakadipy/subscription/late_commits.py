"""Lets work that outlasted the commit timeout count, by committing it on a later stream.

That is right only while the subscription's stored cursor stands where it stood before the work.
If it has moved, someone else has made progress or wants a replay.
"""

import threading
from contextlib import suppress

from nakadipy.connector import ProvidesCursors
from nakadipy.errors import NakadiError, StreamGoneError
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.job import Job
from nakadipy.subscription.ledger import PartitionKey, Receipt
from nakadipy.subscription.session import StreamSession


class LateCommits:
    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._last_worked_on: dict[PartitionKey, StreamSession] = {}

    def takes(self, job: Job) -> bool:
        """Whether the handler must be spared this batch, its partition's first on its stream.

        Asked when the batch's turn has come, so the partition's earlier work is over.
        """
        key, session = job.receipt.progress.key, job.session
        with self._lock:
            try:
                taken = not session.starts_batches or self._catch_up(key, job)
            except StreamGoneError:
                return True
            if session.starts_batches:
                self._last_worked_on[key] = session
            return taken

    def _catch_up(self, key: PartitionKey, job: Job) -> bool:
        if (request := self._lost_request(key)) is None:
            return False
        session = job.session
        stored = read_stored_offsets(self._context, session, also=key)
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
        else:
            # The batch may straddle the cursor, and offsets have gaps, so it cannot be trimmed.
            self._commit_with_others(request, session, stored)
        log.info("committed work that had outlasted the commit timeout")
        return True

    def _commit_with_others(
        self, first: Receipt, session: StreamSession, stored: dict[PartitionKey, str]
    ) -> None:
        """Every partition that is behind, because each reconnect can cost a commit timeout."""
        others = filter(None, map(self._lost_request, stored.keys() - {first.progress.key}))
        requests = [first, *(request for request in others if _is_intact(request, stored))]
        session.commit_earlier_work([request.cursor for request in requests])
        for request in requests:
            self._last_worked_on[request.progress.key].record_commit([request], advanced=True)

    def _lost_request(self, key: PartitionKey) -> Receipt | None:
        session = self._last_worked_on.get(key)
        if session is None or session.resets_seen_before != self._context.resets_seen:
            return None
        request = session.ledger.partitions[key].request
        return request if request and session.timed_out and not request.is_blocked else None


def _is_intact(request: Receipt, stored: dict[PartitionKey, str]) -> bool:
    progress = request.progress
    return progress.stored is not None and progress.stored == stored.get(progress.key)


def read_stored_offsets(
    context: ClientContext, session: StreamSession, also: PartitionKey | None = None
) -> dict[PartitionKey, str]:
    """Where the subscription stands on the session's partitions, which the session keeps too.

    `also` is given without proof that it is the session's, for a commit to bring that proof.
    """
    connector = context.connector
    if not isinstance(connector, ProvidesCursors):
        return {}
    owned = set(session.ledger.partitions.copy())
    try:
        cursors = context.calls.make(
            "the request for the stored cursors",
            connector.get_cursors,
            session.subscription_id,
        )
    except NakadiError as error:
        session.log.warning("the stored cursors could not be read", error=str(error))
        return {}
    # Second, as proof of the first: no reset takes effect while a stream still has a partition.
    with suppress(NakadiError):
        owned = {
            (event_type.event_type, partition.partition)
            for event_type in connector.stream_info(session.subscription_id).event_types
            for partition in event_type.partitions
            if partition.stream_id == session.stream_id
        }
    stored: dict[PartitionKey, str] = {(c.event_type, c.partition): c.offset for c in cursors}
    session.record_stored({key: stored[key] for key in stored.keys() & owned})
    return {key: offset for key, offset in stored.items() if key in owned or key == also}
