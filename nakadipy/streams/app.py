"""Runs a topology on Kafka."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import structlog

from nakadipy.errors import SettingsError
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.extensions import Extensions
from nakadipy.monitoring.health import AppState, Health, State
from nakadipy.monitoring.metrics import StreamsMetrics
from nakadipy.service.context import ServiceContext
from nakadipy.service.lifecycle import Service, failure_fields, stop_all
from nakadipy.settings.base import merged_values
from nakadipy.settings.kafka import KafkaSettings, StreamsAppSettings
from nakadipy.streams.checks import checked_name
from nakadipy.streams.cluster.assignment import Instance, client_id
from nakadipy.streams.cluster.context import InstanceContext
from nakadipy.streams.cluster.endpoint_services import EndpointServices
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.housekeeping import SLOW_TURN_SECS
from nakadipy.streams.cluster.loop import Loop
from nakadipy.streams.cluster.queries import Queries
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.state.queries import (
    ReadOnlyKeyValueStore,
    ReadOnlySessionStore,
    ReadOnlyWindowStore,
)
from nakadipy.streams.topology.topology import Topology

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

_ENDINGS = {
    AppState.PENDING_SHUTDOWN: State.STOPPING,
    AppState.NOT_RUNNING: State.STOPPED,
    AppState.ERROR: State.FAILED,
}


class StreamsApp(Service):
    """One instance. All with the same `application_id` share the work. It runs once.

    Creating it does not connect. `on_state_change(old, new)` must return quickly.
    `on_exception(exception, thread)` hears of the error that ends it.
    """

    settings: StreamsAppSettings
    _noun = "application"

    def __init__(
        self,
        application_id: str,
        topology: Topology,
        *,
        settings: KafkaSettings | None = None,
        on_state_change: Callable[[AppState, AppState], object] | None = None,
        on_exception: Callable[[BaseException, threading.Thread], object] | None = None,
        registry: "CollectorRegistry | None" = None,
    ) -> None:
        if not isinstance(topology, Topology):
            raise TopologyError("a StreamsApp needs a Topology; call build() on a StreamsBuilder")
        if not isinstance(settings, KafkaSettings | None):
            raise SettingsError(["settings must be StreamsAppSettings(...) or KafkaSettings(...)"])
        self.application_id = checked_name(application_id, "an application")
        self.topology = topology
        self.settings = (
            settings
            if isinstance(settings, StreamsAppSettings)
            else StreamsAppSettings.of(merged_values([settings] if settings else []))
        )
        self._clients = Clients(self.settings)
        self._extensions = Extensions(self.settings)
        self._topics = Topics(application_id, topology.plan(), self.settings.kafka_topic)
        self._folder = StateFolder(self.settings.state_dir, application_id)
        self._status = Status(on_state_change)
        self._queries = Queries(self._topics.plan, self._status, lambda: self._started)
        self._on_exception = on_exception
        self._endpoint_services = EndpointServices()
        self._started: tuple[InstanceContext, Loop] | None = None
        self._cleanup, self._beside = ExitStack(), ExitStack()
        super().__init__(ServiceContext(), "nakadipy-streams", registry, application_id)
        self._context.stop.listen(self._interrupt)

    def close(self, timeout: float | None = None) -> bool:
        """Stop, and wait for that. False means it still runs. It can be repeated."""
        self.stop()
        if self._thread.ident is None or threading.current_thread() is self._thread:
            return self._thread.ident is None
        return self._wait(timeout)

    def clean_up(self) -> None:
        """Delete the local stores, before the start or after the end. Their changelogs stay."""
        if self.is_running:
            raise RuntimeError("clean_up() cannot delete stores that are in use; close() first")
        self._folder.clear()

    @property
    def state(self) -> AppState:
        return self._status.state

    @property
    def instance_id(self) -> str | None:
        """Known from the start on. It lasts as long as the state folder."""
        return self._started[0].instance_id if self._started else None

    def metrics(self) -> StreamsMetrics:
        sources, sinks = (
            {service.name: service.metrics() for service in side}
            for side in (self._endpoint_services.sources, self._endpoint_services.sinks)
        )
        return replace(self._status.metrics(), sources=sources, sinks=sinks)  # type: ignore[arg-type]

    def health(self) -> Health:
        status = self._status
        if ending := _ENDINGS.get(status.state):
            detail = None if self._error is None else str(self._error)
            return Health(ending is State.STOPPING, False, False, ending, detail)
        state, detail = status.activity
        silent_secs = time.monotonic() - status.beat_at if self.is_running else 0
        if silent_secs >= SLOW_TURN_SECS:
            state, detail = State.SLOW_CALL, f"a step has not returned for {silent_secs:.0f} s"
        elif status.trouble and state is State.CONSUMING:
            state, detail = State.CONNECTING, status.trouble
        is_live = silent_secs < self.settings.max_handler_secs
        own = Health(is_live, is_live and self.is_running, state is State.CONSUMING, state, detail)
        return self._endpoint_services.joined_with(own) if self.is_running else own

    def kv_store(self, name: str, *, stale: bool = False) -> ReadOnlyKeyValueStore[Any, Any]:
        """What is committed on this instance's partitions, for any thread. A handle stays good.

        With `stale`, standby and half-restored copies are read too, also during a rebalance.
        """
        return self._queries.store(name, "key-value", stale=stale)  # type: ignore[no-any-return]

    def window_store(self, name: str, *, stale: bool = False) -> ReadOnlyWindowStore[Any, Any]:
        return self._queries.store(name, "window", stale=stale)  # type: ignore[no-any-return]

    def session_store(self, name: str, *, stale: bool = False) -> ReadOnlySessionStore[Any, Any]:
        return self._queries.store(name, "session", stale=stale)  # type: ignore[no-any-return]

    def remote_instances(self) -> list[Instance]:
        """All running instances, this one included. It asks Kafka."""
        return self._queries.instances()

    def owner_of(self, store: str, key: object) -> Instance:
        """The instance that has this key, which for a window or session is the plain key."""
        return self._queries.owner(store, key)

    def _prepare(self) -> None:
        """Raises if the settings or the state folder cannot be used."""
        if self.state is not AppState.CREATED:
            raise RuntimeError("a StreamsApp runs only once; create a new one")
        self._endpoint_services = EndpointServices.of(
            self._topics.plan, self.application_id, self.settings
        )
        with ExitStack() as cleanup, ExitStack() as unless_started:
            link = self._link(cleanup)
            loop = Loop(link, cleanup.enter_context(ExitStack()))
            super()._prepare()
            unless_started.callback(self._exported.close)
            self._beside = self._endpoint_services.start(self._status.ask_to_stop)
            self._started, self._cleanup = (link, loop), cleanup.pop_all()
            unless_started.pop_all()
        self._status.move_to(AppState.REBALANCING)

    def _interrupt(self) -> None:
        self._status.ask_to_stop()
        self._status.move_to(AppState.PENDING_SHUTDOWN)
        stop_all(self._endpoint_services.sources)
        if self._started is None:
            self._status.move_to(AppState.NOT_RUNNING)

    def _serve(self) -> None:
        assert self._started is not None
        with self._beside, self._cleanup:
            self._started[1].run()

    def _report_end(self, error: BaseException | None) -> None:
        if error is not None:
            fields = failure_fields(error, error.__cause__)
            structlog.get_logger("nakadipy").error("application failed", **fields)
            self._tell(error)
        self._status.move_to(AppState.NOT_RUNNING if error is None else AppState.ERROR)

    def _link(self, cleanup: ExitStack) -> InstanceContext:
        instance_id = self._folder.open()
        cleanup.callback(self._folder.close)
        name = client_id(instance_id, self.settings.advertised_host, self.settings.advertised_port)
        admin = Admin(self._clients, name)
        cleanup.callback(admin.close)
        return InstanceContext(
            self.application_id,
            instance_id,
            name,
            self.settings,
            self._clients,
            self._extensions,
            admin,
            self._topics,
            self._folder,
            self._status,
        )

    def _tell(self, error: BaseException) -> None:
        try:
            if self._on_exception is not None:
                self._on_exception(error, threading.current_thread())
        except Exception as second:
            structlog.get_logger("nakadipy").error("on_exception failed", error=repr(second))
