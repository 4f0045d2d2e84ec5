"""Makes every call into a handler, plain or async, and turns what it raises into an error."""

import contextvars
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from structlog.contextvars import bind_contextvars
from structlog.typing import FilteringBoundLogger

from nakadipy.connector import Batch
from nakadipy.connector.stream.decoding import decode_events
from nakadipy.errors import HandlerError, SettingsError, StreamGoneError
from nakadipy.handlers.handler import HandlerSource, handler_parts
from nakadipy.model import AfterBatchAction, BatchInfo, Cursor
from nakadipy.service.calls import CallTracker
from nakadipy.service.event_loop import EventLoop
from nakadipy.support.text import printable

_MAX_SUMMARY_CHARS = 500


def _log_variable(name: str) -> contextvars.ContextVar[Any]:
    """structlog's own. Setting it directly costs a third of what binding it by name does."""
    return contextvars.Context().run(bind_contextvars, **{name: None})[name].var


_SUBSCRIPTION, _EVENT_TYPE, _PARTITION, _OFFSET = map(
    _log_variable, ("subscription_id", "event_type", "partition", "offset")
)


class StartedHandler:
    """Creating one creates the handler, unless it was given as an instance, and starts it."""

    def __init__(
        self,
        source: HandlerSource,
        calls: CallTracker,
        event_loop: EventLoop,
        log: FilteringBoundLogger,
    ) -> None:
        self._calls = calls
        self._event_loop = event_loop
        self._log = log
        self._on_loop = source.is_async_class
        self._parts = source.parts or handler_parts(self._create(source), source.event_class)
        # Its plain hooks too, so that all of an async handler runs on one thread.
        self._on_loop = inspect.iscoroutinefunction(self._parts.handle)
        self.decode_line = self._parts.decode_line
        self.hook("on_start")

    def defines(self, hook: str) -> bool:
        return hook in self._parts.hooks

    def handle(self, batch: Batch, info: BatchInfo, part: range | None = None) -> object:
        events = decode_events(batch.raw_events, self._parts.decode, batch.cursor, part)
        cursor = batch.cursor
        bound = (
            _SUBSCRIPTION.set(info.subscription_id),
            _EVENT_TYPE.set(cursor.event_type),
            _PARTITION.set(cursor.partition),
            _OFFSET.set(cursor.offset),
        )
        try:
            return self._call("the handler", cursor, self._parts.handle, events, info)
        finally:
            for token in bound:
                token.var.reset(token)

    def hook(self, name: str) -> None:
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


def is_exit(error: BaseException) -> bool:
    """`sys.exit()`, a cancelled task and their like ask for the end, not for another try."""
    return not isinstance(error.__cause__, Exception | None)


def lost_its_stream(error: BaseException) -> bool:
    """The handler let a failed `checkpoint()` pass, which says nothing about the events."""
    return isinstance(error.__cause__, StreamGoneError)


def not_an_action(returned: object, cursor: Cursor) -> HandlerError:
    got = "None" if returned is None else f"a {type(returned).__name__}"
    return HandlerError(
        f"the handler returned {got} for the batch at {cursor}, which was not "
        "committed. Return an AfterBatchAction, such as AfterBatchAction.CONTINUE",
        cursor,
    )
