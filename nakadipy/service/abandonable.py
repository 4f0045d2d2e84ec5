"""For the calls from which librdkafka may never return, if the broker goes at the wrong moment."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_STEP_SECS = 1.0


class AbandonableCall(Generic[T]):
    """Makes the call on a thread of its own, which can be left behind."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._results: list[T] = []
        self._errors: list[Exception] = []
        self.thread = threading.Thread(
            target=self._make, args=(call,), name="kafka-call", daemon=True
        )
        self.thread.start()

    def result(self, on_wait: Callable[[], None]) -> T:
        """`on_wait` is called each second, and may raise to end the wait."""
        self.thread.join(_STEP_SECS)
        while self.thread.is_alive():
            on_wait()
            self.thread.join(_STEP_SECS)
        if self._errors:
            raise self._errors.pop()  # not kept: a cycle would keep the client's threads alive
        return self._results[0]

    def _make(self, call: Callable[[], T]) -> None:
        try:
            self._results.append(call())
        except Exception as error:
            self._errors.append(error)
