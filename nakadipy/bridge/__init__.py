"""From Nakadi to Kafka and back. No other package knows both.

`Bridge` (in `to_kafka`) copies a subscription into topics, exactly once. `ReverseBridge` (in
`to_nakadi`) publishes topics to event types, at least once. `NakadiSource` and `NakadiSink` (in
`endpoints`) have a stream application run such bridges for its topology's input and output.
"""

from typing import TYPE_CHECKING

from nakadipy.bridge.endpoints import NakadiSink, NakadiSource
from nakadipy.errors import EventRefusedError
from nakadipy.kafka.extra import require_extra
from nakadipy.monitoring.metrics import BridgeMetrics, ReverseMetrics
from nakadipy.settings import BridgeSettings
from nakadipy.support.lazy import lazy_names

if TYPE_CHECKING:
    from nakadipy.bridge.to_kafka.bridge import Bridge
    from nakadipy.bridge.to_nakadi.bridge import ReverseBridge
else:  # these need the `kafka` extra, which a test of a topology does not
    _lazily, __dir__ = lazy_names(globals(), "to_kafka.bridge", "to_nakadi.bridge")

    def __getattr__(name):
        if name in __all__:
            require_extra(with_stores=False)
        return _lazily(name)


__all__ = [
    "Bridge",
    "BridgeMetrics",
    "BridgeSettings",
    "EventRefusedError",
    "NakadiSink",
    "NakadiSource",
    "ReverseBridge",
    "ReverseMetrics",
]
