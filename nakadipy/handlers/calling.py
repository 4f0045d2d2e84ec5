"""Makes every call into a handler, plain or async, and turns what it raises into an error."""

import contextvars
import inspect
import time
import traceback
from collections.abc import Callable
from typing import Any

from structlog.contextvars import bind_contextvars

from nakadipy.connector import Batch
from nakadipy.connector.publishing.follow_ups import HANDLER_CALL
from nakadipy.connector.stream.decoding import decode_events
from nakadipy.errors import HandlerError, SettingsError, StreamGoneError
from nakadipy.handlers.handler import HandlerSource, handler_parts
from nakadipy.model import AfterBatchAction, BatchInfo, Cursor
from nakadipy.service.event_loop import EventLoop
from nakadipy.subscription.context import ClientContext
from nakadipy.support.text import printable

_MAX_SUMMARY_CHARS = 500


def _log_variable(name: str) -> contextvars.ContextVar[Any]:
    """The context variable in which structlog keeps a bound field.

    Setting it directly costs a third of what binding the field by name does.
    """
    return contextvars.Context().run(bind_contextvars, **{name: None})[name].var


_SUBSCRIPTION, _EVENT_TYPE, _PARTITION, _OFFSET = map(
    _log_variable, ("subscription_id", "event_type", "partition", "offset")
)


class StartedHandler:
    """A handler that is ready for batches.

    Creating one instantiates the handler, unless it was given as an instance, and calls `on_start`.
    """

    def __init__(
        self, source: HandlerSource, context: ClientContext, event_loop: EventLoop
    ) -> None:
        self._calls = context.calls
        self._handler_time = context.counters.handler_time
        self._log = context.log
        self._event_loop = event_loop
        self._on_loop = source.is_async_class
        self._parts = source.parts or handler_parts(self._create(source), source.event_class)
        # An async handler's plain hooks run on the event loop too, so that it needs no lock.
        self._on_loop = inspect.iscoroutinefunction(self._parts.handle)
        self.decode_line = self._parts.decode_line
        self.hook("on_start")

    def defines(self, hook: str) -> bool:
        return hook in self._parts.hooks

    def handle(self, batch: Batch, info: BatchInfo, part: range | None = None) -> object:
        """Give the handler the batch, or only the events in `part`, and return its answer."""
        events = decode_events(batch.raw_events, self._parts.decode, batch.cursor, part)
        cursor = batch.cursor
        bound = (
            _SUBSCRIPTION.set(info.subscription_id),
            _EVENT_TYPE.set(cursor.event_type),
            _PARTITION.set(cursor.partition),
            _OFFSET.set(cursor.offset),
            HANDLER_CALL.set((info.subscription_id, {})),
        )
        try:
            return self._call("the handler", cursor, self._parts.handle, events, info)
        finally:
            for token in bound:
                token.var.reset(token)

    def hook(self, name: str) -> None:
        """Call the hook, if the handler defines it. A refused `checkpoint()` is only logged."""
        if (hook := self._parts.hooks.get(name)) is None:
            return
        try:
            self._call(name, None, hook)
        except HandlerError as error:
            if not lost_its_stream(error):
                raise
            self._log.warning(f"{name} could not commit", error=str(error.__cause__))

    def _create(self, source: HandlerSource) -> object:
        assert source.factory is not None
        try:
            return self._call("creating the handler", None, source.factory)
        except HandlerError as error:
            if isinstance(error.__cause__, SettingsError):
                raise error.__cause__ from None
            raise

    def _call(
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
            place = f" on the batch at {cursor}" if cursor else ""
            summary = " ".join(line.strip() for line in traceback.format_exception_only(error))
            raise HandlerError(
                f"{name} failed{place}: {printable(summary, _MAX_SUMMARY_CHARS)}", cursor
            ) from error
        finally:
            self._calls.end(call)
            if cursor is not None:
                self._handler_time.record(time.monotonic() - call.started_at)


def is_exit(error: BaseException) -> bool:
    """Whether the cause is `sys.exit()`, a cancelled task or the like, which is never retried."""
    return not isinstance(error.__cause__, Exception | None)


def lost_its_stream(error: BaseException) -> bool:
    """Whether the handler let a failed `checkpoint()` pass, which says nothing about the events."""
    return isinstance(error.__cause__, StreamGoneError)
