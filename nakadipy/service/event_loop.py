"""The one event loop on which a service's coroutines run, while its threads wait for them."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any

_CLOSING_SECS = 5.0


class EventLoop:
    """Runs the user's async handlers and sinks for threads that are not async themselves.

    It uses the loop in `borrowed`, if the caller has put its own there. Otherwise it starts a loop
    on a new thread when one is first needed.
    """

    def __init__(self) -> None:
        self.borrowed: asyncio.AbstractEventLoop | None = None
        self._own: futures.Future[asyncio.AbstractEventLoop] = futures.Future()
        self._closing = asyncio.Event()
        self._was_used = self._is_closing = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve()), name="nakadipy-asyncio", daemon=True
        )

    def run(self, function: Callable[..., Any], *args: object) -> Any:
        """Call `function` on the loop, await its result if need be, and return that."""
        loop = self._loop()
        outcome: futures.Future[Any] = futures.Future()
        call = _settle(outcome, function, *args)
        try:
            task = asyncio.run_coroutine_threadsafe(call, loop)
        except RuntimeError:  # asking first would not do: the loop can close at any moment
            call.close()
            raise LoopClosed from None
        while not futures.wait([outcome], timeout=1).done:
            if (loop.is_closed() or task.cancelled()) and not outcome.done():
                if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:
                    call.close()  # or Python warns that the loop, as it closed, never started it
                raise LoopClosed
        if (error := outcome.exception()) is not None:
            raise error  # `result()` returns None for one that is falsy, by its `__len__` say
        return outcome.result()

    def call_soon(self, function: Callable[..., object], *args: object) -> None:
        """Have the loop call `function`, and do not wait. If it cannot, `has_died` says so."""
        with suppress(RuntimeError):
            self._loop().call_soon_threadsafe(function, *args)

    @property
    def has_died(self) -> bool:
        """A task that the handler left running can take the loop down, by `sys.exit()` say."""
        loop = self.borrowed or (self._own.result() if self._own.done() else None)
        return loop is not None and loop.is_closed() and self._was_used and not self._is_closing

    def is_borrowed_from_this_thread(self) -> bool:
        try:
            return asyncio.get_running_loop() is self.borrowed
        except RuntimeError:
            return False

    def close(self) -> None:
        """Cancels the tasks that the handler has left on a loop of our own."""
        self._is_closing = True
        if self._thread.is_alive():
            with suppress(RuntimeError):  # a loop that has died is closed before its thread ends
                self._own.result().call_soon_threadsafe(self._closing.set)
                self._thread.join(_CLOSING_SECS)

    def _loop(self) -> asyncio.AbstractEventLoop:
        self._was_used = True
        with self._lock:
            if self.borrowed is None and self._thread.ident is None:
                self._thread.start()
        return self.borrowed or self._own.result()

    async def _serve(self) -> None:
        self._own.set_result(asyncio.get_running_loop())
        await self._closing.wait()


class LoopClosed(BaseException):
    """The event loop closed while a call still needed it.

    It is not an `Exception`, which would be taken for the fault of the batch.
    """

    def __str__(self) -> str:
        return "the event loop is shutting down; stop the client, and await its end, before that"


async def _settle(
    outcome: futures.Future[Any], function: Callable[..., Any], *args: object
) -> None:
    try:
        result = function(*args)
        outcome.set_result(await result if inspect.isawaitable(result) else result)
    except BaseException as error:  # even SystemExit, which would take the loop down
        outcome.set_exception(error)
