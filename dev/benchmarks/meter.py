"""Measures a span from the middle of a run, so without its start-up and its tail."""

import math
import resource
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_TIMEOUT_SECS = 120


@dataclass(frozen=True)
class Sample:
    """The events, time, CPU and memory of one measured span."""

    events: int
    seconds: float
    cpu_secs: float
    """Of the whole process, over all its threads."""
    peak_mb: float
    p99_ms: float = math.nan
    thread_cpu_secs: float = math.nan
    """Of the thread that processes the events."""

    @property
    def rate(self) -> float:
        return self.events / self.seconds

    @property
    def cpu_us(self) -> float:
        return self.cpu_secs / self.events * 1e6

    @property
    def thread_cpu_us(self) -> float:
        return self.thread_cpu_secs / self.events * 1e6


class Meter:
    """Takes samples of a contender, which adds to `events` on its own threads until `finished`."""

    def __init__(self) -> None:
        self.events = 0
        self.finished = threading.Event()
        self.delays_ns: list[int] = []

    def sample(self, warm_up_secs: float, seconds: float, events: int = 1) -> Sample:
        """Goes on for `seconds`, and then until there have been `events`."""
        self._await(lambda: self.events >= min(events, 1))
        time.sleep(warm_up_secs)
        self.delays_ns.clear()
        first, began, cpu = self.events, time.monotonic(), time.process_time()
        time.sleep(seconds)
        self._await(lambda: self.events - first >= events)
        counted = self.events - first, time.monotonic() - began, time.process_time() - cpu
        delays = sorted(self.delays_ns)
        p99_ms = delays[len(delays) * 99 // 100] / 1e6 if delays else math.nan
        return Sample(*counted, peak_mb(), p99_ms)

    def _await(self, condition: Callable[[], bool]) -> None:
        seen, since = self.events, time.monotonic()
        while not condition():
            if self.finished.wait(0.05):
                raise RuntimeError("the contender ended early")
            if self.events != seen:
                seen, since = self.events, time.monotonic()
            elif time.monotonic() > since + _TIMEOUT_SECS:
                raise TimeoutError(f"no event for {_TIMEOUT_SECS} s")


def peak_mb() -> float:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, getrusage would report the parent's peak if that is higher.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
