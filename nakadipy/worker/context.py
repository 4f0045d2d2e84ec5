"""What the parts of one running client share."""

import time
from dataclasses import dataclass, field

from structlog.typing import FilteringBoundLogger

from nakadipy.connector import NakadiConnector
from nakadipy.metrics import Tally
from nakadipy.settings.groups import ClientSettings
from nakadipy.worker.calls import Calls
from nakadipy.worker.waiting import StopRequest

_REMINDER_SECS = 300.0


@dataclass
class Context:
    settings: ClientSettings
    connector: NakadiConnector
    log: FilteringBoundLogger
    stop: StopRequest = field(default_factory=StopRequest)
    tally: Tally = field(default_factory=Tally)
    calls: Calls = field(default_factory=Calls)


class Reminder:
    """Lets a lasting condition into the log when it begins, and then every few minutes."""

    def __init__(self) -> None:
        self._next = 0.0

    def due(self) -> bool:
        now = time.monotonic()
        if now < self._next:
            return False
        self._next = now + _REMINDER_SECS
        return True
