"""For calls that nothing can interrupt, such as a name look-up, and that may never return."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class AbandonableCall(Generic[T]):
    """Makes one call on a daemon thread of its own, which its caller can leave behind."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._results: list[T] = []
        self._errors: list[Exception] = []
        self.thread = threading.Thread(
            target=self._make, args=(call,), name="abandonable-call", daemon=True
        )
        self.thread.start()

    def result(self, on_wait: Callable[[], object], every_secs: float = 1.0) -> T:
        """Wait for the call. `on_wait` is called meanwhile, and may raise to end the wait."""
        self.thread.join(every_secs)
        while self.thread.is_alive():
            on_wait()
            self.thread.join(every_secs)
        if self._errors:
            raise self._errors.pop()  # not kept: a cycle would keep a Kafka client's threads alive
        return self._results[0]

    def _make(self, call: Callable[[], T]) -> None:
        try:
            self._results.append(call())
        except Exception as error:
            self._errors.append(error)
