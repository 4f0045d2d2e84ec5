"""Asks Nakadi where a subscription stands, on behalf of a stream whose commit timeout is running.

Each question gets a share of the time that the stream has left, retries included, and a stop ends
it. An answer that does not come must cost the stream neither its own commits nor the stop its time.
"""

import time

from nakadipy.connector import ProvidesCursors
from nakadipy.errors import NakadiError
from nakadipy.service.deadlines import RequestScope
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.steering.assignment import Assignment

_SHARE_FOR_STATISTICS = 0.25  # little, because every caller can do without them
_LEAST_SECS = 0.4


def stored_offsets(
    context: ClientContext, session: StreamSession, share_of_time: float
) -> dict[PartitionKey, str]:
    """The committed offset of each partition, or nothing if they cannot be read."""
    if not isinstance(context.connector, ProvidesCursors):
        return {}
    try:
        with _scope(context, session, "the request for the stored cursors", share_of_time):
            cursors = context.connector.get_cursors(session.subscription_id)
    except NakadiError as error:
        session.log.warning("the stored cursors could not be read", error=str(error))
        return {}
    return {(cursor.event_type, cursor.partition): cursor.offset for cursor in cursors}


def owned_partitions(context: ClientContext, session: StreamSession) -> set[PartitionKey] | None:
    """The partitions that Nakadi has assigned to the stream, or None if it does not say."""
    try:
        with _scope(context, session, "the request for the statistics", _SHARE_FOR_STATISTICS):
            statistics = context.connector.stream_info(session.subscription_id)
    except NakadiError:
        return None
    assignment = Assignment(statistics)
    context.sessions.note_listed(assignment.streams)
    return set(assignment.owned_by(session.stream_id))


def _scope(context: ClientContext, session: StreamSession, name: str, share: float) -> RequestScope:
    secs_left = min(session.ledger.deadline - time.monotonic(), context.settings.commit_timeout)
    return RequestScope(context, name, secs=max(secs_left * share, _LEAST_SECS))
