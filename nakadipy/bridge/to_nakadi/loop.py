"""The reverse bridge's loop: read what is committed, publish it, and commit the offsets."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import TypeVar

import structlog

from nakadipy.bridge.to_kafka.routes import KEEPS_OLD_RECORDS
from nakadipy.bridge.to_nakadi.publishing import TopicPublisher
from nakadipy.connector import HttpConnector
from nakadipy.dead_letters import DeadLetterSink
from nakadipy.errors import ClientError
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import (
    KafkaError,
    KafkaUnavailableError,
    TopicError,
    TransactionLostError,
)
from nakadipy.kafka.extensions import Extensions
from nakadipy.kafka.messages import Message, TopicPartition
from nakadipy.kafka.readers import Committed, GroupReader
from nakadipy.monitoring.health import State
from nakadipy.service.waiting import Stopped, StopToken, Waiter
from nakadipy.settings import BridgeSettings
from nakadipy.support.clock import LogThrottle

T = TypeVar("T")

_CLIENT_ID = "nakadipy-reverse-bridge"
_READ_RECORDS = 1000
_READ_SECS = 0.1
_SHARE_OF_PATIENCE = 0.25
_PAUSE_SECS = 1.0
_SLOW_SECS = 5.0
_CHORE_SECS = 10.0
_REPEAT_SECS = 30.0
_STOP_GRACE_SECS = 5.0


class ReverseLoop:
    """`event_types` is by topic. Topics that it owns only carry an application's results, and so
    are its to make and to purge."""

    def __init__(
        self,
        settings: BridgeSettings,
        event_types: Mapping[str, str],
        group: str,
        connector: HttpConnector,
        sink: DeadLetterSink | None,
        *,
        owns_topics: bool,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.lag: dict[TopicPartition, int] = {}
        self._settings = settings
        self._event_types = event_types
        self._group = group
        self._connector = connector
        self._sink = sink
        self._owns_topics = owns_topics
        self._clients = Clients(settings)
        self._intercept = Extensions(settings).on_consume or (lambda message: message)
        self._stop = StopToken()
        self._give_up = StopToken()
        self._waiter = Waiter(self._give_up)
        self._positions: dict[TopicPartition, int] = {}
        self._activity: tuple[State, str | None] = (State.STARTING, None)
        self._publishing_since: float | None = None
        self._read_size = _READ_RECORDS
        self._warnings, self._chores = LogThrottle(_REPEAT_SECS), LogThrottle(_CHORE_SECS)

    @property
    def is_stopping(self) -> bool:
        return self._stop.requested

    def activity(self) -> tuple[State, str | None]:
        state, detail = self._activity
        since = self._publishing_since
        if state is not State.RETRYING and since and time.monotonic() - since > _SLOW_SECS:
            return State.RETRYING, "Nakadi has not taken the events yet; the log says why"
        return state, detail

    def stop(self) -> None:
        if not self._stop.requested:  # a request under way gets a moment, to spare duplicates
            timer = threading.Timer(
                _STOP_GRACE_SECS * bool(self._publishing_since), self._give_up.request
            )
            timer.daemon = True
            timer.start()
        self._stop.request()

    def run(self) -> None:
        with closing(self._waiter), suppress(Stopped):
            self._waiter.start(None)
            publishers = {topic: self._publisher_of(topic) for topic in self._event_types}
            while not self._stop.requested:
                try:
                    with closing(GroupReader(self._clients, _CLIENT_ID, self._group)) as reader:
                        self._copy(reader, publishers)
                except (TransactionLostError, KafkaUnavailableError) as error:
                    self._pause(State.WAITING_FOR_KAFKA, f"some records come again: {error}")

    def _publisher_of(self, topic: str) -> TopicPublisher:
        topic_id = self._patiently(lambda: self._topic_id(topic))
        name, api = self._event_types[topic], self._connector.api
        self._activity = State.CONNECTING, f"asking Nakadi for the event type {name}"
        retrying = api.retrying().copy(before_sleep=lambda _: self._warn("Nakadi does not answer"))
        definition = self._waiter.call(lambda: retrying(self._connector.event_types.get, name))
        if definition.category == "undefined":
            structlog.get_logger("nakadipy").warning(
                "an event type of the category undefined has no eids to tell duplicates by",
                event_type=name,
            )
        return TopicPublisher(
            self._settings,
            self._connector,
            definition,
            topic_id,
            self._sink,
            self.counts,
            lambda reason: self._pause(State.RETRYING, reason),
            is_derived=self._owns_topics,
        )

    def _topic_id(self, topic: str) -> str:
        with closing(Admin(self._clients, _CLIENT_ID)) as admin:
            if self._owns_topics:
                return admin.ensure(
                    topic, None, {**self._settings.kafka_topic} | KEEPS_OLD_RECORDS
                ).id
            if found := admin.topics([topic]).get(topic):
                return found.id
        raise TopicError(f"Kafka has no topic {topic!r}; create it, or correct its name")

    def _patiently(self, request: Callable[[], T]) -> T:
        while True:
            try:
                return self._waiter.call(request)
            except KafkaUnavailableError as error:
                self._clients.raise_if_refused()
                self._pause(State.WAITING_FOR_KAFKA, self._clients.explained(error))

    def _copy(self, reader: GroupReader, publishers: Mapping[str, TopicPublisher]) -> None:
        """Rebalances come only within `read`, when nothing is uncommitted."""
        self._positions.clear()
        reader.join(publishers, reader.resume, self._positions.clear, self._positions.clear)
        self._activity = State.CONSUMING, None
        while not self._stop.requested:
            items = reader.read(self._read_size, _READ_SECS)
            messages = [item for item in items if isinstance(item, Message)]
            began = time.monotonic()
            for topic, run in itertools.groupby(messages, lambda message: message.topic):
                self._publish(publishers[topic], [self._intercept(message) for message in run])
            if messages:
                self._pace(len(messages), time.monotonic() - began, reader.patience_secs)
            reached = {
                (it.topic, it.partition): it.offset + isinstance(it, Message) for it in items
            }
            if moved := {at: to for at, to in reached.items() if to != self._positions.get(at)}:
                self._commit(reader, moved)
            self.lag = {
                place: max(0, (reader.known_end(place) or 0) - offset)
                for place, offset in self._positions.items()
            }
            if self._chores.due():
                self._do_chores()

    def _pace(self, published: int, secs: float, patience_secs: float) -> None:
        """A read that outlasts the group's patience is not committed, and would come for ever."""
        fitting = published * patience_secs * _SHARE_OF_PATIENCE / max(secs, 1e-6)
        self._read_size = max(1, min(_READ_RECORDS, int(fitting)))

    def _publish(self, publisher: TopicPublisher, messages: list[Message]) -> None:
        self._publishing_since = time.monotonic()
        try:
            self._waiter.call(lambda: publisher.publish(messages))
        except ClientError:
            if not self._stop.requested:
                raise
            raise Stopped from None
        finally:
            self._publishing_since = None
        self._activity = State.CONSUMING, None

    def _commit(self, reader: GroupReader, offsets: Mapping[TopicPartition, int]) -> None:
        def wait(reason: str) -> None:
            self._activity = State.WAITING_FOR_KAFKA, self._clients.explained(reason)
            self._warn("waiting for Kafka", reason=reason)
            if time.monotonic() - self._stop.requested_at > _STOP_GRACE_SECS:
                raise Stopped

        reader.commit({place: Committed(at, None) for place, at in offsets.items()}, wait)
        self._positions |= offsets
        self._activity = State.CONSUMING, None

    def _do_chores(self) -> None:
        """Without them, a Kafka that is down would look like a quiet topic."""
        try:
            with closing(Admin(self._clients, _CLIENT_ID)) as admin:
                gone = self._event_types.keys() - admin.topics(self._event_types).keys()
                if self._owns_topics and not gone:
                    admin.delete_before(self._positions)
        except KafkaUnavailableError as error:
            self._activity = State.WAITING_FOR_KAFKA, (reason := self._clients.explained(error))
            self._warn("waiting for Kafka", reason=reason)
        except KafkaError as error:
            self._warn("a chore failed; publishing goes on", error=str(error))
        else:
            self._activity = State.CONSUMING, None
            if gone:
                raise TopicError(f"topic {min(gone)!r} was deleted while it was being read")

    def _pause(self, state: State, reason: str) -> None:
        self._activity = state, reason
        self._warn("retrying" if state is State.RETRYING else "waiting for Kafka", reason=reason)
        if self._stop.wait(_PAUSE_SECS):
            raise Stopped

    def _warn(self, message: str, **facts: object) -> None:
        if self._warnings.due(message):
            structlog.get_logger("nakadipy").warning(message, group=self._group, **facts)
