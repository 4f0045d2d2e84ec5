"""Publishes one topic's records to its event type, and applies `ON_ERROR` to those it rejects."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import structlog

from nakadipy.bridge.to_nakadi.events import as_event
from nakadipy.connector import HttpConnector
from nakadipy.connector.publishing.publisher import Publisher
from nakadipy.dead_letters import DeadLetter, DeadLetterSink
from nakadipy.dead_letters.circuit_breaker import CircuitBreaker
from nakadipy.dead_letters.policy import TOO_MANY_FAILURES
from nakadipy.errors import DeadLetterError, EventRefusedError, NakadiError, PublishError
from nakadipy.kafka.messages import Message
from nakadipy.model import Rejection
from nakadipy.monitoring.tracebacks import cause_or_self, error_fields
from nakadipy.resources import EventTypeDefinition
from nakadipy.settings import BridgeSettings

_FOR_EVER = timedelta(days=36_500)


class TopicPublisher:
    """`wait` is told why something will be tried again, pauses, and may raise to end that."""

    def __init__(
        self,
        settings: BridgeSettings,
        connector: HttpConnector,
        definition: EventTypeDefinition,
        topic_id: str,
        sink: DeadLetterSink | None,
        counts: Counter[str],
        wait: Callable[[str], None],
        *,
        is_derived: bool,
    ) -> None:
        self._settings = settings
        self._publisher = Publisher(definition, connector, retry_for=_FOR_EVER)
        self._as_event: Callable[[Message], bytes] = lambda message: as_event(
            message, topic_id, definition, is_derived=is_derived
        )
        self._sink = sink
        self._counts = counts
        self._wait = wait
        self._breaker = CircuitBreaker(settings.max_failures_in_a_row)

    def publish(self, messages: Sequence[Message]) -> None:
        """Returns once each is stored or set aside."""
        events = [message for message in messages if message.value is not None]
        self._counts["tombstones"] += len(messages) - len(events)
        last_rejected = -1

        def settle(rejection: Rejection) -> None:
            nonlocal last_rejected
            if rejection.index > last_rejected + 1:
                self._breaker.succeeded(None)
            last_rejected = rejection.index
            self._settle(events[rejection.index], rejection)

        self._send(events, settle)
        if last_rejected < len(events) - 1:
            self._breaker.succeeded(None)

    def _send(self, messages: Sequence[Message], on_rejected: Callable[[Rejection], None]) -> None:
        try:
            stored = self._publisher.publish(map(self._as_event, messages), on_rejected)
        except PublishError as error:
            raise cause_or_self(error) from None
        self._counts["published_events"] += stored

    def _settle(self, message: Message, rejection: Rejection) -> None:
        """The publisher sends nothing that follows it before this returns."""
        place = f"topic {message.topic}, partition {message.partition}, offset {message.offset}"
        while True:
            error = EventRefusedError(
                f"{self._publisher.event_type} rejects the record at {place}: {rejection.reason}"
            )
            if (policy := self._settings.on_error) == "stop":
                raise error
            if policy != "retry" and self._breaker.admit(None, place):
                self._set_aside(message, error)
                return
            self._wait(
                error.message if policy == "retry" else f"{TOO_MANY_FAILURES}: {error.message}"
            )
            rejections: list[Rejection] = []
            self._send([message], rejections.append)
            if not rejections:
                self._breaker.succeeded(None)
                return
            rejection = rejections[0]

    def _set_aside(self, message: Message, error: NakadiError) -> None:
        if self._sink is not None:
            letter = DeadLetter(
                raw=message.value or b"",
                cursor=None,
                index=message.offset,
                subscription_id=f"{message.topic}:{message.partition}",
                failed_at=datetime.now(UTC),
                **error_fields(error),
            )
            self._write(self._sink, letter)
        self._counts["skipped_events" if self._sink is None else "dead_lettered_events"] += 1
        verb = "skipped" if self._sink is None else "dead-lettered"
        structlog.get_logger("nakadipy").warning(f"{verb} a record", error=error.message)

    def _write(self, sink: DeadLetterSink, letter: DeadLetter) -> None:
        while True:
            try:
                sink.write([letter])
                return
            except DeadLetterError:
                raise
            except Exception as error:
                self._wait(f"a dead letter could not be written: {error}")
