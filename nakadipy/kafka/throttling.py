"""Whether Kafka is holding a service's producers to a quota."""

import math
import time
from typing import Any

from nakadipy.service.logs import get_logger
from nakadipy.support.clock import LogThrottle

# A broker measures over 11 s, and lets a burst through whenever an earlier one has left that span.
_RECENT_SECS = 30
_REPEAT_SECS = 60

THROTTLED = "Kafka throttles its writes, because they exceed a quota"


class Throttling:
    """Takes librdkafka's reports of throttled requests, from any thread, and logs them."""

    def __init__(self) -> None:
        self._last_at = -math.inf
        self._log_throttle = LogThrottle(_REPEAT_SECS)

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self._last_at < _RECENT_SECS

    def note(self, event: Any) -> None:
        if event.throttle_time <= 0:  # this is how the end of a throttle is reported
            return
        self._last_at = time.monotonic()
        if self._log_throttle.due():
            get_logger().warning(THROTTLED, broker=event.broker_id, delay_secs=event.throttle_time)
