"""From Nakadi to Kafka and back. Nothing else knows both."""

from typing import TYPE_CHECKING

from nakadipy.bridge.endpoints import NakadiSink, NakadiSource
from nakadipy.errors import EventRefusedError
from nakadipy.kafka.extra import require_extra
from nakadipy.lazy import lazy_names
from nakadipy.metrics import BridgeMetrics, ReverseMetrics
from nakadipy.settings import BridgeSettings

if TYPE_CHECKING:
    from nakadipy.bridge.forward import Bridge
    from nakadipy.bridge.reverse import ReverseBridge
else:  # these need the `kafka` extra, which a test of a topology does not
    _lazily, __dir__ = lazy_names(globals(), "forward", "reverse")

    def __getattr__(name):
        if name in __all__:
            require_extra()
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
