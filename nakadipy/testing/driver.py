"""Calls a handler as a client would, on the test's own thread and with no broker."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Self

import msgspec

from nakadipy.connector import Batch
from nakadipy.connector.publishing.envelopes import seal
from nakadipy.errors import AbortedError, HandlerError
from nakadipy.handlers.offline import OfflineClient
from nakadipy.handlers.sources import handler_source
from nakadipy.model import AfterBatchAction, Cursor, EventType, PartitionId, require_several
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.support.sandbox import Sandbox
from nakadipy.testing.metadata import asks_for_metadata, with_metadata

_OFFSET_PREFIX = "001-0001-"


class HandlerDriver:
    """Drives one handler in a test, with the client's own commit rules but with no broker.

    Creating it calls `on_start`, and `close()` or the end of a `with` block calls `on_stop`. Events
    go through JSON and get their metadata, so a handler gets what it would get from Nakadi. Nothing
    is retried or sent again, and the handler's own exceptions come through as they are.

    After an exception or `ABORT`, the handler's `checkpoint()` is refused, as it is by a client
    that has failed. The next `send` stands for a retry, and lifts that.

    Args:
        handler: Any handler that `NakadiClient` takes.
        event_class: What the events are decoded as, if the handler does not declare that.

    Raises:
        SettingsError: The handler cannot be called as one.

    Example:
        from nakadipy import AfterBatchAction
        from nakadipy.testing import HandlerDriver

        def handle(events, info):
            return AfterBatchAction.CONTINUE

        with HandlerDriver(handle) as driver:
            driver.send([{"id": 1}, {"id": 2}])
        assert driver.committed == 2
    """

    _loop: asyncio.AbstractEventLoop | None = None  # set only by `AsyncHandlerDriver`

    def __init__(self, handler: Any, *, event_class: Any = None) -> None:
        # Both count events from the start of a partition, as offsets do.
        self._sent: Counter[PartitionKey] = Counter()
        self._committed: Counter[PartitionKey] = Counter()
        self._sandbox = Sandbox()  # for the handler's tasks and threads, which run between calls
        source = handler_source(handler, None, event_class)
        self._asks_for_metadata = asks_for_metadata(handler, event_class)
        with _calling_handler():
            self._client = OfflineClient(source, self._store, loop=self._loop)

    @property
    def committed(self) -> int:
        """How many of the events sent so far a client would have committed."""
        return self._committed.total()

    def send(
        self, events: Iterable[Any], *, event_type: str = "events", partition: str = "0"
    ) -> AfterBatchAction:
        """Give the handler one batch, and return its answer.

        Args:
            events: Dicts, models, or JSON as `bytes`.
            event_type: The batch's event type, by which a `Router` picks the handler.
            partition: The partition in the batch's cursor.

        Raises:
            ValueError: There is no event, or one cannot be made into JSON.
            EventDecodeError: An event does not fit the handler's event class.
            HandlerError: The handler returned something that is not an `AfterBatchAction`.
        """
        require_several(events)
        texts = [seal(event, needs_metadata=False, compacted=False).text for event in events]
        if not texts:
            raise ValueError("a batch is never empty; give at least one event")
        key = (event_type, str(partition))
        texts = [with_metadata(text, *key, is_asked_for=self._asks_for_metadata) for text in texts]
        through = self._sent[key] + len(texts)
        offset = f"{_OFFSET_PREFIX}{through - 1:018}"
        cursor = Cursor(EventType(event_type), PartitionId(key[1]), offset, "token")
        self._client.recover()
        job = self._client.receive(Batch(cursor, list(map(msgspec.Raw, texts))))
        with _calling_handler():
            try:
                action = self._client.run(job)
            except AbortedError:
                self._client.drop_stream()
                return AfterBatchAction.ABORT
        if action is AfterBatchAction.RECONNECT:
            self.end_stream()
        else:
            self._sent[key] = through
        return action

    def tick(self) -> None:
        """Call the handler's `on_tick`."""
        with _calling_handler():
            self._client.hook("on_tick")

    def end_stream(self) -> None:
        """Call the handler's `on_stream_end`. Earlier batches can then no longer be committed."""
        with _calling_handler():
            self._client.end_stream()
        self._sent = self._committed.copy()

    def close(self) -> None:
        """Call the handler's `on_stop`."""
        with _calling_handler():
            self._client.close()

    def __enter__(self) -> Self:
        self._sandbox.open()
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._sandbox):
            self.close()

    def _store(self, cursor: Cursor) -> None:
        key = (cursor.event_type, cursor.partition)
        through = int(cursor.offset.removeprefix(_OFFSET_PREFIX)) + 1
        self._committed[key] = max(self._committed[key], through)


def call_handler(
    handler: Any, events: Iterable[Any], *, event_class: Any = None, **place: str
) -> AfterBatchAction:
    """Start a handler, give it one batch, stop it, and return its answer.

    Args:
        handler: Any handler that `NakadiClient` takes.
        events: Dicts, models, or JSON as `bytes`.
        event_class: What the events are decoded as, if the handler does not declare that.
        place: The batch's `event_type` and `partition`.

    Raises:
        Exception: Whatever the handler raises, and the errors of `HandlerDriver.send`.

    Example:
        from nakadipy import AfterBatchAction
        from nakadipy.testing import call_handler

        def handle(events, info):
            return AfterBatchAction.CONTINUE

        assert call_handler(handle, [{"id": 1}]) is AfterBatchAction.CONTINUE
    """
    with HandlerDriver(handler, event_class=event_class) as driver:
        return driver.send(events, **place)


@contextmanager
def _calling_handler() -> Iterator[None]:
    """Wrap a call into the handler, which must not reach the real Nakadi.

    The handler's own exception is raised in place of the `HandlerError` that wraps it.
    """
    try:
        with Sandbox():
            yield
    except HandlerError as error:
        cause = error.__cause__
        if cause is None:
            raise
    else:
        return
    raise cause
