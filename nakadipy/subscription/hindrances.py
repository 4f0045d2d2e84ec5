"""Works out what a client is doing, from any thread, without disturbing it."""

import time

from nakadipy.monitoring.health import Health, State
from nakadipy.service.calls import Call
from nakadipy.settings.subscription import DEFAULT_FLUSH_TIMEOUT_SECS
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.watchdog import slow_call_secs

_KEEP_ALIVE_MARGIN_SECS = 2
_NOT_READY = (State.STARTING, State.STOPPING, State.STOPPED, State.FAILED)


def health_of(
    context: ClientContext,
    session: StreamSession | None,
    *,
    ended: bool,
    failure: BaseException | None,
) -> Health:
    longest = min(context.calls.running(), key=lambda call: call.started_at, default=None)
    seconds = time.monotonic() - longest.started_at if longest else 0.0
    stuck = seconds > context.settings.max_handler_secs
    state, detail = context.phase
    if failure is not None:
        state, detail = State.FAILED, str(failure)
    elif ended or context.stop.requested:
        state, detail = State.STOPPED if ended else State.STOPPING, None
    elif state is State.CONSUMING and session is not None:
        state, detail = _hindrance(context, session)
    if longest and not (failure or ended) and (stuck or _delays(longest, seconds, context, state)):
        state = state if state in _NOT_READY else State.SLOW_CALL
        place = f" on the batch at {longest.cursor}" if longest.cursor else ""
        detail = f"{longest.name} has been running{place} for {seconds:.0f} s"
    live = failure is None and (ended or not stuck)
    ready, stream_id = state not in _NOT_READY, session.stream_id if session else None
    return Health(live, ready, state is State.CONSUMING, state, detail, stream_id)


def _delays(call: Call, seconds: float, context: ClientContext, state: State) -> bool:
    """While there is no stream, that explains more than a slow request for one does."""
    relevant = call.cursor is not None or state is State.CONSUMING
    return relevant and seconds > slow_call_secs(context.settings.commit_timeout)


def _hindrance(context: ClientContext, session: StreamSession) -> tuple[State, str | None]:
    settings = context.settings
    if trouble := next(iter(context.troubles.copy().values()), None):
        return trouble
    if session.ledger.held >= settings.window:
        return State.HOLDING_BACK, "batches held back by CONTINUE_NO_CHECKPOINT fill the window"
    period = settings.batch_flush_timeout_secs or DEFAULT_FLUSH_TIMEOUT_SECS
    overdue = context.clock() - session.opened_at > period + _KEEP_ALIVE_MARGIN_SECS
    if overdue and not session.has_sent_a_line:
        return State.WAITING_FOR_PARTITIONS, "the stream has sent nothing, not even a keep-alive"
    return State.CONSUMING, None
