"""The class that users implement to be called with one event at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeAlias

from nakadipy.events import EventInfo
from nakadipy.handlers.handler import Done, T


class EventHandler(ABC, Generic[T]):
    """The base class of the code that a client calls with each event.

    Returning means success, and the client commits by itself. The type argument says what events
    are decoded as, as for `Handler`. Without one it is the annotation of the event in `handle`, and
    without that, events are dicts. Only `handle` is required, and all but `key` may be `async def`.

    Example:
        from dataclasses import dataclass
        from nakadipy import EventHandler, EventInfo, Reject

        @dataclass
        class Order:
            customer: str
            total: int

        class Ship(EventHandler[Order]):
            def key(self, order: Order) -> str:
                return order.customer

            def handle(self, order: Order, info: EventInfo) -> None:
                if order.total < 0:
                    raise Reject("negative total")
                print("shipping to", order.customer)
    """

    @abstractmethod
    def handle(self, event: T, info: EventInfo, /) -> Done:
        """Deal with one event.

        Args:
            event: The event. Each attempt gets a new object.
            info: Where the event came from, and which attempt this is.

        Raises:
            Retry: The failure is not the event's fault. The client waits, and calls again.
            Reject: The event is bad. `NAKADION_ON_ERROR` decides at once.
            Exception: Any other is tried again a few times, and then `NAKADION_ON_ERROR` decides.
        """

    def key(self, event: T, /) -> Hashable:
        """The event's key, such as a customer's id. By default, all events have the same one.

        Events of one partition that have the same key are handled one at a time and in order.
        Others may overtake them: under the concurrent worker, and while one waits for a retry.

        It is called on the thread that reads the stream, so it must be quick, and depend on the
        event alone. If it raises, the event is treated like one that does not fit its class.
        """
        return None

    def on_start(self) -> Done:
        """A hook that is called once, before this handler's first event."""

    def on_stop(self) -> Done:
        """A hook that is called last, when the client ends."""


EventFunction: TypeAlias = Callable[[Any, EventInfo], object]
