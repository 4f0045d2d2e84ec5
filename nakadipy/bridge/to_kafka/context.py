"""What the parts of one running bridge to Kafka share."""

import threading
from collections import Counter

from nakadipy.bridge.to_kafka.producer_files import ProducerFiles
from nakadipy.connector import HttpConnector
from nakadipy.dead_letters import DeadLetterSink
from nakadipy.dead_letters.policy import ErrorPolicy
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.extensions import Extensions
from nakadipy.settings.bridge import ForwardSettings
from nakadipy.subscription.context import ClientContext


class BridgeContext(ClientContext):
    """A client's context, with what is needed to write to Kafka.

    Attributes:
        counts: The counters of `BridgeMetrics`, by their names.
    """

    settings: ForwardSettings
    connector: HttpConnector

    def __init__(
        self, settings: ForwardSettings, connector: HttpConnector, sink: DeadLetterSink | None
    ) -> None:
        super().__init__(settings, connector)
        self.clients = Clients(settings)
        self.extensions = Extensions(settings)
        self.producer_files = ProducerFiles()
        self.policy = ErrorPolicy(self, settings, sink, self.counters)
        self.counts: Counter[str] = Counter()
        self._counts_lock = threading.Lock()

    def count(self, name: str, more: int = 1) -> None:
        with self._counts_lock:
            self.counts[name] += more
