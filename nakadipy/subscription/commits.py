"""Sends cursors to Nakadi under one stream's id."""

import functools
import time
from collections.abc import Callable, Sequence

from structlog.typing import FilteringBoundLogger

from nakadipy.errors import ConnectionFailedError, CursorUnprocessableError
from nakadipy.model import CommitResult, Cursor, StreamId, SubscriptionId
from nakadipy.monitoring.health import State
from nakadipy.service.deadlines import RequestScope
from nakadipy.service.retries import Backoff, FailedAttempt, retry
from nakadipy.service.stop import GRACE_SECS, Stopped
from nakadipy.subscription.context import ClientContext

_RETRY_SECS_WHEN_STOPPING = 3.0
_LONGEST_SLEEP_WHEN_STOPPING_SECS = 0.5


class CommitSender:
    """Makes one stream's commit requests, and counts them.

    Args:
        expires_within: Whether the stream will have stopped taking commits in so many seconds.

    Attributes:
        is_in_doubt: Whether a request since the last success may have been stored without an
            answer that said so.
    """

    def __init__(
        self,
        context: ClientContext,
        subscription_id: SubscriptionId,
        stream_id: StreamId,
        log: FilteringBoundLogger,
        expires_within: Callable[[float], bool],
    ) -> None:
        self.is_in_doubt = False
        self._context = context
        self._checkpoint = functools.partial(
            context.connector.checkpoint, stream_id, subscription_id
        )
        self._log = log
        self._expires_within = expires_within
        self._backoff = Backoff(first=0.1, cap=min(5.0, context.settings.commit_timeout / 4))

    def send(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        """Commit, and retry for as long as the stream lasts, or for a moment after a stop."""
        try:
            results = retry(
                functools.partial(self.send_once, cursors),
                on=self._context.commit_retry_policy.allows_retry,
                backoff=self._backoff,
                sleep=self._sleep,
                give_up=self._is_out_of_time,
                before_wait=self._report_retry,
            )
        finally:
            trouble = self._context.troubles.pop(self, None)
        if trouble is not None:
            self._log.info("commits succeed again")
        for result in results:
            if result.outdated:
                self._log.info("commit was outdated", cursor=str(result.cursor))
        return results

    def send_once(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        counters = self._context.counters
        began, is_in_time = time.monotonic(), not self._expires_within(0)
        try:
            results = self._request(cursors)
        except Exception as error:
            if is_in_time and not isinstance(error, CursorUnprocessableError):
                self.is_in_doubt = True
            counters.count_commit("failed")
            raise
        finally:
            counters.commit_time.record(time.monotonic() - began)
        self.is_in_doubt = False
        self._context.commit_retry_policy.succeeded()
        for result in results:
            counters.count_commit("outdated" if result.outdated else "committed")
        return results

    def _request(self, cursors: Sequence[Cursor]) -> list[CommitResult]:
        name = "the token provider or the commit"
        try:
            with RequestScope(self._context, name, grace_secs=GRACE_SECS):
                return self._checkpoint(cursors)
        except Stopped:
            # An error, because a stop must not pass for clean if its last commit is in doubt.
            message = f"cannot commit: no answer within {GRACE_SECS:g} s of the stop"
            raise ConnectionFailedError(message) from None

    def _is_out_of_time(self, failed: FailedAttempt) -> bool:
        is_stopped = self._context.stop.has_waited(_RETRY_SECS_WHEN_STOPPING, failed.first_began_at)
        return is_stopped or self._expires_within(failed.wait_secs)

    def _sleep(self, seconds: float) -> None:
        if self._context.stop.requested:
            time.sleep(min(seconds, _LONGEST_SLEEP_WHEN_STOPPING_SECS))
        else:
            self._context.stop.wait(seconds)

    def _report_retry(self, failed: FailedAttempt) -> None:
        error = str(failed.error)
        self._context.troubles[self] = State.COMMIT_FAILING, error
        self._log.warning("commit failed; retrying", error=error, **failed.log_fields)
