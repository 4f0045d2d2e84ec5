"""Publishes any number of events, and accounts for each one."""

import asyncio
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple, Self, TypeAlias, TypeVar

import msgspec

from nakadipy.connector.avro.publishing import AvroSender
from nakadipy.connector.http_connector import HttpConnector
from nakadipy.connector.publishing.envelopes import Sealed, seal
from nakadipy.connector.publishing.follow_ups import FollowUps
from nakadipy.connector.publishing.off_loop import PublishingThreads
from nakadipy.connector.publishing.posting import post_events
from nakadipy.errors import NakadiError, PublishError, RequestError, ServerError, SettingsError
from nakadipy.model import PublishResult, Rejection, require_several
from nakadipy.resources import EventTypeDefinition, is_compacted
from nakadipy.service.deadlines import raise_if_stopped
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.logs import get_logger
from nakadipy.service.retries import FailedAttempt
from nakadipy.support import sandbox
from nakadipy.support.text import printable
from nakadipy.support.unrun import require_run

log = get_logger()

T = TypeVar("T")


class _Event(NamedTuple):
    position: int
    sealed: Sealed


_Step: TypeAlias = list[_Event] | Rejection
"""The events of one request to send, or a rejection to report."""


class _Target(NamedTuple):
    """What the event type asks of its events. `avro` is None if they go as JSON."""

    needs_metadata: bool
    compacted: bool
    avro: AvroSender | None


@dataclass
class _Run:
    """The progress of one call of `publish`.

    `pending` holds the requests to send and the rejections to report. It is a stack, whose last
    entry comes first in the input.
    """

    report: Callable[[Rejection], object]
    follow_ups: FollowUps | None
    queued_secs: float
    """How long the call waited for a thread, which comes off its first request's retries."""
    target: _Target
    deletes: bool
    published: int = 0
    taken: int = 0
    source_error: Exception | None = None
    pending: list[_Step] = field(default_factory=list)
    next_up: list[_Event] = field(default_factory=list)
    """The event that did not fit into the batch that is being sent."""

    @property
    def unconfirmed(self) -> list[Sealed]:
        requests = (
            entry for entry in (*self.pending[::-1], self.next_up) if isinstance(entry, list)
        )
        return [event.sealed for request in requests for event in request]


class Publisher:
    """Publishes events to one event type, and accounts for each of them.

    Any number of threads and tasks can share a publisher. It buffers nothing between calls, so
    there is nothing to flush. A retry can store an event twice, with the same `eid`.

    Args:
        event_type: The event type's name, which the first `publish` looks up, or its definition.
        connector: The way to Nakadi. By default the publisher makes one from the environment, and
            `close`, or the end of a `with` or `async with` block, closes that.
        max_batch_events: The most events in one request.
        max_batch_bytes: The most bytes in one request, before compression. A larger event goes
            alone.
        compress: Whether to gzip requests of 1 KiB or more.
        retry_for: How long each request with events is retried. The look-up of the event type
            gets six tries instead.
        omit_none: Whether to leave out every field that is None, at any depth, for a schema that
            refuses null. Events that are given as bytes stay as they are. It does not apply to
            Avro.
        schema_version: The version of an Avro schema to write with, such as `2.0.0`, or `latest`.
            By default it is the latest, but an event type that began with a JSON Schema gets JSON.

    Raises:
        ValueError: `max_batch_events` or `max_batch_bytes` is below 1.
        SettingsError: No connector is given, and the environment's settings are faulty.

    Example:
        from nakadipy import Publisher

        with Publisher("orders") as publisher:
            print(publisher.publish([{"order": "A-17"}, {"order": "A-18"}]), "stored")
    """

    def __init__(
        self,
        event_type: str | EventTypeDefinition,
        connector: HttpConnector | None = None,
        *,
        max_batch_events: int = 500,
        max_batch_bytes: int = 1_000_000,
        compress: bool = True,
        retry_for: timedelta = timedelta(minutes=1),
        omit_none: bool = False,
        schema_version: str | None = None,
    ) -> None:
        if min(max_batch_events, max_batch_bytes) < 1:
            raise ValueError("max_batch_events and max_batch_bytes must be 1 or more")
        self.event_type = event_type if isinstance(event_type, str) else event_type.name
        self._definition = None if isinstance(event_type, str) else event_type
        self._owns_connector = connector is None
        self._made_connector: HttpConnector | None = None
        try:
            self._made_connector = connector or HttpConnector()
        except SettingsError:
            # A module's own publisher is created before the fixture that will give it a host.
            if not sandbox.is_collecting_tests:
                raise
        self._max_events = max_batch_events
        self._max_bytes = max_batch_bytes
        self._compress = compress
        self._retry_secs = retry_for.total_seconds()
        self._omit_none = omit_none
        self._schema_version = schema_version
        self._target: _Target | None = None
        self._threads = PublishingThreads()

    def publish(
        self,
        events: Iterable[object],
        on_rejected: Callable[[Rejection], object] | None = None,
        *,
        caused_by: object = None,
    ) -> int:
        """Publish events, wait until Nakadi has stored them, and return how many it has.

        A missing `eid` and `occurred_at` are filled in, unless the event type's category is
        `undefined`. A rejected event does not hold up the rest.

        Args:
            events: Dicts, dataclasses, msgspec Structs, pydantic models or JSON bytes. A request
                goes out when it is full or the iterable ends.
            on_rejected: Called for each event that can never be stored. Without it, such events are
                raised together at the end, in a `PublishError`.
            caused_by: The consumed event from which these follow: its `EventInfo`, its `Metadata`,
                or the event itself if it has `metadata`. They get its flow id, and its eid as their
                parent. Their own eids are derived from the cause, the subscription, the event type
                and their content, so a handler that repeats itself repeats the eids.

        Raises:
            PublishError: Events were rejected, a request failed for good, or the iterable raised.
                The error says what became of each event.
            ClientError: The event type could not be looked up. If it does not exist, this is a
                `NoEventTypeError`.
            SettingsError: The event type is Avro and the `avro` extra is missing, or
                `schema_version` names a JSON Schema.
            TypeError: A single event was given in place of an iterable.
            ValueError: The cause has no metadata.
        """
        return self._publish(events, on_rejected, caused_by, time.monotonic())

    async def publish_async(
        self,
        events: Iterable[object],
        on_rejected: Callable[[Rejection], object] | None = None,
        *,
        caused_by: object = None,
    ) -> int:
        """Publish events as `publish` does, without blocking the event loop.

        The work is done on one of the publisher's own threads, which sees the caller's context
        variables and iterates over `events`. `on_rejected` runs on the loop, and may be async.

        Cancelling the call ends its request and its retries. Events that were sent by then may or
        may not be stored, and no others will be.

        Example:
            import asyncio
            from nakadipy import Publisher

            async def main():
                async with Publisher("orders") as publisher:
                    print(await publisher.publish_async([{"order": "A-17"}]), "stored")

            asyncio.run(main())
        """
        if on_rejected is not None:
            callers_loop = EventLoop()
            callers_loop.borrowed = asyncio.get_running_loop()
            on_rejected = functools.partial(callers_loop.run, on_rejected)
        return await self._threads.run(
            functools.partial(self._publish, events, on_rejected, caused_by, time.monotonic())
        )

    def delete(
        self, events: Iterable[object], on_rejected: Callable[[Rejection], object] | None = None
    ) -> int:
        """Delete keys of a compacted event type, and return how many deletions Nakadi has stored.

        Nakadi drops a key's events at its next compaction. Consumers are not told.

        Args:
            events: For each key, an event with its `metadata.partition_compaction_key`. It must
                also have what leads to the key's partition: the key fields, or
                `metadata.partition`. No schema applies to it.
            on_rejected: As for `publish`, whose errors this raises too.

        Raises:
            SettingsError: The event type is not compacted.

        Example:
            from nakadipy import Publisher, business_event

            with Publisher("customers") as publisher:
                publisher.delete([business_event({"id": 7}, partition_compaction_key="7")])
        """
        return self._publish(events, on_rejected, None, time.monotonic(), deletes=True)

    def close(self) -> None:
        """Close the connector if the publisher made it. A connector that was given stays open."""
        self._threads.release()
        if self._owns_connector and self._made_connector is not None:
            self._made_connector.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @property
    def _connector(self) -> HttpConnector:
        if self._made_connector is None:
            self._made_connector = HttpConnector()
        return self._made_connector

    def _publish(
        self,
        events: Iterable[object],
        on_rejected: Callable[[Rejection], object] | None,
        cause: object,
        called_at: float,
        *,
        deletes: bool = False,
    ) -> int:
        require_several(events)
        follow_ups = None if cause is None else FollowUps(cause, self.event_type)
        rejected: list[Rejection] = []
        queued_secs = time.monotonic() - called_at
        target = self._target_of_deletions() if deletes else self._target_of_events()
        run = _Run(on_rejected or rejected.append, follow_ups, queued_secs, target, deletes)
        try:
            for entries in self._batches(_until_error(events, run), run):
                run.pending = entries[::-1]
                self._run_pending(run, rejected)
        finally:
            if follow_ups is not None:
                follow_ups.give_back(event.eid for event in run.unconfirmed)
        if (error := run.source_error) is not None:
            message = f"reading the events failed after {run.taken:,} of them: {error}"
            raise PublishError(message, run.published, rejected, (), run.taken) from error
        if rejected:
            message = f"{len(rejected):,} of {run.taken:,} events were rejected. {rejected[0]}"
            raise PublishError(message, run.published, rejected, (), run.taken)
        return run.published

    def _look_up(self) -> EventTypeDefinition:
        self._definition = self._definition or self._connector.event_types.get(self.event_type)
        return self._definition

    def _target_of_events(self) -> _Target:
        if self._target is None:
            definition = self._look_up()
            choose = functools.partial(
                AvroSender.choose, self._connector.api, definition, self._schema_version
            )
            avro = self._retrying(choose, self._retry_secs)
            needs_metadata = definition.category != "undefined" or avro is not None
            self._target = _Target(needs_metadata, is_compacted(definition), avro)
        return self._target

    def _target_of_deletions(self) -> _Target:
        # Nakadi's refusal would look like a transient error.
        if not is_compacted(self._look_up()):
            raise SettingsError(
                [f"{self.event_type} is not compacted, so it has no keys; its events only expire"]
            )
        # Always JSON: of a binary deletion Nakadi makes an empty event, at which it cuts streams.
        return _Target(needs_metadata=True, compacted=True, avro=None)

    def _batches(self, events: Iterable[object], run: _Run) -> Iterator[list[_Step]]:
        """Yield the input as requests, each followed by the event that failed to encode, if any."""
        needs_metadata, compacted, avro = run.target
        batch: list[_Event] = []
        size = 0
        for position, event in enumerate(events):
            run.taken += 1
            try:
                sealed = seal(
                    event,
                    needs_metadata=needs_metadata,
                    compacted=compacted,
                    omit_none=self._omit_none and avro is None,
                    for_avro=avro is not None,
                    follow_ups=run.follow_ups,
                )
            except ValueError as error:
                yield [batch, Rejection(position, None, "encoding", printable(str(error)))]
                batch, size = [], 0
                continue
            if batch and size + len(sealed.text) > self._max_bytes:
                run.next_up = [_Event(position, sealed)]
                yield [batch]
                run.next_up = []
                batch, size = [], 0
            batch.append(_Event(position, sealed))
            size += len(sealed.text) + 1
            if len(batch) >= self._max_events:
                yield [batch]
                batch, size = [], 0
        yield [batch]

    def _run_pending(self, run: _Run, rejected: list[Rejection]) -> None:
        """Send the pending requests and report the pending rejections, in the input's order."""
        while run.pending:
            if isinstance(entry := run.pending[-1], Rejection):
                require_run(TypeError, "on_rejected", run.report, run.report(entry))
                run.pending.pop()
                continue
            try:
                instead = self._send(entry, run) if entry else []
            except NakadiError as error:
                message = f"publishing ended after {run.published:,} events: {error}"
                known = [
                    *rejected,
                    *(item for item in run.pending[::-1] if isinstance(item, Rejection)),
                ]
                unconfirmed = [event.text for event in run.unconfirmed]
                raise PublishError(message, run.published, known, unconfirmed, run.taken) from error
            run.pending[-1:] = instead[::-1]

    def _send(self, request: list[_Event], run: _Run) -> list[_Step]:
        """Send one request, with retries, and return the steps that take its place.

        There are none if all was stored. If Nakadi refuses the request because of some event, they
        are smaller requests, and that event's rejection once it is known.
        """
        seconds, run.queued_secs = self._retry_secs - run.queued_secs, 0
        try:
            return self._retrying(lambda: self._send_once(request, run), seconds)
        except RequestError as error:  # it does not say which event is to blame
            if len(request) > 1:
                return list(_halves(request))
            # If Nakadi refuses an empty request too, this raises, and the event is not blamed.
            self._connector.api.retry(lambda: self._connector.publish_once(self.event_type, []))
            (event,) = request
            return [Rejection(event.position, event.sealed.eid, "parsing", error.detail or "")]

    def _retrying(self, request: Callable[[], T], seconds: float) -> T:
        until = time.monotonic() + seconds
        return self._connector.api.retry(
            request,
            give_up=lambda failed: time.monotonic() + failed.wait_secs > until,
            before_wait=self._log_retry,
        )

    def _post(self, texts: list[bytes], run: _Run) -> list[PublishResult]:
        if run.target.avro is not None:
            return run.target.avro.send(texts, compress=self._compress)
        if not run.deletes:
            return self._connector.publish_once(self.event_type, texts, compress=self._compress)
        api, body = self._connector.api, list(map(msgspec.Raw, texts))
        return post_events(api, self.event_type, body, len(texts), self._compress, deletes=True)

    def _send_once(self, request: list[_Event], run: _Run) -> list[_Step]:
        """Try the request once, and remove what was stored from it, so a retry sends the rest."""
        raise_if_stopped()
        results = self._post([event.sealed.text for event in request], run)
        left = [pair for pair in zip(request, results, strict=True) if not pair[1].is_submitted]
        run.published += len(request) - len(left)
        request[:] = [event for event, _ in left]
        for index, (event, result) in enumerate(left):
            if result.is_rejected:
                # Nakadi stops at the first bad event. Halving keeps the cost of many of them low.
                return [request[:index], _rejection(event, result), *_halves(request[index + 1 :])]
        if left:
            detail = next((result.detail for _, result in left if result.detail), "")
            raise ServerError(f"{len(left):,} events were not stored", detail=detail)
        return []

    def _log_retry(self, failed: FailedAttempt) -> None:
        log.warning(
            "publishing failed; retrying",
            event_type=self.event_type,
            error=str(failed.error),
            **failed.log_fields,
        )


def _until_error(events: Iterable[object], run: _Run) -> Iterator[object]:
    """Yield the events, and keep an error of the iterable in `run` instead of raising it.

    The events before the error are thus still sent, and accounted for.
    """
    try:
        yield from events
    except Exception as error:
        run.source_error = error


def _halves(request: list[_Event]) -> tuple[list[_Event], list[_Event]]:
    return request[: len(request) // 2], request[len(request) // 2 :]


def _rejection(event: _Event, result: PublishResult) -> Rejection:
    return Rejection(event.position, event.sealed.eid, result.step or "", result.detail or "")
