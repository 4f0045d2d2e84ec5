"""The bridge from Kafka to Nakadi, as a service: its settings, health and life."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import structlog

from nakadipy.bridge.arguments import connect, topic_pairs
from nakadipy.bridge.to_nakadi.loop import ReverseLoop
from nakadipy.connector import HttpConnector
from nakadipy.connector.auth.tokens import TokenProvider
from nakadipy.dead_letters.choosing import SinkLike, choose_sink, try_sink
from nakadipy.monitoring.health import Health, State
from nakadipy.monitoring.metrics import ReverseMetrics
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.lifecycle import Service
from nakadipy.settings import BridgeSettings, SettingsGroup
from nakadipy.settings.bridge import event_types_by_topic
from nakadipy.subscription.subscriber import setting_values

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class ReverseBridge(Service):
    """Publishes topics to event types, at least once. Creating it does not connect; it runs once.

    `topics` maps event types to the topics that feed them. All with one `group` share the work.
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
        super().__init__("nakadipy-reverse", registry, name or self.group)
        self._cleanup, event_loop = ExitStack(), EventLoop()
        self._cleanup.callback(event_loop.close)
        connector = connect(chosen, connector, token_provider, self._cleanup)
        self._sink = choose_sink(chosen, dead_letter_sink, connector, event_loop.run)
        self._loop = ReverseLoop(
            chosen, event_types, self.group, connector, self._sink, owns_topics=self._owns_topics
        )

    def metrics(self) -> ReverseMetrics:
        return ReverseMetrics(**self._loop.counts.copy(), lag=self._loop.lag)

    def health(self) -> Health:
        state, detail = self._loop.activity()
        if self._error is not None:
            state, detail = State.FAILED, str(self._error)
        elif self._loop.is_stopping:
            state, detail = State.STOPPED if self._ended.done() else State.STOPPING, None
        is_ready = self.is_running and not self._loop.is_stopping
        return Health(self._error is None, is_ready, state is State.CONSUMING, state, detail)

    def _interrupt(self) -> None:
        self._loop.stop()

    def _serve(self) -> None:
        with self._cleanup:
            try_sink(self._sink, structlog.get_logger("nakadipy"))
            self._loop.run()


class ResultsBridge(ReverseBridge):
    _owns_topics = True
