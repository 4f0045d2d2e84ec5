"""Waits that a stop ends, and that ticks go on through."""

import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import TypeVar

T = TypeVar("T")

TICK_SECS = 1.0
STRAGGLER_SECS = 0.4


class Stopped(Exception):  # noqa: N818
    """Unwinds the session loop after a stop was asked for. It is not an error."""


class StopToken:
    def __init__(self) -> None:
        self.requested_at = math.inf
        self.requested = False
        self._event = threading.Event()
        self._listeners: list[Callable[[], None]] = []

    def listen(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def request(self) -> None:
        self.requested_at = min(self.requested_at, time.monotonic())
        self.requested = True
        self._event.set()
        for listener in self._listeners:
            listener()

    def wait(self, seconds: float) -> bool:
        """Sleep, and return early with `True` if a stop is asked for."""
        return self._event.wait(seconds)


class Waiter:
    """Does the session loop's waiting. Calls that block are made on a thread beside the loop."""

    def __init__(self, stop: StopToken) -> None:
        self._stop = stop
        self._wake = threading.Event()
        stop.listen(self._wake.set)
        self._tick: Callable[[], None] | None = None
        self._next_tick = math.inf
        self._errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Event()
        self._idle.set()
        # A daemon, because nothing can interrupt a name look-up or the user's token provider.
        self._thread = threading.Thread(target=self._run_errands, name="nakadipy-io", daemon=True)

    def start(self, tick: Callable[[], None] | None) -> None:
        if tick is not None:
            self._tick = tick
            self._next_tick = time.monotonic() + TICK_SECS
        self._thread.start()

    def sleep(self, seconds: float) -> None:
        self._wait(lambda: False, until=time.monotonic() + seconds)

    def call(self, function: Callable[[], T], discard: Callable[[T], None] | None = None) -> T:
        """Wait for `function`. If the wait is given up, `discard` gets the late result."""
        if self._stop.requested:
            raise Stopped
        outcome: futures.Future[T] = futures.Future()
        self._idle.clear()
        self._errands.put(functools.partial(self._settle, outcome, function))
        try:
            self._wait(outcome.done)
        except BaseException:
            if discard is not None:
                outcome.add_done_callback(lambda late: late.exception() or discard(late.result()))
            raise
        return outcome.result()

    def relay(self, items: Iterator[T], in_a_hurry: Callable[[], bool]) -> Iterator[T]:
        """Without ticks to deliver, reading needs no second thread: a stop interrupts it."""
        if self._tick is None:
            return items
        read = functools.partial(next, items, None)
        return iter(lambda: read() if in_a_hurry() else self.call(read), None)

    def tick_if_due(self) -> bool:
        if self._tick is None or time.monotonic() < self._next_tick or self._stop.requested:
            return False
        self._tick()
        self._next_tick = time.monotonic() + TICK_SECS
        return True

    def await_stragglers(self) -> None:
        """Give a call whose wait was given up a moment to return."""
        self._idle.wait(STRAGGLER_SECS)

    def close(self) -> None:
        if self._thread.is_alive():
            self._errands.put(None)
            self._thread.join(STRAGGLER_SECS)

    def _wait(self, done: Callable[[], bool], until: float = math.inf) -> None:
        while True:
            self._wake.clear()
            if self._stop.requested:
                raise Stopped
            if self.tick_if_due():
                continue
            now = time.monotonic()
            if done() or now >= until:
                return
            self._wake.wait(min(min(until, self._next_tick) - now, threading.TIMEOUT_MAX))

    def _settle(self, outcome: futures.Future[T], function: Callable[[], T]) -> None:
        try:
            result = function()
        except BaseException as error:
            self._idle.set()
            outcome.set_exception(error)
        else:
            self._idle.set()
            outcome.set_result(result)
        self._wake.set()

    def _run_errands(self) -> None:
        for errand in iter(self._errands.get, None):
            errand()
