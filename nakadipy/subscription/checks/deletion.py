"""Keeps a client from reading a subscription that has been deleted.

Nakadi caches a subscription for minutes. When one is deleted, its streams end and its cursors go,
but a request for a new stream succeeds, and starts it afresh from its `read_from`. Only the listing
of subscriptions is not cached. So each stream is followed by one request for the listing, narrowed
to the subscription's owner and event types, while Nakadi is still fetching that stream's first
events. Asking before the stream is opened would leave a gap for the deletion to fall into.
"""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from nakadipy.connector import ByteStream
from nakadipy.errors import CursorUnprocessableError, NoSubscriptionError
from nakadipy.model import StreamId, SubscriptionId
from nakadipy.service.context import ServiceContext
from nakadipy.subscription.checks.check_queue import CheckQueue
from nakadipy.subscription.checks.lookups import Lookups

_WAIT_SECS = 2.0
_SECOND_LOOK_SECS = 0.1
_REFUSED_COMMITS = 8


class DeletionCheck:
    """Tells whether a client's subscription still exists. Any thread may use it.

    Whatever goes wrong with the check, the subscription is taken to exist.
    """

    def __init__(self, context: ServiceContext, lookups: Lookups) -> None:
        self._context = context
        self._lookups = lookups
        self._queue = CheckQueue(context, "a deleted subscription", _WAIT_SECS)
        self._listed: SubscriptionId | None = None
        self._hidden: SubscriptionId | None = None
        self._deleted: SubscriptionId | None = None

    def open(
        self, subscription_id: SubscriptionId, read: Callable[[], ByteStream]
    ) -> tuple[ByteStream, float]:
        """Return the stream that `read` opens and when it did, or raise `NoSubscriptionError`."""
        if self._deleted == subscription_id:  # a stream would only make Nakadi set it up again
            self.confirm(subscription_id)
        stream, opened_at = read(), time.monotonic()
        try:
            # If the answer comes late, the end of the stream leads back here.
            self.confirm(subscription_id, on_deleted=stream.interrupt)
        except BaseException:
            stream.close()
            raise
        return stream, opened_at

    def confirm(
        self, subscription_id: SubscriptionId, on_deleted: Callable[[], None] = lambda: None
    ) -> None:
        """Raise `NoSubscriptionError` if the subscription is found to have been deleted."""

        def check() -> None:
            self._look(subscription_id)
            if self._deleted == subscription_id:
                on_deleted()

        self._queue.run(check)
        if self._deleted == subscription_id:
            error = NoSubscriptionError(f"the subscription {subscription_id} has been deleted")
            error.remedy = (
                "Nakadi serves it from a cache for some minutes more, but without its cursors. "
                "Create a new one, or set NAKADION_WAIT_FOR_SUBSCRIPTION to wait for that."
            )
            raise error

    def _look(self, subscription_id: SubscriptionId) -> None:
        if self._is_listed(subscription_id):
            self._listed, self._deleted = subscription_id, None
        elif self._deleted != subscription_id and self._is_really_gone(subscription_id):
            self._deleted = subscription_id

    def _is_really_gone(self, subscription_id: SubscriptionId) -> bool:
        if self._listed == subscription_id:
            self._context.stop.sleep(_SECOND_LOOK_SECS)  # one odd answer must not end a client
            return not self._is_listed(subscription_id)
        # A client that starts soon after the deletion has never seen it listed, but neither has
        # one from which an installation hides subscriptions.
        if self._hidden == subscription_id:
            return False
        if self._is_unknown_beyond_the_cache(subscription_id):
            return True
        self._hidden = subscription_id
        self._context.log.info("Nakadi does not list the subscription, but it seems to exist")
        return False

    def _is_listed(self, subscription_id: SubscriptionId) -> bool:
        known = self._lookups.definition(subscription_id)
        alike = self._lookups.connector.subscriptions.list(
            owning_application=known.owning_application, event_types=known.event_types
        )
        return any(each.id == known.id for each in alike)

    def _is_unknown_beyond_the_cache(self, subscription_id: SubscriptionId) -> bool:
        """A server that refuses a commit for an unknown stream forgets its cached subscription.

        Its next answer then comes from the database. There are several tries because each server
        has a cache of its own. The cursor is a stored one, so it could move nothing if it were
        accepted.
        """
        connector = self._lookups.connector
        try:
            if cursors := connector.cursors.get(subscription_id)[:1]:
                for _ in range(_REFUSED_COMMITS):
                    with suppress(CursorUnprocessableError):
                        connector.checkpoint(StreamId(str(uuid.uuid4())), subscription_id, cursors)
        except NoSubscriptionError:
            return True
        return False
