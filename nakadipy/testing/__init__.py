"""For tests of your handlers and topologies: with the embedded broker, or with no broker at all."""

from typing import TYPE_CHECKING

from nakadipy.support.lazy import lazy_names

if TYPE_CHECKING:
    from nakadipy.testing.broker import NakadiFixture
    from nakadipy.testing.driver import HandlerDriver, call_handler
    from nakadipy.testing.topology_driver import TopologyTestDriver
else:
    __getattr__, __dir__ = lazy_names(globals(), "broker", "driver", "topology_driver")

__all__ = ["HandlerDriver", "NakadiFixture", "TopologyTestDriver", "call_handler"]
