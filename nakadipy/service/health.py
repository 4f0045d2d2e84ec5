"""The one computation of health, for every kind of service."""

import time

from nakadipy.monitoring.health import Health, State
from nakadipy.service.calls import Call
from nakadipy.service.context import Activity, ServiceContext
from nakadipy.service.logs import running_writes
from nakadipy.support.text import without_credentials

_NOT_READY = (State.STARTING, State.STOPPING, State.STOPPED, State.FAILED)


def health_of(
    context: ServiceContext,
    *,
    has_ended: bool,
    failure: BaseException | None,
    hindrance: Activity | None,
    max_call_secs: float,
) -> Health:
    """A service's health, read from any thread without waiting for the service's own.

    A service is live unless it has failed or a call has run for over `max_call_secs`, because only
    those are cured by a restart. It is ready from its start to its stop. The state is the first of
    these that applies: the failure, the stop, a slow call, the phase, what is being retried, and
    `hindrance`, which is whatever else the service knows to keep it from consuming.
    """
    if failure is not None:
        return Health(False, False, False, State.FAILED, without_credentials(str(failure)))
    if has_ended:
        return Health(True, False, False, State.STOPPED)
    state, detail = (State.STOPPING, None) if context.stop.requested else context.activity()
    if state is State.CONSUMING:
        troubles = context.troubles.copy().values()
        state, detail = next(iter(troubles), hindrance or (state, detail))
    now, is_live = time.monotonic(), True
    for call in sorted(context.calls.running() | running_writes(), key=_start_of):
        seconds = now - call.started_at
        is_live = seconds <= max_call_secs
        if not is_live or (seconds > context.slow_call_secs and _explains_more(call, state)):
            place = f" on the batch at {call.batch}" if call.batch else ""
            detail = f"{call.name} has been running{place} for {seconds:.0f} s"
            state = state if state in _NOT_READY else State.SLOW_CALL
            break
    detail = detail and without_credentials(detail)
    return Health(is_live, state not in _NOT_READY, state is State.CONSUMING, state, detail)


def _start_of(call: Call) -> float:
    return call.started_at


def _explains_more(call: Call, state: State) -> bool:
    """A state such as `connecting` has the last error, which says more than a slow request does."""
    return not call.is_request or state is State.CONSUMING
