"""`threading`, `time` and `queue` for the simulation: one thread moves at a time, in seeded order.

The threads are real, but each runs only while it has the scheduler's turn, and gives that back
where it would block. The clock moves only when the test moves it.
"""

import math
import queue
import sys
import threading
from collections import deque
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from unittest import mock

CLIENT_MODULES = (
    "nakadipy.service",
    "nakadipy.subscription",
    "nakadipy.handlers",
    "nakadipy.dead_letters.policy",
    "nakadipy.connector.stream.last_lines",
)
SHARE_OF_LOCKS_PREEMPTED = 0.05


class Killed(BaseException):
    """Unwinds the threads of a process that is no more."""


class Scheduler:
    def __init__(self, clock, random):
        self.clock = clock
        self.random = random
        self.threads = []
        self.current = None
        self.process = None  # whose threads the test is starting
        self.errors = []
        self._turn_is_over = threading.Lock()
        self._turn_is_over.acquire()

    def take_over_the_client(self):
        """Has the client's modules use this scheduler, until the result is closed."""
        kinds = (Thread, Timer, Lock, Event, Condition)
        stand_ins = {
            "threading": SimpleNamespace(
                TIMEOUT_MAX=math.inf, **{kind.__name__: partial(kind, self) for kind in kinds}
            ),
            "time": SimpleNamespace(monotonic=self.clock, sleep=self.sleep, process_time=lambda: 0),
            "queue": SimpleNamespace(SimpleQueue=partial(SimpleQueue, self), Empty=queue.Empty),
            "_random": self.random,
        }
        patches = ExitStack()
        for name, module in list(sys.modules.items()):
            if name.startswith(CLIENT_MODULES):
                found = {key: stand_ins[key] for key in stand_ins.keys() & vars(module).keys()}
                patches.enter_context(mock.patch.dict(vars(module), found))
        return patches

    def run(self, *processes):
        """Lets the threads of these processes move until all of them wait."""
        for _ in range(100_000):
            ready = [each for each in self.threads if each.process in processes and each.is_ready()]
            if not ready:
                assert self.errors == []
                return
            self.current = self.random.choice(ready)
            self.current.turn.release()
            self._turn_is_over.acquire()
            self.current = None
        raise AssertionError("a thread spins")

    def block(self, condition, timeout=None):
        """Gives the turn back until the condition holds or the time is up, and says which."""
        thread = self.current
        if thread is None:
            assert condition(), "the test's own thread would block"
            return True
        until = self.clock() + (math.inf if timeout is None else timeout)
        if not thread.process.is_killed:
            thread.is_ready = lambda: (
                thread.process.is_killed or condition() or self.clock() >= until
            )
            self._turn_is_over.release()
            thread.turn.acquire()
        if thread.process.is_killed:
            raise Killed
        return bool(condition())

    def sleep(self, seconds):
        self.block(lambda: False, seconds)

    def end(self, thread):
        self.threads.remove(thread)
        self._turn_is_over.release()


class Thread:
    def __init__(self, scheduler, target, args=(), name=None, daemon=None):
        self.ident = None
        self.turn = threading.Lock()
        self.turn.acquire()
        self.is_ready = lambda: True
        self._scheduler = scheduler
        self._target = partial(target, *args)

    def start(self):
        scheduler = self._scheduler
        self.process = scheduler.current.process if scheduler.current else scheduler.process
        real = threading.Thread(target=self._run, name="nakadipy-simulated", daemon=True)
        real.start()
        self.ident = real.ident
        scheduler.threads.append(self)

    def is_alive(self):
        return self in self._scheduler.threads

    def join(self, timeout=None):
        self._scheduler.block(lambda: not self.is_alive(), timeout)

    def _run(self):
        self.turn.acquire()
        try:
            self._target()
        except BaseException as error:
            if not self.process.is_killed:
                self._scheduler.errors.append(error)
        self._scheduler.end(self)


class Timer(Thread):
    def __init__(self, scheduler, interval, function):
        self.finished = Event(scheduler)
        self.cancel = self.finished.set

        def run():
            if not self.finished.wait(interval):
                function()
            self.finished.set()

        super().__init__(scheduler, run)


class Lock:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._is_held = False

    def __enter__(self):
        scheduler = self._scheduler
        if self._is_held or scheduler.random.random() < SHARE_OF_LOCKS_PREEMPTED:
            scheduler.block(lambda: not self._is_held)
        self._is_held = True

    def __exit__(self, *_):
        self._is_held = False


class Event:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._is_set = False

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True

    def clear(self):
        self._is_set = False

    def wait(self, timeout=None):
        return self._scheduler.block(self.is_set, timeout)


class Condition:
    def __init__(self, scheduler, lock=None):
        self._scheduler = scheduler
        self._lock = lock or Lock(scheduler)
        self._waiters = []

    def __enter__(self):
        self._lock.__enter__()

    def __exit__(self, *_):
        self._lock.__exit__()

    def wait(self, timeout=None):
        self._waiters.append(notified := Event(self._scheduler))
        self._lock.__exit__()
        if not notified.wait(timeout):
            self._waiters.remove(notified)
        self._lock.__enter__()
        return notified.is_set()

    def wait_for(self, predicate, timeout=math.inf):
        until = self._scheduler.clock() + timeout
        while not predicate() and (left := until - self._scheduler.clock()) > 0:
            self.wait(left)
        return predicate()

    def notify(self):
        if self._waiters:
            self._waiters.pop(0).set()

    def notify_all(self):
        while self._waiters:
            self.notify()


class SimpleQueue:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._items = deque()
        self.put = self._items.append

    def qsize(self):
        return len(self._items)

    def get_nowait(self):
        if not self._items:
            raise queue.Empty
        return self._items.popleft()

    def get(self, timeout=None):
        if not self._scheduler.block(lambda: self._items, timeout):
            raise queue.Empty
        return self._items.popleft()
