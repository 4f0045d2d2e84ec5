"""Event handlers that note their calls, for the events {"n": number} of `Orders`."""

import asyncio
import threading
import time
from collections import defaultdict

from nakadipy import EventHandler
from tests.helpers.waiting import wait_until


class Noting(EventHandler):
    """`act` gets each event's number and info, and may raise. Numbers are unique in a test."""

    def __init__(self, act=lambda n, info: None, seconds=0):
        self.act = act
        self.seconds = seconds
        self.calls = []
        self.done = []
        self.most_at_once = 0
        self.overlaps = []
        self.threads = set()
        self._running = []
        self._lock = threading.Lock()

    def handle(self, event, info):
        lane = self.begin(event, info)
        try:
            time.sleep(self.seconds)
            self.act(event["n"], info)
            self.done.append(event["n"])
        finally:
            self._running.remove(lane)

    def begin(self, event, info):
        lane = (info.partition, self.key(event))
        with self._lock:
            if lane in self._running:
                self.overlaps.append(lane)
            self._running.append(lane)
            self.most_at_once = max(self.most_at_once, len(self._running))
            self.calls.append(event["n"])
            self.threads.add(threading.get_ident())
        return lane

    def wait_for(self, events):
        wait_until(lambda: len(self.done) >= events, progress=self.done.__len__)

    def assert_each_once_and_in_order(self, *numbers_by_partition):
        assert self.overlaps == []
        assert sorted(self.done) == sorted(n for numbers in numbers_by_partition for n in numbers)
        for numbers in map(set, numbers_by_partition):
            by_key = defaultdict(list)
            for n in filter(numbers.__contains__, self.done):
                by_key[self.key({"n": n})].append(n)
            assert all(done == sorted(done) for done in by_key.values())


class Keyed(Noting):
    keys = 10

    def key(self, event):
        return event["n"] % self.keys


class AsyncKeyed(Keyed):
    async def handle(self, event, info):
        lane = self.begin(event, info)
        try:
            await asyncio.sleep(self.seconds)
            self.act(event["n"], info)
            self.done.append(event["n"])
        finally:
            self._running.remove(lane)


def raising(error, when):
    """An `act` that raises for the numbers of which `when` holds."""

    def act(n, info):
        if when(n):
            raise error

    return act
