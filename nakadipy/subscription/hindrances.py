"""What can keep an open stream from moving although nothing has failed."""

import time

from nakadipy.monitoring.health import State
from nakadipy.service.context import Activity
from nakadipy.settings.client import ClientSettings
from nakadipy.settings.subscription import DEFAULT_FLUSH_TIMEOUT_SECS
from nakadipy.subscription.session import StreamSession

_KEEP_ALIVE_MARGIN_SECS = 2


def hindrance_of(session: StreamSession, settings: ClientSettings) -> Activity | None:
    """The state that the health should show for this stream, if that is not `consuming`."""
    if session.ledger.held >= settings.window:
        return State.HOLDING_BACK, "batches held back by CONTINUE_NO_CHECKPOINT fill the window"
    period = settings.batch_flush_timeout_secs or DEFAULT_FLUSH_TIMEOUT_SECS
    since = session.silent_since
    if since is not None and time.monotonic() - since > period + _KEEP_ALIVE_MARGIN_SECS:
        return State.WAITING_FOR_PARTITIONS, "the stream has sent nothing, not even a keep-alive"
    return None
