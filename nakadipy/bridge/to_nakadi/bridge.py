"""The bridge from Kafka to Nakadi, as a service: its settings, health and life."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from nakadipy.bridge.arguments import connect, topic_pairs
from nakadipy.bridge.to_nakadi.loop import ReverseLoop
from nakadipy.connector import HttpConnector
from nakadipy.connector.auth.tokens import TokenProvider
from nakadipy.connector.avro.schemas import has_extra, is_avro
from nakadipy.dead_letters.choosing import SinkLike, choose_sink, try_sink
from nakadipy.dead_letters.policy import ErrorPolicy
from nakadipy.errors import ClientError, TokenError
from nakadipy.monitoring.counters import Counters
from nakadipy.monitoring.metrics import ReverseMetrics
from nakadipy.service.context import Activity, ServiceContext
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.lifecycle import Service
from nakadipy.settings import BridgeSettings, SettingsGroup
from nakadipy.settings.bridge import event_types_by_topic
from nakadipy.streams.errors import StreamsError
from nakadipy.subscription.subscriber import setting_values

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class ReverseBridge(Service):
    """Publishes the committed records of Kafka topics to Nakadi's event types, at least once.

    Creating it checks the settings but does not connect. It runs once, and starts and stops as a
    `NakadiClient` does.

    Args:
        topics: For each event type, the topic that feeds it. By default the settings name them.
        group: The Kafka consumer group. All reverse bridges with the same one share the work. By
            default it is named after the event types.
        settings: One settings group or several. What they leave out comes from the `NAKADION_*`
            variables.
        connector: What it reaches Nakadi through. By default it makes its own.
        token_provider: Where the bearer token comes from, in place of the token settings.
        dead_letter_sink: Gets the dead letters under `ON_ERROR=dead_letter`, in place of a file or
            an event type.
        registry: A Prometheus registry in which to show the metrics.
        name: The value of the metrics' `client` label. By default it is the group.

    Attributes:
        group: The Kafka consumer group that it reads as.

    Raises:
        SettingsError: A setting or argument is missing or wrong.

    Example:
        from nakadipy.bridge import ReverseBridge

        # With NAKADION_NAKADI_HOST and NAKADION_KAFKA_BOOTSTRAP_SERVERS set:
        ReverseBridge(topics={"shipments": "shop-shipments"}).run()
    """

    settings: BridgeSettings
    _noun = "reverse bridge"
    _owns_topics = False

    def __init__(
        self,
        *,
        topics: Mapping[str, str] | None = None,
        group: str | None = None,
        settings: SettingsGroup | Sequence[SettingsGroup] = (),
        connector: HttpConnector | None = None,
        token_provider: TokenProvider | None = None,
        dead_letter_sink: SinkLike | None = None,
        registry: "CollectorRegistry | None" = None,
        name: str | None = None,
    ) -> None:
        values = setting_values(settings, connector) | topic_pairs(topics)
        self.settings = chosen = BridgeSettings.of(values)
        event_types = event_types_by_topic(chosen)
        self.group = group or f"nakadipy-to-{'-'.join(sorted(event_types.values()))}"
        context = ServiceContext()
        context.log = context.log.bind(group=self.group)
        super().__init__(context, "nakadipy-reverse", registry, name or self.group)
        self._cleanup, event_loop = ExitStack(), EventLoop()
        self._cleanup.callback(event_loop.close)
        self._connector = connector = connect(chosen, connector, token_provider, self._cleanup)
        self._sink = choose_sink(chosen, dead_letter_sink, connector, event_loop.run)
        self._counters = Counters()
        policy = ErrorPolicy(context, chosen, self._sink, self._counters)
        self._loop = ReverseLoop(
            context,
            chosen,
            event_types,
            self.group,
            connector,
            policy,
            owns_topics=self._owns_topics,
        )

    def metrics(self) -> ReverseMetrics:
        """A snapshot of its counters and its lag."""
        set_aside = self._counters.snapshot()
        return ReverseMetrics(
            **self._loop.counts.copy(),
            skipped_events=set_aside.skipped_events,
            dead_lettered_events=set_aside.dead_lettered_events,
            lag=self._loop.lag,
        )

    def _hindrance(self) -> Activity | None:
        return self._loop.hindrance()

    def _serve(self) -> None:
        with self._cleanup:
            try_sink(self._sink, self._context.log)
            self._loop.run()


class ResultsBridge(ReverseBridge):
    """The reverse bridge behind a `NakadiSink`, which creates and purges its topic."""

    _owns_topics = True

    @functools.cached_property
    def takes_avro(self) -> bool:
        """Whether its events go out as Avro. Without fastavro none can, and Nakadi is not asked.

        Raises:
            StreamsError: Nakadi cannot say. No error policy skips a record for that.
        """
        if not has_extra():
            return False
        connector, name = self._connector, str(self.name)
        try:
            # Retried twice over, to outlast a restart of Nakadi: this failure ends the application.
            return is_avro(connector.api.retry(lambda: connector.event_types.get(name)).schema)
        except (ClientError, TokenError) as error:
            raise StreamsError(f"cannot find out if {name} is an Avro type: {error}") from None
