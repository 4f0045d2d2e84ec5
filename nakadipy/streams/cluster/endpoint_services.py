"""The services that run beside an application, for its sources and sinks outside Kafka."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self

from nakadipy.monitoring.health import Health, State
from nakadipy.service.lifecycle import Service, stop_all, when_ended
from nakadipy.settings.kafka import KafkaSettings
from nakadipy.streams.endpoints import CopyProgress, Endpoint, SourceEndpoint
from nakadipy.streams.runtime.plan import Plan, Source
from nakadipy.streams.serdes.plain import Json


@dataclass(frozen=True)
class EndpointServices:
    """The services of a topology's endpoints. They start, stop and fail with the application."""

    sources: list[Service] = field(default_factory=list)
    sinks: list[Service] = field(default_factory=list)
    copy_progress: dict[str, CopyProgress] = field(default_factory=dict)
    """By the topology's name for each source's topic."""

    @classmethod
    def of(cls, plan: Plan, application_id: str, settings: KafkaSettings) -> Self:
        """Make the services, without starting them. Endpoints of one kind may share a service."""
        by_kind: dict[type[Endpoint], list[Endpoint]] = {}
        for endpoint in plan.endpoints.values():
            by_kind.setdefault(type(endpoint), []).append(_with_classes(endpoint, plan))
        made = cls()
        for kind, endpoints in by_kind.items():
            side = made.sources if issubclass(kind, SourceEndpoint) else made.sinks
            side += kind.services(endpoints, application_id, settings)
        for topic, endpoint in plan.endpoints.items():
            if isinstance(endpoint, SourceEndpoint):
                made.copy_progress[topic] = endpoint.copy_progress(made.sources)
        return made

    def start(self, on_end: Callable[[], None]) -> ExitStack:
        """Start them all. `on_end` is called whenever one of them ends.

        Returns:
            A stack whose closing stops them, and raises the failure of any.
        """
        with ExitStack() as running:
            services = [*self.sources, *self.sinks]
            for service in services:
                when_ended(running.enter_context(service), lambda _: on_end())
            running.callback(stop_all, services)
            return running.pop_all()

    def joined_with(self, own: Health) -> Health:
        """The application's own health, combined with that of these services.

        The whole is live or consuming only if every part is. The first service that is not
        consuming is named in the detail. A source that waits for a slot is named too, but hinders
        nothing: other instances copy its events, and the tasks here get them through Kafka.
        """
        hindered = [
            (service, health)
            for service in (*self.sources, *self.sinks)
            if not (health := service.health()).consuming
        ]
        if not hindered:
            return own
        live = own.live and all(health.live for _, health in hindered)
        service, health = min(hindered, key=lambda pair: _stands_by(pair[1]))
        detail = "; ".join(
            filter(None, (own.detail, f"{service.name}: {health.detail or health.state}"))
        )
        if _stands_by(health):
            return Health(live, own.ready, own.consuming, own.state, detail)
        return Health(live, own.ready, False, health.state if own.consuming else own.state, detail)


def _stands_by(health: Health) -> bool:
    return health.state is State.WAITING_FOR_SLOT


def _with_classes(endpoint: Endpoint, plan: Plan) -> Endpoint:
    if not isinstance(endpoint, SourceEndpoint):
        return endpoint
    nodes = (node for part in plan.parts for node in part.nodes)
    serdes = (
        it.value_serde for it in nodes if isinstance(it, Source) and endpoint.topic in it.topics
    )
    return endpoint.read_as([it.shape for it in serdes if isinstance(it, Json) and it.shape])
