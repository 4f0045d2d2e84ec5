"""Calls a handler as a client would, on the event loop of an async test and with no broker."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Self, TypeVar

from nakadipy.model import AfterBatchAction
from nakadipy.support.sandbox import Sandbox
from nakadipy.testing.driver import HandlerDriver

T = TypeVar("T")


class _OnGivenLoop(HandlerDriver):
    """A driver that runs an async handler on a loop of the caller's, and starts none itself."""

    def __init__(self, handler: Any, event_class: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        super().__init__(handler, event_class=event_class)


class AsyncHandlerDriver:
    """A `HandlerDriver` for an async test, which runs an async handler on the test's own loop.

    The handler can thus use connections that the test has opened. Use the driver in an `async with`
    block, whose start calls `on_start` and whose end calls `on_stop`.

    Args:
        handler: Any handler that `HandlerDriver` takes.
        event_class: What the events are decoded as, if the handler does not declare that.

    Example:
        import asyncio
        from nakadipy import EventInfo
        from nakadipy.testing import AsyncHandlerDriver

        async def main():
            queue = asyncio.Queue()

            async def enqueue(event: dict, info: EventInfo) -> None:
                await queue.put(event["id"])

            async with AsyncHandlerDriver(enqueue) as driver:
                await driver.send([{"id": 1}])
            assert await queue.get() == 1

        asyncio.run(main())
    """

    def __init__(self, handler: Any, *, event_class: Any = None) -> None:
        self._create = functools.partial(_OnGivenLoop, handler, event_class)
        self._driver: HandlerDriver | None = None
        self._sandbox = Sandbox()  # for the handler's tasks, which run between calls
        # The driver blocks while the loop runs the handler, so it needs a thread. It keeps to
        # one, because a router's plain handlers may hold what belongs to their thread.
        self._thread = ThreadPoolExecutor(1, "nakadipy-driver")

    @property
    def committed(self) -> int:
        """How many of the events sent so far a client would have committed."""
        return self._started.committed

    async def send(
        self, events: Iterable[Any], *, event_type: str = "events", partition: str = "0"
    ) -> AfterBatchAction:
        """Give the handler one batch, and return its answer, as `HandlerDriver.send` does."""
        send = self._started.send
        return await self._call(lambda: send(events, event_type=event_type, partition=partition))

    async def tick(self) -> None:
        """Call the handler's `on_tick`."""
        await self._call(self._started.tick)

    async def end_stream(self) -> None:
        """Call the handler's `on_stream_end`. Earlier batches can then no longer be committed."""
        await self._call(self._started.end_stream)

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        self._sandbox.open()
        try:
            self._driver = await self._call(lambda: self._create(loop))
        except BaseException:
            self._thread.shutdown(wait=False)
            self._sandbox.close()
            raise
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with closing(self._sandbox):
            stopped = self._call(self._started.close)
            self._thread.shutdown(wait=False)
            # A test that is cancelled for its timeout must not wait for the handler that hangs.
            if error_type is not asyncio.CancelledError:
                await stopped

    @property
    def _started(self) -> HandlerDriver:
        if self._driver is None:
            raise RuntimeError("use the driver in an `async with` block, which starts the handler")
        return self._driver

    def _call(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._thread.submit(contextvars.copy_context().run, function))
