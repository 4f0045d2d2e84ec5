"""All subscriptions, and the cache through which a deleted one can still be reached.

Nakadi caches a subscription for five minutes from the first request that reads it, streams from it
or commits to it. Deleting the subscription removes its cursors and ends its streams, but leaves it
in that cache. Until it expires there, those requests still work, on a subscription that starts
afresh from its `read_from`.
"""

import math

from nakadipy.local.problems import ProblemError
from nakadipy.local.subscriptions.subscription import StoredSubscription

_CACHE_SECS = 300


class Registry:
    """The subscriptions, by id. It has no lock of its own, because the broker's guards it."""

    def __init__(self) -> None:
        self.existing: dict[str, StoredSubscription] = {}
        self._deleted: dict[str, StoredSubscription] = {}
        self._cached_until: dict[str, float] = {}

    def all(self) -> list[StoredSubscription]:
        """Return every subscription that may have streams, including deleted ones."""
        return [*self.existing.values(), *self._deleted.values()]

    def get(self, subscription_id: str, *, or_deleted: bool = False) -> StoredSubscription:
        """Return a subscription without going through the cache."""
        if or_deleted and subscription_id in self._deleted:
            return self._deleted[subscription_id]
        if subscription_id not in self.existing:
            raise ProblemError(404, f'Subscription with id "{subscription_id}" does not exist')
        return self.existing[subscription_id]

    def cached(self, subscription_id: str, now: float) -> StoredSubscription:
        """Return a subscription from the cache, first putting it there if need be."""
        if not self._is_cached(subscription_id, now):
            self.get(subscription_id)
            self._cached_until[subscription_id] = now + _CACHE_SECS
        return self.get(subscription_id, or_deleted=True)

    def evict(self, subscription_id: str) -> None:
        self._cached_until.pop(subscription_id, None)

    def delete(self, subscription_id: str, now: float) -> None:
        subscription = self.get(subscription_id)
        subscription.end_streams()
        self._deleted[subscription_id] = self.existing.pop(subscription_id).afresh()
        for key, deleted in list(self._deleted.items()):
            if not self._is_cached(key, now) and not deleted.stream_ids:
                del self._deleted[key]
                self.evict(key)

    def _is_cached(self, subscription_id: str, now: float) -> bool:
        return now < self._cached_until.get(subscription_id, -math.inf)
