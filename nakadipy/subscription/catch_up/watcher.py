"""Ends a client once the subscription has committed all that was there at the client's start.

It goes by the subscription's stored cursors, and not by what the client's streams send. A quiet
stream proves nothing, and the cursors also count the work of other consumers and of earlier
streams.

Events that the handler holds back cannot show in the cursors. Once only those are missing, the
client is stopped, so that the handler's `on_stop` can commit them, and the cursors are read again.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from nakadipy.connector.http.retries import RetryPolicy
from nakadipy.errors import HandlerError, NakadiError, NoSubscriptionError, SettingsError
from nakadipy.model import SubscriptionId
from nakadipy.service.context import ServiceContext
from nakadipy.service.deadlines import RequestScope
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import STRAGGLER_SECS, Waiter
from nakadipy.subscription.catch_up.backlog import Backlog
from nakadipy.subscription.checks.lookups import partition_names
from nakadipy.subscription.checks.watching import end_as_overtaken
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.support.clock import LogThrottle

CATCH_UP_SETTINGS = {
    "batch_flush_timeout_secs": 1,  # each partition's last batch is rarely full
    "stop_at_stream_end": False,  # which would be a success before the end
}

_SHORTEST_POLL_SECS = 0.1
_LONGEST_POLL_SECS = 2.0
_POLL_SHARE_OF_RUN = 0.05
_RESTING_SECS = 1.5
_POLLS_PER_LOOK = 5
_HOLD_SECS = 2.0
_HOLD_SHARE_WITH_TICKS = 0.75
_PROGRESS_SECS = 30
_RELEASE_SECS = 1.5  # a flush timeout, and a margin
_RELEASE_POLL_SECS = 0.2


class _Unchanged:
    """Times how long a value has stayed the same."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._value: object = None
        self._since = time.monotonic()

    def secs_of(self, value: object) -> float:
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since


class CatchUp:
    """Watches one client's run from a thread of its own, and stops the client at the end.

    Args:
        hooks: The names of the hooks that the handler has, or may have.
        holds_up_to_limit: Whether the batches that the handler holds reach the uncommitted limit.
    """

    def __init__(
        self, context: ClientContext, hooks: Collection[str], holds_up_to_limit: Callable[[], bool]
    ) -> None:
        if (lookups := context.checks.lookups) is None:
            problem = "until_caught_up needs an HttpConnector, to read the partitions' offsets"
            raise SettingsError([problem])
        self._context = context
        self._lookups = lookups
        # The client's own stop must not end the requests that follow it.
        self._own = ServiceContext()
        self._retry_policy = RetryPolicy(
            context.settings.auth_retry_secs, time.monotonic, proven=True
        )
        timeout = context.settings.commit_timeout
        self._hold_secs = min(_HOLD_SECS, timeout / 2)
        if "on_tick" in hooks:
            self._hold_secs = timeout * _HOLD_SHARE_WITH_TICKS
        self._commits_only_on_tick = "on_tick" in hooks and "on_stop" not in hooks
        self._backlog: Backlog | None = None
        self._left: dict[PartitionKey, int] = {}
        self._is_caught_up = False
        self._has_stopped_client = False
        self._holds_up_to_limit = holds_up_to_limit
        self._held: set[PartitionKey] = set()
        self._was_at_limit = False
        self._holding = _Unchanged()
        self._rest = _Unchanged()
        self._look_again_at = 0.0
        self._began_at = time.monotonic()
        self._progress = LogThrottle(_PROGRESS_SECS)
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._watch, name="nakadipy-catch-up", daemon=True)

    def prepare(self, subscription_id: SubscriptionId, waiter: Waiter) -> None:
        """Measure the backlog before the first stream. If there is none, no stream is opened."""
        with self._lock:
            if self._backlog is None or self._backlog.subscription_id != subscription_id:
                self._backlog = waiter.call(lambda: self._measure(subscription_id))
        if self._is_caught_up:
            self._stop_client()
            raise Stopped

    def give_up(self) -> None:
        """The user has asked for a stop, so end without an error even if events are left."""
        self._own.stop.request()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch while the block runs the client. Raises afterwards if events stay uncommitted."""
        self._began_at = time.monotonic()
        self._thread.start()
        try:
            yield
            if self._has_stopped_client and not self._is_caught_up:
                self._thread.join()
                with suppress(Stopped):
                    self._await_last_commits()
            if self._is_caught_up:
                self._await_release()
        finally:
            self._own.stop.request()
            self._thread.join(STRAGGLER_SECS)
        if self._is_caught_up:
            self._context.log.info("caught up")
        else:
            self._context.log.info("stopped before it had caught up", **self._progress_fields())

    def _measure(self, subscription_id: SubscriptionId) -> Backlog:
        backlog = Backlog.of(self._context, self._lookups, subscription_id)
        stored = self._lookups.stored(subscription_id)
        backlog.drop_expired({key: stored[key] for key in backlog.left_after(stored)})
        self._is_caught_up = self._judge(backlog, stored)
        return backlog

    def _judge(self, backlog: Backlog, stored: Mapping[PartitionKey, str]) -> bool:
        self._left = backlog.left_after(stored)
        # Without cursors, a subscription that reads from the end would skip all until its next run.
        if self._left or not stored or not backlog.partitions <= stored.keys():
            return False
        # A deleted subscription that starts afresh at the end looks caught up too.
        if (deletion := self._context.checks.deletion) is not None:
            deletion.confirm(backlog.subscription_id)
        return True

    def _stop_client(self) -> None:
        if not self._context.stop.requested:
            self._has_stopped_client = True
            self._context.stop.request()

    def _watch(self) -> None:
        context = self._context
        with context.failing_on_error(), suppress(Stopped):
            while not context.stop.wait(self._poll_secs()):
                if (backlog := self._backlog) is None:
                    continue
                try:
                    with RequestScope(context):
                        self._poll(backlog)
                except NakadiError as error:
                    self._warn_or_raise(error)
                else:
                    self._retry_policy.succeeded()

    def _poll_secs(self) -> float:
        share = (time.monotonic() - self._began_at) * _POLL_SHARE_OF_RUN
        return min(max(share, _SHORTEST_POLL_SECS), _LONGEST_POLL_SECS)

    def _warn_or_raise(self, error: NakadiError) -> None:
        context = self._context
        is_awaited = (
            isinstance(error, NoSubscriptionError) and context.settings.wait_for_subscription
        )
        if context.stop.requested or is_awaited:
            return
        if not self._retry_policy.allows_retry(error):
            raise error
        context.warn("cannot tell whether the run has caught up; retrying", error=str(error))
        context.stop.sleep(_LONGEST_POLL_SECS)

    def _poll(self, backlog: Backlog) -> None:
        held, busy = self._handler_state()  # first, so that a commit meanwhile shows in the cursors
        stored = self._lookups.stored(backlog.subscription_id)
        if self._judge(backlog, stored):
            self._is_caught_up = True
            self._stop_client()
            return
        if self._left and self._progress.due():
            self._context.log.info("catching up", **self._progress_fields())
        handled = {key: held.get(key, stored[key]) for key in self._left}
        unhandled = {key: handled[key] for key in backlog.left_after(handled)}
        if self._has_held_long_enough(backlog, held.keys() & self._left.keys(), set(unhandled)):
            self._stop_client()
        elif unhandled.keys() & busy:
            self._rest.restart()
        elif unhandled and self._rest.secs_of(unhandled) >= _RESTING_SECS:
            self._look_ahead(backlog, unhandled)

    def _handler_state(self) -> tuple[dict[PartitionKey, str], set[PartitionKey]]:
        """How far the handler holds each partition back, and those that it has batches of."""
        held, busy = {}, set()
        for session in self._context.sessions.current:
            for key, progress in session.ledger.partitions.copy().items():
                if (cursor := progress.held_cursor) is not None:
                    held[key] = cursor.offset
                if progress.unfinished:
                    busy.add(key)
        return held, busy

    def _has_held_long_enough(
        self, backlog: Backlog, held: set[PartitionKey], unhandled: set[PartitionKey]
    ) -> bool:
        """Whether the handler holds events back, and only its `on_stop` can take the run on."""
        self._held, self._was_at_limit = held, self._holds_up_to_limit()
        if not self._was_at_limit and not held - unhandled:
            return False
        if not unhandled and not self._commits_only_on_tick:
            return True
        if unhandled and not self._was_at_limit and not self._are_elsewhere(backlog, unhandled):
            return False
        # A new stream that brings the same events again does not restart this clock.
        committed = self._context.counters.snapshot().committed_events
        return self._holding.secs_of(committed) >= self._hold_secs

    def _are_elsewhere(self, backlog: Backlog, keys: set[PartitionKey]) -> bool:
        """Two runs that share a subscription must not each wait for what the other holds back."""
        owners = self._lookups.owners(backlog.subscription_id)
        ours = {None, *(session.stream_id for session in self._context.sessions.current)}
        return all(owners.get(key) not in ours for key in keys)

    def _look_ahead(self, backlog: Backlog, resting: Mapping[PartitionKey, str]) -> None:
        """Nothing moves. Find out whether the events that the run waits for can come at all."""
        if time.monotonic() < self._look_again_at:
            return
        self._look_again_at = time.monotonic() + _POLLS_PER_LOOK * self._poll_secs()
        owners = self._lookups.owners(backlog.subscription_id)
        if overtaken := backlog.drop_expired(resting):
            # Their streams have jumped to the end, and will send nothing until another event comes.
            for session in self._context.sessions.current:
                if ours := [key for key in overtaken if owners.get(key) == session.stream_id]:
                    end_as_overtaken(session, ours[0])
        try:
            # Silence is the only evidence, so the subscription's own stream must bear it out.
            backlog.drop_tombstones({key: at for key, at in resting.items() if owners.get(key)})
        except NakadiError as error:
            # The events may merely be waiting for their turn, and then no answer is needed.
            if self._rest.secs_of(resting) < self._context.settings.commit_timeout:
                self._context.warn("cannot tell whether only tombstones are left", error=str(error))
                return
            error.message = (
                f"the run has not caught up, as nothing comes of {self._describe_left()}. Those "
                f"may be tombstones, but that cannot be checked: {error.message}"
            )
            error.remedy = "Have this application allowed to read the event type directly."
            raise

    def _await_last_commits(self) -> None:
        """After `on_stop`, wait for the partitions of other consumers for as long as they move."""
        backlog, timeout = self._backlog, self._context.settings.commit_timeout
        assert backlog is not None
        with RequestScope(self._own):
            while not self._judge(backlog, stored := self._lookups.stored(backlog.subscription_id)):
                if self._was_at_limit or self._held & self._left.keys():
                    raise self._held_error()
                resting = {key: stored[key] for key in self._left}
                if (secs := self._rest.secs_of(resting)) > timeout:
                    raise NakadiError(
                        f"the run has not caught up: it has stopped so that its handler could "
                        f"commit, and no other consumer reads {self._describe_left()}. Run it again"
                    )
                if secs >= _RESTING_SECS:
                    backlog.drop_tombstones(resting)
                self._own.stop.sleep(self._poll_secs())
        self._is_caught_up = True

    def _await_release(self) -> None:
        """Wait briefly until Nakadi has noticed that the run's streams are closed.

        It notices when its next keep-alive fails. If it wrote an event first, it would keep the
        stream for a commit timeout, and so hold up a run that follows at once.
        """
        ours, backlog = set(self._context.sessions.recent_ids), self._backlog
        if not ours or backlog is None:
            return
        until = time.monotonic() + _RELEASE_SECS
        scope = RequestScope(self._own, secs=_RELEASE_SECS, retries=False)
        with suppress(NakadiError, Stopped), scope:  # the run has succeeded whatever comes of this
            while time.monotonic() < until:
                if ours.isdisjoint(self._lookups.owners(backlog.subscription_id).values()):
                    return
                self._own.stop.sleep(_RELEASE_POLL_SECS)

    def _held_error(self) -> HandlerError:
        failure = f"the run has not caught up, and leaves {self._describe_left()} uncommitted"
        if self._was_at_limit:
            limit = self._context.settings.uncommitted_limit
            return HandlerError(
                f"{failure}, because the handler held back as many as Nakadi sends ahead. After "
                "CONTINUE_NO_CHECKPOINT, call info.checkpoint() before "
                f"NAKADION_MAX_UNCOMMITTED_EVENTS ({limit:,}) are held"
            )
        return HandlerError(
            f"{failure}, because the handler holds them back. After CONTINUE_NO_CHECKPOINT, call "
            "info.checkpoint() from on_stop"
        )

    def _describe_left(self) -> str:
        count = sum(self._left.values())
        return f"{count:,} {'event' if count == 1 else 'events'} of {partition_names(self._left)}"

    def _progress_fields(self) -> dict[str, int]:
        left = self._left
        return {"events_left": sum(left.values()), "partitions_left": len(left)} if left else {}
