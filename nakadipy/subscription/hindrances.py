"""What can keep an open stream from moving although nothing has failed."""

import time
from collections.abc import Sequence

from nakadipy.monitoring.health import State
from nakadipy.service.context import Activity
from nakadipy.settings.client import ClientSettings
from nakadipy.subscription.session import HELD_TO_THE_LIMIT, StreamSession

_KEEP_ALIVE_MARGIN_SECS = 2


def hindrance_of(sessions: Sequence[StreamSession], settings: ClientSettings) -> Activity | None:
    """The state that the health should show for these streams, if that is not `consuming`."""
    if any(session.ledger.held >= settings.uncommitted_limit for session in sessions):
        return State.HOLDING_BACK, HELD_TO_THE_LIMIT
    if sessions and all(map(_has_no_partitions, sessions)):
        return State.WAITING_FOR_PARTITIONS, "the stream has sent nothing, not even a keep-alive"
    return None


def _has_no_partitions(session: StreamSession) -> bool:
    since, limit = session.silent_since, session.plan.flush_secs + _KEEP_ALIVE_MARGIN_SECS
    return since is not None and time.monotonic() - since > limit
