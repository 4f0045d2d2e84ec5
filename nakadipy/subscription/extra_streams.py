"""Runs a client's extra streams, each on a thread of its own."""

import math
import threading
import time
from contextlib import closing, suppress

from nakadipy.errors import ConflictError, NakadiError
from nakadipy.service.stop import Stopped
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.context import ClientContext, running_for
from nakadipy.subscription.dispatcher import Dispatcher
from nakadipy.subscription.opening import open_stream
from nakadipy.subscription.plan import StreamPlan
from nakadipy.subscription.slot import StreamSlot
from nakadipy.subscription.state import NextStep

_PAUSE_AFTER_TROUBLE_SECS = 5.0
# A main stream whose last commit hangs must not use up the others' time to send theirs.
_MAIN_HEAD_START_SECS = 1.0


class ExtraStreams:
    """The streams that a client has beside its main one.

    Each is tried once and not replaced, since the main stream reads its partition in its absence.
    For the same reason, an error in opening one is left for the main stream to meet and to judge.

    At a stop they end in the steps in which the main stream does: `stop_reading` first, and then,
    once the dispatcher has closed, `begin_closing` and `join`.
    """

    def __init__(self, context: ClientContext, dispatcher: Dispatcher) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._lock = threading.Lock()
        self._threads: dict[threading.Thread, threading.Event] = {}
        self._not_before = -math.inf
        self.is_opening = self._is_stopping = False
        self._may_close = threading.Event()
        self._main_has_closed = threading.Event()

    @property
    def may_open(self) -> bool:
        return time.monotonic() >= self._not_before

    def open(self, plan: StreamPlan) -> None:
        """Start a stream, and return without waiting for Nakadi."""
        has_stopped_reading = threading.Event()
        thread = threading.Thread(
            target=self._run, args=(plan, has_stopped_reading), name="nakadipy-stream", daemon=True
        )
        with self._lock:
            if not self._is_stopping:
                self.is_opening = True
                thread.start()
                alive = {each: event for each, event in self._threads.items() if each.is_alive()}
                self._threads = alive | {thread: has_stopped_reading}

    def stop_reading(self) -> None:
        """After a stop, wait until no extra stream will call the dispatcher again."""
        with self._lock:
            self._is_stopping = True
        for has_stopped_reading in self._threads.values():
            has_stopped_reading.wait()

    def begin_closing(self) -> None:
        """Have every stream send its last commit and hang up, just after the main stream does."""
        self._may_close.set()

    def join(self) -> None:
        """Wait for every stream to end. Call it once the main stream has been left."""
        self._main_has_closed.set()
        for thread in self._threads:
            thread.join()

    def _run(self, plan: StreamPlan, has_stopped_reading: threading.Event) -> None:
        context = self._context
        running_for.set(context)
        waiter = Waiter(context)
        slot = StreamSlot(context, self._dispatcher, waiter)
        with closing(waiter):
            with context.failing_on_error(), suppress(Stopped):
                waiter.start()
                self._read(plan, slot, waiter)
            if context.failure is not None:
                with context.failing_on_error():
                    slot.abort()
            has_stopped_reading.set()
            if slot.is_filled:
                self._may_close.wait()
                self._main_has_closed.wait(_MAIN_HEAD_START_SECS)
                with context.failing_on_error():
                    slot.vacate()

    def _read(self, plan: StreamPlan, slot: StreamSlot, waiter: Waiter) -> None:
        context = self._context
        try:
            slot.fill(open_stream(context, waiter, plan), plan)
        except NakadiError as error:
            self._not_before = time.monotonic() + _PAUSE_AFTER_TROUBLE_SECS
            if not isinstance(error, ConflictError):
                context.warn("an extra stream could not be opened", error=str(error))
            return
        finally:
            self.is_opening = False
        if slot.read().next_step() is NextStep.BACK_OFF:
            self._not_before = time.monotonic() + _PAUSE_AFTER_TROUBLE_SECS
