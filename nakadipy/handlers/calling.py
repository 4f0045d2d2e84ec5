"""Makes a handler ready, and makes its calls, plain or async, for batches and hooks."""

import contextvars
import inspect
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from structlog.contextvars import bind_contextvars

from nakadipy.connector import Batch
from nakadipy.connector.publishing.follow_ups import HANDLER_CALL
from nakadipy.connector.stream.decoding import decode_events
from nakadipy.errors import HandlerError, SettingsError
from nakadipy.handlers.failures import WrongUse, failure_of, lost_its_stream
from nakadipy.handlers.router import Around, CallRules
from nakadipy.handlers.sources import HandlerSource, is_async
from nakadipy.model import AfterBatchAction, BatchInfo, Cursor, SubscriptionId
from nakadipy.service.event_loop import EventLoop
from nakadipy.subscription.context import ClientContext


def _log_variable(name: str) -> contextvars.ContextVar[Any]:
    """The context variable in which structlog keeps a bound field.

    Setting it directly costs a third of what binding the field by name does.
    """
    return contextvars.Context().run(bind_contextvars, **{name: None})[name].var


_SUBSCRIPTION, _EVENT_TYPE, _PARTITION, _OFFSET = map(
    _log_variable, ("subscription_id", "event_type", "partition", "offset")
)


def bind_origin(
    subscription_id: SubscriptionId, cursor: Cursor
) -> tuple[contextvars.Token[Any], ...]:
    """Tell the handler's log lines and follow-up events their origin, until the tokens' reset."""
    return (
        _SUBSCRIPTION.set(subscription_id),
        _EVENT_TYPE.set(cursor.event_type),
        _PARTITION.set(cursor.partition),
        _OFFSET.set(cursor.offset),
        HANDLER_CALL.set((subscription_id, {})),
    )


def keep_origin(subscription_id: SubscriptionId, cursor: Cursor) -> None:
    """`bind_origin` for good. Setting a variable is costly, so only those that differ are set."""
    if _OFFSET.get(None) != cursor.offset:
        _OFFSET.set(cursor.offset)
    place = _SUBSCRIPTION.get(None), _EVENT_TYPE.get(None), _PARTITION.get(None)
    if place != (subscription_id, cursor.event_type, cursor.partition):
        bind_origin(subscription_id, cursor)


class UserCode:
    """Calls the user's code, tracks that call, and turns what it raises into a `HandlerError`.

    Args:
        on_loop: Whether even plain functions are called on the event loop.
    """

    def __init__(
        self,
        context: ClientContext,
        event_loop: EventLoop,
        *,
        on_loop: bool,
        rules: CallRules | None = None,
    ) -> None:
        self._calls = context.calls
        self._batch_time = context.counters.batch_call_time
        self._event_loop = event_loop
        self._on_loop = on_loop
        self._rules = rules

    def call(
        self, name: str, cursor: Cursor | None, function: Callable[..., Any], *args: object
    ) -> object:
        call = self._calls.begin(name, cursor)
        try:
            if self._on_loop:
                return self._event_loop.run(function, *args)
            result = function(*args)
            if type(result) is not AfterBatchAction and inspect.isawaitable(result):
                return self._event_loop.run(lambda: result)
            return result
        except BaseException as error:
            failure = failure_of(name, error, cursor, self._rules)
            raise failure from failure.__cause__
        finally:
            self._calls.end(call)
            if cursor is not None:
                self._batch_time.record(time.monotonic() - call.started_at)


def instantiate(
    source: HandlerSource, context: ClientContext, event_loop: EventLoop
) -> HandlerSource:
    """The source of what the factory makes, or the source itself if it has no factory."""
    if source.factory is None:
        return source
    code = UserCode(context, event_loop, on_loop=source.is_async_class)
    try:
        return source.of_instance(code.call("creating the handler", None, source.factory))
    except HandlerError as error:
        if isinstance(error.__cause__, SettingsError):
            raise error.__cause__ from None
        raise


class StartedHandler:
    """One handler that is ready for its batches or events.

    Creating one instantiates the handler, unless it was given as an instance, and calls `on_start`.

    Attributes:
        function: Its `handle`, inside the router's `around`.
    """

    def __init__(
        self, source: HandlerSource, context: ClientContext, event_loop: EventLoop
    ) -> None:
        parts = instantiate(source, context, event_loop).parts
        assert parts is not None
        self.parts = parts
        self.per_event = parts.per_event
        self.rules = source.rules
        self.is_async = is_async(parts.handle)
        self.function = parts.handle
        if self.rules is not None and (around := self.rules.around) is not None:
            self.function = (
                _inside_async(around, parts.handle)
                if self.is_async
                else _inside(around, parts.handle, event_loop)
            )
        self._context = context
        # An async handler's plain hooks run on the event loop too, so that it needs no lock.
        self._call = UserCode(context, event_loop, on_loop=self.is_async, rules=self.rules).call
        if parts.caution is not None:
            context.warn(parts.caution)
        self.hook("on_start")

    def handle(self, batch: Batch, info: BatchInfo, part: range | None = None) -> object:
        """Give a batch handler the batch, or only the events in `part`, and return its answer."""
        cursor = batch.cursor
        bound = bind_origin(info.subscription_id, cursor)
        try:
            events = decode_events(batch.raw_events, self.parts.decode, cursor, part)
            return self._call("the handler", cursor, self.function, events, info)
        except HandlerError as error:
            self._context.counters.count_handler_error(cursor.event_type, error.kind)
            raise
        finally:
            for token in bound:
                token.var.reset(token)

    def hook(self, name: str) -> None:
        """Call the hook, if the handler defines it. A refused `checkpoint()` is only logged."""
        if (hook := self.parts.hooks.get(name)) is None:
            return
        try:
            self._call(name, None, hook)
        except HandlerError as error:
            if not lost_its_stream(error):
                raise
            self._context.log.warning(f"{name} could not commit", error=str(error.__cause__))


def _inside(
    around: Around, handle: Callable[[Any, Any], Any], event_loop: EventLoop
) -> Callable[[Any, Any], Any]:
    def call(given: Any, info: Any) -> Any:
        with _plain(around(info)):
            result = handle(given, info)
            return event_loop.run(lambda: result) if inspect.isawaitable(result) else result

    return call


def _inside_async(around: Around, handle: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    async def call(given: Any, info: Any) -> Any:
        manager = around(info)
        if isinstance(manager, AbstractAsyncContextManager):
            async with manager:
                return await handle(given, info)
        else:
            with _plain(manager):
                return await handle(given, info)

    return call


def _plain(manager: object) -> AbstractContextManager[Any]:
    if not isinstance(manager, AbstractContextManager):
        raise WrongUse(
            f"the Router's around returned a {type(manager).__name__}. It must return a context "
            "manager, and an async one only for a handler that is async"
        )
    return manager
