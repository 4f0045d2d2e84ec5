"""Publishes one topic's records to its event type, and applies `ON_ERROR` to those it rejects."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from nakadipy.bridge.to_nakadi.events import as_event
from nakadipy.connector import HttpConnector
from nakadipy.connector.publishing.publisher import Publisher
from nakadipy.dead_letters import DeadLetter
from nakadipy.dead_letters.policy import ErrorPolicy, FailedEvent, Redeliver
from nakadipy.errors import EventRefusedError, PublishError
from nakadipy.kafka.messages import Message
from nakadipy.model import Rejection
from nakadipy.monitoring.health import State
from nakadipy.monitoring.tracebacks import cause_or_self, error_fields
from nakadipy.resources import EventTypeDefinition
from nakadipy.service.context import ServiceContext
from nakadipy.service.retries import Backoff, FailedAttempt, retry

_FOR_EVER = timedelta(days=36_500)
_BACKOFF = Backoff(first=0.5, cap=2.0)
_STAYS_IN_TOPIC = (
    ". Neither new code nor a reset takes it out of that topic; to get past it, run with "
    "NAKADION_ON_ERROR=dead_letter or skip"
)


class TopicPublisher:
    """Publishes the records of one topic, in order. To the `ErrorPolicy` it is their `Origin`.

    Args:
        counts: Where it counts `published_events` and `tombstones`.
        is_derived: Whether the records are an application's results. See `as_event`.
    """

    def __init__(
        self,
        context: ServiceContext,
        policy: ErrorPolicy,
        connector: HttpConnector,
        definition: EventTypeDefinition,
        topic_id: str,
        counts: Counter[str],
        *,
        is_derived: bool,
    ) -> None:
        self.log = context.log
        self._context = context
        self._policy = policy
        self._publisher = Publisher(definition, connector, retry_for=_FOR_EVER)
        self._as_event: Callable[[Message], bytes] = lambda message: as_event(
            message,
            topic_id,
            definition,
            needs_metadata=self._publisher._target_of_events().needs_metadata,
            is_derived=is_derived,
        )
        self._advice = _STAYS_IN_TOPIC if is_derived else ""
        self._topic_id = topic_id
        self._counts = counts

    def has_expired(self) -> bool:
        """Never: a record that another member of the group publishes too is only a duplicate."""
        return False

    def publish(self, messages: Sequence[Message]) -> None:
        """Returns once each record is stored or set aside."""
        events = [message for message in messages if message.value is not None]
        self._counts["tombstones"] += len(messages) - len(events)
        last_rejected = -1

        def settle(rejection: Rejection) -> None:
            nonlocal last_rejected
            if rejection.index > last_rejected + 1:
                self._policy.succeeded(self._topic_id)
            last_rejected = rejection.index
            self._settle(events[rejection.index], rejection)

        self._send(events, settle)
        if last_rejected < len(events) - 1:
            self._policy.succeeded(self._topic_id)

    def _send(self, messages: Sequence[Message], on_rejected: Callable[[Rejection], None]) -> None:
        try:
            stored = self._publisher.publish(map(self._as_event, messages), on_rejected)
        except PublishError as error:
            raise cause_or_self(error) from None
        self._counts["published_events"] += stored

    def _settle(self, message: Message, rejection: Rejection) -> None:
        """The publisher sends nothing that follows the rejected record before this returns."""
        rejections = [rejection]

        def attempt() -> None:
            if not rejections:
                self._send([message], rejections.append)
            if rejections:
                self._apply_policy(message, rejections.pop())
            else:
                self._policy.succeeded(self._topic_id)

        try:
            retry(
                attempt,
                on=(Redeliver,),
                backoff=_BACKOFF,
                sleep=self._context.stop.sleep,
                before_wait=self._report_retry,
            )
        finally:
            self._context.troubles.pop(self, None)

    def _apply_policy(self, message: Message, rejection: Rejection) -> None:
        place = f"topic {message.topic}, partition {message.partition}, offset {message.offset}"
        error = EventRefusedError(
            f"{self._publisher.event_type} rejects the record at {place}: {rejection.reason}"
            + ("" if self._policy.sets_aside else self._advice)
        )
        letter = DeadLetter(
            raw=message.value or b"",
            cursor=None,
            index=message.offset,
            subscription_id=f"{message.topic}:{message.partition}",
            failed_at=datetime.now(UTC),
            **error_fields(error),
        )
        failure = FailedEvent(letter, "a record", self._topic_id, place, {"error": error.message})
        self._policy.settle(error, failure, self)

    def _report_retry(self, failed: FailedAttempt) -> None:
        self._context.troubles[self] = State.RETRYING, str(failed.error)
        self._context.warn("retrying", reason=str(failed.error))
