"""The life that clients, bridges and stream applications share: one run, on a thread of its own."""

import os
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from nakadipy.monitoring.health import Health, State
from nakadipy.monitoring.metrics import AnyMetrics
from nakadipy.monitoring.tracebacks import traceback_field
from nakadipy.service.abandonable import AbandonableCall
from nakadipy.service.calls import Call
from nakadipy.service.context import Activity, ServiceContext
from nakadipy.service.health import health_of
from nakadipy.service.logs import get_logger
from nakadipy.service.signals import next_item, stop_on_signals
from nakadipy.service.watchdog import Watchdog
from nakadipy.settings.monitoring import MonitoringSettings

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class Service(ABC):
    """Something that runs once, until it is stopped or fails: a client, bridge or application.

    A subclass does its work in `_serve`, and reports on it through its `ServiceContext`.

    Attributes:
        settings: The settings that it runs with.
        name: The value of the `client` label of its metrics.
    """

    settings: MonitoringSettings
    _noun: str
    """What its log lines and errors call it."""

    def __init__(
        self,
        context: ServiceContext,
        thread_name: str,
        registry: "CollectorRegistry | None",
        name: str | None,
    ) -> None:
        self.name = name
        self._context = context
        self._registry = registry
        self._exported = ExitStack()
        self._stop_was_called = False
        self._process_id: int | None = None
        self._thread = threading.Thread(target=self._work, name=thread_name, daemon=False)
        self._ended: futures.Future[None] = futures.Future()
        self._ended.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._error: BaseException | None = None

    def run(self) -> None:
        """Start, and block until a stop or a failure ends the work.

        In the main thread, SIGTERM and SIGINT ask for a stop, and a second signal exits at once.

        Raises:
            NakadiError: The failure that ended the work.
        """
        run_all(self)

    def start(self) -> None:
        """Start the work on another thread, and return at once.

        Raises:
            SettingsError: A setting cannot be used, such as a metrics port that is taken.
            RuntimeError: It has been started before.
        """
        if self._thread.ident is not None:
            raise RuntimeError(f"a {type(self).__name__} runs only once; create a new one")
        self._prepare()
        self._process_id = os.getpid()
        self._thread.start()

    def stop(self) -> None:
        """Ask for a stop, from any thread, and return at once. Finished work is committed first.

        In a process that was forked after the start, it does nothing.
        """
        if self._is_forked_copy:  # its sockets are the parent's, and its locks may never be free
            return
        self._stop_was_called = True
        self._context.stop.request()
        if self._error is not None:
            self._exported.close()

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the work to end.

        Args:
            timeout: The most seconds to wait. By default there is no limit.

        Returns:
            True if it has ended, and False if it still runs.

        Raises:
            NakadiError: The failure that ended the work.
            RuntimeError: It has not been started in this process, or would wait for itself.
        """
        self._check_may_wait()
        if not self._wait(timeout):
            return False
        if self._error is not None:
            raise self._error
        return True

    @property
    def is_running(self) -> bool:
        """Whether it has been started in this process, and has not ended."""
        return self._process_id == os.getpid() and not self._ended.done()

    @abstractmethod
    def metrics(self) -> AnyMetrics:
        """A snapshot of its counters."""

    def health(self) -> Health:
        """Whether it is live and ready, and what it is doing. This never waits for the work."""
        if self._is_forked_copy:
            return Health(False, False, False, State.FAILED, self._fork_advice)
        was_stopped_unstarted = self._stop_was_called and self._process_id is None
        return health_of(
            self._context,
            has_ended=self._ended.done() or was_stopped_unstarted,
            failure=self._failure(),
            hindrance=self._hindrance(),
            max_call_secs=self.settings.max_handler_secs,
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._is_forked_copy:
            return
        self.stop()
        try:
            self.join()
        except Exception:
            if error_type is None:  # else it would hide the block's own error, and it is logged
                raise

    @abstractmethod
    def _serve(self) -> None:
        """Do the work. Returns after a stop, and raises whatever else ends it."""

    def _prepare(self) -> None:
        """Runs on the thread that calls `start`, so that the caller gets its errors."""
        if self._exports_metrics:
            # The Prometheus library is slow to load.
            from nakadipy.monitoring.exporting import show

            host, port = self.settings.metrics_host, self.settings.metrics_port
            self._exported = show(self, (host, port) if port else None, self._registry)

    def _failure(self) -> BaseException | None:
        return self._context.failure if self._error is None else self._error

    def _hindrance(self) -> Activity | None:
        """What keeps the service from consuming, beyond what its context tells."""
        return None

    def _inspect(self) -> None:  # noqa: B027
        """Called about every second by the watchdog, to log what holds the service up."""

    def _warn_of_slow_call(self, call: Call, seconds: float) -> None:
        self._context.log.warning(f"{call.name} has not returned", seconds=round(seconds, 1))

    def _report_end(self, error: BaseException | None) -> None:
        if error is None:
            self._context.log.info(f"{self._noun} stopped")
        else:
            self._context.log.error(f"{self._noun} failed", **failure_fields(error))

    @property
    def _exports_metrics(self) -> bool:
        return bool(self.settings.metrics_port) or self._registry is not None

    @property
    def _is_forked_copy(self) -> bool:
        """A fork copies this object into the child, but none of the threads that do its work."""
        return self._process_id not in (None, os.getpid())

    @property
    def _fork_advice(self) -> str:
        return (
            f"the {self._noun} was started in process {self._process_id}, and does not run in "
            "this forked one; create and start it after the fork"
        )

    def _check_may_wait(self) -> None:
        if self._thread.ident is None:
            raise RuntimeError(f"the {self._noun} has not been started")
        if self._is_forked_copy:
            raise RuntimeError(self._fork_advice)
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
            with Watchdog(self._context, self._warn_of_slow_call, self._inspect):
                self._serve()
            self._error = self._context.failure
        except BaseException as error:
            self._error = error
        try:
            # A failure stays on the metrics port until `stop`, so that the probes get to see it.
            if self._error is None or self._stop_was_called:
                self._exported.close()
            self._report_end(self._error)
        finally:
            self._ended.set_result(None)


def run_all(*services: Service) -> None:
    """Run several clients, bridges or stream applications, and block until all have ended.

    In the main thread, SIGTERM and SIGINT stop them all, and a second signal exits at once. The
    failure of one stops the others too.

    Args:
        services: What to run. None of them may have been started.

    Raises:
        NakadiError: The failure that ended one of them.

    Example:
        from nakadipy import AfterBatchAction, NakadiClient, Settings, run_all

        def show(events, info):
            print(info.cursor.event_type, len(events))
            return AfterBatchAction.CONTINUE

        def client_of(event_type):
            settings = Settings(owning_application="shop", event_types=(event_type,))
            return NakadiClient(show, settings=settings)

        run_all(client_of("orders"), client_of("payments"))
    """
    # A signal handler may interrupt code that holds a lock, but this queue is re-entrant.
    news: queue.SimpleQueue[Service | str] = queue.SimpleQueue()
    with stop_on_signals(news.put), ExitStack() as running:
        for service in services:
            when_ended(running.enter_context(service), news.put)
        running.callback(stop_all, services)  # at once, so that their last batches overlap
        for _ in services:
            item = next_item(news)
            if isinstance(item, str):
                _announce_stop(item)
                break
            item.join()


def _announce_stop(signal_name: str) -> None:
    """The line comes before the stop, unless the log blocks: that must not keep the stop back."""
    message = "stopping after the running batch; a second signal exits at once"
    AbandonableCall(lambda: get_logger().info(message, signal=signal_name)).thread.join(1)


def when_ended(service: Service, listener: Callable[[Service], object]) -> None:
    """Have `listener` called with the service once that has ended."""
    service._ended.add_done_callback(lambda _: listener(service))


def stop_all(services: Sequence[Service]) -> None:
    """Ask each service to stop, without waiting for any."""
    for service in services:
        service.stop()


def failure_fields(error: BaseException, traced: BaseException | None = None) -> dict[str, str]:
    """The fields of the log line about a failure. The traceback is that of `traced`, if given."""
    return {"error": str(error), "kind": type(error).__name__, **traceback_field(traced or error)}
