"""Calls a handler as a client would, on the test's own thread and with no broker."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Self

import msgspec
import structlog

from nakadipy.connector import Batch
from nakadipy.connector.publishing.envelopes import seal
from nakadipy.errors import HandlerError, StreamGoneError
from nakadipy.handlers.calling import StartedHandler, not_an_action
from nakadipy.handlers.handler import handler_source
from nakadipy.model import (
    AfterBatchAction,
    BatchInfo,
    Cursor,
    EventType,
    PartitionId,
    StreamId,
    SubscriptionId,
    require_several,
)
from nakadipy.service.calls import CallTracker
from nakadipy.service.event_loop import EventLoop

_SUBSCRIPTION_ID = SubscriptionId("00000000-0000-4000-8000-000000000000")


class HandlerDriver:
    """Creating one calls `on_start`, and `close()` or the end of a `with` block `on_stop`.

    Events go through JSON, so a typed handler gets what it would get from Nakadi. Nothing is
    retried or sent again, and the handler's own exceptions come through as they are.
    """

    def __init__(self, handler: Any, *, event_class: Any = None) -> None:
        self._sent: Counter[tuple[str, str]] = Counter()
        self._committed: Counter[tuple[str, str]] = Counter()
        self._stream = 1
        self._barred: tuple[tuple[str, str], int] | None = None
        self._event_loop = EventLoop()
        source = handler_source(handler, None, event_class)
        try:
            with _own_errors():
                log = structlog.get_logger("nakadipy")
                self._handler = StartedHandler(source, CallTracker(), self._event_loop, log)
        except BaseException:
            self._event_loop.close()
            raise

    @property
    def committed(self) -> int:
        """How many of the events sent so far a client would have committed."""
        return self._committed.total()

    def send(
        self, events: Iterable[Any], *, event_type: str = "events", partition: str = "0"
    ) -> AfterBatchAction:
        """One batch. Returns what the handler returned."""
        require_several(events)
        texts = [seal(event, needs_metadata=False, compacted=False).text for event in events]
        if not texts:
            raise ValueError("a batch is never empty; give at least one event")
        key = (event_type, str(partition))
        through = self._sent[key] + len(texts)
        offset = f"001-0001-{through - 1:018}"
        cursor = Cursor(EventType(event_type), PartitionId(key[1]), offset, "token")
        commit = functools.partial(self._commit, self._stream, key, through)
        info = BatchInfo(_SUBSCRIPTION_ID, StreamId(f"stream-{self._stream}"), cursor, commit)
        with _own_errors():
            action = self._handler.handle(Batch(cursor, list(map(msgspec.Raw, texts))), info)
        if not isinstance(action, AfterBatchAction):
            raise not_an_action(action, cursor)
        if action is AfterBatchAction.ABORT:
            self._stream += 1
        elif action is AfterBatchAction.RECONNECT:
            self._barred = (key, through)
            self.end_stream()
        else:
            self._sent[key] = through
            if action is not AfterBatchAction.CONTINUE_NO_CHECKPOINT:
                commit()
        return action

    def tick(self) -> None:
        self._hook("on_tick")

    def end_stream(self) -> None:
        """Calls `on_stream_end`. After it, earlier batches can no longer be committed."""
        self._hook("on_stream_end")
        self._stream += 1
        self._barred = None
        self._sent = self._committed.copy()

    def close(self) -> None:
        with closing(self._event_loop):
            self._hook("on_stop")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hook(self, name: str) -> None:
        with _own_errors():
            self._handler.hook(name)

    def _commit(self, stream: int, key: tuple[str, str], through: int) -> None:
        if stream != self._stream or (key, through) == self._barred:
            raise StreamGoneError("the batch's stream is over; forget its info in on_stream_end")
        self._committed[key] = max(self._committed[key], through)


def call_handler(
    handler: Any, events: Iterable[Any], *, event_class: Any = None, **place: str
) -> AfterBatchAction:
    """Start the handler, give it one batch and stop it. `place` is as for `HandlerDriver.send`."""
    with HandlerDriver(handler, event_class=event_class) as driver:
        return driver.send(events, **place)


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except HandlerError as error:
        cause = error.__cause__
        if cause is None:
            raise
    else:
        return
    raise cause
