"""Sends cursors to Nakadi under one stream's id."""

import functools
import time
from collections.abc import Callable, Sequence

from structlog.typing import FilteringBoundLogger
from tenacity import RetryCallState, Retrying, retry_if_exception

from nakadipy.connector.http.retries import Backoff, RetryPolicy, last_error, retry_fields
from nakadipy.model import CommitResult, Cursor, StreamId, SubscriptionId
from nakadipy.monitoring.health import State
from nakadipy.subscription.context import ClientContext

_STOP_GRACE_SECS = 3.0
_LONGEST_SLEEP_WHEN_STOPPING_SECS = 0.5


class CommitSender:
    def __init__(
        self,
        context: ClientContext,
        subscription_id: SubscriptionId,
        stream_id: StreamId,
        patience: RetryPolicy,
        log: FilteringBoundLogger,
        deadline: Callable[[], float],
    ) -> None:
        self._context = context
        self._checkpoint = functools.partial(
            context.connector.checkpoint, stream_id, subscription_id
        )
        self._patience = patience
        self._log = log
        self._deadline = deadline
        self._retrying = Retrying(
            retry=retry_if_exception(patience.allows_retry),
            wait=Backoff(first=0.1, cap=min(5.0, context.settings.commit_timeout / 4)),
            stop=self._out_of_time,
            sleep=self._sleep,
            before_sleep=self._log_retry,
            reraise=True,
        )

    def send(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        """Retries while that can help."""
        try:
            results = self._retrying(self.send_once, cursors)
        finally:
            self._context.troubles.pop(self, None)
        for result in results:
            if result.outdated:
                self._log.info("commit was outdated", cursor=str(result.cursor))
        return results

    def send_once(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        counters = self._context.counters
        name = "the token provider or the commit"
        began = time.monotonic()
        try:
            results = self._context.calls.make(name, self._checkpoint, cursors)
        except Exception:
            counters.count_commit("failed")
            raise
        finally:
            counters.commit_time.record(time.monotonic() - began)
        self._patience.succeeded()
        for result in results:
            counters.count_commit("outdated" if result.outdated else "committed")
        return results

    def _out_of_time(self, state: RetryCallState) -> bool:
        stopping_for = time.monotonic() - max(self._context.stop.requested_at, state.start_time)
        too_late = self._context.clock() + state.upcoming_sleep > self._deadline()
        return too_late or stopping_for > _STOP_GRACE_SECS

    def _sleep(self, seconds: float) -> None:
        if self._context.stop.requested:
            time.sleep(min(seconds, _LONGEST_SLEEP_WHEN_STOPPING_SECS))
        else:
            self._context.stop.wait(seconds)

    def _log_retry(self, state: RetryCallState) -> None:
        error = str(last_error(state))
        self._context.troubles[self] = State.COMMIT_FAILING, error
        self._log.warning("commit failed; retrying", error=error, **retry_fields(state))
