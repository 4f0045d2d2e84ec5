"""Questions to Nakadi that the client can do without, and so asks once and briefly."""

from collections.abc import Callable
from typing import TypeVar

from nakadipy.service.deadlines import RequestScope
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.steering.assignment import Assignment

T = TypeVar("T")


def inquire(context: ClientContext, request: Callable[[], T], secs: float) -> T | None:
    """What `request` returns, or None if it fails or takes longer than `secs`."""
    try:
        with RequestScope(context, secs=secs, retries=False):
            return request()
    except Exception as error:  # of any kind, since a user's connector may lack statistics
        context.log.debug("a question to Nakadi went unanswered", error=str(error))
        return None


def read_assignment(context: ClientContext, secs: float) -> Assignment | None:
    if (subscription_id := context.subscription_id) is None:
        return None
    connector = context.connector
    assignment = inquire(context, lambda: Assignment(connector.stream_info(subscription_id)), secs)
    if assignment is not None:
        context.sessions.note_listed(assignment.streams)
    return assignment
