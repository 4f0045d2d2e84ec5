"""Makes the calls of steps with `concurrency`, in order for each key.

A step has one pool, which all tasks of the instance share. Its threads and coroutines run the
user's function and nothing else. Public methods are for the processing thread, unless they say
otherwise.
"""

import asyncio
import contextvars
import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from nakadipy.kafka.timeouts import AdaptiveTimeout
from nakadipy.service.event_loop import EventLoop, LoopClosed
from nakadipy.service.stop import Stopped
from nakadipy.streams.runtime.retrying import ROUND_SECS, WhileWaiting

_MOST_CALLS_IN_LANE = 32
_MOST_CALLS_PER_SLOT = 8
_DRAIN_SECS = 1.0


@dataclass(slots=True, eq=False)
class PooledCall:
    """One record's call, with all of its attempts."""

    work: Callable[["PooledCall"], Any]
    """Makes the attempts, on a thread. If `error` is set, the first has been made."""
    first_attempt: Callable[[], Awaitable[Any]] | None
    """For an async function, which then needs a thread only if this fails."""
    lane: Hashable
    """Calls of one lane are made one after another."""
    dropped: threading.Event
    """Is set when the task is closed. The call is then not begun, or not tried again."""
    number: int = 0
    began_at: float = 0.0
    result: Any = None
    error: BaseException | None = None
    is_done: bool = False
    is_waiting: bool = False


class CallPools:
    """The pools of one instance, and the event loop of its async functions.

    Attributes:
        overlap: False in a run without Kafka, where calls are made in turn and need no pool.
        changed: Guards all pools, and is notified when a call is done.
    """

    def __init__(self, *, overlap: bool = False) -> None:
        self.overlap = overlap
        self.event_loop = EventLoop()
        self.changed = threading.Condition()
        self._pools: dict[str, CallPool] = {}
        self._reasons: dict[PooledCall, str] = {}

    def pool_of(self, step: str, concurrency: int) -> "CallPool":
        if step not in self._pools:
            self._pools[step] = CallPool(concurrency, self.changed, self.event_loop)
        return self._pools[step]

    def wait_until(self, is_over: Callable[[], bool], while_waiting: WhileWaiting | None) -> None:
        """Waits for calls, and tells `while_waiting` whenever one of them waits for a retry."""
        while True:
            with self.changed:
                if self.changed.wait_for(is_over, ROUND_SECS):
                    return
                reasons = [text for call, text in self._reasons.items() if not call.is_done]
                # A wait is told of even if it is over, but only once: the next attempt may hang.
                self._reasons = {it: text for it, text in self._reasons.items() if it.is_waiting}
            if self.event_loop.has_died:
                raise LoopClosed
            if reasons and while_waiting is not None:
                while_waiting(reasons[0])

    def wait_for_retry(self, call: PooledCall, secs: float, reason: str) -> None:
        """Sleeps on the call's own thread. Raises `Stopped` if the call is dropped."""
        with self.changed:
            self._reasons = {it: text for it, text in self._reasons.items() if not it.is_done}
            self._reasons[call], call.is_waiting = reason, True
        is_dropped = call.dropped.wait(min(secs, threading.TIMEOUT_MAX))
        call.is_waiting = False
        if is_dropped:
            raise Stopped

    def close(self) -> None:
        """Cancels async calls. A plain one that still runs is left behind."""
        for pool in self._pools.values():
            pool.close()
        self.event_loop.close()


class CallPool:
    """Runs up to `concurrency` calls at once, the oldest first.

    After a call has failed, its lane stands still until `release`. So a key's next call is not
    made before the error policy has let the application go on.
    """

    def __init__(
        self, concurrency: int, changed: threading.Condition, event_loop: EventLoop
    ) -> None:
        self._concurrency = concurrency
        self._changed = changed
        self._lanes: dict[Hashable, deque[PooledCall]] = {}
        self._event_loop = event_loop
        self._ready: list[tuple[int, PooledCall]] = []
        """A heap of the calls that are first in their lanes, and wait for a slot."""
        self._for_threads: SimpleQueue[PooledCall | None] = SimpleQueue()
        self._coroutines: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count()
        self._threads = self._busy_threads = 0
        self._calls = 0
        self._running = 0
        self._is_closed = False
        self._call_time = AdaptiveTimeout(
            least_secs=_DRAIN_SECS / _MOST_CALLS_IN_LANE, first_secs=_DRAIN_SECS
        )

    def has_room(self, lane: Hashable) -> bool:
        """Whether to take another call for this lane.

        A commit waits for all calls, and its transaction must not time out meanwhile. So no more
        are queued than can be made in about a second, by the time that the last ones took.
        """
        waiting = self._lanes.get(lane, ())
        if not waiting and self._running < self._concurrency:
            return True
        rounds = max(1, int(_DRAIN_SECS / self._call_time.secs))
        most = self._concurrency * min(rounds, _MOST_CALLS_PER_SLOT)
        return len(waiting) < rounds and self._calls < most

    def submit(self, call: PooledCall) -> None:
        with self._changed:
            call.number = next(self._numbers)
            lane = self._lanes.setdefault(call.lane, deque())
            lane.append(call)
            self._calls += 1
            if len(lane) == 1:
                heapq.heappush(self._ready, (call.number, call))
                self._begin(self._take_next())

    def release(self, call: PooledCall) -> None:
        """Lets the lane of a call that has failed go on."""
        with self._changed:
            self._leave_lane(call)
            self._begin(self._take_next())

    def release_dropped(self) -> None:
        """Frees the lanes that a closed task's failures were holding."""
        with self._changed:
            for first in [lane[0] for lane in self._lanes.values()]:
                if first.is_done and first.dropped.is_set():
                    self.release(first)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for _ in range(self._threads):
                self._for_threads.put(None)

    def _leave_lane(self, call: PooledCall) -> None:
        lane = self._lanes[call.lane]
        lane.popleft()
        self._calls -= 1
        if lane:
            heapq.heappush(self._ready, (lane[0].number, lane[0]))
        else:
            del self._lanes[call.lane]

    def _take_next(self) -> PooledCall | None:
        """Gives a free slot to the oldest call that is ready. Dropped ones are passed over."""
        while self._ready and self._running < self._concurrency:
            _, call = heapq.heappop(self._ready)
            if not call.dropped.is_set():
                self._running += 1
                call.began_at = time.monotonic()
                return call
            self._leave_lane(call)
            self._changed.notify()
        return None

    def _begin(self, call: PooledCall | None) -> None:
        if call is None:
            return
        if call.first_attempt is None:
            self._hand_to_thread(call)
        else:
            self._event_loop.call_soon(self._start_coroutine, call)

    def _end(self, call: PooledCall) -> PooledCall | None:
        """Notes that a call is done, and returns the one that gets its slot."""
        with self._changed:
            self._call_time.note(time.monotonic() - call.began_at)
            call.is_done = True
            self._running -= 1
            if call.error is None or call.dropped.is_set():
                self._leave_lane(call)
            self._changed.notify()
            return self._take_next()

    def _hand_to_thread(self, call: PooledCall) -> None:
        with self._changed:
            if self._is_closed:
                return
            self._for_threads.put(call)
            self._busy_threads += 1
            if self._busy_threads > self._threads:
                # A daemon, unlike an executor's: a call that hangs must not keep a process up.
                name = f"nakadipy-call-{self._threads}"
                threading.Thread(target=self._serve, name=name, daemon=True).start()
                self._threads += 1

    def _serve(self) -> None:
        while (call := self._for_threads.get()) is not None:
            try:
                call.result, call.error = call.work(call), None
            except BaseException as error:  # the processing thread raises it, or hands it on
                call.error = error
            with self._changed:
                self._busy_threads -= 1
                self._begin(self._end(call))

    def _start_coroutine(self, call: PooledCall) -> None:
        # An empty context, or a call would inherit the variables of the one before it.
        task = asyncio.create_task(self._attempt_on_loop(call), context=contextvars.Context())
        self._coroutines.add(task)  # the loop keeps only a weak reference
        task.add_done_callback(self._coroutines.discard)

    async def _attempt_on_loop(self, call: PooledCall) -> None:
        assert call.first_attempt is not None
        try:
            call.result = await call.first_attempt()
        except BaseException as error:  # even SystemExit, which would take the loop down
            call.error = error
            self._hand_to_thread(call)
        else:
            if (following := self._end(call)) is not None:
                self._start_coroutine(following)
