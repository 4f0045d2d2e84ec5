"""The services that an application runs for its endpoints. They live and fail with it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self

from nakadipy.monitoring.health import Health
from nakadipy.service.lifecycle import Service, stop_all, when_ended
from nakadipy.settings.kafka import KafkaSettings
from nakadipy.streams.endpoints import Endpoint, SourceEndpoint
from nakadipy.streams.runtime.plan import Plan


@dataclass(frozen=True)
class EndpointServices:
    sources: list[Service] = field(default_factory=list)
    sinks: list[Service] = field(default_factory=list)

    @classmethod
    def of(cls, plan: Plan, application_id: str, settings: KafkaSettings) -> Self:
        by_kind: dict[type[Endpoint], list[Endpoint]] = {}
        for endpoint in plan.endpoints.values():
            by_kind.setdefault(type(endpoint), []).append(endpoint)
        made = cls()
        for kind, endpoints in by_kind.items():
            side = made.sources if issubclass(kind, SourceEndpoint) else made.sinks
            side += kind.services(endpoints, application_id, settings)
        return made

    def start(self, on_end: Callable[[], None]) -> ExitStack:
        """Closing the result stops them, and raises what has ended one."""
        with ExitStack() as running:
            for service in (services := [*self.sources, *self.sinks]):
                when_ended(running.enter_context(service), lambda _: on_end())
            running.callback(stop_all, services)
            return running.pop_all()

    def joined_with(self, own: Health) -> Health:
        """The first hindrance explains the whole."""
        hindered = [
            (service, health)
            for service in (*self.sources, *self.sinks)
            if not (health := service.health()).consuming
        ]
        if not hindered:
            return own
        live = own.live and all(health.live for _, health in hindered)
        service, health = hindered[0]
        detail = "; ".join(
            filter(None, (own.detail, f"{service.name}: {health.detail or health.state}"))
        )
        return Health(live, own.ready, False, health.state if own.consuming else own.state, detail)
