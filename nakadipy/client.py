"""The client: puts settings, connector and worker together, and starts and stops them."""

import asyncio
import functools
import math
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID

import structlog

from nakadipy.connector import HttpConnector, NakadiConnector
from nakadipy.dead_letters.choosing import SinkLike, choose_sink, try_sink
from nakadipy.errors import SettingsError
from nakadipy.health import Health
from nakadipy.metrics import Metrics
from nakadipy.model import SubscriptionId
from nakadipy.settings import SettingsGroup
from nakadipy.settings.base import merged_values
from nakadipy.settings.groups import ClientSettings, HttpClientSettings
from nakadipy.signals import next_item, stop_on_signals
from nakadipy.tokens import TokenProvider
from nakadipy.tracebacks import traceback_field
from nakadipy.worker.catch_up import CatchUp
from nakadipy.worker.concurrent import ConcurrentWorker
from nakadipy.worker.context import Context, running_for
from nakadipy.worker.event_loop import EventLoop, LoopClosed
from nakadipy.worker.handler import HandlerLike, handler_source
from nakadipy.worker.lag import LagPoller
from nakadipy.worker.loop import SessionLoop
from nakadipy.worker.runner import Runner
from nakadipy.worker.sequential import SequentialWorker
from nakadipy.worker.setting_aside import SetAside
from nakadipy.worker.status import health_of

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class NakadiClient:
    """Consumes one subscription with one handler. Creating it does not connect; it runs once.

    `settings` is one group or several; what they do not cover comes from the environment.
    `handler_factory`, or a class in place of `handler`, is called once on each handler thread.
    `event_class` is what a plain function's events are decoded as.
    `dead_letter_sink` gets the dead letters, in place of a file or an event type.
    `registry` is a Prometheus registry to show the metrics in, with `name` as their `client` label.
    """

    def __init__(
        self,
        handler: HandlerLike | type[Any] | None = None,
        *,
        settings: SettingsGroup | Sequence[SettingsGroup] = (),
        connector: NakadiConnector | None = None,
        token_provider: TokenProvider | None = None,
        subscription_id: str | UUID | None = None,
        handler_factory: Callable[[], HandlerLike] | None = None,
        event_class: Any = None,
        dead_letter_sink: SinkLike | None = None,
        registry: "CollectorRegistry | None" = None,
        name: str | None = None,
    ) -> None:
        source = handler_source(handler, handler_factory, event_class)
        self._own_connector: HttpConnector | None = None
        values = _setting_values(settings, connector, subscription_id)
        self.settings: ClientSettings
        if connector is None:
            self.settings = everything = HttpClientSettings(**values)
            connector = self._own_connector = HttpConnector(everything, token_provider)
        else:
            _check_connector(connector, token_provider)
            known = ClientSettings.model_fields.keys() & values.keys()
            self.settings = ClientSettings(**{name: values[name] for name in known})
        self.connector = connector
        self._context = context = Context(
            self.settings, connector, structlog.get_logger("nakadipy")
        )
        self._event_loop = EventLoop()
        self._sink = choose_sink(self.settings, dead_letter_sink, connector, self._event_loop.run)
        if dead_letter_sink is not None and self._sink is None:
            raise SettingsError(
                ["a dead_letter_sink is used only with NAKADION_ON_ERROR=dead_letter"]
            )
        set_aside = SetAside(context, self._sink)
        runner = Runner(context, source, self._event_loop, set_aside, CatchUp(context))
        worker = ConcurrentWorker if self.settings.use_concurrent_worker else SequentialWorker
        self._loop = SessionLoop(context, worker(runner))
        self._lag = LagPoller(context, lambda: self._loop.session)
        self.name = name
        self._registry = registry
        self._on_show = ExitStack()
        self._stop_asked = False
        self._thread = threading.Thread(target=self._consume, name="nakadipy-worker", daemon=False)
        self._ended: futures.Future[None] = futures.Future()
        self._ended.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._error: BaseException | None = None

    @classmethod
    def from_env(
        cls,
        handler: HandlerLike | type[Any],
        token_provider: TokenProvider | None = None,
        subscription_id: str | UUID | None = None,
    ) -> Self:
        return cls(handler, token_provider=token_provider, subscription_id=subscription_id)

    def run(self) -> None:
        """Consume until stopped. In the main thread, SIGTERM and SIGINT ask for that stop."""
        run_all(self)

    def start(self) -> None:
        """Consume on another thread."""
        if self._thread.ident is not None:
            raise RuntimeError("a NakadiClient runs only once; create a new one")
        port = self.settings.metrics_port
        if port or self._registry is not None:
            from nakadipy.monitoring.outlets import show  # the Prometheus library is slow to load

            address = (self.settings.metrics_host, port) if port else None
            self._on_show = show(self, address, self._registry)
            self._lag.want(math.inf)
        self._thread.start()

    def stop(self) -> None:
        """Ask for a stop, from any thread. Running batches are finished and committed first."""
        self._stop_asked = True
        self._context.stop.request()
        if self._error is not None:
            self._on_show.close()

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the end, and raise what caused it, if anything. False means it still runs."""
        self._check_may_wait()
        if self.is_running and timeout != 0 and self._event_loop.is_borrowed_from_this_thread():
            raise RuntimeError("join() would block the handler's event loop; await join_async()")
        # Not Thread.join alone: before Python 3.13, Ctrl-C in it marks the thread as finished.
        try:
            self._ended.result(timeout)
        except TimeoutError:
            return False
        self._thread.join()
        if self._error is not None:
            raise self._error
        return True

    async def run_async(self) -> None:
        """Consume until stopped or cancelled. An async handler runs on the caller's loop."""
        async with self:
            await self.join_async()

    async def join_async(self, timeout: float | None = None) -> bool:
        """`join()` without blocking the event loop."""
        self._check_may_wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._ended), timeout)
        return self.join(0)

    @property
    def is_running(self) -> bool:
        return self._thread.ident is not None and not self._ended.done()

    @property
    def subscription_id(self) -> SubscriptionId | None:
        """None while a subscription that is to be found or created is not known yet."""
        given = self.settings.subscription_id
        return SubscriptionId(str(given)) if given else self._loop.opener.subscription_id

    def metrics(self) -> Metrics:
        """A snapshot. The first call starts the polling that gives later ones their `lag`."""
        if self.is_running:
            self._lag.want()
        # The totals first, so that an event committed meanwhile cannot be counted as held too.
        totals = replace(self._context.tally.snapshot(), lag=self._lag.latest())
        if (session := self._loop.session) is None:
            return totals
        ledger = session.ledger
        return replace(
            totals,
            uncommitted_events=ledger.uncommitted,
            held_events=ledger.held,
            uncommitted_age_secs=session.uncommitted_age(),
        )

    def health(self) -> Health:
        failure = self._error or self._context.failure
        if failure is None and self._event_loop.has_died:
            failure = LoopClosed()
        return health_of(
            self._context, self._loop.session, ended=self._ended.done(), failure=failure
        )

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

    async def __aenter__(self) -> Self:
        if self._thread.ident is None:
            self._event_loop.borrowed = asyncio.get_running_loop()
        return self.__enter__()

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop()
        await asyncio.wrap_future(self._ended)
        self.__exit__(error_type)

    def _check_may_wait(self) -> None:
        if self._thread.ident is None:
            raise RuntimeError("the client has not been started")
        if running_for.get() is self._context and self.is_running:
            raise RuntimeError("a handler cannot wait for its own client; stop() is enough")

    def _consume(self) -> None:
        running_for.set(self._context)
        try:
            with ExitStack() as cleanup:
                cleanup.callback(self._event_loop.close)
                cleanup.callback(self._loop.close)
                cleanup.callback(self._lag.close)
                if self._own_connector is not None:
                    cleanup.callback(self._own_connector.close)
                try_sink(self._sink, self._context.log)
                self._loop.run()
        except BaseException as error:
            self._error = error
            self._context.log.error(
                "client failed",
                error=str(error),
                kind=type(error).__name__,
                **traceback_field(error),
            )
        else:
            committed = self._context.tally.snapshot().committed_events
            self._context.log.info("client stopped", committed_events=committed)
        finally:
            if self._error is None or self._stop_asked:  # else probes should get to see the failure
                self._on_show.close()
            self._ended.set_result(None)


def run_all(*clients: NakadiClient) -> None:
    """`run()` for several subscriptions. A signal, or the failure of one, stops them all."""
    # A signal handler may interrupt code that holds a lock, but this queue is re-entrant.
    news: queue.SimpleQueue[NakadiClient | str] = queue.SimpleQueue()
    with stop_on_signals(news.put), ExitStack() as running:
        for client in clients:
            running.enter_context(client)
            client._ended.add_done_callback(functools.partial(_report_end, news, client))
        running.callback(_stop_all, clients)  # at once, so that their last batches overlap
        for _ in clients:
            item = next_item(news)
            if isinstance(item, str):
                structlog.get_logger("nakadipy").info(
                    "stopping after the running batch; a second signal exits at once", signal=item
                )
                break
            item.join()


def _report_end(
    news: queue.SimpleQueue[NakadiClient | str], client: NakadiClient, _ended: object
) -> None:
    news.put(client)


def _stop_all(clients: Sequence[NakadiClient]) -> None:
    for client in clients:
        client.stop()


def _setting_values(
    settings: SettingsGroup | Sequence[SettingsGroup] | None,
    connector: object,
    subscription_id: str | UUID | None,
) -> dict[str, Any]:
    groups = [settings] if isinstance(settings, SettingsGroup) else list(settings or ())
    if not all(isinstance(group, SettingsGroup) for group in groups):
        raise SettingsError(["settings must be Settings(...), or a list of settings groups"])
    if isinstance(connector, HttpConnector):
        groups.insert(0, connector.settings)
    values = merged_values(groups)
    if subscription_id is not None:
        values |= {"subscription_id": subscription_id, "event_types": ()}
    return values


def _check_connector(connector: object, token_provider: object) -> None:
    if not isinstance(connector, NakadiConnector):
        raise SettingsError(["a connector needs the methods read, checkpoint and stream_info"])
    if token_provider is not None:
        raise SettingsError(["give the token_provider to your connector, not to the client"])
