"""The life that clients, bridges and stream applications share: one run, on a thread of its own."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

import structlog

from nakadipy.monitoring.health import Health
from nakadipy.monitoring.metrics import AnyMetrics
from nakadipy.monitoring.tracebacks import traceback_field
from nakadipy.service.signals import next_item, stop_on_signals
from nakadipy.settings.monitoring import MonitoringSettings

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class Service(ABC):
    settings: MonitoringSettings
    _noun: str
    """What its log lines and errors call it."""

    def __init__(self, thread: str, registry: "CollectorRegistry | None", name: str | None) -> None:
        self.name = name
        self._registry = registry
        self._on_show = ExitStack()
        self._stop_asked = False
        self._thread = threading.Thread(target=self._work, name=thread, daemon=False)
        self._ended: futures.Future[None] = futures.Future()
        self._ended.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._error: BaseException | None = None

    def run(self) -> None:
        """Work until stopped. In the main thread, SIGTERM and SIGINT ask for that stop."""
        run_all(self)

    def start(self) -> None:
        """Work on another thread."""
        if self._thread.ident is not None:
            raise RuntimeError(f"a {type(self).__name__} runs only once; create a new one")
        self._prepare()
        self._thread.start()

    def stop(self) -> None:
        """Ask for a stop, from any thread. What has been done is committed first."""
        self._stop_asked = True
        self._interrupt()
        if self._error is not None:
            self._on_show.close()

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the end, and raise what caused it, if anything. False means it still runs."""
        self._check_may_wait()
        if not self._wait(timeout):
            return False
        if self._error is not None:
            raise self._error
        return True

    @property
    def is_running(self) -> bool:
        return self._thread.ident is not None and not self._ended.done()

    @abstractmethod
    def metrics(self) -> AnyMetrics: ...

    @abstractmethod
    def health(self) -> Health: ...

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop()
        try:
            self.join()
        except Exception:
            if error_type is None:  # else it would hide the block's own error, and it is logged
                raise

    @abstractmethod
    def _serve(self) -> None:
        """Returns after a stop, and raises whatever else ends it."""

    @abstractmethod
    def _interrupt(self) -> None: ...

    def _prepare(self) -> None:
        """On the thread that starts it, which gets to see the errors."""
        if self._is_shown:
            from nakadipy.monitoring.exporting import show  # the Prometheus library is slow to load

            host, port = self.settings.metrics_host, self.settings.metrics_port
            self._on_show = show(self, (host, port) if port else None, self._registry)

    def _report_end(self, error: BaseException | None) -> None:
        log = structlog.get_logger("nakadipy")
        if error is None:
            log.info(f"{self._noun} stopped")
        else:
            log.error(f"{self._noun} failed", **failure_fields(error))

    @property
    def _is_shown(self) -> bool:
        return bool(self.settings.metrics_port) or self._registry is not None

    def _check_may_wait(self) -> None:
        if self._thread.ident is None:
            raise RuntimeError(f"the {self._noun} has not been started")
        if threading.current_thread() is self._thread and self.is_running:
            raise RuntimeError(f"the {self._noun} cannot wait for itself; stop() is enough")

    def _wait(self, timeout: float | None) -> bool:
        # Not Thread.join alone: before Python 3.13, Ctrl-C in it marks the thread as finished.
        try:
            self._ended.result(timeout)
        except TimeoutError:
            return False
        self._thread.join()
        return True

    def _work(self) -> None:
        try:
            self._serve()
        except BaseException as error:
            self._error = error
        try:
            if self._error is None or self._stop_asked:  # else probes should get to see the failure
                self._on_show.close()
            self._report_end(self._error)
        finally:
            self._ended.set_result(None)


def run_all(*services: Service) -> None:
    """`run()` for several at once. A signal, or the failure of one, stops them all."""
    # A signal handler may interrupt code that holds a lock, but this queue is re-entrant.
    news: queue.SimpleQueue[Service | str] = queue.SimpleQueue()
    with stop_on_signals(news.put), ExitStack() as running:
        for service in services:
            when_ended(running.enter_context(service), news.put)
        running.callback(stop_all, services)  # at once, so that their last batches overlap
        for _ in services:
            item = next_item(news)
            if isinstance(item, str):
                structlog.get_logger("nakadipy").info(
                    "stopping after the running batch; a second signal exits at once", signal=item
                )
                break
            item.join()


def when_ended(service: Service, listener: Callable[[Service], object]) -> None:
    service._ended.add_done_callback(lambda _: listener(service))


def stop_all(services: Sequence[Service]) -> None:
    for service in services:
        service.stop()


def failure_fields(error: BaseException, traced: BaseException | None = None) -> dict[str, str]:
    return {"error": str(error), "kind": type(error).__name__, **traceback_field(traced or error)}
