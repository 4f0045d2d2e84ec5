"""The client: puts settings, connector and worker together, and starts and stops them."""

import functools
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self
from uuid import UUID

import structlog

from nakadipy.connector import HttpConnector, NakadiConnector
from nakadipy.connector.decoding import decoder_for
from nakadipy.errors import SettingsError
from nakadipy.metrics import Metrics
from nakadipy.model import SubscriptionId
from nakadipy.settings import SettingsGroup
from nakadipy.settings.base import merged_values
from nakadipy.settings.groups import ClientSettings, HttpClientSettings
from nakadipy.signals import next_item, stop_on_signals
from nakadipy.tokens import TokenProvider
from nakadipy.worker.context import Context
from nakadipy.worker.handler import HandlerLike, HandlerParts, check_call, handler_parts
from nakadipy.worker.loop import SessionLoop
from nakadipy.worker.sequential import SequentialWorker
from nakadipy.worker.tracebacks import traceback_field


class NakadiClient:
    """Consumes one subscription with one handler. Creating it does not connect; it runs once.

    `settings` is one group or several; what they do not cover comes from the environment.
    `handler_factory`, or a class in place of `handler`, is called on the handler's own thread.
    `event_class` is what a plain function's events are decoded as.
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
    ) -> None:
        make_handler = _handler_maker(handler, handler_factory, event_class)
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
        self._context = Context(self.settings, connector, structlog.get_logger("nakadipy"))
        self._loop = SessionLoop(self._context, SequentialWorker(self._context, make_handler))
        self._thread = threading.Thread(target=self._consume, name="nakadipy-worker", daemon=False)
        self._ended = threading.Event()
        self._on_end: Callable[[], None] = lambda: None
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
        self._thread.start()

    def stop(self) -> None:
        """Ask for a stop, from any thread. The running batch is finished and committed first."""
        self._context.stop.request()

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the end, and raise what caused it, if anything. False means it still runs."""
        if self._thread.ident is None:
            raise RuntimeError("the client has not been started")
        if threading.current_thread() is self._thread:
            raise RuntimeError("a handler cannot wait for its own client; stop() is enough")
        # Not Thread.join alone: before Python 3.13, Ctrl-C in it marks the thread as finished.
        if not self._ended.wait(timeout):
            return False
        self._thread.join()
        if self._error is not None:
            raise self._error
        return True

    @property
    def is_running(self) -> bool:
        return self._thread.ident is not None and not self._ended.is_set()

    @property
    def subscription_id(self) -> SubscriptionId | None:
        """None while a subscription that is to be found or created is not known yet."""
        given = self.settings.subscription_id
        return SubscriptionId(str(given)) if given else self._loop.opener.subscription_id

    def metrics(self) -> Metrics:
        # The totals first, so that an event committed meanwhile cannot be counted as held too.
        totals = self._context.tally.snapshot()
        if (session := self._loop.session) is None:
            return totals
        ledger = session.ledger
        return replace(totals, uncommitted_events=ledger.uncommitted, held_events=ledger.held)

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

    def _consume(self) -> None:
        try:
            with ExitStack() as cleanup:
                cleanup.callback(self._loop.close)
                if self._own_connector is not None:
                    cleanup.callback(self._own_connector.close)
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
            committed = self.metrics().committed_events
            self._context.log.info("client stopped", committed_events=committed)
        finally:
            self._ended.set()
            self._on_end()


def run_all(*clients: NakadiClient) -> None:
    """`run()` for several subscriptions. A signal, or the failure of one, stops them all."""
    # A signal handler may interrupt code that holds a lock, but this queue is re-entrant.
    news: queue.SimpleQueue[NakadiClient | str] = queue.SimpleQueue()
    with stop_on_signals(news.put), ExitStack() as running:
        for client in clients:
            client._on_end = functools.partial(news.put, client)
            running.enter_context(client)
        running.callback(_stop_all, clients)  # at once, so that their last batches overlap
        for _ in clients:
            item = next_item(news)
            if isinstance(item, str):
                structlog.get_logger("nakadipy").info(
                    "stopping after the running batch; a second signal exits at once", signal=item
                )
                break
            item.join()


def _stop_all(clients: Sequence[NakadiClient]) -> None:
    for client in clients:
        client.stop()


def _handler_maker(
    handler: object, factory: Callable[[], object] | None, event_class: Any
) -> Callable[[], HandlerParts]:
    if (handler is None) == (factory is None):
        raise SettingsError(["give the client either a handler or a handler_factory"])
    if isinstance(handler, type):
        factory = handler
    if factory is None:
        parts = handler_parts(handler, event_class)
        return lambda: parts
    check_call(factory)
    if event_class is not None:
        decoder_for(event_class)
    return lambda: handler_parts(factory(), event_class)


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
