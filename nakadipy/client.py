"""The client: puts settings, connector and worker together, and starts and stops them."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, nullcontext, suppress
from typing import TYPE_CHECKING, Any, Self, get_origin
from uuid import UUID

from nakadipy.connector import HttpConnector, NakadiConnector
from nakadipy.connector.auth.tokens import TokenProvider
from nakadipy.dead_letters.choosing import SinkLike, choose_sink
from nakadipy.dead_letters.policy import ErrorPolicy
from nakadipy.errors import SettingsError
from nakadipy.handlers.concurrent import ConcurrentWorker
from nakadipy.handlers.rate_limit import RateLimit
from nakadipy.handlers.routes import Routing
from nakadipy.handlers.runner import Runner
from nakadipy.handlers.sequential import SequentialWorker
from nakadipy.handlers.sources import HandlerLike, HandlerSource, defined_hooks, handler_source
from nakadipy.model import SubscriptionId
from nakadipy.monitoring.health import State
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.waiting import Waiter
from nakadipy.settings import SettingsGroup
from nakadipy.settings.client import ClientSettings, HttpClientSettings
from nakadipy.subscription.catch_up.watcher import CATCH_UP_SETTINGS, CatchUp
from nakadipy.subscription.context import ClientContext, running_for
from nakadipy.subscription.late_commits import LateCommits
from nakadipy.subscription.loop import SessionLoop
from nakadipy.subscription.subscriber import Subscriber, setting_values

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class NakadiClient(Subscriber):
    """Consumes one subscription: it streams batches, calls the handler and commits their cursors.

    It reconnects and retries by itself. Creating it checks the settings but does not connect, and
    it runs only once: with `run()`, with `start()` and `stop()`, or as a context manager.

    Args:
        handler: An `EventHandler`, a `Handler`, a `Router`, or a function of `(events, info)`. A
            function whose `info` is annotated with `EventInfo` gets one event at a time. A class
            that takes no arguments is instantiated once on each handler thread.
        settings: One settings group or several. What they leave out comes from the `NAKADION_*`
            variables.
        connector: What it reaches Nakadi through. By default it makes an `HttpConnector`, and
            closes that at the end.
        token_provider: Where the bearer token comes from, in place of the token settings.
        subscription_id: The subscription to read, in place of the one in the settings.
        handler_factory: Makes a handler for each handler thread, in place of `handler`.
        event_class: What the events are decoded as, if the handler does not declare that.
        dead_letter_sink: Gets the dead letters under `ON_ERROR=dead_letter`, in place of a file or
            an event type. It is a `DeadLetterSink`, or a plain or async function of the letters.
        registry: A Prometheus registry in which to show the metrics.
        name: The value of the metrics' `client` label.
        until_caught_up: Whether to end once all events that were there at the start are committed,
            by this client or by another consumer. The flush timeout is then 1 s, and
            `stop_at_stream_end` is ignored. If the handler leaves events uncommitted even in
            `on_stop`, the run fails with `HandlerError`. It needs an `HttpConnector`.

    Attributes:
        connector: The connector that it uses.

    Raises:
        SettingsError: A setting is missing or wrong, or the handler cannot be called as one.

    Example:
        from nakadipy import AfterBatchAction, NakadiClient

        def show(events, info):
            print(events)
            return AfterBatchAction.CONTINUE

        NakadiClient(show).run()  # with NAKADION_NAKADI_HOST and NAKADION_SUBSCRIPTION_ID set
    """

    _noun = "client"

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
        until_caught_up: bool = False,
    ) -> None:
        source = handler_source(handler, handler_factory, event_class)
        values = setting_values(settings, connector, subscription_id)
        if until_caught_up:
            values |= CATCH_UP_SETTINGS
        connection, event_loop = ExitStack(), EventLoop()
        if connector is None:
            self.settings = everything = HttpClientSettings.of(values)
            connector = connection.enter_context(HttpConnector(everything, token_provider))
        else:
            _check_connector(connector, token_provider)
            self.settings = ClientSettings.of(values)
        self.connector = connector
        context = ClientContext(self.settings, connector)
        sink = choose_sink(self.settings, dead_letter_sink, connector, event_loop.run)
        policy = ErrorPolicy(context, self.settings, sink, context.counters)
        rate = self.settings.max_events_per_sec
        rate_limit = None if rate is None else RateLimit(rate)
        runner = Runner(context, event_loop, policy, LateCommits(context), rate_limit)
        self._routing = routing = Routing(source, context, event_loop)
        is_concurrent = self.settings.use_concurrent_worker
        worker = (ConcurrentWorker if is_concurrent else SequentialWorker)(runner, routing)
        self._catch_up = None
        if until_caught_up:
            self._catch_up = CatchUp(context, _possible_hooks(source), self._holds_up_to_limit)
        loop = SessionLoop(context, worker, self._before_stream, handlers=worker)
        super().__init__(context, loop, sink, connection, event_loop, registry, name)

    @classmethod
    def from_env(
        cls,
        handler: HandlerLike | type[Any],
        token_provider: TokenProvider | None = None,
        subscription_id: str | UUID | None = None,
    ) -> Self:
        """A client whose settings all come from the `NAKADION_*` variables and `.env`.

        The arguments and errors are those of `NakadiClient` itself.
        """
        return cls(handler, token_provider=token_provider, subscription_id=subscription_id)

    def stop(self) -> None:
        """Ask for a stop, from any thread, and return at once. Finished work is committed first.

        In a process that was forked after the start, it does nothing.
        """
        if self._catch_up is not None and not self._is_forked_copy:
            self._catch_up.give_up()
        super().stop()

    def pause(self) -> None:
        """Start no further call of `handle` until `resume()`. Any thread may call this.

        It returns at once. Calls that are running finish and are committed, and hooks go on. The
        pause can last for any time, and repeats no finished batch. Before the commit timeout,
        the client leaves its streams, so that other consumers can take the partitions.
        """
        self._set_paused(True)

    def resume(self) -> None:
        """End a pause. Without one, it does nothing."""
        self._set_paused(False)

    def _set_paused(self, is_paused: bool) -> None:
        context = self._context
        if context.is_paused != is_paused:
            context.is_paused = is_paused
            context.log.info("client paused" if is_paused else "client resumed")

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the client to end.

        Args:
            timeout: The most seconds to wait. By default there is no limit.

        Returns:
            True if it has ended, and False if it still runs.

        Raises:
            NakadiError: The failure that ended the client.
            RuntimeError: It has not been started in this process, or the wait would block the
                client's own handler or the event loop that it runs on.
        """
        self._check_may_wait()
        if self.is_running and timeout != 0 and self._event_loop.is_borrowed_from_this_thread():
            raise RuntimeError("join() would block the handler's event loop; await join_async()")
        return super().join(timeout)

    async def run_async(self) -> None:
        """Consume until a stop or a failure, without blocking the event loop.

        An async handler runs on the caller's loop. Cancelling this is a stop, and signals are left
        to the application.

        Raises:
            NakadiError: The failure that ended the client.
        """
        async with self:
            await self.join_async()

    async def join_async(self, timeout: float | None = None) -> bool:
        """Wait for the client to end, as `join` does, but without blocking the event loop."""
        self._check_may_wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._ended), timeout)
        return self.join(0)

    async def __aenter__(self) -> Self:
        if self._thread.ident is None:
            self._event_loop.borrowed = asyncio.get_running_loop()
        return self.__enter__()

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop()
        if self.is_running:
            await asyncio.wrap_future(self._ended)
        self.__exit__(error_type)

    def _before_stream(self, subscription_id: SubscriptionId, waiter: Waiter) -> None:
        self._routing.check(subscription_id, waiter)
        if self._catch_up is not None:
            self._catch_up.prepare(subscription_id, waiter)

    def _run_loop(self) -> None:
        with nullcontext() if self._catch_up is None else self._catch_up.watching():
            super()._run_loop()

    def _holds_up_to_limit(self) -> bool:
        hindrance = self._hindrance()
        return hindrance is not None and hindrance[0] is State.HOLDING_BACK

    def _check_may_wait(self) -> None:
        if running_for.get() is self._context and self.is_running:
            raise RuntimeError("a handler cannot wait for its own client; stop() is enough")
        super()._check_may_wait()


def _possible_hooks(source: HandlerSource) -> Collection[str]:
    if source.parts is not None:
        return source.parts.hooks
    if source.routes is not None:
        return {hook for route in source.routes.values() for hook in _possible_hooks(route)}
    kind = get_origin(source.factory) or source.factory
    # What a function will make is not known yet.
    return defined_hooks(kind) if isinstance(kind, type) else ("on_tick", "on_stop")


def _check_connector(connector: object, token_provider: object) -> None:
    if not isinstance(connector, NakadiConnector):
        raise SettingsError(["a connector needs the methods read, checkpoint and stream_info"])
    if token_provider is not None:
        raise SettingsError(["give the token_provider to your connector, not to the client"])
