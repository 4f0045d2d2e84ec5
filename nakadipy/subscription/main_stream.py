"""Keeps a client's main stream open: when one ends, it opens the next."""

from contextlib import suppress

from nakadipy.errors import ConnectionFailedError, NakadiError, RetryLimitError
from nakadipy.monitoring.health import State
from nakadipy.service.retries import Backoff, FailedAttempt, jittered, retry
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.opening import Opener, Prepare
from nakadipy.subscription.slot import StreamSlot
from nakadipy.subscription.state import NextStep
from nakadipy.subscription.steering.planner import Planner
from nakadipy.subscription.steering.rounds import Steering

_FIRST_BACKOFF_SECS = 0.2


class _UnhealthyStreamError(NakadiError):
    """A stream ended without having proved itself, which counts as a failure to connect."""


class MainStream:
    """Fills a slot with the stream that takes the client's share of the partitions."""

    def __init__(
        self,
        context: ClientContext,
        slot: StreamSlot,
        waiter: Waiter,
        planner: Planner,
        steering: Steering,
        prepare: Prepare | None,
    ) -> None:
        self._context = context
        self._slot = slot
        self._waiter = waiter
        self._planner = planner
        self._steering = steering
        self._opener = Opener(context, waiter, planner, prepare)

    def run(self) -> None:
        """Read stream after stream, until a stop or an error. The last may be left open."""
        backoff = Backoff(first=_FIRST_BACKOFF_SECS, cap=self._context.settings.max_backoff_secs)
        with suppress(Stopped):
            while True:  # a healthy stream returns from `retry`, so the waits start small again
                retry(
                    self._run_stream,
                    on=self._is_worth_reconnecting,
                    backoff=backoff,
                    sleep=self._waiter.sleep,
                    give_up=self._raise_at_attempt_limit,
                    before_wait=self._report_backoff,
                )

    def _run_stream(self) -> None:
        self._steering.hold_main_stream(self._waiter)
        self._slot.fill(*self._opener.open())
        session = self._slot.read()
        self._planner.stream_ended(session)
        step = session.next_step()
        if step is NextStep.FINISH:
            raise Stopped
        if step is NextStep.BACK_OFF:
            assert session.ending is not None
            asked_wait = session.lost_commit.retry_after if session.lost_commit else None
            message = f"the stream ended early ({session.ending.reason})"
            raise _UnhealthyStreamError(message, retry_after=asked_wait)
        if step is NextStep.RECONNECT_AFTER_JITTER:
            self._waiter.sleep(jittered(_FIRST_BACKOFF_SECS))

    def _is_worth_reconnecting(self, error: BaseException) -> bool:
        if isinstance(error, _UnhealthyStreamError):
            return True
        # With the slot still filled, the error came from using a stream, not from opening one.
        return not self._slot.is_filled and self._opener.retry_policy.allows_retry(error)

    def _raise_at_attempt_limit(self, failed: FailedAttempt) -> bool:
        limit, error = self._context.settings.connect_max_attempts, failed.error
        if not limit or failed.number < limit:
            return False
        assert isinstance(error, NakadiError)
        raise RetryLimitError(
            f"gave up after {failed.number} attempts (NAKADION_CONNECT_MAX_ATTEMPTS): "
            f"{error.message}",
            status=error.status,
            detail=error.detail,
            flow_id=error.flow_id,
        ) from error

    def _report_backoff(self, failed: FailedAttempt) -> None:
        context, error = self._context, failed.error
        log = context.log.bind(**failed.log_fields)
        if isinstance(error, _UnhealthyStreamError):
            log.info("reconnecting after a wait")
            return
        context.phase = State.CONNECTING, str(error)
        if isinstance(error, ConnectionFailedError) and not context.sessions.has_had_any:
            log = log.bind(advice="check NAKADION_NAKADI_HOST, or run `nakadipy check`")
        log.warning("connecting failed; retrying", error=str(error))
