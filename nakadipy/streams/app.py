"""Runs a topology on Kafka."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nakadipy.errors import SettingsError
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.extensions import Extensions
from nakadipy.kafka.throttling import THROTTLED
from nakadipy.monitoring.health import AppState, Health, State
from nakadipy.monitoring.metrics import StreamsMetrics
from nakadipy.service import open_files
from nakadipy.service.calls import Call
from nakadipy.service.context import Activity, ServiceContext
from nakadipy.service.lifecycle import Service, failure_fields, stop_all
from nakadipy.settings.base import merged_values
from nakadipy.settings.kafka import KafkaSettings, StreamsAppSettings
from nakadipy.streams.checks import checked_name
from nakadipy.streams.cluster.assignment import Instance
from nakadipy.streams.cluster.endpoint_services import EndpointServices
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.local_instance import LocalInstance
from nakadipy.streams.cluster.queries import Queries
from nakadipy.streams.cluster.registry import RegistryConnection
from nakadipy.streams.cluster.status import STEP, Status
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.errors import QueryError, TopologyError
from nakadipy.streams.state.queries import (
    ReadOnlyKeyValueStore,
    ReadOnlySessionStore,
    ReadOnlyWindowStore,
)
from nakadipy.streams.topology.topology import Topology
from nakadipy.support.unrun import require_run

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

_SLOW_STEP_SECS = 20.0  # so that the warning comes before the transaction's default timeout


class StreamsApp(Service):
    """One instance of a stream application, which runs a topology on Kafka.

    All instances with the same id share the input's partitions, and take over from one that fails.
    Creating an instance does not connect to Kafka. Call `run`, or `start` and later `close`, or use
    it in a `with` block. It runs only once.

    Args:
        application_id: The name of the application. It is the consumer group, and the prefix of the
            internal topics.
        topology: What to run, from `StreamsBuilder.build` or built node by node.
        settings: By default, they are read from the `NAKADION_*` variables and `.env`.
        on_state_change: Is called with the old and the new `AppState` at each change, on the
            thread that makes the change. It must return quickly. Its errors are only logged.
        on_exception: Is called with the error that ends the application, and the thread that met
            it. It cannot keep the application running.
        registry: A Prometheus registry in which to show the metrics while the application runs.

    Attributes:
        application_id: The id that was given.
        topology: The topology that was given.
        settings: The `StreamsAppSettings` that it runs with.

    Raises:
        TopologyError: `topology` is not a valid `Topology`, or Kafka would not take the id in a
            topic's name.
        SettingsError: A setting is missing or cannot be used.

    Example:
        from nakadipy.streams import StreamsApp, StreamsBuilder

        builder = StreamsBuilder()
        words = builder.stream("text").flat_map_values(str.split)
        words.group_by(lambda word: word).count(name="counts").to_stream().to("word-counts")

        StreamsApp("word-count", builder.build()).run()  # until SIGTERM or Ctrl-C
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
        context = ServiceContext(slow_call_secs=_SLOW_STEP_SECS)
        super().__init__(context, "nakadipy-streams", registry, application_id)
        self._clients = Clients(self.settings)
        self._extensions = Extensions(self.settings)
        self._status = Status(context, on_state_change)
        self._schema_registry = RegistryConnection.of_instance(
            self.settings, self._status, lambda: threading.current_thread() is self._thread
        )
        plan = self._schema_registry.attached_to(topology.plan(), application_id)
        self._topics = Topics(application_id, plan, self.settings.kafka_topic)
        self._folder = StateFolder(
            self.settings.state_dir, application_id, self.settings.state_memory_bytes
        )
        self._queries = Queries(
            self._topics, self._extensions, self._status, self._queried_instance
        )
        self._on_exception = on_exception
        self._endpoint_services = EndpointServices()
        self._instance: LocalInstance | None = None
        self._instance_cleanup = ExitStack()
        self._endpoints_cleanup = ExitStack()

    def stop(self) -> None:
        """Ask the application to stop, from any thread, without waiting for it.

        What has been processed is committed first. In a process that was forked after the start,
        this does nothing.
        """
        if self._is_forked_copy:
            return
        super().stop()
        stop_all(self._endpoint_services.sources)  # sinks run on until the instance has closed
        self._status.move_to(AppState.PENDING_SHUTDOWN)
        if self._instance is None:
            self._status.move_to(AppState.NOT_RUNNING)

    def close(self, timeout: float | None = None) -> bool:
        """Stop the application, and wait for it to end.

        It can be called at any time, and more than once. Unlike `join`, it does not raise the
        error that ended the application.

        Args:
            timeout: The most seconds to wait. By default there is no limit.

        Returns:
            False if the application still runs in this process: the timeout is over, or one of
            its own steps has made the call. Otherwise True.
        """
        self.stop()
        if self._thread.ident is None or self._is_forked_copy:
            return True
        if threading.current_thread() is self._thread:
            return False
        return self._wait(timeout)

    def clean_up(self) -> None:
        """Delete this instance's local stores and its id, before the start or after the end.

        The changelogs stay, so the next start restores from them each store that has one.

        Raises:
            RuntimeError: The application is running, or this process was forked after its start.
            StateError: Another instance is using the state folder, or it cannot be written.
        """
        if self._is_forked_copy:
            raise RuntimeError(self._fork_advice)
        if self.is_running:
            raise RuntimeError("clean_up() cannot delete stores that are in use; close() first")
        self._folder.clear()

    @property
    def state(self) -> AppState:
        """Where the application is in its life. In a forked process, it is not running."""
        return AppState.NOT_RUNNING if self._is_forked_copy else self._status.state

    @property
    def instance_id(self) -> str | None:
        """The id that the state folder gives this instance, or None before the start."""
        return None if self._instance is None else self._instance.id

    def metrics(self) -> StreamsMetrics:
        """Take a snapshot of this instance's counters, with those of its sources and sinks."""
        sources, sinks = (
            {service.name: service.metrics() for service in side}
            for side in (self._endpoint_services.sources, self._endpoint_services.sinks)
        )
        return replace(self._status.metrics(), sources=sources, sinks=sinks)  # type: ignore[arg-type]

    def health(self) -> Health:
        """Say whether the application is live and ready, and what it is doing.

        The answer covers the bridges that it runs for its Nakadi sources and sinks. It never waits
        for the processing thread or for Kafka.
        """
        own = super().health()
        if own.state is State.COMMIT_FAILING and self._clients.throttling.is_recent:
            own = replace(own, detail=f"{own.detail}; {THROTTLED}")
        return self._endpoint_services.joined_with(own) if self.is_running else own

    def kv_store(self, name: str, *, stale: bool = False) -> ReadOnlyKeyValueStore[Any, Any]:
        """Get a read-only handle on a key-value store, which any thread may use.

        The handle reads what is committed on the partitions that this instance has at the time, so
        a key of another instance looks absent. It can be made before the start, and kept through
        rebalances. A read raises `QueryError` unless the application is running.

        Args:
            name: The store's name, which for a table is the `name=` that it was given.
            stale: Whether to read standby and half-restored copies too, also during a rebalance.

        Raises:
            QueryError: The topology has no key-value store of this name.
        """
        return self._queries.store(name, "key-value", stale=stale)  # type: ignore[no-any-return]

    def window_store(self, name: str, *, stale: bool = False) -> ReadOnlyWindowStore[Any, Any]:
        """Get a read-only handle on a window store. It works as that of `kv_store` does.

        Args:
            name: The store's name.
            stale: Whether to read standby and half-restored copies too, also during a rebalance.

        Raises:
            QueryError: The topology has no window store of this name.
        """
        return self._queries.store(name, "window", stale=stale)  # type: ignore[no-any-return]

    def session_store(self, name: str, *, stale: bool = False) -> ReadOnlySessionStore[Any, Any]:
        """Get a read-only handle on a session store. It works as that of `kv_store` does.

        Args:
            name: The store's name.
            stale: Whether to read standby and half-restored copies too, also during a rebalance.

        Raises:
            QueryError: The topology has no session store of this name.
        """
        return self._queries.store(name, "session", stale=stale)  # type: ignore[no-any-return]

    def remote_instances(self) -> list[Instance]:
        """Ask Kafka for all running instances of the application, including this one.

        Returns:
            The instances, in the order of their ids.

        Raises:
            QueryError: The application has not started or has ended, or Kafka does not answer.
            KafkaError: Kafka refuses to describe the group.
        """
        return self._queries.instances()

    def owner_of(self, store: str, key: object) -> Instance:
        """Ask Kafka which instance has a key of a store.

        The answer is right only if the input's producers choose partitions as this application
        does. For a global store it is always this instance.

        Args:
            store: The store's name.
            key: The key. For a window or session store, give it without a window.

        Raises:
            QueryError: There is no such store, the application is not running or is rebalancing,
                or Kafka does not answer. Its `retry` says whether to ask again.
            KafkaError: Kafka refuses to describe the group, or the partitioner fails.
        """
        return self._queries.owner(store, key)

    def _become_process(self, number: int) -> None:
        """Make it one of a command's processes: with its own folder, and no port of its own."""
        self.settings = settings = self.settings.model_copy(update={"metrics_port": None})
        self._folder = StateFolder(
            settings.state_dir, self.application_id, settings.state_memory_bytes, number
        )

    def _prepare(self) -> None:
        """Make the instance and start the endpoints' services, or undo it all and raise."""
        if self._status.state is not AppState.CREATED:
            raise RuntimeError("a StreamsApp runs only once; create a new one")
        open_files.raise_limit()
        self._endpoint_services = EndpointServices.of(
            self._topics.plan, self.application_id, self.settings
        )
        with ExitStack() as cleanup, ExitStack() as unless_started:
            cleanup.callback(self._schema_registry.close)
            instance = LocalInstance(
                self.settings,
                self._clients,
                self._extensions,
                self._topics,
                self._folder,
                self._status,
                self._endpoint_services,
                cleanup,
            )
            super()._prepare()
            unless_started.callback(self._exported.close)
            self._endpoints_cleanup = self._endpoint_services.start(self._context.stop.request)
            self._instance, self._instance_cleanup = instance, cleanup.pop_all()
            unless_started.pop_all()
        self._status.move_to(AppState.REBALANCING)

    def _serve(self) -> None:
        assert self._instance is not None
        with self._endpoints_cleanup:
            try:
                self._instance.run()
            finally:
                # It is tracked because it calls the `close` of the user's processors.
                self._context.calls.make("the shutdown", self._instance_cleanup.close)

    def _hindrance(self) -> Activity | None:
        return (State.CONSUMING, THROTTLED) if self._clients.throttling.is_recent else None

    def _warn_of_slow_call(self, call: Call, seconds: float) -> None:
        if call.name == STEP:
            self._context.log.warning(
                "a step has not returned; its transaction will time out", seconds=round(seconds)
            )
        else:
            super()._warn_of_slow_call(call, seconds)

    def _report_end(self, error: BaseException | None) -> None:
        if error is None:
            self._status.move_to(AppState.PENDING_SHUTDOWN)  # in case this overtakes `stop`
            self._status.move_to(AppState.NOT_RUNNING)
            return
        self._context.log.error("application failed", **failure_fields(error, error.__cause__))
        try:
            if self._on_exception is not None:
                result = self._on_exception(error, threading.current_thread())
                require_run(TypeError, "the hook", self._on_exception, result)
        except Exception as second:
            self._context.log.error("on_exception failed", error=repr(second))
        self._status.move_to(AppState.ERROR)

    def _queried_instance(self) -> LocalInstance | None:
        # A fork's stores are frozen at that moment, and its Kafka clients would never answer.
        if self._is_forked_copy:
            raise QueryError(self._fork_advice, retry=False)
        return self._instance
