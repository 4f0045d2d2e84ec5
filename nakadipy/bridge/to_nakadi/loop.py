"""The reverse bridge's loop: read what is committed, publish it, and commit the offsets."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress

from nakadipy.bridge.to_kafka.routes import KEEPS_OLD_RECORDS
from nakadipy.bridge.to_nakadi.publishing import TopicPublisher
from nakadipy.connector import HttpConnector
from nakadipy.connector.avro.schemas import is_avro
from nakadipy.dead_letters.policy import ErrorPolicy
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
from nakadipy.kafka.retries import KAFKA_BACKOFF, until_answered
from nakadipy.monitoring.health import State
from nakadipy.resources import EventTypeDefinition
from nakadipy.service.context import Activity, ServiceContext
from nakadipy.service.retries import retry
from nakadipy.service.stop import GRACE_SECS, Stopped
from nakadipy.service.waiting import Waiter
from nakadipy.settings import BridgeSettings
from nakadipy.support.clock import LogThrottle

_CLIENT_ID = "nakadipy-reverse-bridge"
_READ_RECORDS = 1000
_READ_SECS = 0.1
_SHARE_OF_POLL_INTERVAL = 0.25
_SLOW_PUBLISHING_SECS = 5.0
_HOUSEKEEPING_SECS = 10.0


class ReverseLoop:
    """Copies topics to event types, as one member of a consumer group.

    Args:
        event_types: The event type for each topic.
        owns_topics: Whether the topics only carry an application's results, so that it creates
            them, and purges what it has published.

    Attributes:
        counts: Its `published_events` and `tombstones`.
        lag: The offsets that are not published yet, as of the last fetch.
    """

    def __init__(
        self,
        context: ServiceContext,
        settings: BridgeSettings,
        event_types: Mapping[str, str],
        group: str,
        connector: HttpConnector,
        policy: ErrorPolicy,
        *,
        owns_topics: bool,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.lag: dict[TopicPartition, int] = {}
        self._context = context
        self._settings = settings
        self._event_types = event_types
        self._group = group
        self._connector = connector
        self._policy = policy
        self._owns_topics = owns_topics
        self._clients = Clients(settings)
        self._on_consume = Extensions(settings).on_consume
        self._waiter = Waiter(context)
        self._positions: dict[TopicPartition, int] = {}
        self._publishing_since: float | None = None
        self._read_size = _READ_RECORDS
        self._housekeeping = LogThrottle(_HOUSEKEEPING_SECS)
        self._admin: Admin | None = None

    def hindrance(self) -> Activity | None:
        """The publisher retries by itself, so only the time that it takes tells of trouble."""
        since = self._publishing_since
        if since is not None and time.monotonic() - since > _SLOW_PUBLISHING_SECS:
            return State.RETRYING, "Nakadi has not taken the events yet; the log says why"
        return None

    def run(self) -> None:
        """Returns after a stop, and raises whatever else ends the bridge."""
        with ExitStack() as cleanup, closing(self._waiter), suppress(Stopped):
            cleanup.callback(self._drop_admin)
            self._waiter.start()
            publishers = {topic: self._publisher_of(topic) for topic in self._event_types}
            retry(
                functools.partial(self._copy, publishers),
                on=(TransactionLostError, KafkaUnavailableError),
                backoff=KAFKA_BACKOFF,
                sleep=self._waiter.sleep,
                before_wait=lambda failed: self._await_kafka(
                    f"some records come again: {failed.error}"
                ),
            )

    def _publisher_of(self, topic: str) -> TopicPublisher:
        topic_id = until_answered(
            self._clients,
            lambda: self._waiter.call(lambda: self._topic_id(topic)),
            on_wait=self._await_kafka,
            sleep=self._waiter.sleep,
            has_connected=False,
        )
        name = self._event_types[topic]
        self._context.phase = State.CONNECTING, f"asking Nakadi for the event type {name}"
        definition = self._waiter.call(lambda: self._definition_of(name))
        if definition.category == "undefined" and not is_avro(definition.schema):
            self._context.log.warning(
                "an event type of the category undefined has no eids to tell duplicates by",
                event_type=name,
            )
        return TopicPublisher(
            self._context,
            self._policy,
            self._connector,
            definition,
            topic_id,
            self.counts,
            is_derived=self._owns_topics,
        )

    def _definition_of(self, name: str) -> EventTypeDefinition:
        return self._connector.api.retry(
            lambda: self._connector.event_types.get(name),
            give_up=lambda _: False,
            before_wait=lambda _: self._context.warn("Nakadi does not answer"),
        )

    def _topic_id(self, topic: str) -> str:
        with closing(Admin(self._clients, _CLIENT_ID)) as admin:
            if self._owns_topics:
                config = {**self._settings.kafka_topic} | KEEPS_OLD_RECORDS
                return admin.ensure(topic, None, config).id
            if found := admin.expected_topics([topic]).get(topic):
                return found.id
        raise TopicError(f"Kafka has no topic {topic!r}; create it, or correct its name")

    def _copy(self, publishers: Mapping[str, TopicPublisher]) -> None:
        """Join the group, and copy until a stop.

        A rebalance comes only within `read`, when nothing is uncommitted.
        """
        self._positions.clear()
        with closing(GroupReader(self._clients, _CLIENT_ID, self._group)) as reader:
            self._join_group(reader)
            self._context.phase = State.CONSUMING, None
            while not self._context.stop.requested:
                self._copy_one_read(reader, publishers)
                self.lag = {
                    partition: max(0, (reader.known_end(partition) or 0) - offset)
                    for partition, offset in self._positions.items()
                }
                if self._housekeeping.due():
                    self._check_and_purge_topics(reader)

    def _join_group(self, reader: GroupReader) -> None:
        forget = self._positions.clear
        reader.join(self._event_types, reader.resume, forget, forget)

    def _copy_one_read(self, reader: GroupReader, publishers: Mapping[str, TopicPublisher]) -> None:
        items = reader.read(self._read_size, _READ_SECS)
        messages = [item for item in items if isinstance(item, Message)]
        began = time.monotonic()
        for topic, run in itertools.groupby(messages, lambda message: message.topic):
            self._publish(publishers[topic], list(run))
        if messages:
            self._pace(len(messages), time.monotonic() - began, reader.max_poll_secs)
        # The marker at a partition's end has the next offset to read, and a record its own.
        reached = {
            (it.topic, it.partition): it.offset + 1 if isinstance(it, Message) else it.offset
            for it in items
        }
        moved = {at: to for at, to in reached.items() if to != self._positions.get(at)}
        if moved:
            self._commit(reader, moved)

    def _pace(self, published: int, secs: float, poll_interval_secs: float) -> None:
        """Read no more than can be published well within `max.poll.interval.ms`.

        A read that outlasts that cannot be committed, and would come again for ever.
        """
        fitting = published * poll_interval_secs * _SHARE_OF_POLL_INTERVAL / max(secs, 1e-6)
        self._read_size = max(1, min(_READ_RECORDS, int(fitting)))

    def _publish(self, publisher: TopicPublisher, messages: list[Message]) -> None:
        if self._on_consume is not None:
            messages = self._context.calls.make(
                "an interceptor", list, map(self._on_consume, messages)
            )
        self._context.phase = State.CONSUMING, None
        self._publishing_since = time.monotonic()
        try:
            # A stop gives a request that is under way a moment, which spares duplicates.
            self._waiter.call(lambda: publisher.publish(messages), grace_secs=GRACE_SECS)
        except ClientError:
            if not self._context.stop.requested:
                raise
            raise Stopped from None
        finally:
            self._publishing_since = None

    def _commit(self, reader: GroupReader, offsets: Mapping[TopicPartition, int]) -> None:
        def on_wait(reason: str) -> None:
            self._await_kafka(self._clients.explained(reason))
            if self._context.stop.has_waited(GRACE_SECS):
                raise Stopped

        committed = {partition: Committed(offset, None) for partition, offset in offsets.items()}
        reader.commit(committed, on_wait)
        self._positions |= offsets
        self._context.phase = State.CONSUMING, None

    def _check_and_purge_topics(self, reader: GroupReader) -> None:
        """Without this request, a Kafka that is down would look like a quiet topic."""
        try:
            # The client is kept, because each new one logs in, and may fetch a token for that.
            stop = self._context.stop
            self._admin = self._admin or Admin(self._clients, _CLIENT_ID, lambda: stop.requested)
            gone = self._event_types.keys() - self._admin.expected_topics(self._event_types).keys()
            if not gone:
                self._claim_unassigned(self._admin, reader)
                if self._owns_topics:
                    self._admin.delete_before(self._positions)
        except KafkaUnavailableError as error:
            self._drop_admin()  # it would go on asking a leader that is gone
            self._await_kafka(self._clients.explained(error))
        except KafkaError as error:
            self._context.warn("a chore failed; publishing goes on", error=str(error))
        else:
            self._context.phase = State.CONSUMING, None
            if gone:
                raise TopicError(f"topic {min(gone)!r} was deleted while it was being read")

    def _claim_unassigned(self, admin: Admin, reader: GroupReader) -> None:
        if topics := admin.unassigned(self._group, self._event_types):
            self._context.log.warning(
                "the group has left partitions unassigned; joining it again", topics=topics
            )
            self._join_group(reader)

    def _drop_admin(self) -> None:
        if self._admin is not None:
            self._admin.close()
        self._admin = None

    def _await_kafka(self, reason: str) -> None:
        self._context.phase = State.WAITING_FOR_KAFKA, reason
        self._context.warn("waiting for Kafka", reason=reason)
