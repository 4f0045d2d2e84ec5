"""Tools for testing your handlers and topologies, with the embedded broker or with no broker.

`NakadiFixture` (in `broker`) is an embedded Nakadi that can run a real client over its events,
which is the work of `draining`. `plugin` offers it to pytest as the fixture `nakadi`.
`HandlerDriver` and `call_handler` (in `driver`) call a handler directly, as `AsyncHandlerDriver`
(in `async_driver`) does for an async test. `TopologyTestDriver` (in `topology_driver`) runs a
stream topology without Kafka. `metadata` adds to their events what Nakadi would.

Each name is imported when it is first used, because pytest loads this package in every run.
"""

from typing import TYPE_CHECKING

from nakadipy.support.lazy import lazy_names

if TYPE_CHECKING:
    from nakadipy.testing.async_driver import AsyncHandlerDriver
    from nakadipy.testing.broker import NakadiFixture
    from nakadipy.testing.driver import HandlerDriver, call_handler
    from nakadipy.testing.topology_driver import TopologyTestDriver
else:
    __getattr__, __dir__ = lazy_names(
        globals(), "broker", "driver", "async_driver", "topology_driver"
    )

__all__ = [
    "AsyncHandlerDriver",
    "HandlerDriver",
    "NakadiFixture",
    "TopologyTestDriver",
    "call_handler",
]
