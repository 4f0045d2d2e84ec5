"""For tests of your handlers: with the embedded broker, or with no broker at all."""

from typing import TYPE_CHECKING

from nakadipy.lazy import lazy_names

if TYPE_CHECKING:
    from nakadipy.testing.broker import NakadiFixture
    from nakadipy.testing.driver import HandlerDriver, call_handler
else:
    __getattr__, __dir__ = lazy_names(globals(), "broker", "driver")

__all__ = ["HandlerDriver", "NakadiFixture", "call_handler"]
