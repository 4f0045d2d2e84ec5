"""What the parts of one running bridge share."""

import threading
from collections import Counter
from dataclasses import dataclass, field

from nakadipy.dead_letters.policy import ErrorPolicy
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.extensions import Extensions
from nakadipy.settings import BridgeSettings
from nakadipy.subscription.context import ClientContext
from nakadipy.support.clock import LogThrottle

_REPEAT_SECS = 30


@dataclass
class BridgeContext:
    context: ClientContext
    settings: BridgeSettings
    clients: Clients
    extensions: Extensions
    set_aside: ErrorPolicy
    counts: Counter[str] = field(default_factory=Counter)
    _throttle: LogThrottle = field(default_factory=lambda: LogThrottle(_REPEAT_SECS))
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def count(self, name: str, more: int = 1) -> None:
        with self._lock:
            self.counts[name] += more

    def warn(self, message: str, **facts: object) -> None:
        """For what lasts, and what many partitions meet at once."""
        if self._throttle.due(message):
            self.context.log.warning(message, **facts)
