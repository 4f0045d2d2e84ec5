"""The bridge from Nakadi to Kafka: puts its parts together."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from typing import TYPE_CHECKING, Any
from uuid import UUID

from nakadipy.bridge.arguments import connect, topic_pairs
from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.dispatcher import BridgeDispatcher
from nakadipy.bridge.to_kafka.keys import KeyChoices, key_rules
from nakadipy.bridge.to_kafka.routes import Routes
from nakadipy.connector import HttpConnector
from nakadipy.connector.auth.tokens import TokenProvider
from nakadipy.dead_letters.choosing import SinkLike, choose_sink
from nakadipy.kafka.throttling import THROTTLED
from nakadipy.monitoring.health import State
from nakadipy.monitoring.metrics import BridgeMetrics
from nakadipy.service.context import Activity
from nakadipy.service.event_loop import EventLoop
from nakadipy.settings import SettingsGroup
from nakadipy.settings.bridge import ForwardSettings
from nakadipy.subscription.loop import SessionLoop
from nakadipy.subscription.subscriber import Subscriber, setting_values

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class Bridge(Subscriber):
    """Copies the events of one subscription into Kafka topics, by default exactly once.

    Creating it checks the settings but does not connect. It runs once, and starts and stops as a
    `NakadiClient` does. Several bridges on one subscription share its partitions.

    Args:
        topics: The topic for each event type. By default the settings name them.
        key: What a record's key is: a field's path such as `"customer.id"`, a list of paths, a
            function of the event, or a dict of those by event type. By default it is the event
            type's partition key, or else its compaction key. For a compacted topic, the
            compaction key comes first.
        settings: One settings group or several. What they leave out comes from the `NAKADION_*`
            variables.
        connector: What it reaches Nakadi through. By default it makes its own.
        token_provider: Where the bearer token comes from, in place of the token settings.
        subscription_id: The subscription to read, in place of the one in the settings.
        dead_letter_sink: Gets the dead letters under `ON_ERROR=dead_letter`, in place of a file or
            an event type.
        registry: A Prometheus registry in which to show the metrics.
        name: The value of the metrics' `client` label.

    Raises:
        SettingsError: A setting or argument is missing or wrong.

    Example:
        from nakadipy.bridge import Bridge

        # With NAKADION_NAKADI_HOST, _SUBSCRIPTION_ID and _KAFKA_BOOTSTRAP_SERVERS set:
        Bridge(topics={"orders": "shop-orders"}, key="customer.id").run()
    """

    settings: ForwardSettings
    _context: BridgeContext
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
        sink = choose_sink(chosen, dead_letter_sink, connector, event_loop.run)
        context = BridgeContext(chosen, connector, sink)
        self._routes = routes = Routes(context, key_rules(key, chosen.bridge_key))
        loop = SessionLoop(context, BridgeDispatcher(context, routes), routes.prepare)
        super().__init__(context, loop, sink, connection, event_loop, registry, name)

    def metrics(self) -> BridgeMetrics:
        """A snapshot of its counters: a client's, and those of its writes to Kafka.

        The first call starts the polling of Nakadi's statistics, so only later ones have a `lag`.
        """
        reading = super().metrics()
        return BridgeMetrics(
            **{field.name: getattr(reading, field.name) for field in fields(reading)},
            **self._context.counts.copy(),  # type: ignore[arg-type]
            replaced_timestamps=self._routes.replaced_timestamps,
        )

    def _prepare(self) -> None:
        self._context.clients.check_producer()
        super()._prepare()

    def _hindrance(self) -> Activity | None:
        is_throttled = self._context.clients.throttling.is_recent
        return super()._hindrance() or ((State.CONSUMING, THROTTLED) if is_throttled else None)


class SourceBridge(Bridge):
    """The bridge behind `NakadiSource`s.

    Args:
        tables: The event types that are read as tables.
        classes: For each event type, what the topology reads its events as.
    """

    def __init__(
        self,
        tables: Collection[str],
        classes: Mapping[str | None, Collection[Any]],
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self._context.note_classes(classes)
        self._routes.tables = tables
