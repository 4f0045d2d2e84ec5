"""A loop's waits, which a stop ends at once and during which its ticks go on."""

import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Protocol, TypeVar

from nakadipy.service.context import ServiceContext
from nakadipy.service.deadlines import POLL_SECS, RequestScope
from nakadipy.service.stop import Stopped

T = TypeVar("T")

TICK_SECS = 1.0
STRAGGLER_SECS = 0.4
"""How long a thread that was told to end is waited for, before it is left behind."""


class Ticker(Protocol):
    """Work that a loop's thread must do from time to time, also while it waits."""

    @property
    def tick_at(self) -> float:
        """When `tick` is due, by `time.monotonic`. Only the loop's own thread changes it."""

    def tick(self) -> None: ...


class Waiter:
    """Does the waiting for one loop, and gives that loop's `Ticker` its ticks meanwhile.

    A call that blocks is made on a thread beside the loop. A stop interrupts its requests, and if
    it is stuck in something else, such as the user's token provider, leaves it behind.
    """

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._stop = context.stop
        self._wake = threading.Event()
        self._stop.listen(self._wake.set)
        self._ticker: Ticker | None = None
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Event()
        self._idle.set()
        self._thread = threading.Thread(target=self._make_calls, name="nakadipy-io", daemon=True)

    def start(self, ticker: Ticker | None = None) -> None:
        self._ticker = ticker
        self._thread.start()

    def sleep(self, seconds: float) -> None:
        self._wait(lambda: False, until=time.monotonic() + seconds)

    def call(
        self,
        function: Callable[[], T],
        name: str | None = None,
        *,
        grace_secs: float = 0,
        discard: Callable[[T], None] | None = None,
    ) -> T:
        """Wait for `function`, which runs in a `RequestScope` with this `name` and `grace_secs`.

        If the wait is given up, `discard` gets the result that comes too late.
        """
        if self._stop.has_waited(grace_secs):
            raise Stopped
        outcome: futures.Future[T] = futures.Future()
        scope = RequestScope(self._context, name, grace_secs=grace_secs)
        self._idle.clear()
        self._calls.put(functools.partial(self._make, function, scope, outcome))
        try:
            self._wait(outcome.done, grace_secs=grace_secs)
        except BaseException:
            if discard is not None:
                outcome.add_done_callback(lambda late: late.exception() or discard(late.result()))
            raise
        if (error := outcome.exception()) is not None:
            raise error  # `result()` returns None for one that is falsy, by its `__len__` say
        return outcome.result()

    def relay(self, items: Iterator[T], is_urgent: Callable[[], bool]) -> Iterator[T]:
        """`items`, with ticks while the next is awaited, except for as long as it `is_urgent`."""
        if self._ticker is None:  # then no second thread is needed: a stop interrupts the stream
            return items
        read = functools.partial(next, items, None)
        return iter(lambda: read() if is_urgent() else self.call(read), None)

    def tick_if_due(self) -> bool:
        ticker = self._ticker
        if ticker is None or time.monotonic() < ticker.tick_at or self._stop.requested:
            return False
        ticker.tick()
        return True

    def await_stragglers(self) -> None:
        """Give a call whose wait was given up a moment to return."""
        self._idle.wait(STRAGGLER_SECS)

    def close(self) -> None:
        self._stop.forget(self._wake.set)
        if self._thread.is_alive():
            self._calls.put(None)
            self._thread.join(STRAGGLER_SECS)

    def _wait(
        self, done: Callable[[], bool], until: float = math.inf, grace_secs: float = 0
    ) -> None:
        while True:
            self._wake.clear()
            if self._stop.has_waited(grace_secs):
                raise Stopped
            if self.tick_if_due() and self._stop.requested:
                continue
            now = time.monotonic()
            if done() or now >= until:
                return
            tick_at = math.inf if self._ticker is None else self._ticker.tick_at
            wake_at = now + POLL_SECS if self._stop.requested else min(until, tick_at)
            self._wake.wait(min(max(0, wake_at - now), threading.TIMEOUT_MAX))

    def _make(
        self, function: Callable[[], T], scope: RequestScope, outcome: futures.Future[T]
    ) -> None:
        try:
            with scope:
                result = function()
        except BaseException as error:
            self._idle.set()
            outcome.set_exception(error)
        else:
            self._idle.set()
            outcome.set_result(result)
        self._wake.set()

    def _make_calls(self) -> None:
        for call in iter(self._calls.get, None):
            call()
