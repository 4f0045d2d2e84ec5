"""The bridge from Nakadi to Kafka: puts its parts together."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from typing import TYPE_CHECKING
from uuid import UUID

import structlog

from nakadipy.bridge.arguments import connect, topic_pairs
from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.dispatcher import BridgeDispatcher
from nakadipy.bridge.to_kafka.keys import KeyChoices, key_rules
from nakadipy.bridge.to_kafka.routes import Routes
from nakadipy.connector import HttpConnector
from nakadipy.connector.auth.tokens import TokenProvider
from nakadipy.dead_letters.choosing import SinkLike, choose_sink
from nakadipy.dead_letters.policy import ErrorPolicy
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.extensions import Extensions
from nakadipy.monitoring.metrics import BridgeMetrics
from nakadipy.service.event_loop import EventLoop
from nakadipy.settings import SettingsGroup
from nakadipy.settings.bridge import ForwardSettings
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.loop import SessionLoop
from nakadipy.subscription.subscriber import Subscriber, setting_values

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class Bridge(Subscriber):
    """Copies one subscription into Kafka. Creating it does not connect; it runs once.

    `topics` maps event types to topics. `key` is a field's path, a list of them or a function of
    the event, or a dict of those by event type. The rest is as for `NakadiClient`.
    """

    settings: ForwardSettings
    _noun = "bridge"

    def __init__(
        self,
        *,
        topics: Mapping[str, str] | None = None,
        key: KeyChoices | None = None,
        settings: SettingsGroup | Sequence[SettingsGroup] = (),
        connector: HttpConnector | None = None,
        token_provider: TokenProvider | None = None,
        subscription_id: str | UUID | None = None,
        dead_letter_sink: SinkLike | None = None,
        registry: "CollectorRegistry | None" = None,
        name: str | None = None,
    ) -> None:
        values = setting_values(settings, connector, subscription_id) | topic_pairs(topics)
        self.settings = chosen = ForwardSettings.of(values)
        connection, event_loop = ExitStack(), EventLoop()
        connector = connect(chosen, connector, token_provider, connection)
        context = ClientContext(chosen, connector, structlog.get_logger("nakadipy"))
        sink = choose_sink(chosen, dead_letter_sink, connector, event_loop.run)
        self._bridge = bridge = BridgeContext(
            context, chosen, Clients(chosen), Extensions(chosen), ErrorPolicy(context, sink)
        )
        self._routes = routes = Routes(bridge, connector, key_rules(key, chosen.bridge_key))
        loop = SessionLoop(context, BridgeDispatcher(bridge, routes), routes.prepare)
        super().__init__(context, loop, sink, connection, event_loop, registry, name)

    def metrics(self) -> BridgeMetrics:
        """A snapshot. The first call starts the polling that gives later ones their `lag`."""
        reading = super().metrics()
        return BridgeMetrics(
            **{field.name: getattr(reading, field.name) for field in fields(reading)},
            **self._bridge.counts.copy(),  # type: ignore[arg-type]
            replaced_timestamps=self._routes.replaced_timestamps,
        )

    def _prepare(self) -> None:
        self._bridge.clients.check_producer()
        super()._prepare()
