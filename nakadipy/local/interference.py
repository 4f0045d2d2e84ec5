"""The failures and delays that `Faults` has set, and how they are applied to requests."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from itertools import compress
from typing import Generic, TypeVar

from nakadipy.local.problems import ProblemError

T = TypeVar("T")

_DETAIL = "A fault was injected into the embedded Nakadi"


@dataclass(frozen=True)
class CommitFailure:
    """How a commit is to fail: with which status, and whether it takes effect all the same."""

    status: int
    stored: bool


@dataclass(frozen=True)
class PublishFailure:
    """How a published batch is to fail. The fields are the arguments of `fail_publishes`."""

    status: int
    every: int
    stored: bool

    def hits(self, index: int) -> bool:
        return self.status != HTTPStatus.MULTI_STATUS or (index + 1) % self.every == 0


class Countdown(Generic[T]):
    """Holds a fault, and hands it to a given number of requests, or to all of them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fault: T | None = None
        self._times: int | None = None

    def set(self, fault: T | None, times: int | None = None) -> None:
        with self._lock:
            self._fault, self._times = fault, times

    def take(self) -> T | None:
        with self._lock:
            if self._times == 0:
                return None
            if self._times is not None:
                self._times -= 1
            return self._fault


class Interference:
    """The faults that are waiting for requests. The routes pass their work through this."""

    def __init__(self) -> None:
        self.connect_status = Countdown[int]()
        self.commit_failure = Countdown[CommitFailure]()
        self.commit_delay = Countdown[float]()
        self.missed_commit = Countdown[bool]()
        self.publish_failure = Countdown[PublishFailure]()
        self._lock = threading.Lock()
        self._released = threading.Event()
        self._closed = False

    def before_connect(self) -> None:
        if status := self.connect_status.take():
            raise ProblemError(status, _DETAIL)

    def around_commit(self, commit: Callable[[], T]) -> T:
        released = self._released  # read first, so that no clear() can slip between the two
        if delay := self.commit_delay.take():
            released.wait(min(delay, threading.TIMEOUT_MAX))
        failure = self.commit_failure.take()
        if failure is None:
            return commit()
        if failure.stored:
            with suppress(ProblemError):
                commit()
        raise ProblemError(failure.status, _DETAIL)

    def is_commit_missed(self) -> bool:
        return bool(self.missed_commit.take())

    def around_write(self, batch: Sequence[T], write: Callable[[Sequence[T]], None]) -> list[bool]:
        """Write the batch, or what a fault leaves of it. Return which items count as submitted."""
        failure = self.publish_failure.take()
        if failure is None:
            write(batch)
            return [True] * len(batch)
        submitted = [not failure.hits(index) for index in range(len(batch))]
        write(batch if failure.stored else list(compress(batch, submitted)))
        if failure.status != HTTPStatus.MULTI_STATUS:
            raise ProblemError(failure.status, _DETAIL)
        return submitted

    def clear(self) -> None:
        with self._lock:
            for countdown in (
                self.connect_status,
                self.commit_failure,
                self.commit_delay,
                self.missed_commit,
                self.publish_failure,
            ):
                countdown.set(None)
            self._released.set()
            if not self._closed:
                self._released = threading.Event()

    def close(self) -> None:
        """Release the delayed commits, and delay none from now on, so that the broker can close."""
        with self._lock:
            self._closed = True
            self._released.set()
