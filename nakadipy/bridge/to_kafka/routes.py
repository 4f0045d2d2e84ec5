"""Which topic each event type goes to, and what that topic accepts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.conversion import Converter
from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.bridge.to_kafka.keys import COMPACTION_KEY, KeyRule, own_key_rule
from nakadipy.bridge.to_kafka.row_keys import RowTopic, row_key_rule
from nakadipy.errors import SettingsError
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.retries import until_answered
from nakadipy.model import SubscriptionId
from nakadipy.monitoring.health import State
from nakadipy.resources import is_compacted
from nakadipy.service.waiting import Waiter
from nakadipy.streams.checks import is_name
from nakadipy.streams.records import LAST_TIME

LARGEST_RECORD_BYTES = 2_000_000
"""The producers' default, which leaves room for Nakadi's largest event with its key."""
_CLOCK_MARGIN_MS = 60_000
# Kafka would go by `occurred_at`, and delete a backfill before anyone has read it.
KEEPS_OLD_RECORDS = {"retention.ms": "-1", "message.timestamp.before.max.ms": str(LAST_TIME)}


@dataclass(frozen=True)
class Target:
    """A topic, and the limits that its configuration puts on records.

    `before_ms` and `after_ms` say how far a timestamp may lie from the broker's clock.
    """

    topic: str
    partitions: int
    most_bytes: int
    is_compacted: bool
    retention_ms: int | None
    before_ms: int
    after_ms: int

    @classmethod
    def of(cls, topic: str, partitions: int, config: Mapping[str, str], client_limit: int) -> Self:
        policy, retention_ms = config["cleanup.policy"], int(config["retention.ms"])
        goes_by_records = config["message.timestamp.type"] == "CreateTime"
        before_ms, after_ms = (
            int(config.get(f"message.timestamp.{side}.max.ms", LAST_TIME))
            for side in ("before", "after")
        )
        expires = goes_by_records and "delete" in policy and retention_ms >= 0
        return cls(
            topic,
            partitions,
            min(int(config["max.message.bytes"]), client_limit),
            "compact" in policy,
            retention_ms if expires else None,
            before_ms,
            after_ms,
        )

    def accepted_ms(self, now_ms: int) -> range:
        """The timestamps that the topic accepts, less a margin for clock skew and the write."""
        first = now_ms - max(0, self.before_ms - _CLOCK_MARGIN_MS)
        last = now_ms + max(0, self.after_ms - _CLOCK_MARGIN_MS)
        return range(max(0, first), min(last, LAST_TIME // 2) + 1)


@dataclass(frozen=True)
class Route:
    """How one event type's events become records, and where those go."""

    converter: Converter
    target: Target


@dataclass(frozen=True)
class _EventType:
    key: KeyRule
    partitions: int
    has_other_row_key: bool
    """Whether `key` is only its partition key, and it has a compaction key besides."""


class Routes:
    """Each event type's route. No stream is opened until Kafka has answered for them.

    Attributes:
        tables: The event types whose topics an application reads as tables.
    """

    def __init__(self, bridge: BridgeContext, keys: Mapping[str | None, KeyRule]) -> None:
        self.by_event_type: dict[str, Route] = {}
        self.tables: Collection[str] = ()
        self._bridge = bridge
        self._connector = bridge.connector
        self._keys = keys
        self._types: dict[str, _EventType] = {}

    def prepare(self, subscription_id: SubscriptionId, waiter: Waiter) -> None:
        """Look the routes up, creating topics as needed. It waits for as long as Kafka is down."""
        bridge = self._bridge
        self._types = self._types or waiter.call(lambda: self._event_types(subscription_id))
        phase = bridge.phase

        def on_wait(reason: str) -> None:
            bridge.phase = State.WAITING_FOR_KAFKA, reason
            bridge.warn("waiting for Kafka", reason=reason)

        self.by_event_type = until_answered(
            bridge.clients,
            lambda: waiter.call(lambda: self._look_up(subscription_id)),
            on_wait=on_wait,
            sleep=waiter.sleep,
            has_connected=bool(self.by_event_type),
        )
        bridge.phase = phase

    def target_of(self, event_type: str) -> Target:
        """The topic whose limits a writer of that event type is set up for.

        A redrive, whose event type has no route, may write to any topic, so it gets the strictest.
        """
        if (route := self.by_event_type.get(event_type)) is not None:
            return route.target
        targets = (route.target for route in self.by_event_type.values())
        return min(targets, key=lambda target: target.most_bytes)

    @property
    def replaced_timestamps(self) -> int:
        return sum(route.converter.replaced_timestamps for route in self.by_event_type.values())

    def _event_types(self, subscription_id: SubscriptionId) -> dict[str, _EventType]:
        settings = self._bridge.settings
        names = self._connector.subscriptions.get(subscription_id).event_types
        named = {*settings.mapped_topics, *filter(None, self._keys)}
        problems = [
            f"subscription {subscription_id} has no event type {name!r}; it has {', '.join(names)}"
            for name in sorted(named - set(names))
        ]
        problems += (
            f"{topic!r} cannot name a topic; give {name} one in NAKADION_BRIDGE_TOPICS"
            for name in names
            if not is_name(topic := settings.topic_of(name))
        )
        if problems:
            raise SettingsError(problems)
        return {name: self._event_type(name) for name in names}

    def _event_type(self, name: str) -> _EventType:
        event_types = self._connector.event_types
        if given := self._keys.get(name) or self._keys.get(None):
            return _EventType(given, len(event_types.partitions(name)), has_other_row_key=False)
        own = own_key_rule(definition := event_types.get(name))
        has_other_row_key = is_compacted(definition) and own != COMPACTION_KEY
        return _EventType(own, len(event_types.partitions(name)), has_other_row_key)

    def _converter(
        self, name: str, target: Target, admin: Admin, subscription_id: str
    ) -> Converter:
        if route := self.by_event_type.get(name):  # the key never changes while it runs
            return route.converter
        event_type, feeds_table = self._types[name], name in self.tables
        if not (event_type.has_other_row_key and (feeds_table or target.is_compacted)):
            return Converter(name, event_type.key)
        topic = RowTopic(
            target.topic, target.partitions, name, event_type.key, subscription_id, feeds_table
        )
        return Converter(name, row_key_rule(self._bridge, admin, topic))

    def _look_up(self, subscription_id: SubscriptionId) -> dict[str, Route]:
        clients, settings = self._bridge.clients, self._bridge.settings
        given = {**settings.kafka, **settings.kafka_producer}
        client_limit = int(given.get("message.max.bytes", LARGEST_RECORD_BYTES))
        admin = Admin(clients, "nakadipy-bridge")
        try:
            routes = {}
            for name, event_type in self._types.items():
                topic, config = (
                    settings.topic_of(name),
                    KEEPS_OLD_RECORDS | {**settings.kafka_topic},
                )
                count = admin.ensure(topic, event_type.partitions, config).partitions
                target = Target.of(topic, count, admin.configs([topic])[topic], client_limit)
                routes[name] = Route(self._converter(name, target, admin, subscription_id), target)
            if settings.is_exactly_once:
                CursorLog(clients, subscription_id).prepare(admin)
            partitions = sum(event_type.partitions for event_type in self._types.values())
            partitions = len(settings.partitions) or partitions
            producers = partitions if settings.is_exactly_once else len(routes)
            self._bridge.producer_files.plan(producers, admin.count_brokers())
            return routes
        finally:
            admin.close()
