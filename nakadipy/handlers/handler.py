"""The class that users implement to be called with a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeAlias

from typing_extensions import TypeVar

from nakadipy.model import AfterBatchAction, BatchInfo

T = TypeVar("T", default=dict[str, Any])

Answer: TypeAlias = AfterBatchAction | Awaitable[AfterBatchAction]
Done: TypeAlias = Awaitable[None] | None


class Handler(ABC, Generic[T]):
    """The base class of the code that a client calls with each batch of events.

    The type argument says what events are decoded as. It can be a dataclass, a msgspec `Struct`, a
    `TypedDict` or a pydantic model, or `bytes` for the JSON as it was sent. Without one, events are
    dicts. Only `handle` is required.

    Any method may be `async def`. They are called one at a time, with one exception: the
    concurrent worker, if it is given an instance, calls `handle` for several partitions at once.
    An exception from a hook ends the client.

    Example:
        from dataclasses import dataclass
        from nakadipy import AfterBatchAction, BatchInfo, Handler

        @dataclass
        class Order:
            total: int

        class Revenue(Handler[Order]):
            def handle(self, events: list[Order], info: BatchInfo) -> AfterBatchAction:
                print(sum(order.total for order in events))
                return AfterBatchAction.CONTINUE
    """

    @abstractmethod
    def handle(self, events: list[T], info: BatchInfo) -> Answer:
        """Deal with one batch of one partition.

        If it raises, it is tried again a few times, and then `NAKADION_ON_ERROR` decides.

        Args:
            events: The batch's events, in order. The list is never empty.
            info: Where the batch came from, and its `checkpoint()`.

        Returns:
            What the client is to do next. `AfterBatchAction.CONTINUE` commits and goes on.
        """

    def on_start(self) -> Done:
        """A hook that is called once, before this handler's first batch."""

    def on_tick(self) -> Done:
        """A hook that is called about every second, between batches.

        It is also called while the stream is quiet or down, so a handler that buffers can flush
        here.
        """

    def on_stream_end(self) -> Done:
        """A hook that is called when a stream has ended, before any batch of the next one.

        What was not committed will come again, so forget it, along with its `BatchInfo`.
        `checkpoint()` works until this returns, unless Nakadi has dropped the stream or the client
        has failed. It then raises `StreamGoneError`, which you may let pass.
        """

    def on_stop(self) -> Done:
        """A hook that is called last, when the client ends.

        On a requested stop it takes the place of `on_stream_end`, and `checkpoint()` still works.
        """


HandlerFunction: TypeAlias = Callable[[list[Any], BatchInfo], Answer]
